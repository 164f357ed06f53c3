//! Where an item stands, and how many stand where.

use serde::{Deserialize, Serialize};

use crate::job::Status;

/// A job's [`Status`], or one of the two ways to end without a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It has not started, or waits for a computer.
    Queued,
    /// A worker is getting its image and inputs.
    Preparing,
    Running,
    /// Its result is on the way to its place.
    Collecting,
    Succeeded,
    Failed,
    /// The person stopped its run.
    Cancelled,
    /// It is wrong in itself, and can never run.
    Refused,
    /// It was left out, at no cost.
    NotStarted,
}

impl State {
    /// Whether it stays so unless the item is queued again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Preparing | Self::Running | Self::Collecting)
    }

    /// Whether a retry runs such an item.
    pub fn is_worth_a_retry(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled | Self::NotStarted)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Preparing => "preparing",
            Self::Running => "running",
            Self::Collecting => "collecting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
            Self::NotStarted => "not_started",
        }
    }
}

impl From<Status> for State {
    fn from(status: Status) -> Self {
        match status {
            Status::Queued => Self::Queued,
            Status::Preparing => Self::Preparing,
            Status::Running => Self::Running,
            Status::Collecting => Self::Collecting,
            Status::Succeeded => Self::Succeeded,
            Status::Failed => Self::Failed,
            Status::Cancelled => Self::Cancelled,
        }
    }
}

/// A count for each [`State`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts([u32; State::NotStarted as usize + 1]);

impl Counts {
    /// How many are in `state`.
    pub fn of(&self, state: State) -> u64 {
        self.0[state as usize].into()
    }

    /// How many there are.
    pub fn total(&self) -> u64 {
        self.0.iter().copied().map(u64::from).sum()
    }

    pub(super) fn add(&mut self, state: State, count: u32) {
        self.0[state as usize] += count;
    }

    pub(super) fn remove(&mut self, state: State, count: u32) {
        self.0[state as usize] -= count;
    }
}

impl FromIterator<State> for Counts {
    fn from_iter<I: IntoIterator<Item = State>>(states: I) -> Self {
        let mut counts = Self::default();
        for state in states {
            counts.add(state, 1);
        }
        counts
    }
}
