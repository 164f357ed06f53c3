//! What is stored about a job that was submitted here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use api::assistant::GENERATED_KEY_PREFIX;
use api::jobs::{Input, Out};
use jiff::Timestamp;
use protocol::files::Skipped;
use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use protocol::submitter::Job;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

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
    /// The tag that groups it with other jobs.
    pub tag: Option<String>,
    /// The job that it runs again.
    pub retry_of: Option<JobId>,
    /// The batch that it is an item of.
    pub batch: Option<JobId>,
    /// Where its inputs come from.
    pub sources: Sources,
    /// The inputs that were left out.
    pub skipped: Vec<Skipped>,
    /// Where its outputs go.
    pub out: Out,
    /// Whether they may replace what is there.
    pub overwrite: bool,
    /// Where its outputs were delivered.
    pub delivered: Option<Delivered>,
    /// What attempts had saved when their workers were shut down, by each attempt's number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub interrupted: BTreeMap<u32, Delivered>,
    /// Input bytes sent, over all attempts.
    pub bytes_sent: Bytes,
    /// Image bytes sent, over all attempts.
    pub image_bytes_sent: Bytes,
    /// How much of what it sent an earlier job had sent too, if that is worth a hint.
    pub sent_again: Bytes,
    /// How later jobs may be answered by it.
    pub reuse: Reuse,
    /// Whether an assistant asked for it.
    pub assistant: bool,
    /// Whether it has data from a folder of `allow --mine`. Its outputs are then such data too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mine: bool,
    /// Whether the file store gets no copy of the outputs that go to an allowed folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_store: bool,
}

/// The most outputs of one job that move to the store. More could push out all else.
pub const MAX_MOVED: usize = 1000;
/// The most outputs that the result cache keeps for one job.
const MAX_CACHED: Bytes = Bytes::mib(512);

/// What lets one job stand for another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reuse {
    /// Its idempotency key.
    pub key: Option<Key>,
    /// Whether the person says that the same work always gives the same result.
    pub deterministic: bool,
    /// The hash of all that its result depends on, if that result is to be cached.
    pub work: Option<Blake3>,
    /// The fingerprint of the `host` image that gave that result, if it may have run on one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Blake3>,
    /// Whether the cache answered it.
    pub cached: bool,
}

/// An idempotency key, and the request that it was first used for. Both are hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The hash of the key.
    pub key: Blake3,
    /// The hash of the request.
    pub request: Blake3,
    /// How long it must hold.
    pub keyed: Keyed,
    /// Of the contents of the files that the request names. There is none if those cannot change,
    /// or if release 0.1.0 stored the key; then the files count by their times and sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Blake3>,
}

impl Local {
    /// For a job that is submitted now.
    pub fn new(tag: Option<String>, sources: Sources, out: Out, overwrite: bool) -> Self {
        Self {
            created_at: Timestamp::now(),
            tag,
            retry_of: None,
            batch: None,
            sources,
            skipped: Vec::new(),
            out,
            overwrite,
            delivered: None,
            interrupted: BTreeMap::new(),
            bytes_sent: Bytes::ZERO,
            image_bytes_sent: Bytes::ZERO,
            sent_again: Bytes::ZERO,
            reuse: Reuse::default(),
            assistant: false,
            mine: false,
            skips_store: false,
        }
    }

    /// How long ago it was submitted.
    pub fn age(&self) -> Duration {
        Timestamp::now().duration_since(self.created_at).unsigned_abs()
    }

    /// The folder in which the person finds its outputs.
    pub fn output_path(&self) -> Option<String> {
        let delivered = self.delivered.as_ref().filter(|_| !matches!(self.out, Out::Store(_)));
        delivered.map(|done| done.path.to_string_lossy().into())
    }

    /// Its outputs, if the result cache should keep a copy.
    pub fn worth_caching(&self) -> Option<&Delivered> {
        self.delivered.as_ref().filter(|done| self.reuse.work.is_some() && done.size <= MAX_CACHED)
    }

    /// The size of the outputs in its folder in the home: those that were too many for the file
    /// store, and those of interrupted attempts.
    pub fn size_of_outputs_in_home(&self) -> Bytes {
        let stayed = self.delivered.as_ref().filter(|done| done.files > MAX_MOVED as u64);
        let stayed = stayed.filter(|_| matches!(self.out, Out::Store(_)));
        stayed.into_iter().chain(self.interrupted.values()).map(|done| done.size).sum()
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
    pub files: u64,
    pub size: Bytes,
}

/// Enough of a job to filter and to trim the history without reading it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: JobId,
    /// Its place in the history.
    pub order: u64,
    /// Its status when it was last saved.
    pub status: Status,
    /// The tag that groups it with other jobs.
    pub tag: Option<String>,
    /// What its folder in the home holds, once it has ended.
    pub kept: Bytes,
    /// If it is a batch, how many items that has; else 0.
    pub items: u64,
    /// When it was last saved, which is when it ended if it has.
    pub saved_at: Timestamp,
    /// Whether a repeated call must find it.
    pub keyed: Keyed,
}

/// For how long a repeated call must find a job or a batch, and not run it again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keyed {
    /// A repeated call runs again.
    No,
    /// On the same day.
    ForADay,
    /// It has an idempotency key.
    ForGood,
}

impl Keyed {
    /// Of a call with this idempotency key.
    pub fn by(key: &str) -> Self {
        if key.starts_with(GENERATED_KEY_PREFIX) { Self::ForADay } else { Self::ForGood }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::unknown_fields::checked_record;

    #[test]
    fn stored_jobs_keep_their_bytes() {
        let hash = |byte| Blake3([byte; 32]);
        let stored = Input::stored("ab".repeat(16).parse().unwrap(), "e");
        let files = vec![Input::anywhere("a", "b"), Input::allowed("c", "d"), stored];
        let sources = Sources { files, exclude: vec!["f".into()], gitignore: true, stdin: false };
        let key = Some(Key { key: hash(1), request: hash(2), keyed: Keyed::ForADay, files: None });
        let local = Local {
            created_at: Timestamp::UNIX_EPOCH,
            retry_of: Some(JobId([3; 6])),
            batch: Some(JobId([4; 6])),
            skipped: vec![Skipped { path: "g".into(), reason: "h".into() }],
            delivered: Some(Delivered { path: "i".into(), files: 5, size: Bytes(6) }),
            bytes_sent: Bytes(7),
            image_bytes_sent: Bytes(8),
            reuse: Reuse {
                key,
                deterministic: true,
                work: Some(hash(9)),
                host: None,
                cached: false,
            },
            ..Local::new(Some("j".into()), sources, Out::Folder("k".into()), true)
        };
        let (id, status, tag) = (JobId([10; 6]), Status::Failed, Some("l".into()));
        let (saved_at, keyed) = (Timestamp::UNIX_EPOCH, Keyed::ForGood);
        let summary =
            Summary { id, order: 11, status, tag, kept: Bytes(12), items: 13, saved_at, keyed };
        let outs = [Out::Under("m".into()), Out::Allowed("n".into())];
        let lines = [checked_record(&local), checked_record(&summary), checked_record(&outs)];
        let hex = |bytes: Vec<u8>| bytes.iter().map(|b| format!("{b:02x}")).collect::<String>();
        insta::assert_snapshot!(lines.map(hex).join("\n"));
    }
}
