//! The calls about what jobs have left on a computer for later ones.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::calls;

calls! {
    List = "cache.list" => Caches;
    Remove = "cache.remove" => Removed;
}

/// All that is kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List {
    /// The own computer to ask. Unstated: this one.
    pub on: Option<String>,
}

/// Deletes what is kept. A job that is using a kept input goes on; a cache that is in use stays.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remove {
    /// As [`List`] gives it. `None` is everything.
    pub name: Option<String>,
    /// The own computer to ask. Unstated: this one.
    pub on: Option<String>,
}

/// The reply to [`List`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    /// The most recently used first.
    pub caches: Vec<Cache>,
    /// The setting `cache.size`, which bounds each kind.
    pub limit_bytes: u64,
}

/// What one job left here for later ones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// As `--cache` named it, or the file or folder in `/work` that a kept input first came as.
    pub name: String,
    /// Which of the two it is.
    pub kind: Kind,
    /// Of all its versions.
    pub size_bytes: u64,
    /// When a job last needed any of it.
    pub last_used_at: Timestamp,
}

/// The option that left a [`Cache`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// `--keep`.
    Input,
    /// `--cache`.
    Cache,
}

/// The reply to [`Remove`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    /// The size of what went.
    pub freed_bytes: u64,
}
