//! Learns from the kernel which paths of a tree may have changed. Only Linux is asked.
//!
//! A [`Watch`] either reports every change that was made through a watched folder, or says that it
//! cannot be trusted. A hard link elsewhere is reported only for a file that is watched itself. A
//! write through a memory mapping never is, so it also reports the files that are open.

#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::collections::BTreeMap;

use protocol::files::TreePath;

#[cfg(target_os = "linux")]
pub use self::linux::Watch;
#[cfg(not(target_os = "linux"))]
pub use self::unsupported::Watch;

/// What has happened since the last [`Watch::drain`].
#[derive(Debug, Default)]
pub struct Changes {
    pub paths: BTreeMap<TreePath, Change>,
    /// The files that have been opened, and not closed.
    pub open: Vec<TreePath>,
    /// The folders that have been added under a new path. What happened there before is unknown.
    pub new_folders: Vec<TreePath>,
    /// A file has come from an unwatched folder, where it may have been opened.
    pub has_moved_in: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It was written or deleted, or its attributes were set.
    Altered,
    /// It was made, or something was renamed to it.
    Created,
}
