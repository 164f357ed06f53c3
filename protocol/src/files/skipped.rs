//! The files that were left out of a listing, as a list that fits in one message.

use serde::{Deserialize, Serialize};

use crate::text::counted;

/// A file that was not transferred.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// Its path. Bytes that are not UTF-8 show as U+FFFD.
    pub path: String,
    pub reason: String,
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
