//! What a submitter writes down about one job.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::needs::Need;
use super::paid_placement::{PaidAttempt, PaidPlacement};
use super::verdict::Verdict;
use crate::accounting::Due;
use crate::credits::Credits;
use crate::hint::Notice;
use crate::ids::{AccountId, AttemptId, Blake3, ComputerId, JobId};
use crate::job::privacy::Privacy;
use crate::job::{JobSpec, Outcome, Placement, Status};
use crate::units::Bytes;

/// How many workers may take a job and lose it before it fails, unless it states a number.
pub const MAX_ATTEMPTS: u32 = 3;

/// A job, and the terms on which it is placed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// What the worker is sent.
    pub spec: JobSpec,
    /// Whose computers may run it.
    pub placement: Placement,
    /// Its secrets, and whether the person has let it leave all the same.
    #[serde(default)]
    pub privacy: Privacy,
    /// The only computer that may.
    pub on: Option<ComputerId>,
    /// The computer that handed it over so as to be shut, and runs it only as [`Self::on`].
    pub away: Option<ComputerId>,
    /// How long it may wait in all. Unstated: for ever.
    pub queue_timeout: Option<Duration>,
    /// What it may spend on members' computers.
    pub paid_placement: PaidPlacement,
    /// The most attempts that it may lose to computers' faults. Unstated: [`MAX_ATTEMPTS`].
    #[serde(default)]
    pub attempts: Option<NonZeroU32>,
    /// The worker that made much of its inputs in an earlier job, and seems to keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<ComputerId>,
}

impl Request {
    /// A job that any own computer may run, whenever one is free.
    pub fn at_home(spec: JobSpec) -> Self {
        Self {
            spec,
            placement: Placement::Mine,
            privacy: Privacy::default(),
            on: None,
            away: None,
            queue_timeout: None,
            paid_placement: PaidPlacement::default(),
            attempts: None,
            maker: None,
        }
    }

    /// Chooses [`Self::maker`], from how much of the inputs each worker has `made`.
    pub fn choose_maker(&mut self, made: BTreeMap<ComputerId, Bytes>) {
        let enough = Bytes(self.spec.input_size.0 / 4).max(Bytes::mib(1));
        let most = made.into_iter().max_by_key(|(_, size)| *size);
        self.maker = most.filter(|(_, size)| *size >= enough).map(|(worker, _)| worker);
    }

    /// How many attempts it may lose.
    pub fn max_attempts(&self) -> u32 {
        self.attempts.map_or(MAX_ATTEMPTS, NonZeroU32::get)
    }

    /// Whether its command must never start a second time, whatever became of the first.
    pub fn runs_at_most_once(&self) -> bool {
        self.max_attempts() == 1
    }
}

/// All that must survive a restart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Its place among this submitter's jobs; a later job has a higher number.
    pub order: u64,
    /// What was asked for.
    pub request: Request,
    /// Grows each time that the job is saved.
    pub revision: u64,
    /// How many offers were made.
    pub offers: u32,
    /// How many of them a worker took.
    pub taken: u32,
    /// How many of those gave a result that was set aside, and so were not lost.
    pub answered: u32,
    /// How many an own computer gave up as it shut down, which were not lost either.
    pub handed_back: u32,
    /// How many were evicted or met an unsuitable worker, and do not count as lost.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub requeued: u32,
    /// What those showed that it needs from a worker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Need>,
    /// The attempts that a worker may still hold, the oldest first; at most one for each worker.
    pub open: Vec<Attempt>,
    /// The workers that lost it, and how.
    pub losses: Vec<(ComputerId, String)>,
    /// Whether the person asked to stop it.
    pub cancelled: bool,
    /// Time in each phase.
    pub timings: Timings,
    /// Which of the results that are set aside is the job's.
    pub pick: Option<Pick>,
    /// What it costs so far.
    pub charged: Credits,
    /// The part of that which is not yet signed.
    pub dues: Vec<Due>,
    /// What the person should know of its earlier attempts.
    pub notes: Vec<Notice>,
    /// The attempt whose result has had to wait until it can be saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<AttemptId>,
    /// How it ended.
    pub verdict: Option<Verdict>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// See [`Job::pick`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pick {
    /// Whose result.
    pub attempt: AttemptId,
    /// Whether another account's computer gave the same.
    pub verified: bool,
}

