//! What a job was given: its files, the names of its variables, and its limits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a job, or every item of a batch, was given. It never holds a variable's value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Given {
    /// The first of the files and folders that were named.
    pub files: Vec<GivenFile>,
    /// How many were named.
    pub file_count: u64,
    /// Whether it has a standard input.
    pub stdin: bool,
    /// The first of the names of its environment variables, in alphabetical order.
    pub env: Vec<String>,
    /// How many variables it has.
    pub env_count: u64,
    pub limits: Limits,
}

/// A file or a folder that was named as an input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GivenFile {
    /// Its place under `/work`, or `.` for the contents of `/work`.
    pub path: String,
    /// Its path on the computer that started the job, or its id in the file store. Only that
    /// computer knows it.
    pub source: Option<String>,
    /// Whether it is for the set-up step.
    pub setup: bool,
}

/// The limits that were stated. One that is `None` has its default.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub gpus: Option<u32>,
    pub timeout_ms: Option<u64>,
    pub grace_ms: Option<u64>,
    pub queue_timeout_ms: Option<u64>,
    pub attempts: Option<u32>,
    /// In credits.
    pub max_cost: Option<f64>,
}

impl Given {
    /// Forgets where the files came from.
    pub fn drop_sources(&mut self) {
        for file in &mut self.files {
            file.source = None;
        }
    }
}
