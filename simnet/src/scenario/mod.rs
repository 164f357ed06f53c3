//! What a seed decides before the run starts: the computers, the jobs and the faults.

mod batches;
mod broken;
mod communities;
mod crowd;
mod handovers;
mod stewards;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use protocol::advert::{Abilities, Profile};
use protocol::credits::Credits;
use protocol::ids::JobId;
use protocol::image::{ImageRef, Platform};
use protocol::job::{Backend, Ending, JobSpec, Wants};
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};

pub(crate) use self::batches::{BatchCall, BatchPlan};
pub(crate) use self::broken::Breakage;
pub(crate) use self::communities::{Account, Lie, Spending};
pub(crate) use self::stewards::StewardAct;
use crate::dice::Dice;
use crate::model::NodeId;
use crate::model::disk::Disk;
use crate::model::network::Noise;

/// The kind of trouble in a scenario.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Climate {
    /// Frames are lost, repeated and reordered.
    Noisy,
    /// A submitter that runs no jobs itself crashes again and again.
    SubmitterCrashes,
    /// Every fault at once.
    Storm,
    /// Some workers fail every attempt at once, and nothing else goes wrong.
    Broken,
    /// Every fault at once, and most jobs are handed to another computer with `--via`.
    Handovers,
    /// Every fault at once, around batches that are cancelled, repeated and retried.
    Batches,
    /// A batch of quick items waits on the workers, among other jobs and through crashes.
    QuickBatch,
    /// No faults: a large job waits among a stream of small ones.
    Crowded,
    /// A few accounts trade in one or two communities, through every fault.
    Trade,
    /// The same, while one member comes and another goes, and two stewards act at once.
    Churn,
    /// The same, with cheats among them.
    Liars,
    /// See [`Scenario::crowd`].
    Crowd,
    /// See [`Scenario::steady`].
    Steady,
}

/// All that is settled before a run.
#[derive(Debug, Clone)]
pub struct Scenario {
    /// The kind of trouble.
    pub climate: Climate,
    pub(crate) computers: Vec<Computer>,
    pub(crate) accounts: Vec<Account>,
    /// The account that has founded each community.
    pub(crate) stewards: Vec<usize>,
    pub(crate) latency: Duration,
    pub(crate) noise: Noise,
    pub(crate) jobs: Vec<Plan>,
    pub(crate) batches: Vec<BatchPlan>,
    pub(crate) faults: Vec<(Duration, Fault)>,
    /// The percentage of attempts that their computer fails, and of results that it cannot give.
    pub(crate) unreliability: u32,
    /// The workers that fail every attempt, for the whole run.
    pub(crate) breakages: BTreeMap<NodeId, Breakage>,
    /// No fault begins after this.
    pub(crate) heals: Duration,
    /// When each node is handed every lender's listing, if the run stands for a part of a long one.
    pub(crate) acquainted: Option<Duration>,
    /// When traffic and waits are measured.
    pub(crate) measured: Range<Duration>,
    /// For all that is decided during the run.
    pub(crate) dice: Dice,
}

#[derive(Debug, Clone)]
pub(crate) struct Computer {
    pub account: usize,
    pub profile: Profile,
    pub lends: Option<Cpus>,
    /// Whether it shares its copy of a large community with the other extras, and hires nobody.
    pub is_extra: bool,
    pub clock_rate: f64,
    pub disk_delay: Duration,
    /// The percentage of writes that it crashes in the middle of.
    pub fragility: u32,
}

/// A job, and what its person and its command will do.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub submitter: NodeId,
    /// The computer that hands it to its submitter with `--via`.
    pub origin: Option<NodeId>,
    /// Whether a batch submits it, when and as often as that sees fit.
    pub is_item: bool,
    pub submitted: Duration,
    pub needs: Resources,
    pub on: Option<NodeId>,
    pub spending: Spending,
    pub queue_timeout: Option<Duration>,
    pub run_time: Duration,
    pub ending: Ending,
    pub cancels: Vec<Duration>,
    /// It is starved if it has not begun by then.
    pub begins_by: Option<Duration>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    Crash {
        node: NodeId,
        lasts: Duration,
    },
    Freeze {
        node: NodeId,
        lasts: Duration,
    },
    Cut {
        from: NodeId,
        to: NodeId,
        lasts: Duration,
    },
    HangUp(NodeId, NodeId),
    /// The node leaves the keyring for good, and works on alone.
    Remove(NodeId),
    /// Its account leaves a community.
    Leave {
        node: NodeId,
        community: usize,
    },
    /// As the steward, it bans an account.
    Ban {
        node: NodeId,
        account: usize,
        community: usize,
    },
    /// It does something else that only a steward may.
    Steward {
        node: NodeId,
        community: usize,
        act: StewardAct,
    },
}

const HEALS: Duration = Duration::from_secs(60);

