//! What is saved of a batch and of its items.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::{Counts, State};
use crate::credits::Credits;
use crate::hint::{Hint, Notice};
use crate::ids::{Blake3, JobId};
use crate::job::{ErrorCode, Status};
use crate::submitter::Source;
use crate::units::Bytes;

/// The bounds that a person stated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The most runs at once.
    pub concurrency: Option<NonZeroU32>,
    /// The most that all runs together may cost, retries included.
    pub max_cost: Option<Credits>,
}

/// The state of a batch as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// As last stated.
    pub bounds: Bounds,
    /// How many times it was retried.
    pub round: u32,
    /// Whether it was cancelled, and no item has been queued again since.
    pub cancelled: bool,
    /// `Running` until it ends.
    pub status: Status,
    /// How many positions are in each state.
    pub counts: Counts,
    /// What its runs have cost.
    pub charged: Credits,
}

impl Record {
    /// The record of a batch that has just been submitted.
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            round: 0,
            cancelled: false,
            status: Status::Running,
            counts: Counts::default(),
            charged: Credits::ZERO,
        }
    }
}

/// What was settled about an item when its batch was submitted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Item {
    /// The earlier, identical item whose run answers for this one.
    pub same_as: Option<usize>,
    /// The name under which it shares its run with the identical items of other batches.
    pub key: Option<Blake3>,
    /// Whether it is invalid, and so never runs.
    pub is_refused: bool,
}

/// What has become of one item. An item that has never started has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// `None` while it is pending again, and `Queued` from its start until its end.
    pub state: Option<State>,
    /// The id of its job, or of its web task's run. It is on disk no later than that job.
    pub execution: Option<JobId>,
    /// The batch and the position whose run answers for it, under an idempotency key.
    pub reuses: Option<(JobId, usize)>,
    /// Every job that was made for it.
    pub jobs: Vec<JobId>,
    /// The key that it has tried to claim.
    pub key: Option<Blake3>,
    /// The batch's [`Record::round`] at its last start.
    pub round: u32,
    /// Whether it has run before, so that no earlier run may answer for it.
    pub is_retry: bool,
    /// What all its jobs have cost.
    pub charged: Credits,
    /// The size of its jobs' logs and its rows in the home.
    pub kept: Bytes,
    /// Whether it left files.
    pub has_outputs: bool,
    /// Why it did not succeed.
    pub error: Option<Failure>,
    /// What else the person should know, such as files that were left behind.
    pub notes: Vec<Notice>,
    /// Whether its last retry found its files changed, so that its key does not stand for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_inputs: bool,
    /// The attempt that its job's verdict rests on, without the outcome.
    #[serde(default)]
    pub source: Option<Source>,
}

impl Run {
    /// Its job or its web task's run, unless another item's answers for it.
    pub fn own_execution(&self) -> Option<JobId> {
        self.execution.filter(|_| self.reuses.is_none())
    }

    /// Forgets how it last ended, but not what that has cost and left in the home.
    pub(super) fn reset(&mut self) {
        let has_run = self.execution.is_some() && self.state.is_some_and(State::is_final);
        *self = Self {
            jobs: std::mem::take(&mut self.jobs),
            key: self.key,
            round: self.round,
            is_retry: self.is_retry || has_run,
            charged: self.charged,
            kept: self.kept,
            has_new_inputs: self.has_new_inputs,
            ..Self::default()
        };
    }
}

/// Why an item did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// A job's [`ErrorCode`], or the kind of error that kept the item from getting a job.
    pub code: String,
    /// What failed and why.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
}

impl Failure {
    pub(super) fn new(code: ErrorCode, cause: impl Into<Notice>) -> Self {
        let Notice { text, hint } = cause.into();
        Self { code: code.to_string(), message: text, hint }
    }
}
