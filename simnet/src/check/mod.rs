//! The promises, judged from outside the state machines.
//!
//! The world tells the [`Referee`] what truly happened. The referee keeps its own accounting
//! records and its own constants, so that a mistake in `protocol` cannot also be its excuse.

mod attempts;
pub(crate) mod batches;
mod credits;
pub(crate) mod handovers;
mod jobs;
mod stewards;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use protocol::ids::{AttemptId, JobId};
use protocol::resources::Resources;

pub(crate) use self::credits::View;
use crate::model::NodeId;
use crate::scenario::Scenario;

/// A promise that is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// A job whose id was shown is on its submitter's disk after every crash.
    NoJobLost,
    /// A job has one verdict, which is on disk before it is told and never changes.
    OneVerdict,
    /// A verdict's result is one that a worker produced for that job, and its files were saved.
    TrueResult,
    /// A job is cancelled, found no computer or lost its workers only if that is so.
    FairVerdict,
    /// A result is erased only after the verdict is on disk, or the attempt is rightly given up.
    ResultKept,
    /// A worker never runs more than it has, nor gives one GPU to two jobs.
    Capacity,
    /// An attempt begins again only if its worker's crash ended it.
    AttemptRunsOnce,
    /// A job begins again only after a computer's fault or a long silence.
    JobRunsOnce,
    /// The same, for a job that had failed by itself.
    OwnFailureStands,
    /// No job fails because of a broken worker while a healthy one could run it.
    HealthyWorkerIsUsed,
    /// The command of a job with `--attempts 1` starts at most once.
    AtMostOnce,
    /// A job that names a computer runs on no other.
    OnIsObeyed,
    /// A large job begins in time among small ones.
    NoStarving,
    /// After healing, every job ends.
    AllJobsEnd,
    /// Then workers hold nothing, and everyone sees all capacity free.
    NothingLeft,
    /// Every frame is read as it was written.
    FramesDecode,
    /// No member hears of a job that may not leave its keyring.
    MineStaysHome,
    /// A result has one receipt, and a tally holds no more than its receipts.
    ChargedOnce,
    /// No charge passes its quote.
    WithinQuote,
    /// No job, batch, assistant or computer spends more than it may.
    WithinBudget,
    /// An account that never pays gets no more than its line from any worker.
    RiskIsBounded,
    /// Every node's balances sum to zero.
    ZeroSum,
    /// No node counts a payment past its payer's line.
    WithinLine,
    /// An honest computer's tally is on disk before it is sent, and that computer is never frozen.
    TalliesStand,
    /// After healing, each payment between honest members is acknowledged.
    PaymentsArrive,
    /// Then honest members hold the same entries, and the same balances unless one is overdrawn.
    LedgersAgree,
    /// A community's entries are sent only to its members' computers.
    EntriesStayPrivate,
    /// Honest members end with the same stewards: at least one, and none that was removed.
    StewardsAgree,
    /// No account is forgiven more than it owed.
    ForgivenOnce,
    /// A computer that is known to be limited or removed changes no honest computer's keyring.
    OnlyFullComputersSign,
    /// A relay gets no job, and a worker only one that names it or may leave for a member.
    JobsFollowRoles,
    /// A member takes a computer's gift only while it knows that one to be full.
    RevokedSpendsNothing,
    /// A holder submits the work of a hand-over at most once.
    StartsOnce,
    /// An origin says "safe to close" only when the job and its inputs are on the holder's disk.
    SafeToClose,
    /// A holder deletes a result only when it is on the origin's disk, or has waited for 14 days.
    ResultReachesOrigin,
    /// A hand-over that is cancelled while it is being sent never starts, or else is stopped.
    WithdrawnStops,
    /// After healing, every hand-over is closed, and neither side keeps its files.
    HandoversEnd,
    /// An item gets a second job only if a retry follows its first one's failure or cancellation.
    ItemRunsOnce,
    /// Items with one key share one job, unless one of them is retried.
    KeyRunsOnce,
    /// When a batch ends, so have its jobs, and each item is on disk with its job's verdict.
    ItemEndsWithJob,
    /// A batch has no more unfinished jobs than its concurrency.
    WithinConcurrency,
    /// A cancelled batch submits no job until it is repeated or retried.
    CancelStopsBatch,
    /// After healing, every batch ends.
    BatchesEnd,
    /// A named or a debug workspace is deleted only on request, and survives every crash.
    NamedWorkspaceStays,
    /// A temporary workspace outlasts neither its last holder nor a crash.
    TemporaryWorkspaceGoes,
    /// A workspace is not stopped unasked while it is in use or busy, nor erased while it runs.
    UseIsSafe,
    /// Each request about a workspace gets exactly one answer.
    RequestsAreAnswered,
    /// A workspace reserves cores while a command runs in it, and at no other time.
    CoresFollowCommands,
    /// No two workspaces on a worker's disk share a name, and none has two sandboxes.
    WorkspacesAreUnique,
}

/// A broken promise.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{rule:?} is broken: {what}")]
pub struct Violation {
    pub rule: Rule,
    /// A description of what happened.
    pub what: String,
}

pub(crate) type Checked = Result<(), Violation>;

impl Rule {
    pub(crate) fn broken(self, what: impl fmt::Display) -> Violation {
        Violation { rule: self, what: what.to_string() }
    }

    pub(crate) fn demand(self, holds: bool, what: fmt::Arguments<'_>) -> Checked {
        if holds { Ok(()) } else { Err(self.broken(what)) }
    }
}

/// How often each thing happened, which shows that the runs reach it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// How often `what` happened.
    pub fn of(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or_default()
    }

    /// Adds another run's counts.
    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| *self.0.entry(what).or_default() += count);
    }

    pub(crate) fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}

#[derive(Debug)]
pub(crate) struct Referee<'a> {
    scenario: &'a Scenario,
    jobs: BTreeMap<JobId, jobs::History>,
    attempts: BTreeMap<AttemptId, attempts::History>,
    batches: Vec<batches::History>,
    /// Each submitter's attempts that silence could yet excuse.
    watched: Vec<BTreeSet<AttemptId>>,
    /// What each node's sandboxes hold.
    running: Vec<BTreeMap<AttemptId, (Resources, Vec<u32>)>>,
    accounts: credits::CreditCheck,
    stewards: stewards::StewardCheck,
    /// The nodes that have left the keyring.
    removed: BTreeSet<NodeId>,
    /// How long each ended hand-over has waited, as its holder counts.
    waited: BTreeMap<JobId, Duration>,
    pub tally: Tally,
}

impl<'a> Referee<'a> {
    /// How long after the last fault began everything must be over.
    pub const TIME_TO_SETTLE: Duration = Duration::from_mins(8);

    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            jobs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            batches: vec![batches::History::default(); scenario.batches.len()],
            running: vec![BTreeMap::new(); scenario.computers.len()],
            watched: vec![BTreeSet::new(); scenario.computers.len()],
            accounts: credits::CreditCheck::default(),
            stewards: stewards::StewardCheck::default(),
            removed: BTreeSet::new(),
            waited: BTreeMap::new(),
            tally: Tally::default(),
        }
    }

    /// Whether `job` may still use `worker`.
    fn may_use(&self, job: JobId, worker: NodeId) -> bool {
        let submitter = self.scenario.plan(job).submitter;
        submitter == worker
            || !(self.removed.contains(&submitter) || self.removed.contains(&worker))
    }

    fn capacity(&self, node: NodeId) -> Resources {
        self.scenario.computers[node].profile.capacity
    }
}

fn fits(needs: Resources, has: Resources) -> bool {
    needs - has == Resources::default()
}
