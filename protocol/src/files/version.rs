//! Notices an edit that keeps a file's size and modification time.

use serde::{Deserialize, Serialize};

use super::Modified;

/// What a file's metadata says about its contents, besides its size and modification time.
///
/// A file whose version is the same has not been written. If the version differs, only a hash can
/// tell an edit from a `chmod` or a new hard link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Its inode number.
    pub inode: u64,
    /// Its ctime. Every write moves it, and no program can set it back.
    pub changed: Modified,
}
