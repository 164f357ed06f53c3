//! The files that were left out of a listing, as a list that fits in one message.

use serde::{Deserialize, Serialize};

use crate::hint;
use crate::hint::{Notice, Param};
use crate::text::counted;

/// A file that was not transferred.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// Its path. Bytes that are not UTF-8 show as U+FFFD.
    pub path: String,
    pub reason: String,
}

impl Skipped {
    /// The reason for a file that a job wrote outside `out/`.
    pub const NOT_IN_OUT: &str = "it is not in out/, so it is not a result";
    /// The reason for an input that is a link to somewhere else.
    pub const LEAVES_INPUTS: &str = "it is a link that leaves the inputs";
    /// The reason for an input folder that would be `/work/out`.
    pub const WOULD_BE_RESULTS: &str = "its files would come back as the job's results";

    /// The reason, with a hint if an option would have carried the file over.
    pub fn notice(&self) -> Notice {
        let hint = match self.reason.as_str() {
            Self::NOT_IN_OUT => Some(hint!["write it there, or bring it back with ", Param::Get]),
            Self::LEAVES_INPUTS => Some(hint!["name it with ", Param::File, " to follow it"]),
            Self::WOULD_BE_RESULTS => Some(hint!["name it with ", Param::File, " to send it"]),
            _ => None,
        };
        Notice::new(&self.reason, hint)
    }
}

/// Collects [`Skipped`] up to [`Self::MAX_BYTES`], and only counts the rest.
#[derive(Debug, Default)]
pub struct Skips {
    kept: Vec<Skipped>,
    bytes: usize,
    more: u64,
}

impl Skips {
    /// The most text that is kept.
    pub const MAX_BYTES: usize = 100 << 10;

    /// Records that `path` was skipped.
    pub fn add(&mut self, path: String, reason: impl Into<String>) {
        let reason = reason.into();
        self.bytes = self.bytes.saturating_add(path.len() + reason.len());
        if self.bytes <= Self::MAX_BYTES {
            self.kept.push(Skipped { path, reason });
        } else {
            self.more += 1;
        }
    }

    /// The list, with a last line for those that did not fit.
    pub fn finish(mut self) -> Vec<Skipped> {
        if self.more > 0 {
            let reason = format!("and {} too many to list", counted(self.more, "other"));
            self.kept.push(Skipped { path: "...".into(), reason });
        }
        self.kept
    }
}
