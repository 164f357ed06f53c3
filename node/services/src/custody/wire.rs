//! The calls that one computer makes of another about a hand-over. Each is safe to repeat.

use api::calls;
use api::record::JobRecord;
use protocol::handover::{Ack, State};
use protocol::ids::JobId;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::Order;

calls! {
    Take = "holder.take" => bool;
    Withdraw = "holder.withdraw" => bool;
    Visit = "holder.visit" => VisitReply;
    Locate = "holder.locate" => Located;
    List = "holder.list" => Vec<JobRecord>;
}

/// Has the holder fetch the files and start the work. The reply is `true` once all is on its disk,
/// and `false` if a transfer was cut off. After an error it holds nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Take {
    /// Of the job or the batch.
    pub id: JobId,
    pub order: Order,
}

/// Deletes a hand-over that has not started. The reply says whether it has, and was left alone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Withdraw {
    /// Of the job or the batch.
    pub id: JobId,
}

/// Says which results the origin has, and asks for more.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visit {
    pub id: JobId,
    /// The jobs whose outputs are on the origin's disk, each with the reason if they are not where
    /// they were asked for. The holder deletes its copy.
    pub collected: Vec<Ack>,
}

/// How a hand-over stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VisitReply {
    /// Where its files are.
    pub state: State,
    /// Whether nothing more can come of it.
    pub closed: bool,
    /// Its batch, or its job and that job's retries.
    pub jobs: Vec<JobRecord>,
    /// Some of the results that are ready; none only if none is.
    pub results: Vec<ReadyResult>,
    /// Once all is collected: the earlier tries of the items that a retry has made succeed.
    pub superseded: Vec<JobId>,
}

/// One job's outputs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ReadyResult {
    /// The job that made them.
    pub job: JobId,
    /// If it is an item.
    pub position: Option<usize>,
    pub succeeded: bool,
    /// Whether a retry let them replace files.
    pub overwrite: bool,
    /// How many files, folders and links.
    pub entries: u64,
    pub size: Bytes,
}

/// The job or batch that is held here, and whose id starts like this.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Locate {
    /// As typed.
    pub job: String,
}

/// What [`Locate`] found.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Located {
    /// The job or batch.
    pub id: JobId,
    /// The hand-over that it belongs to.
    pub handover: JobId,
}

/// What is held here, the newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List {
    /// Only those with this tag.
    pub tag: Option<String>,
    /// The most to return.
    pub limit: usize,
}
