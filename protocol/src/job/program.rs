//! A program that a job under the `host` image expects its worker to have.

use serde::{Deserialize, Serialize};

/// A program, and where a job looks for it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Program {
    /// A file name to look up on the `PATH`, or an absolute path.
    pub name: String,
    /// The job's `PATH`, if it sets one.
    pub search_path: Option<String>,
}

impl Program {
    /// The `PATH` of a job that sets none, and whose image sets none.
    pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    /// The longest name, in bytes.
    pub const MAX_NAME: usize = 255;

    /// Whether `name` could be that of an installed program. A relative path is one of the job's
    /// own files.
    pub fn is_valid_name(name: &str) -> bool {
        (1..=Self::MAX_NAME).contains(&name.len())
            && (name.starts_with('/') || !name.contains('/'))
            && !name.chars().any(crate::text::steers)
    }
}