impl Scenario {
    /// The scenario of `seed`.
    pub fn new(seed: u64) -> Self {
        let climate = match seed % 12 {
            0 => Climate::Crowded,
            1 => Climate::SubmitterCrashes,
            2 => Climate::Noisy,
            3 => Climate::Batches,
            7 if seed % 24 == 7 => Climate::Broken,
            5 if seed % 48 == 5 => Climate::QuickBatch,
            4 | 5 => Climate::Storm,
            6 | 7 => Climate::Handovers,
            8 => Climate::Trade,
            9 => Climate::Churn,
            _ => Climate::Liars,
        };
        let mut scenario = Self::blank(seed, climate);
        if seed % 12 < 8 {
            scenario.add_keyring();
        } else {
            scenario.add_communities();
        }
        let size = scenario.computers.len();
        match climate {
            Climate::Noisy => scenario.add_noise().add_jobs(size),
            Climate::SubmitterCrashes => scenario.add_submitter_crashes().add_jobs(1),
            Climate::Storm => scenario.add_noise().add_storm().add_jobs(size),
            Climate::Broken => scenario.add_broken_workers(),
            Climate::Handovers => {
                scenario.add_noise().add_storm().add_jobs(size);
                scenario.add_handovers();
            }
            Climate::Batches => scenario.add_noise().add_storm().add_batches(),
            Climate::QuickBatch => scenario.add_quick_batch(),
            Climate::Crowded => scenario.add_large_job(),
            Climate::Churn => {
                scenario.add_noise().add_storm().add_churn().add_trade();
                scenario.add_second_steward();
            }
            Climate::Liars => scenario.add_noise().add_storm().add_liars().add_trade(),
            _ => scenario.add_noise().add_storm().add_trade(),
        }
        scenario
    }

    fn blank(seed: u64, climate: Climate) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            climate,
            computers: Vec::new(),
            accounts: Vec::new(),
            stewards: Vec::new(),
            latency: dice.millis(1..120),
            noise: Noise::default(),
            jobs: Vec::new(),
            batches: Vec::new(),
            faults: Vec::new(),
            unreliability: 0,
            breakages: BTreeMap::new(),
            heals: HEALS,
            acquainted: None,
            measured: Duration::ZERO..HEALS,
            dice,
        }
    }

    /// Whether a live worker may go unheard for long through no fault of the protocol.
    pub(crate) fn allows_silence(&self) -> bool {
        !matches!(
            self.climate,
            Climate::Crowded | Climate::Broken | Climate::SubmitterCrashes | Climate::Steady
        )
    }

    /// The longest that a step takes, which is `factor` times less than `usual` among quick items.
    pub(crate) fn shortened(&self, usual: Duration, factor: u32) -> Duration {
        if self.climate == Climate::QuickBatch { usual / factor } else { usual }
    }

    /// Whether `job` has `--attempts 1`, as every fifth does in the climates that lose attempts.
    pub(crate) fn runs_at_most_once(&self, JobId([.., number]): JobId) -> bool {
        let loses_attempts = matches!(
            self.climate,
            Climate::Noisy | Climate::SubmitterCrashes | Climate::Storm | Climate::Trade
        );
        loses_attempts && number % 5 == 4
    }

    /// Jobs are numbered by their place in the scenario.
    pub(crate) fn job_id(index: usize) -> JobId {
        let [_, _, id @ ..] = (index as u64).to_be_bytes();
        JobId(id)
    }

    /// The first two bytes of an id only tell an item's jobs apart.
    pub(crate) fn plan(&self, JobId([_, _, id @ ..]): JobId) -> &Plan {
        &self.jobs[u32::from_be_bytes(id) as usize]
    }

    fn add_keyring(&mut self) {
        let size = 2 + self.dice.index(3);
        self.computers = (0..size).map(|_| Computer::new(&mut self.dice)).collect();
        self.accounts.push(Account::new((0..size).collect(), Vec::new(), Credits::ZERO));
    }

    fn add_noise(&mut self) -> &mut Self {
        let mut rate = || self.dice.pick(&[0, 5, 15, 30]);
        self.noise = Noise { lost: rate(), repeated: rate(), late: rate() };
        self
    }

    fn add_submitter_crashes(&mut self) -> &mut Self {
        self.computers[0].profile.capacity.cpus = Cpus::ZERO;
        self.computers[0].fragility = 15;
        for _ in 0..self.dice.number(1..5) {
            let crash = Fault::Crash { node: 0, lasts: self.dice.millis(100..25_000) };
            self.faults.push((self.dice.within(HEALS), crash));
        }
        self
    }

    fn add_storm(&mut self) -> &mut Self {
        let dice = &mut self.dice;
        self.unreliability = dice.pick(&[0, 10, 50]);
        self.computers.iter_mut().for_each(|computer| computer.fragility = dice.pick(&[0, 0, 8]));
        for _ in 0..dice.number(1..8) {
            let (size, from) = (self.computers.len(), dice.index(self.computers.len()));
            let to = (from + 1 + dice.index(size - 1)) % size;
            let (begins, lasts) = (dice.within(HEALS), dice.millis(100..45_000));
            let faults = match dice.number(0..7) {
                0 => vec![Fault::Crash { node: from, lasts }],
                1 => vec![Fault::Freeze { node: from, lasts }],
                2 => vec![Fault::Freeze { node: from, lasts }, Fault::HangUp(from, to)],
                3 => vec![Fault::Cut { from, to, lasts }],
                4 => vec![Fault::Cut { from, to, lasts }, Fault::Cut { from: to, to: from, lasts }],
                5 => {
                    let others = (0..size).filter(|to| *to != from);
                    others.map(|to| Fault::Cut { from, to, lasts }).collect()
                }
                _ => vec![Fault::HangUp(from, to)],
            };
            self.faults.extend(faults.into_iter().map(|fault| (begins, fault)));
        }
        if self.stewards.is_empty() && dice.chance(20) {
            self.faults.push((dice.within(HEALS), Fault::Remove(dice.index(self.computers.len()))));
        }
        self
    }

    /// Adds jobs of every kind, from the first `submitters` nodes.
    fn add_jobs(&mut self, submitters: usize) {
        let dice = &mut self.dice;
        let failures = [Ending::Exited(1), Ending::Timeout, Ending::OutOfMemory];
        for _ in 0..dice.number(3..12) {
            let needs = Resources {
                cpus: Cpus::cores(dice.pick(&[1, 1, 1, 1, 2, 2, 2, 4, 4, 64])),
                memory: Bytes::gib(dice.pick(&[1, 1, 3])),
                disk: Bytes::gib(dice.pick(&[1, 1, 6])),
                gpus: dice.pick(&[0, 0, 0, 1]),
            };
            let submitted = dice.within(HEALS / 2);
            let cancels = dice.pick(&[0, 0, 0, 0, 0, 0, 1, 2]);
            self.jobs.push(Plan {
                on: dice.chance(20).then(|| dice.index(self.computers.len())),
                queue_timeout: dice.chance(10).then(|| dice.millis(1000..30_000)),
                ending: if dice.chance(25) { dice.pick(&failures) } else { Ending::Exited(0) },
                cancels: (0..cancels).map(|_| submitted + dice.millis(0..15_000)).collect(),
                ..Plan::new(dice.index(submitters), submitted, needs, dice.millis(10..25_000))
            });
        }
    }

    /// Node 0 wants all of the only worker, which small jobs alone would never leave idle.
    fn add_large_job(&mut self) {
        let (dice, size) = (&mut self.dice, self.computers.len());
        let worker = dice.index(size);
        for (node, computer) in self.computers.iter_mut().enumerate() {
            computer.profile.capacity.cpus = Cpus::cores(if node == worker { 3 } else { 0 });
        }
        let needs = |cores| {
            let (memory, disk) = (Bytes::gib(1), Bytes::gib(1));
            Resources { cpus: Cpus::cores(cores), memory, disk, gpus: 0 }
        };
        let large = Plan::new(0, Duration::from_secs(8), needs(3), Duration::from_secs(1));
        self.jobs.push(Plan { begins_by: Some(Duration::from_secs(40)), ..large });
        let rival = dice.index(size);
        for second in 2..38 {
            let (submitted, run_time) = (Duration::from_secs(second), dice.millis(2000..5000));
            self.jobs.push(Plan::new(rival, submitted, needs(1), run_time));
        }
    }
}