/// One offer of a job, as its submitter last heard of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    /// Its id.
    pub id: AttemptId,
    /// Who was offered it.
    pub worker: ComputerId,
    /// How far it has come. It never goes back, whatever order reports arrive in.
    pub stage: Stage,
    /// Whether the worker has been quiet for so long that the job may start elsewhere. It may yet
    /// come back with the result, and the first result wins.
    pub silent: bool,
    /// Set if the worker is a member's.
    pub hire: Option<Box<PaidAttempt>>,
}

impl Attempt {
    /// The member whose computer has it.
    pub fn account(&self) -> Option<AccountId> {
        self.hire.as_ref().map(|hire| hire.deal.terms.payee.account)
    }

    /// How it ended, once it has.
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Finished(outcome) | Stage::Aside(outcome, _) => Some(outcome),
            Stage::Offered | Stage::Preparing | Stage::Running => None,
        }
    }

    /// The hash of its result, once that is set aside.
    pub fn digest(&self) -> Option<Blake3> {
        if let Stage::Aside(_, digest) = self.stage { Some(digest) } else { None }
    }
}

/// See [`Attempt::stage`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Not yet answered.
    Offered,
    /// Taken.
    Preparing,
    /// Started.
    Running,
    /// Its result waits on the worker.
    Finished(Box<Outcome>),
    /// Its result, which has this hash, is in the submitter's home.
    Aside(Box<Outcome>, Blake3),
}

/// Time in each phase, while the submitter was awake.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// Waiting for a computer.
    pub queued: Duration,
    /// Getting the image and the inputs.
    pub preparing: Duration,
    /// Running.
    pub running: Duration,
    /// Bringing the result back.
    pub collecting: Duration,
}

impl Stage {
    /// The status of a job whose best attempt is at this stage.
    pub fn status(&self) -> Status {
        match self {
            Self::Offered => Status::Queued,
            Self::Preparing => Status::Preparing,
            Self::Running => Status::Running,
            Self::Finished(_) | Self::Aside(..) => Status::Collecting,
        }
    }
}

impl Job {
    /// A job that has just been submitted.
    pub fn new(id: JobId, order: u64, request: Request) -> Self {
        Self {
            id,
            order,
            request,
            revision: 0,
            offers: 0,
            taken: 0,
            answered: 0,
            handed_back: 0,
            requeued: 0,
            needs: Vec::new(),
            open: Vec::new(),
            losses: Vec::new(),
            cancelled: false,
            timings: Timings::default(),
            pick: None,
            charged: Credits::ZERO,
            dues: Vec::new(),
            notes: Vec::new(),
            unsaved: None,
            verdict: None,
        }
    }

    /// The batch of which it is an item.
    pub(super) fn batch(&self) -> Option<JobId> {
        self.request.paid_placement.batch.map(|budget| budget.id)
    }

    /// The attempt that speaks for the job. One that only checks another does not.
    pub fn lead(&self) -> Option<&Attempt> {
        let is_picked = |result: &&Attempt| self.pick.is_none_or(|pick| pick.attempt == result.id);
        self.results().find(is_picked).or_else(|| self.runner())
    }

    /// Of the attempts that are under way, the furthest on, and of those the latest.
    pub(super) fn runner(&self) -> Option<&Attempt> {
        let heard =
            self.open.iter().filter(|attempt| !attempt.silent && attempt.digest().is_none());
        heard.max_by_key(|attempt| attempt.stage.status())
    }

