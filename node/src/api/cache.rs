//! The calls about what jobs have left on this computer for later ones.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::call::calls;

calls! {
    List = "cache.list" => Caches;
    Remove = "cache.remove" => Removed;
}

/// All that is kept here.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List;

/// Deletes what is kept. A job that is using it goes on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remove {
    /// As [`List`] gives it. `None` is everything.
    pub name: Option<String>,
}

/// The reply to [`List`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    /// The most recently used first.
    pub caches: Vec<Cache>,
    /// The setting `cache.size`.
    pub limit_bytes: u64,
}

/// An input that `--keep` left here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// The file or folder in `/work` that it first came as.
    pub name: String,
    /// Of all its versions.
    pub size_bytes: u64,
    /// When a job last needed any of it.
    pub last_used_at: Timestamp,
}

/// The reply to [`Remove`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    /// The size of what went.
    pub freed_bytes: u64,
}
