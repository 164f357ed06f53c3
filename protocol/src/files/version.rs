//! Notices an edit that keeps a file's size and modification time.

use serde::{Deserialize, Serialize};

use super::Modified;

/// What a file's metadata says about its contents, besides its size and modification time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Its inode number.
    pub inode: u64,
    /// Its ctime, on a system that has one. Every write moves it, and no program can set it back.
    pub changed: Option<Modified>,
    /// Its mode, link count, owner and group. A change to any of them moves the ctime too.
    pub attributes: [u64; 4],
}

impl Version {
    /// Whether the file is known not to have been written between this version and `now`.
    pub fn is_untouched(&self, now: &Self) -> bool {
        self.changed.is_some() && self == now
    }

    /// Whether the ctime has moved, and no change of an attribute accounts for that.
    pub fn suggests_edit(&self, now: &Self) -> bool {
        let is_explained = self.inode == now.inode && self.attributes != now.attributes;
        self.changed != now.changed && !is_explained
    }
}
