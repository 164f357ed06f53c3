//! The calls about the jobs that run on this computer, whoever submitted them.

use jiff::Timestamp;
use protocol::ids::{AccountId, JobId};
use protocol::job::Status;
use schemars::JsonSchema;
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

/// The jobs that are preparing or running on this computer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobsHere {
    /// The newest first.
    pub jobs: Vec<JobHere>,
}

/// A job as its worker's owner sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobHere {
    /// The same id as on its submitter.
    pub job_id: JobId,
    /// `preparing` or `running`. In the reply to a cancel it is `cancelled`, or `succeeded` or
    /// `failed` if the job ended by itself first.
    pub status: Status,
    /// Who it runs for.
    pub submitter: Submitter,
    /// When this computer took it.
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    /// The most cores that it may use.
    pub cpus: f64,
    /// The most memory that it may use.
    pub memory_bytes: u64,
    /// The most that it may write.
    #[serde(default)]
    pub disk_bytes: u64,
    /// How many GPUs it has.
    #[serde(default)]
    pub gpus: usize,
    /// The name of its image.
    pub image: String,
    /// Null for a member's job.
    pub command: Option<Vec<String>>,
    /// Null unless it is a member's job.
    pub earnings: Option<Earnings>,
}

/// What a member's job pays, in credits. It is paid once its result is delivered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Earnings {
    /// The account that pays.
    pub account: AccountId,
    /// What it would pay if it succeeded now.
    pub so_far: f64,
    /// The price of what it has reserved.
    pub credits_per_minute: f64,
    /// The most that it can pay.
    pub quote: f64,
}

/// The computer that a job came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitter {
    /// For a member's, `member/computer`.
    pub name: String,
    /// Whose it is.
    pub relation: Relation,
}
