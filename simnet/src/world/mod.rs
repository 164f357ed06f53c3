//! The event loop, which owns every node and all that lies between them.

mod batches;
mod community;
mod daemon;
mod faults;
mod handover;
mod node;
mod submitting;
mod working;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use protocol::ids::{AccountId, ComputerId};

use self::community::Founded;
pub use self::community::{TradeTraffic, measure_trade};
use self::daemon::Daemon;
use self::node::{Input, Node};
use crate::bug::Bug;
use crate::check::batches::check_ended;
use crate::check::handovers::check_released;
use crate::check::{Checked, Referee, Rule, Tally, Violation};
use crate::dice::Dice;
use crate::model::NodeId;
use crate::model::agenda::Agenda;
use crate::model::network::Network;
use crate::recorder::{Figures, Recorder};
use crate::scenario::{Fault, Scenario};

const SECOND: Duration = Duration::from_secs(1);

/// One playing of a scenario.
pub struct Run<'a> {
    scenario: &'a Scenario,
    bug: Option<Bug>,
    trace: Option<&'a mut dyn FnMut(fmt::Arguments<'_>)>,
}

impl<'a> Run<'a> {
    /// With no bug and no trace.
    pub fn of(scenario: &'a Scenario) -> Self {
        Self { scenario, bug: None, trace: None }
    }

    /// Plants a bug.
    pub fn planting(self, bug: Option<Bug>) -> Self {
        Self { bug, ..self }
    }

    /// Gives `trace` a line for each fault, event and effect. The run is the same as without.
    pub fn tracing(self, trace: &'a mut dyn FnMut(fmt::Arguments<'_>)) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// Plays until everything is over, or a rule is broken.
    pub fn play(self) -> Result<Tally, Violation> {
        Ok(self.play_out()?.referee.tally)
    }

    /// The same, for its figures. `heap_bytes` tells how much this program has allocated.
    pub fn measure(self, heap_bytes: impl Fn() -> usize) -> Result<Figures, Violation> {
        let mut world = self.play_out()?;
        let before = heap_bytes();
        world.nodes[0].process = None;
        Ok(world.recorder.figures(before.saturating_sub(heap_bytes())))
    }

    fn play_out(self) -> Result<World<'a>, Violation> {
        let mut world = World::new(self);
        while !world.settled
            && let Some(happening) = world.agenda.advance()
        {
            world.happen(happening)?;
        }
        Ok(world)
    }
}

#[derive(Debug)]
enum Happening {
    /// For one incarnation of a node: the process between two crashes.
    Input(NodeId, u32, Input),
    /// For whichever process a node has, as soon as it has one.
    Person(NodeId, Input),
    Fault(Fault),
    Fix(Fault),
    Dial(NodeId, NodeId),
    Acquaint,
    Inspection,
}

struct World<'a> {
    scenario: &'a Scenario,
    bug: Option<Bug>,
    trace: Option<&'a mut dyn FnMut(fmt::Arguments<'_>)>,
    dice: Dice,
    agenda: Agenda<Happening>,
    network: Network,
    nodes: Vec<Node>,
    directory: BTreeMap<ComputerId, NodeId>,
    /// Each account's place in the scenario.
    accounts: BTreeMap<AccountId, usize>,
    communities: Vec<Founded>,
    /// The nodes that have left their keyring.
    removed: BTreeSet<NodeId>,
    referee: Referee<'a>,
    recorder: Recorder<'a>,
    /// How many jobs were prepared for the items of batches.
    prepared_jobs: u16,
    settled: bool,
}

impl<'a> World<'a> {
    fn new(Run { scenario, bug, trace }: Run<'a>) -> Self {
        let nodes = Node::all(scenario);
        let accounts = nodes.iter().zip(&scenario.computers);
        let mut world = Self {
            scenario,
            bug,
            trace,
            dice: scenario.dice.clone(),
            agenda: Agenda::new(),
            network: Network::new(nodes.len(), scenario.latency),
            directory: nodes.iter().enumerate().map(|(index, node)| (node.id, index)).collect(),
            accounts: accounts
                .map(|(node, it)| (node.signer.party().account, it.account))
                .collect(),
            nodes,
            communities: Vec::new(),
            removed: BTreeSet::new(),
            recorder: Recorder::new(scenario),
            referee: Referee::new(scenario),
            prepared_jobs: 0,
            settled: false,
        };
        world.network.noise = scenario.noise;
        world.found_communities();
        world.fill_agenda();
        world
    }

    fn fill_agenda(&mut self) {
        let agenda = &mut self.agenda;
        for node in 0..self.nodes.len() {
            let lasts = self.dice.within(SECOND);
            agenda.after(lasts, Happening::Fix(Fault::Crash { node, lasts }));
        }
        for own in self.scenario.accounts.iter().map(|account| &account.computers) {
            for (place, &a) in own.iter().enumerate() {
                own[..place].iter().for_each(|&b| agenda.after(SECOND, Happening::Dial(b, a)));
            }
        }
        if let Some(moment) = self.scenario.acquainted {
            agenda.after(moment, Happening::Acquaint);
        }
        for (index, plan) in self.scenario.jobs.iter().enumerate().filter(|(_, it)| !it.is_item) {
            let (node, job) = (plan.origin.unwrap_or(plan.submitter), Scenario::job_id(index));
            agenda.after(plan.submitted, Happening::Person(node, Input::Submit(job)));
            for &moment in &plan.cancels {
                agenda.after(moment, Happening::Person(node, Input::Cancel(job)));
            }
        }
        for (batch, plan) in self.scenario.batches.iter().enumerate() {
            for &(moment, call) in &plan.calls {
                let input = Input::Batch(batch, batches::Input::Call(call));
                agenda.after(moment, Happening::Person(plan.submitter, input));
            }
        }
        for &(moment, fault) in &self.scenario.faults {
            agenda.after(moment, Happening::Fault(fault));
        }
        agenda.after(SECOND, Happening::Inspection);
    }