    /// The attempts whose results are set aside.
    pub(super) fn results(&self) -> impl Iterator<Item = &Attempt> {
        self.open.iter().filter(|attempt| attempt.digest().is_some())
    }

    /// Whether any two of those differ.
    pub(super) fn is_disputed(&self) -> bool {
        let first = self.results().next().and_then(Attempt::digest);
        self.results().any(|result| result.digest() != first)
    }

    /// The job as the worker of `attempt` is offered it.
    pub fn spec_for(&self, attempt: AttemptId) -> Option<JobSpec> {
        match self.open.iter().find(|open| open.id == attempt)?.hire {
            Some(_) => self.request.for_members(),
            None => Some(self.request.spec.clone()),
        }
    }

    /// Whether it has a result that has had to wait until it can be saved, and is not saved yet.
    pub fn has_unsaved_result(&self) -> bool {
        self.verdict.is_none() && self.open.iter().any(|open| Some(open.id) == self.unsaved)
    }

    /// Whether it has a verdict, and has signed for all that it cost.
    pub fn is_settled(&self) -> bool {
        self.verdict.is_some() && self.dues.is_empty()
    }

    /// How many attempts were taken and are lost, or may yet be.
    pub(super) fn lost(&self) -> u32 {
        self.taken.saturating_sub(self.answered + self.handed_back + self.requeued)
    }

    /// For a finished `--debug` job whose other attempts may have left workspaces of its name: the
    /// one computer that is to keep its own. If no result was collected, all of them stay.
    pub fn debug_workspace_keeper(&self) -> Option<ComputerId> {
        let source = self.verdict.as_ref()?.source.as_ref()?;
        (self.request.spec.debug && self.offers > 1 && source.outcome.is_some())
            .then_some(source.worker)
    }

    pub(super) fn was_lost_by(&self, worker: ComputerId) -> bool {
        self.losses.iter().any(|(id, _)| *id == worker)
    }

    /// Whether it has lost all the attempts that it may.
    pub(super) fn is_spent(&self) -> bool {
        // An offer that was never answered may have been taken.
        let may_have_run = self.request.runs_at_most_once() && !self.open.is_empty();
        may_have_run || self.lost() >= self.request.max_attempts()
    }

    /// Where it is in its life cycle.
    pub fn status(&self) -> Status {
        match &self.verdict {
            Some(verdict) => verdict.status,
            None => self.lead().map_or(Status::Queued, |attempt| attempt.stage.status()),
        }
    }

    /// Whether it should be offered to a worker.
    pub(super) fn needs_worker(&self) -> bool {
        // A crash can fall between the loss of its last attempt and the verdict that follows.
        let spent = self.cancelled || self.is_spent();
        self.verdict.is_none() && self.pick.is_none() && self.runner().is_none() && !spent
    }

    /// Counts `elapsed` towards the phase that it is in.
    pub(super) fn spend(&mut self, elapsed: Duration) {
        let phase = match self.status() {
            Status::Queued => &mut self.timings.queued,
            Status::Preparing => &mut self.timings.preparing,
            Status::Running => &mut self.timings.running,
            Status::Collecting => &mut self.timings.collecting,
            Status::Succeeded | Status::Failed | Status::Cancelled => return,
        };
        *phase = phase.saturating_add(elapsed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::spec;

    #[test]
    fn the_maker_is_the_worker_with_the_largest_share_if_that_is_worth_following() {
        let maker = |inputs, made: [u64; 2]| {
            let mut request =
                Request::at_home(JobSpec { input_size: Bytes::mib(inputs), ..spec(1) });
            let workers = [0, 1].map(|id| ComputerId([id; 32]));
            request.choose_maker(workers.into_iter().zip(made.map(Bytes::mib)).collect());
            request.maker.map(|worker| worker.0[0])
        };
        assert_eq!([maker(100, [60, 40]), maker(100, [5, 25])], [Some(0), Some(1)]);
        assert_eq!([maker(100, [24, 24]), maker(0, [0, 0])], [None, None]);
    }
}
