//! The calls about batches. A batch's id is drawn like a job's, and no job shares it.
//!
//! [`RunBatch`] and [`BatchRecord`] give MCP its schemas, so their comments are written for an
//! assistant.

use std::ffi::OsString;
use std::num::NonZeroU32;

use jiff::Timestamp;
use protocol::batch::{Failure, State};
use protocol::hint::{Hint, Notice};
use protocol::ids::{FileId, JobId};
use protocol::job::{Placement, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::calls;
use super::jobs::{Out, Plan, Removed, Saved, Submit, Terms};
pub use super::record::Totals;
use super::record::{Given, RanOn, Via, Waiting};

calls! {
    Start = "batch.start" => BatchRecord;
    DryRun = "batch.dry_run" => Plan;
    SearchMount = "batch.search_mount" => Vec<String>;
    Find = "batch.find" => Option<JobId>;
    Show = "batch.show" => BatchRecord;
    Follow = "batch.follow" => BatchRecord;
    Acknowledge = "batch.acknowledge" => ();
    Cancel = "batch.cancel" => BatchRecord;
    Retry = "batch.retry" => BatchRecord;
    Save = "batch.save" => Saved;
    Remove = "batch.remove" => Removed;
    Render = "batch.render" => String;
}

/// The most items in a [`RunBatch`].
pub const MAX_CALL_ITEMS: usize = 100;
/// The most files that its `each` may match.
pub const MAX_EACH_FILES: usize = 10_000;
/// The most rows of one item.
pub const MAX_ROWS: usize = 100;

/// A task's inputs, by name.
pub type Inputs = Map<String, Value>;

/// Runs one task over many items, on all free computers.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunBatch {
    /// The task: `run_job`, `code_run`, or another id from `list_tasks`.
    pub id: String,
    /// 1 to 100 objects, each the task's inputs for one run. A bad one is `refused` alone.
    /// Identical ones run once, and answer at each position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Inputs>", length(min = 1, max = 100))]
    pub items: Vec<Value>,
    /// In place of `items`: an absolute glob in an allowed folder, for up to 10,000 files. Each runs
    /// `defaults`, whose command, env and outputFolder take {} (the file), {stem}, {ext}, {path} and
    /// {dir}. code_run gets it as its first argument. Only failed items are listed.
    pub each: Option<String>,
    /// `mine` keeps every item on the person's own computers.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    pub placement: Option<Placement>,
    /// The inputs that all items share. An item's own value wins.
    pub defaults: Option<Inputs>,
    /// Groups runs and cost, and never leaves this computer: 1 to 64 of `a-z0-9._-`.
    pub tag: Option<String>,
    /// The most rows to return for each item: 1 to 100, by default 10.
    #[schemars(range(min = 1, max = 100))]
    pub max_items: Option<usize>,
    /// The most credits that the batch may cost. An item that could pass it is `not_started`, and
    /// free. Runs on the person's own computers cost nothing.
    #[schemars(range(min = 0))]
    pub max_cost: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. An item that has run under this key, on any day, answers with
    /// that run at no new charge. Without a key, that holds for the same call on the same UTC day.
    /// Give a new key to run everything again.
    pub idempotency_key: Option<String>,
    /// The most runs at once. By default every free core of the person's own, and 5 paid runs.
    #[schemars(range(min = 1))]
    pub concurrency: Option<u32>,
    /// How many seconds to wait for the end: 45 by default. Unfinished items go on; follow them
    /// with `get_job` and the `batch_id`.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// Known only to be refused with a pointer to `max_cost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub max_cost_usd: Option<Value>,
}

/// Starts the person's own batch, with their own reach. The reply comes once it is on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    /// What each item runs.
    pub work: Work,
    /// The values.
    pub items: Table,
    /// Where outputs go.
    pub out: Out,
    /// The rest of the path under `out`, from the first name that holds a placeholder.
    pub out_below: Option<String>,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
    /// Groups jobs, and never leaves this computer.
    pub tag: Option<String>,
    /// An item that has run under this key does not run again.
    pub key: Option<String>,
    /// Whether an item always gives the same result, so that identical ones need one run.
    pub deterministic: bool,
    /// The most jobs at once.
    pub concurrency: Option<NonZeroU32>,
    /// The most credits that it may cost.
    pub max_cost: Option<f64>,
    /// `--via`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
}