    fn happen(&mut self, happening: Happening) -> Checked {
        match happening {
            Happening::Input(node, incarnation, input)
                if incarnation == self.nodes[node].incarnation =>
            {
                return self.deliver(node, input);
            }
            Happening::Input(..) => {}
            Happening::Person(node, input) if self.nodes[node].awake().is_some() => {
                return self.deliver(node, input);
            }
            Happening::Person(..) => self.agenda.after(SECOND, happening),
            Happening::Fault(fault) => return self.inject(fault),
            Happening::Fix(fault) => return self.fix(fault),
            Happening::Dial(a, b) => self.dial(a, b),
            Happening::Acquaint => return self.acquaint(),
            Happening::Inspection => return self.inspect(),
        }
        Ok(())
    }

    fn deliver(&mut self, node: NodeId, input: Input) -> Checked {
        if self.nodes[node].freezes > 0 {
            self.nodes[node].backlog.push(input);
            return Ok(());
        }
        self.drive(node, |daemon| daemon.take(input))
    }

    /// Lets the process of `node`, if it has one, act on the world.
    fn drive(&mut self, node: NodeId, act: impl FnOnce(&mut Daemon<'_, 'a>) -> Checked) -> Checked {
        let Some(mut process) = self.nodes[node].process.take() else { return Ok(()) };
        let now = process.clock.read(self.agenda.now());
        let mut daemon = Daemon { world: self, node, process: &mut process, now };
        let checked = act(&mut daemon).and_then(|()| daemon.catch_up());
        self.nodes[node].process = Some(process);
        checked
    }

    /// Hands `input` to the present process of `node` after `delay`.
    fn deliver_after(&mut self, delay: Duration, node: NodeId, input: Input) {
        self.agenda.after(delay, Happening::Input(node, self.nodes[node].incarnation, input));
    }

    /// The other computers of the keyring of `node`.
    fn own_peers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let own = self.scenario.account_of(node).computers.iter().copied();
        own.filter(move |it| *it != node && [it, &node].iter().all(|it| !self.removed.contains(it)))
    }

    fn is_healed(&self) -> bool {
        self.agenda.now() >= self.scenario.heals
    }

    fn inspect(&mut self) -> Checked {
        let now = self.agenda.now();
        self.agenda.after(SECOND, Happening::Inspection);
        self.referee.check_starving(now)?;
        if !self.is_healed() {
            return Ok(());
        }
        self.network.noise = Default::default();
        let ended = self.referee.check_all_ended();
        let checked = ended.and_then(|()| (0..self.nodes.len()).try_for_each(|n| self.is_idle(n)));
        let checked = checked.and_then(|()| self.check_agreement()).map(|overdrawn| {
            for place in 0..self.communities.len() {
                self.referee.tally.count(if place < overdrawn { "overdrawn" } else { "agreed" });
            }
        });
        self.settled = checked.is_ok();
        if now < self.scenario.heals + Referee::TIME_TO_SETTLE { Ok(()) } else { checked }
    }

    fn is_idle(&mut self, node: NodeId) -> Checked {
        let Node { process: Some(process), freezes: 0, disk, .. } = &mut self.nodes[node] else {
            return Err(Rule::AllJobsEnd.broken(format_args!("node {node} is not running")));
        };
        check_released(&disk.stored)?;
        check_ended(&disk.stored)?;
        let jobs = process.submitter.jobs().len();
        Rule::AllJobsEnd.demand(jobs == 0, format_args!("node {node} has {jobs} unfinished"))?;
        let held: BTreeSet<_> = process.folders.keys().chain(disk.stored.results.keys()).collect();
        // What was done for one that has left the community waits for longer than any run.
        let is_stranded = |submitter| {
            // An extra's own accounting records do not hear of that.
            let has_lost = |it: &Founded| it.common.iter().any(|it| it.has_lost(submitter));
            !self.scenario.are_one_account(node, self.directory[&submitter])
                && (!process.shares_with(submitter) || self.communities.iter().any(has_lost))
        };
        Rule::NothingLeft.demand(
            held.iter().all(|key| is_stranded(key.submitter))
                && process.worker.attempts_held() <= held.len()
                && disk.unsynced() == 0,
            format_args!("node {node} still holds {held:?}"),
        )?;
        let now = process.clock.read(self.agenda.now());
        let mut own = process.submitter.fleet().iter().filter(|(_, it)| it.lender.is_none());
        own.try_for_each(|(id, computer)| {
            let (worker, free) = (self.directory[id], computer.free(now));
            let claim = computer.advert(now).and_then(|advert| advert.claimed_by);
            Rule::NothingLeft.demand(
                free == Some(self.scenario.computers[worker].profile.capacity) && claim.is_none(),
                format_args!("node {node} sees {free:?} free on {worker}, and the claim {claim:?}"),
            )
        })
    }

    fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace(format_args!("{:8.3} {line}", self.agenda.now().as_secs_f64()));
        }
    }
}
