//! A submitter's side of each job: queue it, place it, watch it, and take exactly one result.
//!
//! The clock that drives it must be an [`AwakeClock`](crate::time::AwakeClock).

mod avoidance;
mod checkpoint;
mod fleet;
mod health;
mod job;
mod lifecycle;
mod needs;
mod paid_placement;
mod prefetch;
mod privacy;
mod queue;
mod requeue;
mod results;
mod roles;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::fleet::{Computer, Fleet};
pub use self::job::{Attempt, Job, MAX_ATTEMPTS, Pick, Request, Stage, Timings};
pub use self::lifecycle::LEAST_PATIENCE;
use self::lifecycle::{Context, Lifecycle};
use self::needs::BatchHistory;
pub use self::needs::Need;
pub use self::paid_placement::{BatchBudget, PaidAttempt, PaidPlacement};
pub use self::queue::{Choice, MAX_REASONS, Survey};
pub use self::results::UNVERIFIED;
pub use self::verdict::{Source, Verdict};
use self::waiting::Waiting;
use crate::accounting::{Due, Market, ReputationEvent};
use crate::advert::{Advert, Profile};
use crate::hint::Notice;
use crate::ids::{AccountId, AttemptId, Blake3, ComputerId, JobId};
use crate::image::Platform;
use crate::job::privacy::Secret;
use crate::job::{JobSpec, Outcome, Program};
use crate::role::Role;
use crate::time::Instant;
use crate::units::{Bytes, Cpus};
use crate::wire::{AttemptState, Report, ToWorker};

/// The most jobs that may be unfinished at once.
pub const MAX_UNFINISHED: usize = 10_000;
/// How often computers are asked again about the programs that jobs need.
const REFRESH_PROGRAMS: Duration = Duration::from_secs(10);

/// Something that happened to a submitter.
#[derive(Debug, Clone)]
pub enum Event {
    /// The roles of the keyring's computers. It comes before each [`Event::Members`].
    Roles(BTreeMap<ComputerId, Role>),
    /// The keyring's computers, this one included, and their names.
    Members(BTreeMap<ComputerId, String>),
    /// The members' computers that it may hire, and what it may spend. A payment shows here before
    /// its [`Event::Paid`].
    Market(Box<Market>),
    /// A link to this computer has opened.
    Connected(ComputerId),
    /// The last link to it has closed.
    Disconnected(ComputerId),
    /// A worker's advert, with its signature checked.
    Advert(ComputerId, Box<Advert>),
    /// A worker's report.
    Report(ComputerId, Report),
    /// A new job, which has a verdict if the result cache answered it. It may be shown to the
    /// person after its first [`Event::Saved`].
    Submit(Box<Job>),
    /// The person wants a job stopped. A second time, they do not want to wait for its result.
    /// A result that is [`Event::Unsaved`] is kept all the same.
    Cancel(JobId),
    /// The person gives up a job, even if its result is waiting to be saved.
    Discard(JobId),
    /// The result that is being collected cannot be saved for now, as on a full disk.
    Unsaved(AttemptId),
    /// [`Effect::Save`] of this revision is on disk.
    Saved(JobId, u64),
    /// [`Effect::Collect`], [`Effect::SetAside`] or [`Effect::Deliver`] is over.
    Collected(AttemptId, Collection),
    /// [`Effect::Pay`] is on disk.
    Paid(AttemptId),
    /// The answer to [`Effect::FindProgram`].
    ProgramFound(ComputerId, Program, bool),
    /// The answer to [`Effect::Search`]. An error names an input that has changed or cannot be read.
    Searched(JobId, Result<Option<Secret>, Notice>),
    /// Something about a job that the person should know. A repeat is dropped.
    Note(JobId, Notice),
    /// About a second has passed.
    Tick,
}

/// What came of [`Effect::Collect`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Collection {
    /// The logs and outputs are on disk.
    Saved,
    /// The outputs are not where they were asked for; the text says why, and where they are.
    Misplaced(String),
    /// They are set aside on disk, and have this hash.
    Aside(Blake3),
    /// The worker cannot give them, for this reason.
    Lost(String),
}

