//! `--via`: one own computer, the *origin*, hands a job or a batch to another, its *holder*.
//!
//! The origin chooses the id, and the holder starts an id at most once, so a hand-over is safe to
//! repeat. A result is deleted on the holder only when the origin has acknowledged that it is on
//! disk there, or when its lifetime is over.
//!
//! Each side has one state machine for each hand-over. A machine asks for one effect at a time,
//! and is told the outcome of that effect as its next event.

pub mod holder;
pub mod origin;
#[cfg(test)]
mod tests;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::JobId;
use crate::job::Status;
use crate::messages;

/// How long results wait for their origin, and inputs for a retry.
pub const LIFETIME: Duration = Duration::from_hours(14 * 24);
/// How long a part of the inputs waits for the rest.
pub const PART_LIFETIME: Duration = Duration::from_hours(72);
/// The most hand-overs whose files one computer holds.
pub const MAX_HELD: usize = 200;
/// The most finished hand-overs that either side remembers.
pub const MAX_REMEMBERED: usize = 1000;

messages! {
    /// The first frame of a stream about a hand-over. Only the keyring's computers are answered.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Handing {
        /// One call follows, in the frames of the local socket.
        0x0331 => Call(()),
        /// The holder wants the inputs of this hand-over.
        0x0332 => Inputs(JobId),
        /// The holder wants its image of this name.
        0x0333 => Image((JobId, String)),
        /// The origin wants the outputs of this job.
        0x0334 => Outputs(JobId),
    }
}

/// Says that a job's outputs are on the origin's disk. It has the reason if they are not in the
/// place that was asked for.
pub type Ack = (JobId, Option<String>);

/// How far a hand-over has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "HandoverState")]
pub enum State {
    /// The holder does not have all of it yet.
    Sending,
    /// It was cancelled before the holder started it.
    Withdrawn,
    /// The holder has it, and it has not ended.
    Held,
    /// It has ended, and results wait on the holder.
    Uncollected,
    /// It has ended, and the origin has all its results.
    Collected,
    /// Its results were deleted because nobody collected them in their lifetime.
    Expired,
    /// The holder refused it, or no longer has it.
    Lost,
}

impl State {
    /// Whether the holder has started it, and may still know of it.
    pub fn is_on_holder(self) -> bool {
        !matches!(self, Self::Sending | Self::Withdrawn | Self::Lost)
    }

    /// The status that the origin shows for a job with this status on the holder. Nothing has ended
    /// for the origin until the results are there.
    pub fn status_on_origin(self, on_holder: Status) -> Status {
        match self {
            Self::Sending | Self::Held | Self::Collected => on_holder,
            Self::Withdrawn => Status::Cancelled,
            Self::Uncollected => Status::Collecting,
            Self::Expired | Self::Lost => Status::Failed,
        }
    }
}
