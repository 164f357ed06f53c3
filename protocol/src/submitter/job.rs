//! What a submitter writes down about one job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::verdict::Verdict;
use crate::ids::{AttemptId, ComputerId, JobId};
use crate::job::{JobSpec, Outcome, Placement, Status};

/// How many workers may take a job and lose it before it fails.
pub const MAX_ATTEMPTS: u32 = 3;

/// A job, and the terms on which it is placed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// What the worker is sent.
    pub spec: JobSpec,
    /// Whose computers may run it.
    pub placement: Placement,
    /// The only computer that may.
    pub on: Option<ComputerId>,
    /// How long it may wait in all. Unstated: for ever.
    pub queue_timeout: Option<Duration>,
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
    /// The attempts that a worker may still hold, the oldest first; at most one for each worker.
    pub open: Vec<Attempt>,
    /// The workers that lost it, and how.
    pub losses: Vec<(ComputerId, String)>,
    /// Whether the person asked to stop it.
    pub cancelled: bool,
    /// Time in each phase.
    pub timings: Timings,
    /// How it ended.
    pub verdict: Option<Verdict>,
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
            Self::Finished(_) => Status::Collecting,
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
            open: Vec::new(),
            losses: Vec::new(),
            cancelled: false,
            timings: Timings::default(),
            verdict: None,
        }
    }

    /// The attempt that speaks for the job: the furthest on, and of those the latest.
    pub fn lead(&self) -> Option<&Attempt> {
        let heard = self.open.iter().filter(|attempt| !attempt.silent);
        heard.max_by_key(|attempt| attempt.stage.status())
    }

    /// Where it is in its life.
    pub fn status(&self) -> Status {
        match &self.verdict {
            Some(verdict) => verdict.status,
            None => self.lead().map_or(Status::Queued, |attempt| attempt.stage.status()),
        }
    }

    /// Whether it should be offered to a worker.
    pub(super) fn needs_worker(&self) -> bool {
        // A crash can fall between the loss of its last attempt and the verdict that follows.
        let spent = self.cancelled || self.taken >= MAX_ATTEMPTS;
        self.verdict.is_none() && self.lead().is_none() && !spent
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
