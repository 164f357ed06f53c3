//! The calls by which an assistant starts and follows work, with no more than its own reach.
//!
//! These types give MCP its schemas, so their fields' comments are written for an assistant.

use std::time::Duration;

use protocol::hint::Notice;
use protocol::ids::JobId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::batches::{BatchRecord, Inputs};
use super::calls;
use super::record::JobRecord;

calls! {
    Waited<Run> = "assistant.run" => Report;
    Waited<Look> = "assistant.look" => Report;
    Cancel = "assistant.cancel" => JobId;
    Retry = "assistant.retry" => JobId;
}

/// A call that may wait for the work to end. It is safe to send again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Waited<C> {
    /// What is asked.
    pub call: C,
    /// How long to wait, unless the call says.
    pub patience: Patience,
    /// How long the caller has waited already.
    pub waited: Duration,
    /// The same each time that this one call is sent, so that it starts its work once.
    pub ticket: String,
}

/// How long a caller can be kept waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Patience {
    /// It wants an answer at once.
    None,
    /// It may give up near 60 s.
    Usual,
    /// It hears progress, and waits for as long as there is some.
    Long,
}

/// Starts a task, or a batch of one.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// A task's id from `list_tasks`, such as `run_job`, `code_run` or `crawl`; or `run_batch`.
    pub operation: String,
    /// That task's inputs, or the parameters of `run_batch`.
    pub payload: Inputs,
    /// How many seconds to wait for the end before answering: 0 by default.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. The same call with the same key gives the same job, and runs
    /// nothing again.
    pub idempotency_key: Option<String>,
}

/// Shows a job or a batch.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Look {
    /// A job's or a batch's id.
    pub job_id: String,
    /// How many seconds to wait for its end before answering: 0 by default. Give 40 rather than
    /// ask again and again.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// 0, or the last `next_offset`. It counts bytes of a job's whole `log`, a batch's items, or
    /// the rows of a single item.
    pub offset: Option<usize>,
    /// In a batch: only the item at this position, with its rows page by page.
    pub position: Option<usize>,
    /// In a batch: only the items that did not succeed. True by default after `each`.
    pub only_failed: Option<bool>,
    /// For a job with many files: how many of its `outputs` to pass over.
    pub output_offset: Option<usize>,
}

/// Asks a job or a batch that an assistant started to stop.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancel {
    /// A job's or a batch's id.
    pub job_id: String,
}

/// Runs again what an assistant started and did not succeed. The reply is the id to follow.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// The id of a job or a batch that has ended.
    pub job_id: String,
    /// How many seconds to wait for the end: 45 by default.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
}

/// How work stands, as far as an assistant may know.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Report {
    /// Of a job.
    Job {
        /// Its record.
        record: Box<JobRecord>,
        /// For a [`Look`]: a page of its log.
        log: Option<LogPage>,
    },
    /// Of a batch.
    Batch {
        /// Its record.
        record: Box<BatchRecord>,
        /// Why its items are left out, if they are.
        withheld: Option<Notice>,
        /// Whether it lists only the items that ended without success.
        only_failed: bool,
        /// How many of all its items answer with the run of an earlier call.
        replayed: usize,
    },
}

/// Part of a job's stdout, which its stderr follows once the job has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogPage {
    /// Bytes that are not UTF-8 show as U+FFFD.
    pub log: String,
    /// Where the next page starts, unless the job has ended and this is the last.
    pub next_offset: Option<u64>,
}

/// What starts the idempotency key that is generated for an assistant's call which has none.
pub const GENERATED_KEY_PREFIX: &str = "pitchin.call:";
