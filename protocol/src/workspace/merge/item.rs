//! What a merge knows about one path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::files::{LinkTarget, Modified, TreePath, Version};
use crate::ids::Blake3;

/// The files of one side.
pub type Listing = BTreeMap<TreePath, Item>;

/// One version of a path. Times are no part of it: a file that was only touched is unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    File {
        size: u64,
        hash: Blake3,
        mode: u32,
    },
    Folder {
        mode: u32,
    },
    Link(LinkTarget),
    /// Something that cannot be synced. Nothing at or under its path is changed on either side.
    Opaque(Obstacle),
}

/// Why something cannot be synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Obstacle {
    #[error("it cannot be read")]
    Unreadable,
    #[error("it is a pipe, a socket or a device")]
    Special,
    #[error("it holds pitchin's keys or git's own files")]
    Protected,
    #[error("it holds a path that is too long")]
    TooLong,
    #[error("it is excluded")]
    Excluded,
}

impl Item {
    /// Whether the two differ in nothing but their permissions.
    pub fn has_same_content(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { hash, .. }, Self::File { hash: other, .. }) => hash == other,
            (Self::Folder { .. }, Self::Folder { .. }) => true,
            _ => self == other,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// The size of its contents, in bytes.
    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }

    /// Its permissions, if it is a file or a folder.
    pub fn mode(&self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Folder { mode } => Some(*mode),
            Self::Link(_) | Self::Opaque(_) => None,
        }
    }

    /// The same with other permissions, if it has any.
    #[must_use]
    pub fn with_mode(&self, mode: u32) -> Self {
        match self {
            Self::File { size, hash, .. } => Self::File { size: *size, hash: *hash, mode },
            Self::Folder { .. } => Self::Folder { mode },
            Self::Link(_) | Self::Opaque(_) => self.clone(),
        }
    }
}

/// The metadata that changes when a file is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified: Modified,
    /// Windows has none.
    pub version: Option<Version>,
}

impl Stamp {
    /// The coarsest step in which a file system keeps times, which is FAT's.
    const RESOLUTION_SECONDS: i64 = 2;

    /// Whether every write after `now` is certain to change this stamp. A file that was written a
    /// moment ago could be written again within the same tick of the file system's clock.
    pub fn is_settled(&self, now: Modified) -> bool {
        let written = self.version.map_or(self.modified, |version| version.changed);
        now.seconds.saturating_sub(written.seconds) > Self::RESOLUTION_SECONDS
    }

    /// Whether the two are equal but for the ctime, which a rename changes.
    pub fn is_same_file(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.size, it.modified, it.version.map(|version| version.inode));
        facts(self) == facts(other)
    }
}
