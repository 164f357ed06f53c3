//! The calls about jobs that were handed to another computer with `--via`.
//!
//! The calls about jobs and batches reach such a job by themselves, from any own computer.

use protocol::handover::LIFETIME;
pub use protocol::handover::State;
use protocol::ids::JobId;
use protocol::text::printable;
use serde::{Deserialize, Serialize};

use super::record::JobRecord;
use super::{calls, jobs};

calls! {
    Await = "via.await" => Via;
    List = "via.list" => Vec<JobRecord>;
}

/// Sends a hand-over's progress as updates. The reply comes once all of it is on the holder's disk,
/// or it was cancelled.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Await {
    /// The job or the batch.
    pub job: JobId,
}

/// Lists, the newest first, what this computer handed over, and what the own computers that are
/// online hold. It takes no offset.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List(pub jobs::List);

/// The part of a record that is about its hand-over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Via {
    /// The name of the computer that runs the queue.
    pub holder: String,
    /// The name of the computer that handed it over, and gets its results.
    pub origin: String,
    /// Where its files are.
    pub state: State,
    /// What is wrong, and the next step.
    pub problem: Option<String>,
}

impl Via {
    /// With the problem that its state alone tells of.
    pub fn explained(mut self) -> Self {
        if self.state == State::Expired {
            let (holder, days) = (printable(&self.holder), LIFETIME.as_secs() / 86_400);
            self.problem = Some(format!(
                "its results waited on {holder} for {days} days, and were deleted; run the command \
                 again"
            ));
        }
        self
    }
}