/// Something that a submitter wants done, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Send this to a worker.
    Send(ComputerId, ToWorker),
    /// Write this down: [`Event::Saved`].
    Save(Box<Job>),
    /// Write down what a computer has. Nothing waits for it.
    Remember(ComputerId, Box<Profile>),
    /// Fetch the attempt's logs as they grow, until it is closed.
    Follow(ComputerId, AttemptId),
    /// Fetch its logs and outputs, trying for as long as it is open: [`Event::Collected`].
    Collect(ComputerId, AttemptId, Box<Outcome>),
    /// The same, but into the home, and only if its bill is fair and is for what comes.
    SetAside(ComputerId, AttemptId, Box<Outcome>),
    /// Bring what was set aside to the person's folder: [`Event::Collected`].
    Deliver(AttemptId, Box<Outcome>),
    /// The attempt is about to leave the keyring. Its bill cannot be for any time before now.
    Hired(AttemptId),
    /// Sign for this, unless that was done before: [`Event::Paid`].
    Pay(Box<Due>),
    /// Add this to a member's record.
    Judge(AccountId, ReputationEvent),
    /// Ask an own computer whether its `host` image has this: [`Event::ProgramFound`]. It is asked
    /// again if no answer comes.
    FindProgram(ComputerId, Program),
    /// Search the inputs of this job for secrets, since a member's computer would be offered it:
    /// [`Event::Searched`].
    Search(JobId, Box<JobSpec>),
    /// Break that search off, and give no answer.
    StopSearch(JobId),
    /// Stop all work on the attempt.
    Close(AttemptId),
    /// The job's status or its lead attempt is now another.
    Changed(JobId),
    /// The job's verdict is on disk, and the submitter has forgotten it.
    Done(Box<Job>),
}

#[derive(Debug)]
pub struct Submitter {
    me: ComputerId,
    role: Role,
    fleet: Fleet,
    /// The part of the fleet that is the keyring.
    own: BTreeSet<ComputerId>,
    market: Market,
    /// The jobs that hold credits.
    hired: BTreeSet<JobId>,
    jobs: BTreeMap<JobId, Lifecycle>,
    waiting: Waiting,
    /// The job for which each computer is claimed.
    claims: BTreeMap<ComputerId, JobId>,
    batches: BTreeMap<JobId, BatchHistory>,
    effects: Vec<Effect>,
}

impl Submitter {
    /// A submitter that has just started, with the unfinished jobs and the profiles that were on
    /// its disk. [`Event::Market`], if it has one, then [`Event::Members`] must come first.
    pub fn new(me: ComputerId, jobs: Vec<Job>, profiles: Vec<(ComputerId, Profile)>) -> Self {
        let mut fleet = Fleet::new();
        for (id, profile) in profiles {
            fleet.entry(id).or_default().profile = Some(profile);
        }
        let mut waiting = Waiting::default();
        for job in &jobs {
            waiting.update(job);
        }
        Self {
            me,
            role: Role::Full,
            fleet,
            own: BTreeSet::new(),
            market: Market::default(),
            hired: jobs
                .iter()
                .filter(|job| job.holds().next().is_some())
                .map(|job| job.id)
                .collect(),
            waiting,
            jobs: jobs
                .into_iter()
                .map(|job| (job.id, Lifecycle::new(Instant::START, job)))
                .collect(),
            claims: BTreeMap::new(),
            batches: BTreeMap::new(),
            effects: Vec::new(),
        }
    }

    /// Takes one event, and says what to do about it.
    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Effect> {
        let is_tick = matches!(event, Event::Tick);
        // These two make room for no waiting job, and are the most frequent.
        let may_make_room = !matches!(event, Event::Saved(..) | Event::Submit(_));
        match event {
            Event::Roles(roles) => self.set_roles(now, roles),
            Event::Members(members) => self.set_members(now, members),
            Event::Market(market) => self.set_market(now, *market),
            Event::Connected(worker) => {
                self.fleet.entry(worker).and_modify(|computer| computer.set_connected(now, true));
                self.update_all(now, |lifecycle, cx| lifecycle.connected(cx, worker));
            }
            Event::Disconnected(worker) => {
                self.fleet.entry(worker).and_modify(|computer| computer.set_connected(now, false));
            }
            Event::Advert(worker, advert) => self.hear_advert(now, worker, *advert),
            Event::Report(worker, report) => self.hear_report(now, worker, report),
            Event::Submit(job) => self.submit(now, *job),
            Event::Cancel(id) => self.update(now, id, Lifecycle::cancel),
            Event::Discard(id) => self.update(now, id, Lifecycle::discard),
            Event::Unsaved(id) => {
                self.update(now, id.job, |lifecycle, cx| lifecycle.note_unsaved(cx, id))
            }
            Event::Saved(id, revision) => {
                self.update(now, id, |lifecycle, cx| lifecycle.saved(cx, revision))
            }
            Event::Collected(attempt, collection) => {
                self.update(now, attempt.job, |lifecycle, cx| {
                    lifecycle.collected(cx, attempt, collection)
                });
            }
            Event::Paid(attempt) => {
                self.update(now, attempt.job, |lifecycle, cx| lifecycle.paid(cx, attempt))
            }
            Event::ProgramFound(worker, program, found) => {
                self.hear_lookup(now, worker, program, found);
            }
            Event::Searched(id, found) => self.searched(now, id, found),
            Event::Note(id, note) => {
                self.update(now, id, |lifecycle, cx| lifecycle.add_note(cx, note))
            }
            Event::Tick => self.tick(now),
        }
        if is_tick {
            self.place(now, Waiting::all);
            self.review(now);
        } else if may_make_room {
            self.place(now, Waiting::oldest_of_each_group);
        }
        if may_make_room {
            self.prefetch(now);
        }
        std::mem::take(&mut self.effects)
    }

