//! How a job ended, and what to do next.

use serde::{Deserialize, Serialize};

use super::fleet::{Fleet, name_of};
use super::job::Attempt;
use crate::hint;
use crate::hint::{Hint, Notice, Param};
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, ErrorCode, Limits, Outcome, Status};
use crate::text::printable;
use crate::units::show_duration;

/// The last word on a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// A final one.
    pub status: Status,
    /// Why it failed, and what to do.
    pub error: Option<(ErrorCode, Notice)>,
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
    pub(super) fn failed(code: ErrorCode, message: String, hint: impl Into<Option<Hint>>) -> Self {
        let error = Some((code, Notice::new(message, hint)));
        Self { status: Status::Failed, error, source: None, verified: false }
    }

    pub(super) fn cancelled(source: Option<Source>) -> Self {
        Self { status: Status::Cancelled, error: None, source, verified: false }
    }

    /// The verdict on a collected result. `misplaced` says why its outputs are not where they
    /// were asked for.
    pub(super) fn of(source: Source, ending: &Ending, misplaced: Option<String>) -> Self {
        if matches!(ending, Ending::Cancelled | Ending::CancelledByOwner) {
            return Self::cancelled(Some(source));
        }
        let own = source.outcome.as_deref().and_then(|outcome| failure(outcome, &source.name));
        let error = match (own, misplaced) {
            (Some((code, cause)), Some(more)) => {
                Some((code, Notice::new(format!("{}; also, {more}", cause.text), cause.hint)))
            }
            (None, Some(why)) => Some((
                ErrorCode::Output,
                Notice::new(why, hint!["to replace existing files, use ", Param::Overwrite]),
            )),
            (own, None) => own,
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

fn failure(outcome: &Outcome, worker: &str) -> Option<(ErrorCode, Notice)> {
    let Limits { memory, disk, timeout, .. } = outcome.limits;
    // Line breaks in a worker's text are its own layout, such as the end of a set-up step's log.
    let reported = |text: &str| {
        Notice::new(
            text.lines().map(printable).collect::<Vec<_>>().join("\n"),
            outcome.hint.clone(),
        )
    };
    let notice = match &outcome.ending {
        Ending::Exited(0) | Ending::Cancelled | Ending::CancelledByOwner => return None,
        Ending::Exited(code) => Notice::new(
            format!("the command exited with code {code}"),
            hint!["its logs may say why"],
        ),
        Ending::DiskFull => Notice::new(
            format!("the disk of {worker} filled up while the job ran"),
            hint!["free some space there, and retry it"],
        ),
        Ending::Timeout => Notice::new(
            format!("the job was stopped at its time limit of {}", show_duration(timeout)),
            hint!["give it more with ", Param::Timeout],
        ),
        Ending::OutOfMemory => Notice::new(
            format!("the job ran out of memory at {memory} on {worker}"),
            hint!["give it more with ", Param::Memory],
        ),
        Ending::DiskLimit => Notice::new(
            format!("the job wrote more than the {disk} of disk that it had on {worker}"),
            hint!["give it more with ", Param::Disk, ", or free some there"],
        ),
        Ending::CommandNotFound(why) => reported(why),
        Ending::Image(why) => reported(why),
        Ending::Input(why) => reported(why),
        Ending::Output(why) => reported(why),
        Ending::Fault(why) => reported(why),
        Ending::Interrupted => format!(
            "{worker} was shut down, and the job's outputs are only what it had saved by then"
        )
        .into(),
        Ending::Evicted => Notice::new(
            format!("the jobs on {worker} together ran out of memory"),
            hint!["reserve some with ", Param::Memory],
        ),
    };
    Some((outcome.ending.error_code(), notice))
}
