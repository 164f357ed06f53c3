//! Copies a file or a folder to or from the file server in a sandbox.
//!
//! A stream carries one [`Request`], and then one [transfer](crate::files). Paths in the sandbox are
//! absolute, or relative to its working folder.

use serde::{Deserialize, Serialize};

use crate::files::{Modified, Skipped, TreePath};
use crate::messages;
use crate::units::Bytes;

messages! {
    /// The first frame of a stream to the file server.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// The transfer follows at once. Its receiver's last frame says whether all is in place.
        0x0870 => Upload(Upload),
        /// Answered by a [`Reply`].
        0x0871 => Download(String),
    }
}

messages! {
    /// The answer to [`Request::Download`].
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Reply {
        /// The transfer follows, without what was skipped.
        0x0872 => Sending((Shape, Vec<Skipped>)),
        0x0873 => Failed(String),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub to: String,
    /// The source's [name](name_of).
    pub name: Option<TreePath>,
    pub shape: Shape,
}

/// What a transfer is about to carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub root: Root,
    /// How many files, folders and links are in its listing.
    pub entries: u64,
    pub size: Bytes,
}

/// What the source itself is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// The listing holds this one file.
    File,
    /// The listing holds the folder's contents, so none of its links can lead out of the folder.
    Folder { mode: u32, modified: Modified },
}

impl Shape {
    /// How many files, folders and links there are, with the source itself.
    pub fn count(&self) -> u64 {
        self.entries.saturating_add((self.root != Root::File).into())
    }
}

/// The name that `source` gets inside an existing folder. As with `cp -R`, a source that ends in
/// `.` has none, and its contents go straight into that folder.
pub fn name_of(source: &[u8]) -> Option<TreePath> {
    TreePath::new(source.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty())?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_keeps_its_last_name_unless_it_stands_for_a_folders_contents() {
        for source in ["logs", "/work/logs", "../logs//"] {
            assert_eq!(name_of(source.as_bytes()), TreePath::new("logs").ok(), "{source}");
        }
        for source in ["", "/", ".", "logs/.", "logs/./", "logs/.."] {
            assert_eq!(name_of(source.as_bytes()), None, "{source}");
        }
    }
}
