//! The calls about the jobs that run on this computer, whoever submitted them.

use jiff::Timestamp;
use protocol::ids::JobId;
use protocol::job::Status;
use serde::{Deserialize, Serialize};

use super::calls;
use super::record::Relation;

calls! {
    List = "here.list" => JobsHere;
    Cancel = "here.cancel" => Option<JobHere>;
}

/// Every job that is preparing or running here.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List;

/// Stops a job that runs here, and returns once it has stopped. The reply is `None` if no such job
/// runs here.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cancel {
    /// Its id, or a prefix of that.
    pub job: String,
}

/// The reply to [`List`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobsHere {
    /// The newest first.
    pub jobs: Vec<JobHere>,
}

/// A job as its worker's owner sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobHere {
    /// The same id as on its submitter.
    pub job_id: JobId,
    /// `preparing` or `running`. In the reply to [`Cancel`] it is `cancelled`, or `succeeded` or
    /// `failed` if the job ended by itself first.
    pub status: Status,
    /// Who it runs for.
    pub submitter: Submitter,
    /// When this computer took it.
    pub started_at: Timestamp,
    /// The most cores that it may use.
    pub cpus: f64,
    /// The most memory that it may use.
    pub memory_bytes: u64,
    /// `None` for a member's job.
    pub image: Option<String>,
    /// `None` for a member's job.
    pub command: Option<Vec<String>>,
}

/// The computer that a job came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitter {
    /// For a member's, `member/computer`.
    pub name: String,
    /// Whose it is.
    pub relation: Relation,
}