/// What the items of a [`Start`] run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Work {
    /// A job with placeholders in its command and its environment. All items share its files.
    Command(Box<Submit>),
    /// A task, whose inputs are the columns.
    Task {
        /// Which.
        id: String,
        /// The inputs that all items share.
        defaults: Inputs,
        /// Where a relative path among the inputs starts.
        folder: OsString,
        /// What is stated here replaces what the task states.
        terms: Box<Terms>,
    },
    /// What another computer's task made of each item, before it handed the batch over.
    Jobs {
        /// Which task.
        task: String,
        /// Each item's job, or why it can never run.
        jobs: Vec<Result<Submit, super::Error>>,
    },
}

/// Items as rows of values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// What each value is called. That of `{}` has the empty name.
    pub columns: Vec<String>,
    /// An item each, with a value for each column: null where it has none.
    pub rows: Vec<Vec<Value>>,
    /// If the items are files: the absolute path of each. Its first value is its name in the job.
    pub files: Vec<String>,
    /// If the items are files, here or in a mount: the path of each as it was typed, with `/` between
    /// its names. It is only text, and nothing is read from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
}

impl Table {
    /// What an idempotency key covers of it. Two spellings of one file's path are the same item.
    pub fn without_typed_paths(&self) -> Self {
        Self { paths: Vec::new(), ..self.clone() }
    }
}

/// Says what the first item of a [`Start`] would do, and does none of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DryRun(pub Start);

/// The paths in a mount that match a pattern, as an own computer that offers it sees them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SearchMount {
    /// Which mount.
    pub name: String,
    /// Relative to it.
    pub pattern: String,
    /// The name of the only computer to ask.
    pub on: Option<String>,
}

/// The batch that an id, a unique prefix of one, or `last` names; nothing if it names a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Find {
    /// As typed.
    pub job: String,
}

/// A batch's record, with one page of its items.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Show {
    /// Which batch.
    pub batch: JobId,
    /// The position of the first item to return.
    pub offset: usize,
    /// The most items to return. The node may return fewer, and then sets `next_offset`.
    pub limit: usize,
    /// Whether to leave out the items that succeeded, and those that may yet.
    pub only_problems: bool,
}

/// Sends a batch's progress as updates, and its items' logs in input order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Follow {
    /// Which batch.
    pub batch: JobId,
    /// Whose logs to send.
    pub logs: Whose,
    /// Whether to go on until it ends, rather than reply after what there is now.
    pub to_the_end: bool,
}

/// Says that the caller has written out the standard output of a batch that has ended. Until then
/// the history keeps it, whatever its size.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acknowledge {
    /// Which batch.
    pub batch: JobId,
    /// Which of its items.
    pub logs: Whose,
    /// Whether the caller has only their rows, which for an item with `rows.jsonl` are not its stdout.
    pub only_rows: bool,
}

/// The items whose logs a [`Follow`] sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Whose {
    /// No item's.
    None,
    /// Every item's.
    All,
    /// Those of the items that the latest retry runs.
    Retried,
}

/// Stops a batch. The reply comes once it has ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cancel {
    /// Which batch.
    pub batch: JobId,
}

/// Runs again, in the same batch, the items that did not succeed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retry {
    /// Which batch.
    pub batch: JobId,
    /// What is stated here replaces what was stated then.
    pub terms: Terms,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
    /// Whether every item runs again instead, in a new batch that no key or cache answers.
    #[serde(default)]
    pub again: bool,
}

/// Copies the outputs of a batch that has ended to a folder, merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Save {
    /// Which batch.
    pub batch: JobId,
    /// Where to.
    pub folder: OsString,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
}

/// Forgets a batch that has ended, and its jobs. Its saved outputs stay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remove {
    /// Which batch.
    pub batch: JobId,
}

/// A batch's results, or one item's, as a document.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Render {
    /// Which batch.
    pub batch: JobId,
    /// Only the item at this position.
    pub position: Option<usize>,
    /// Which document.
    pub format: Format,
}

/// See [`Render`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// A web page that needs no script and loads nothing. It links to `?offset=N` for more items.
    Page {
        /// The position of its first item.
        offset: usize,
    },
    /// Every row, safe to open in a spreadsheet.
    Csv,
}

