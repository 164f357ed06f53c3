//! Mounts the worker's folders and files that a job is given.
//!
//! The path to a mount point may pass the job's own links. So each source is opened while the host
//! is in sight, and attached only after the root has changed, when no link can lead out.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, FileType};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use super::mounts::{PLAIN, READ_ONLY};
use super::paths;
use crate::Attached;
use crate::linux::sys;
use crate::step::Step;

/// A copy of a mount and those under it, which has no mount point yet.
pub(super) struct DetachedMount<'a> {
    tree: OwnedFd,
    path: &'a Path,
}

impl<'a> DetachedMount<'a> {
    /// The host's `source`, to be mounted at `path` with these `MOUNT_ATTR_*` flags.
    pub fn new(source: &Path, path: &'a Path, attributes: u64) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(CWD, source, flags)
            .step(format!("open the source of {}", path.display()))?;
        // This cannot wait: an image's link to `/proc/self/fd` reaches the copy even now.
        sys::restrict_mounts_at(tree.as_fd(), Path::new(""), attributes)?;
        Ok(Self { tree, path })
    }

    pub fn of_folder(folder: &'a Attached) -> io::Result<Self> {
        let attributes = if folder.writable { PLAIN } else { READ_ONLY };
        Self::new(Path::new(&folder.source), Path::new(&folder.path), attributes)
    }

    /// Whatever has to be made for the mount point goes to `borrowed`, if the job runs as that.
    pub fn attach(self, borrowed: Option<(u32, u32)>) -> io::Result<()> {
        let Self { tree, path } = self;
        let mount = || {
            let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode).is_dir();
            paths::make(path, is_folder, borrowed)?;
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            io::Result::Ok(rustix::mount::move_mount(
                &tree,
                "",
                CWD,
                fs::canonicalize(path)?,
                flags,
            )?)
        };
        mount().step(format!("mount {}", path.display()))
    }
}
