//! What is stored about a job that was submitted here.

use std::ffi::OsString;

use jiff::Timestamp;
use protocol::files::Skipped;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::submitter::Job;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::jobs::{Input, Out};
use crate::transfer;

/// A job in full.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// What the state machine knows.
    pub job: Job,
    /// What never leaves this computer.
    pub local: Local,
}

/// The part of a job that is about this computer's files and this person's labels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Local {
    /// When it was submitted.
    pub created_at: Timestamp,
    /// Its group.
    pub tag: Option<String>,
    /// The job that it runs again.
    pub retry_of: Option<JobId>,
    /// Where its inputs come from.
    pub sources: Sources,
    /// The inputs that were left out.
    pub skipped: Vec<Skipped>,
    /// Where its outputs go.
    pub out: Out,
    /// Whether they may replace what is there.
    pub overwrite: bool,
    /// Where they went.
    pub delivered: Option<Delivered>,
    /// Input bytes sent, over all attempts.
    pub bytes_sent: Bytes,
    /// Image bytes sent, over all attempts.
    pub image_bytes_sent: Bytes,
}

impl Local {
    /// For a job that is submitted now.
    pub fn new(tag: Option<String>, sources: Sources, out: Out, overwrite: bool) -> Self {
        Self {
            created_at: Timestamp::now(),
            tag,
            retry_of: None,
            sources,
            skipped: Vec::new(),
            out,
            overwrite,
            delivered: None,
            bytes_sent: Bytes::ZERO,
            image_bytes_sent: Bytes::ZERO,
        }
    }
}

/// A job's inputs as they were named, so that a retry can list them afresh.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    /// The files and folders.
    pub files: Vec<Input>,
    /// Globs of what stays out.
    pub exclude: Vec<String>,
    /// Whether what git ignores stays out.
    pub gitignore: bool,
    /// Whether the job's folder holds its standard input.
    pub stdin: bool,
}

/// Outputs that are on this computer's disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivered {
    /// Their folder.
    pub path: OsString,
    /// How many files.
    pub files: u64,
    /// Their total size.
    pub size: Bytes,
}

impl From<transfer::Delivered> for Delivered {
    fn from(done: transfer::Delivered) -> Self {
        Self { path: done.path.into(), files: done.files, size: done.size }
    }
}

/// Enough of a job to filter and to trim the history without reading it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// Its id.
    pub id: JobId,
    /// Its place in the history.
    pub order: u64,
    /// Its status when it was last saved.
    pub status: Status,
    /// Its group.
    pub tag: Option<String>,
    /// What its folder in the home holds, once it has ended.
    pub kept: Bytes,
}