    /// An unfinished job.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|lifecycle| &lifecycle.job)
    }

    /// Every unfinished job.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.jobs.values().map(|lifecycle| &lifecycle.job)
    }

    /// The job whose image and inputs `worker` may fetch for `attempt`.
    pub fn offered(&self, worker: ComputerId, attempt: AttemptId) -> Option<&Job> {
        let lifecycle = self.jobs.get(&attempt.job)?;
        lifecycle.holds(worker, attempt).then_some(&lifecycle.job)
    }

    /// Every computer that it may use.
    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// The platforms of the own computers that take jobs, or of the members' if there is none.
    pub fn platforms(&self) -> BTreeSet<Platform> {
        let of = |members: bool| -> BTreeSet<_> {
            let computers = self.fleet.values().filter(|it| it.lender.is_some() == members);
            let profiles = computers.filter_map(|computer| computer.profile.as_ref());
            let workers = profiles.filter(|profile| profile.takes_jobs());
            workers.map(|profile| profile.abilities.platform.clone()).collect()
        };
        Some(of(false)).filter(|own| !own.is_empty()).unwrap_or_else(|| of(true))
    }

    /// How many cores the computers that are online give to jobs, whether or not they are free.
    pub fn cores_online(&self, now: Instant) -> usize {
        let adverts = self.fleet.values().filter_map(|computer| computer.advert(now));
        adverts.map(|it| it.profile.capacity.cpus.0.div_ceil(Cpus::cores(1).0) as usize).sum()
    }

    /// The name of a computer, which may have left the keyring.
    pub fn name_of(&self, id: ComputerId) -> String {
        fleet::name_of(&self.fleet, id)
    }

    fn set_members(&mut self, now: Instant, members: BTreeMap<ComputerId, String>) {
        self.fleet.retain(|id, computer| members.contains_key(id) || computer.lender.is_some());
        self.own = members.keys().copied().collect();
        for (id, name) in members {
            let computer = self.fleet.entry(id).or_default();
            (computer.name, computer.lender) = (name, None);
        }
        self.update_all(now, Lifecycle::drop_strangers);
    }

    fn hear_advert(&mut self, now: Instant, worker: ComputerId, advert: Advert) {
        if let Some(computer) = self.fleet.get_mut(&worker)
            && computer.hear(now, advert)
            && let Some(profile) = computer.profile.clone()
        {
            self.effects.push(Effect::Remember(worker, Box::new(profile)));
        }
    }

    fn hear_report(&mut self, now: Instant, worker: ComputerId, report: Report) {
        if self.offered(worker, report.attempt).is_some() {
            self.update(now, report.attempt.job, |lifecycle, cx| {
                lifecycle.hear(cx, worker, report)
            });
        } else if !matches!(report.state, AttemptState::Refused(_) | AttemptState::Unknown) {
            self.effects.push(Effect::Send(worker, ToWorker::Release(report.attempt)));
        }
    }

    fn hear_lookup(&mut self, now: Instant, worker: ComputerId, program: Program, found: bool) {
        self.fleet.entry(worker).and_modify(|it| it.finish_lookup(now, program, found));
        let asking = self.jobs.iter().filter(|(_, lifecycle)| lifecycle.lookup.is_some());
        for id in asking.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.update(now, id, Lifecycle::decide);
        }
    }

    fn tick(&mut self, now: Instant) {
        self.update_all(now, Lifecycle::tick);
        self.batches.retain(|_, batch| !batch.is_expired(now));
        self.fleet.values_mut().for_each(|computer| computer.health.tick(now));
        self.refresh_programs(now);
    }

    /// Keeps up to date which own computers have the programs that waiting jobs and batches need.
    fn refresh_programs(&mut self, now: Instant) {
        let of_jobs = self.waiting.ids().filter_map(|id| self.job(id)).flat_map(|job| &job.needs);
        let needs = of_jobs.chain(self.batches.values().flat_map(BatchHistory::needs));
        let programs = needs.filter_map(|need| match need {
            Need::Program(program) => Some(program.clone()),
            Need::Memory(_) | Need::Disk(_) => None,
        });
        for program in programs.collect::<BTreeSet<_>>() {
            for &id in &self.own {
                let Some(computer) = self.fleet.get_mut(&id) else { continue };
                let known = computer.programs.get(&program);
                if computer.role == Role::Full
                    && known.is_none_or(|lookup| now - lookup.at >= REFRESH_PROGRAMS)
                    && computer.start_lookup(now, &program)
                {
                    self.effects.push(Effect::FindProgram(id, program.clone()));
                }
            }
        }
    }

    fn batch_history(&self, job: &Job) -> Option<&BatchHistory> {
        self.batches.get(&job.batch()?)
    }

    /// Gives the waiting items of `batch` its new memory estimate. One that was itself evicted
    /// never reserves less than before.
    fn share_memory_estimate(&mut self, batch: JobId, estimate: Option<Bytes>) {
        for id in self.waiting.ids() {
            let Some(Lifecycle { job, .. }) = self.jobs.get_mut(&id) else { continue };
            if job.request.paid_placement.batch.is_some_and(|batch_budget| batch_budget.id == batch)
            {
                let own = job.request.spec.memory_estimate.filter(|_| job.requeued > 0);
                job.request.spec.memory_estimate = estimate.max(own);
            }
        }
    }

    fn submit(&mut self, now: Instant, mut job: Job) {
        let (id, order) = (job.id, job.order);
        if job.verdict.is_some() {
            self.jobs.insert(id, Lifecycle::new(now, job));
            return self.update(now, id, Lifecycle::save);
        }
        if let Some(batch) = self.batch_history(&job) {
            job.request.spec.memory_estimate = batch.memory_estimate();
        }
        self.waiting.update(&job);
        self.jobs.insert(id, Lifecycle::new(now, job));
        self.refuse_if_hopeless(now, id);
        // Placing first lets one write cover both the job and its first attempt.
        self.place(now, |_| BTreeSet::from([order]));
        self.prefetch(now);
        if self.job(id).is_some_and(|job| job.revision == 0) {
            self.update(now, id, Lifecycle::save);
        }
    }

    fn update_all(&mut self, now: Instant, change: impl Fn(&mut Lifecycle, &mut Context<'_>)) {
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.update(now, id, &change);
        }
    }

    /// Every change to a job goes through here, which keeps the queue true.
    fn update(
        &mut self,
        now: Instant,
        id: JobId,
        change: impl FnOnce(&mut Lifecycle, &mut Context<'_>),
    ) {
        let Some(lifecycle) = self.jobs.get_mut(&id) else { return };
        let outline = |job: &Job| (job.status(), job.lead().map(|lead| lead.id));
        let before = outline(&lifecycle.job);
        lifecycle.count(now);
        let batch_id =
            lifecycle.job.request.paid_placement.batch.map(|batch_budget| batch_budget.id);
        let mut batch = batch_id.map(|id| self.batches.entry(id).or_default());
        let estimate_before = batch.as_ref().and_then(|batch| batch.memory_estimate());
        let mut cx = Context {
            now,
            fleet: &mut self.fleet,
            own: &self.own,
            batch: batch.as_deref_mut(),
            effects: &mut self.effects,
        };
        change(lifecycle, &mut cx);
        lifecycle.stop_needless_search(&mut cx);
        let estimate = batch.and_then(|batch| {
            batch.last_active = now;
            batch.memory_estimate()
        });
        self.waiting.update(&lifecycle.job);
        if lifecycle.job.holds().next().is_some() {
            self.hired.insert(id);
        } else {
            self.hired.remove(&id);
        }
        if lifecycle.is_over() {
            self.jobs.remove(&id);
        } else if outline(&lifecycle.job) != before {
            self.effects.push(Effect::Changed(id));
        }
        if let Some(batch) = batch_id.filter(|_| estimate != estimate_before) {
            self.share_memory_estimate(batch, estimate);
        }
    }
}
