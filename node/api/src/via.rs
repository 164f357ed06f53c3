//! The calls about jobs that were handed to another computer with `--via`.
//!
//! The calls about jobs and batches reach such a job by themselves, from any own computer.

pub use protocol::handover::State;
use protocol::ids::JobId;
use serde::{Deserialize, Serialize};

use super::record::JobRecord;
pub use super::record::Via;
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