/// A batch, and one page of its items.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BatchRecord {
    /// Names the batch to `get_job`, `cancel_job` and `retry_job`.
    #[schemars(with = "String")]
    pub batch_id: JobId,
    /// The same id.
    #[schemars(with = "String")]
    pub job_id: JobId,
    /// `queued` or `running`; then `succeeded` if every item did, `cancelled`, or `failed`.
    #[schemars(with = "String")]
    pub status: Status,
    /// The task's id, or the command with its placeholders.
    pub work: Vec<String>,
    /// What every item was given, for a batch from the command line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<Box<Given>>,
    /// The group that it was put in.
    pub tag: Option<String>,
    /// When it was started.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// How many items are in each state, over all pages.
    pub totals: Totals,
    /// While no item runs: each computer's reason.
    #[schemars(with = "Vec<Inputs>")]
    pub waiting: Vec<Waiting>,
    /// Each computer that has ended items: its `name`, its `relation` and how many `items`.
    #[serde(default)]
    #[schemars(with = "Vec<Inputs>")]
    pub computers: Vec<ItemsOn>,
    /// If items may run, or have run, on a community member's computer: what that means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub placement_note: Option<Notice>,
    /// The folder that its outputs were merged into, if there are any.
    pub output_path: Option<String>,
    /// A page with every item's rows, for a person on this computer.
    pub results_page: Option<String>,
    /// The same as CSV.
    pub csv_url: Option<String>,
    /// If it was handed to another computer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    /// In input order.
    pub items: Vec<ItemRecord>,
    /// The `offset` of the next page of items, if there is one.
    pub next_offset: Option<usize>,
}

/// How many of a batch's items ended on one computer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ItemsOn {
    /// The computer.
    #[serde(flatten)]
    pub computer: RanOn,
    /// The count.
    pub items: u64,
}

/// One item of a batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ItemRecord {
    /// Its place among the items, from 0.
    pub position: usize,
    /// The start of its values, to tell it by.
    pub label: String,
    /// A job's status, or `refused` or `not_started`.
    #[schemars(with = "String")]
    pub state: State,
    /// Its run. For all but a web task, `get_job` gives that job's logs and outputs.
    #[schemars(with = "Option<String>")]
    pub execution_id: Option<JobId>,
    /// Its worker's `name`, and its `relation`: `self`, `own` or `community`.
    #[serde(default)]
    #[schemars(with = "Option<Inputs>")]
    pub ran_on: Option<RanOn>,
    /// The lines of its `/work/out/rows.jsonl`, else of its stdout: JSON where they are, else text.
    pub rows: Vec<Value>,
    /// Whether it has more rows than these, or longer ones.
    pub rows_truncated: bool,
    /// Credits. An item that answers with another's run is charged nothing.
    pub charged: f64,
    /// Whether it answers with the run of an identical item, or replays that of an earlier call.
    pub reused: bool,
    /// Why it did not succeed.
    pub error: Option<ItemError>,
    /// If its job failed: the end of its stderr.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// If its job failed: the first files that it left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<ItemOutput>,
    /// What else there is to know about its result, such as files that were left behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub notes: Vec<Notice>,
    /// With rows: a page that shows them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub results_page: Option<String>,
    /// With rows: the same as CSV.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub csv_url: Option<String>,
}

/// A file that a failed item left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ItemOutput {
    /// Where it was saved, or else its path under /work/out.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// While it is in the store.
    #[schemars(with = "Option<String>")]
    pub file_id: Option<FileId>,
}

/// Why an item did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ItemError {
    /// A job's error code such as `exit`, `over_budget`, or the code of a refusal such as `usage`.
    pub code: String,
    /// What failed and why.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub hint: Option<Hint>,
}

impl From<Failure> for ItemError {
    fn from(Failure { code, message, hint }: Failure) -> Self {
        Self { code, message, hint }
    }
}

impl From<super::Error> for ItemError {
    fn from(error: super::Error) -> Self {
        let code = serde_json::to_value(error.code).unwrap_or_default();
        Self {
            code: code.as_str().unwrap_or_default().into(),
            message: error.message,
            hint: error.hint,
        }
    }
}
