//! Mounts the worker's folders that a job is given.
//!
//! The way to a folder's place may pass the job's own links. So each is picked up while the host is
//! in sight, and put down only after the root has changed, when no link can lead out.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use super::mounts::{PLAIN, READ_ONLY};
use crate::Attached;
use crate::linux::sys;
use crate::step::Step;

/// A folder and the mounts under it, which are nowhere yet.
pub(super) struct Carried<'a>(&'a Attached, OwnedFd);

impl<'a> Carried<'a> {
    pub fn pick_up(folder: &'a Attached) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(CWD, Path::new(&folder.source), flags);
        Ok(Self(folder, tree.step(format!("open the folder for {}", folder.path))?))
    }

    /// The folders that have to be made on the way go to `borrowed`, if the job runs as that.
    pub fn put_down(self, borrowed: Option<(u32, u32)>) -> io::Result<()> {
        let Self(Attached { path, writable, .. }, tree) = self;
        let mount = || {
            let missing: Vec<_> =
                Path::new(path).ancestors().take_while(|it| !it.exists()).collect();
            for folder in missing.into_iter().rev() {
                fs::create_dir(folder)?;
                std::os::unix::fs::lchown(
                    folder,
                    borrowed.map(|it| it.0),
                    borrowed.map(|it| it.1),
                )?;
            }
            let place: PathBuf = fs::canonicalize(path)?;
            rustix::mount::move_mount(
                &tree,
                "",
                CWD,
                &place,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?;
            sys::restrict_mounts(&place, if *writable { PLAIN } else { READ_ONLY })
        };
        mount().step(format!("mount a folder at {path}"))
    }
}