impl Computer {
    pub fn new(dice: &mut Dice) -> Self {
        let gpus = dice.pick(&[0, 1, 2]);
        let abilities = Abilities {
            platform: Platform { os: "linux".into(), architecture: "amd64".into() },
            backends: vec![Backend::Builtin, Backend::Engine],
            missing: Vec::new(),
            host_image: true,
            hard_limits: Vec::new(),
            gpus,
            builtin_gpus: true,
            single_user: None,
            no_images: None,
        };
        let cpus = Cpus::cores(dice.pick(&[1, 2, 4, 4]));
        let capacity = Resources { cpus, memory: Bytes::gib(4), disk: Bytes::gib(10), gpus };
        let (speed, on_battery) = (dice.number(1000..4000), dice.chance(20));
        Self {
            account: 0,
            profile: Profile {
                abilities,
                capacity,
                speed,
                on_battery,
                folders: Default::default(),
                features: Default::default(),
                disk_when_empty: Default::default(),
            },
            lends: None,
            is_extra: false,
            clock_rate: f64::from(dice.number(90..111)) / 100.0,
            disk_delay: Disk::SLOWEST / dice.pick(&[1, 8, 200]),
            fragility: 0,
        }
    }
}

impl Plan {
    fn new(submitter: NodeId, submitted: Duration, needs: Resources, run_time: Duration) -> Self {
        Self {
            submitter,
            origin: None,
            is_item: false,
            submitted,
            needs,
            on: None,
            spending: Spending::default(),
            queue_timeout: None,
            run_time,
            ending: Ending::Exited(0),
            cancels: Vec::new(),
            begins_by: None,
        }
    }

    pub fn spec(&self) -> JobSpec {
        let Resources { cpus, memory, disk, gpus } = self.needs;
        let wants = Wants {
            cpus: Some(cpus),
            memory: Some(memory),
            disk: Some(disk),
            gpus: Some(gpus),
            timeout: self.spending.timeout,
        };
        JobSpec { wants, ..JobSpec::new(ImageRef::Host, vec!["work".into()]) }
    }
}
