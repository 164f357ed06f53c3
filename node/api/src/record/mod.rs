//! The job record: one shape for every front end. Fields are only ever added.

mod given;
mod progress;
mod totals;
mod via;

use jiff::Timestamp;
use protocol::hint::{Hint, Notice};
use protocol::ids::{Blake3, FileId, JobId};
use protocol::job::{Backend, ErrorCode, Limit, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::given::{Given, GivenFile, Limits};
pub use self::progress::{Activity, Progress, Tally, Waiting};
pub use self::totals::Totals;
pub use self::via::Via;

/// All that is known of one job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobRecord {
    /// Its id.
    pub job_id: JobId,
    /// The group that the person put it in.
    pub tag: Option<String>,
    /// Where it is in its life.
    pub status: Status,
    /// The image's name.
    pub image: String,
    /// Its program and arguments.
    pub command: Vec<String>,
    /// Its files, the names of its variables, and its limits. A list of jobs leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<Box<Given>>,
    /// When it was submitted, by this computer's clock.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// The job that this one runs again.
    pub retry_of: Option<JobId>,
    /// The batch that it is an item of, or in a list of jobs the batch that it stands for.
    pub batch_id: Option<JobId>,
    /// If it stands for a batch: that batch's counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
    /// While it is queued or held up: each computer's reason.
    pub waiting: Vec<Waiting>,
    /// While a computer has it: the step that it is at.
    pub progress: Option<Progress>,
    /// The command's own, if it ended by itself.
    pub exit_code: Option<u8>,
    /// Why it failed.
    pub error: Option<JobError>,
    /// Up to 64 KiB, with the start and the end kept. Empty in a list of jobs.
    pub stdout: String,
    /// If the middle of `stdout` was left out: how many characters come before that place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdout_gap: Option<usize>,
    /// Up to 64 KiB, with the start and the end kept. Empty in a list of jobs.
    pub stderr: String,
    /// Whether `stdout` or `stderr` holds less than the job wrote.
    pub truncated: bool,
    /// Bytes that nobody kept: of stderr past its cap, or of stdout that failed the job.
    pub dropped_bytes: u64,
    /// The folder that holds its outputs, if it left any.
    pub output_path: Option<String>,
    /// The first page of its outputs. Empty in a list of jobs.
    pub outputs: Vec<Output>,
    /// How many files it left in all.
    pub output_count: u64,
    /// Their total size.
    pub output_bytes: u64,
    /// What was left behind, and why. Empty in a list of jobs.
    pub skipped: Vec<Skipped>,
    /// Its worker.
    pub ran_on: Option<RanOn>,
    /// While it may yet go to a member's computer: what that means, and its limits there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_note: Option<Notice>,
    /// The back end that ran it.
    pub sandbox: Option<Backend>,
    /// The caps that nothing enforced there.
    pub unenforced: Vec<Limit>,
    /// Anything else that the person should know about this result.
    pub notes: Vec<Notice>,
    /// How many times a worker took it.
    pub attempts: u32,
    /// Credits. A job on an own computer costs none.
    pub charged: f64,
    /// Whether it was answered from the result cache.
    pub cached: bool,
    /// Whether a second computer confirmed the result.
    pub verified: bool,
    /// Input bytes that crossed the network.
    pub bytes_sent: u64,
    /// Image bytes that this computer sent for it.
    pub image_bytes_sent: u64,
    /// Time in each phase.
    pub timings: Timings,
    /// What it used.
    pub usage: Option<Usage>,
    /// If it was handed to another computer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
}

impl JobRecord {
    /// The record of work that is created now, and has had no attempt.
    pub fn new(job_id: JobId, status: Status, command: Vec<String>) -> Self {
        Self {
            job_id,
            tag: None,
            status,
            image: String::new(),
            command,
            given: None,
            created_at: Timestamp::now(),
            retry_of: None,
            batch_id: None,
            totals: None,
            waiting: Vec::new(),
            progress: None,
            exit_code: None,
            error: None,
            stdout: String::new(),
            stdout_gap: None,
            stderr: String::new(),
            truncated: false,
            dropped_bytes: 0,
            output_path: None,
            outputs: Vec::new(),
            output_count: 0,
            output_bytes: 0,
            skipped: Vec::new(),
            ran_on: None,
            placement_note: None,
            sandbox: None,
            unenforced: Vec::new(),
            notes: Vec::new(),
            attempts: 0,
            charged: 0.0,
            cached: false,
            verified: false,
            bytes_sent: 0,
            image_bytes_sent: 0,
            timings: Timings::default(),
            usage: None,
            via: None,
        }
    }

    /// Takes the middle out of `stdout` if it is over `most` bytes, and puts nothing in its place.
    /// Whole lines go where there are any, so that no line is made up of two.
    pub fn shorten_stdout(&mut self, most: usize) {
        let (text, half) = (&mut self.stdout, most / 2);
        if text.len() <= most {
            return;
        }
        let start = text.floor_char_boundary(half);
        let start = text[..start].rfind('\n').map_or(start, |newline| newline + 1);
        let end = text.ceil_char_boundary(text.len() - half);
        let line_start = text[end..].find('\n').map(|newline| end + newline + 1);
        let end = line_start.filter(|at| *at < text.len()).unwrap_or(end);
        text.replace_range(start..end, "");
        self.stdout_gap = Some(text[..start].chars().count());
        self.truncated = true;
    }
}

/// Why a job failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobError {
    /// For programs.
    pub code: ErrorCode,
    /// What failed and why.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
}

/// One file that a job left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    /// Under `output_path`. Bytes that are not UTF-8 show as U+FFFD.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// Of the whole file.
    pub blake3: Blake3,
    /// While it is in the file store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_id: Option<FileId>,
}

/// Something that was not carried over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    /// Where it was.
    pub path: String,
    /// Why it stayed there.
    pub reason: Notice,
}

/// A job's worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RanOn {
    /// The computer's name.
    pub name: String,
    /// Whose it is.
    pub relation: Relation,
}

/// Whose a computer is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The one that is asked.
    #[serde(rename = "self")]
    This,
    /// Another of the same keyring.
    Own,
    /// A member's.
    Community,
}

impl Relation {
    /// Whether the computer is in this keyring.
    pub fn is_own(self) -> bool {
        self != Self::Community
    }
}

/// Milliseconds in each phase, not counting time for which the submitter was off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Timings {
    /// Waiting for a computer.
    pub queued_ms: u64,
    /// Getting the image and the inputs.
    pub preparing_ms: u64,
    /// Running the command, by the worker's clock once it has ended.
    pub running_ms: u64,
    /// Bringing the result back.
    pub collecting_ms: u64,
}

/// What a job used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// User and system time of all its processes.
    pub cpu_ms: u64,
    /// The most memory that it held at once.
    pub peak_memory_bytes: u64,
}

impl From<&protocol::files::Skipped> for Skipped {
    fn from(skipped: &protocol::files::Skipped) -> Self {
        Self { path: skipped.path.clone(), reason: skipped.notice() }
    }
}
