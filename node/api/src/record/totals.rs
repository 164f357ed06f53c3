//! A batch's counts. They give MCP a schema, so their comments are written for an assistant.

use protocol::batch::{Counts, State};
use protocol::credits::Credits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many of a batch's items are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// All of them.
    pub items: u64,
    /// Waiting for their turn or for a computer.
    pub queued: u64,
    /// Getting their image and inputs.
    pub preparing: u64,
    /// Running.
    pub running: u64,
    /// Bringing their results back.
    pub collecting: u64,
    /// Ended well.
    pub succeeded: u64,
    /// Ended badly; `retry_job` runs them again.
    pub failed: u64,
    /// Stopped by a cancel.
    pub cancelled: u64,
    /// Not valid inputs of the task. Free.
    pub refused: u64,
    /// Left out by `max_cost`, a cancel, or a computer that is off. Free.
    pub not_started: u64,
    /// Credits, in all.
    pub charged: f64,
}

impl Totals {
    /// As a record states them.
    pub fn new(counts: Counts, charged: Credits) -> Self {
        Self {
            items: counts.total(),
            queued: counts.of(State::Queued),
            preparing: counts.of(State::Preparing),
            running: counts.of(State::Running),
            collecting: counts.of(State::Collecting),
            succeeded: counts.of(State::Succeeded),
            failed: counts.of(State::Failed),
            cancelled: counts.of(State::Cancelled),
            refused: counts.of(State::Refused),
            not_started: counts.of(State::NotStarted),
            charged: charged.to_number(),
        }
    }

    /// `8 succeeded, 2 failed`.
    pub fn summary(&self) -> String {
        let counts = [
            (self.succeeded, "succeeded"),
            (self.failed, "failed"),
            (self.refused, "refused"),
            (self.cancelled, "cancelled"),
            (self.not_started, "not started"),
            (self.preparing + self.running + self.collecting, "running"),
            (self.queued, "queued"),
        ];
        let some = counts.iter().filter(|(count, _)| *count > 0);
        some.map(|(count, state)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
    }

    /// How many will not change unless they are retried.
    pub fn ended(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled + self.refused + self.not_started
    }
}
