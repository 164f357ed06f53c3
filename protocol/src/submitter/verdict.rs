//! How a job ended, in words that say what to do next.

use serde::{Deserialize, Serialize};

use super::fleet::{Fleet, name_of};
use super::job::Attempt;
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, ErrorCode, Outcome, Status};
use crate::text::printable;
use crate::units::show_duration;

/// The last word on a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// A final one.
    pub status: Status,
    /// Why it failed, and what to do.
    pub error: Option<(ErrorCode, String)>,
    /// The attempt that it rests on, if any worker took the job.
    pub source: Option<Source>,
    /// Whether another account's computer gave the same result.
    pub verified: bool,
}

/// The attempt whose logs and outputs are the job's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Its id.
    pub attempt: AttemptId,
    /// Its worker.
    pub worker: ComputerId,
    /// That worker's name at the time.
    pub name: String,
    /// Whether it was a member's.
    pub hired: bool,
    /// Its result, if that was collected.
    pub outcome: Option<Box<Outcome>>,
}

impl Source {
    pub(super) fn of(fleet: &Fleet, attempt: &Attempt) -> Self {
        let Attempt { id, worker, hire, .. } = attempt;
        let name = hire.as_ref().map_or_else(|| name_of(fleet, *worker), |hire| hire.name.clone());
        Self { attempt: *id, worker: *worker, name, hired: hire.is_some(), outcome: None }
    }
}

impl Verdict {
    pub(super) fn failed(code: ErrorCode, message: String) -> Self {
        Self { status: Status::Failed, error: Some((code, message)), source: None, verified: false }
    }

    pub(super) fn cancelled(source: Option<Source>) -> Self {
        Self { status: Status::Cancelled, error: None, source, verified: false }
    }

    /// The verdict on a collected result. `misplaced` says why its outputs are not where they
    /// were asked for.
    pub(super) fn of(source: Source, ending: &Ending, misplaced: Option<String>) -> Self {
        if *ending == Ending::Cancelled {
            return Self::cancelled(Some(source));
        }
        let own = source.outcome.as_deref().and_then(|outcome| failure(outcome, &source.name));
        let error = match (own, misplaced) {
            (Some((code, cause)), Some(more)) => Some((code, format!("{cause}; also, {more}"))),
            (own, misplaced) => own.or(misplaced.map(|why| (ErrorCode::Output, why))),
        };
        let status = if error.is_some() { Status::Failed } else { Status::Succeeded };
        Self { status, error, source: Some(source), verified: false }
    }

    /// The same result as that of another job's `attempt`, which never ran.
    pub fn repeated(&self, attempt: AttemptId, misplaced: Option<String>) -> Option<Self> {
        let source = Source { attempt, ..self.source.clone()? };
        Some(Self {
            verified: self.verified,
            ..Self::of(source, &self.outcome()?.ending, misplaced)
        })
    }

    /// The worker's account of the job, if one was collected.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.source.as_ref()?.outcome.as_deref()
    }
}

fn failure(outcome: &Outcome, worker: &str) -> Option<(ErrorCode, String)> {
    let limits = outcome.limits;
    // Line breaks in a worker's text are its own layout, such as the end of a set-up step's log.
    let told = |text: &str| text.lines().map(printable).collect::<Vec<_>>().join("\n");
    Some(match &outcome.ending {
        Ending::Exited(0) | Ending::Cancelled => return None,
        Ending::Exited(code) => {
            (ErrorCode::Exit, format!("the command exited with code {code}; its logs may say why"))
        }
        Ending::DiskFull => (
            ErrorCode::DiskLimit,
            format!(
                "the disk of {worker} filled up while the job ran; free some space there, and retry it"
            ),
        ),
        Ending::Timeout => (
            ErrorCode::Timeout,
            format!(
                "the job was stopped at its time limit of {}; give it more with --timeout",
                show_duration(limits.timeout)
            ),
        ),
        Ending::OutOfMemory => (
            ErrorCode::OutOfMemory,
            format!(
                "the job ran out of memory at {} on {worker}; give it more with --memory",
                limits.memory
            ),
        ),
        Ending::DiskLimit => (
            ErrorCode::DiskLimit,
            format!(
                "the job wrote more than the {} of disk that it had on {worker}; \
                 give it more with --disk, or free some there",
                limits.disk
            ),
        ),
        Ending::CommandNotFound(why) => (ErrorCode::CommandNotFound, told(why)),
        Ending::Image(why) => (ErrorCode::Image, told(why)),
        Ending::Input(why) => (ErrorCode::Input, told(why)),
        Ending::Output(why) => (ErrorCode::Output, told(why)),
        Ending::Fault(why) => (ErrorCode::WorkerLost, told(why)),
        Ending::Interrupted => (
            ErrorCode::WorkerLost,
            format!(
                "{worker} was shut down, and the job's outputs are only what it had saved by then"
            ),
        ),
        Ending::Evicted => (
            ErrorCode::OutOfMemory,
            format!("the jobs on {worker} together ran out of memory; reserve some with --memory"),
        ),
    })
}
