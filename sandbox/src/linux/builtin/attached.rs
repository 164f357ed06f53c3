//! Mounts the worker's folders and files that a job is given.
//!
//! The path to a mount point may pass the job's own links. So each source is opened while the host
//! is in sight, and attached only after the root has changed, when no link can lead out.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, FileType};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use super::mounts::{PLAIN, READ_ONLY};
use super::paths;
use crate::linux::sys;
use crate::linux::users::namespace;
use crate::step::Step;
use crate::{Attached, ids};

/// A copy of a mount and those under it, which has no mount point yet.
pub(super) struct DetachedMount<'a> {
    tree: OwnedFd,
    path: &'a Path,
    is_writable_mount: bool,
}

impl<'a> DetachedMount<'a> {
    /// The host's `source`, to be mounted at `path` with these `MOUNT_ATTR_*` flags.
    pub fn new(source: &Path, path: &'a Path, attributes: u64) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = rustix::mount::open_tree(CWD, source, flags)
            .step(format!("open the source of {}", path.display()))?;
        // Restricted at once, so that it is never attached with more rights than the job may have.
        sys::restrict_mounts_at(tree.as_fd(), Path::new(""), attributes)?;
        Ok(Self { tree, path, is_writable_mount: false })
    }

    pub fn of_folder(folder: &'a Attached) -> io::Result<Self> {
        let attributes = if folder.writable { PLAIN } else { READ_ONLY };
        let mount = Self::new(Path::new(&folder.source), Path::new(&folder.path), attributes)?;
        Ok(Self { is_writable_mount: folder.is_writable_mount(), ..mount })
    }

    /// For a path that is known to be a folder, with no link on the way.
    pub fn attach_as_is(self) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        Ok(rustix::mount::move_mount(self.tree, "", CWD, self.path, flags)?)
    }

    /// Whatever has to be made for the mount point goes to `borrowed`, if the job runs as that.
    /// `writable` has the places of the writable mounts so far, and gets this one's if it is one.
    pub fn attach(
        self,
        borrowed: Option<(u32, u32)>,
        writable: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let Self { tree, path, is_writable_mount } = self;
        if let Some(user) = borrowed.filter(|_| is_writable_mount) {
            write_as_owner(&tree, user).step(format!(
                "write to {} as the folder's owner (a node that runs as root needs id-mapped \
                 mounts for that, which NFS and overlays lack; run the node as that owner)",
                path.display()
            ))?;
        }
        let mount = || {
            let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode).is_dir();
            paths::make(path, is_folder, borrowed, writable.as_slice())?;
            let place = fs::canonicalize(path)?;
            // Init still writes there with its privileges, and would follow the folder's links.
            if place.starts_with("/proc") {
                return Err(io::Error::other("a link leads from there into /proc"));
            }
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
            rustix::mount::move_mount(&tree, "", CWD, &place, flags)?;
            io::Result::Ok(place)
        };
        let place = mount().step(format!("mount {}", path.display()))?;
        writable.extend(is_writable_mount.then_some(place));
        Ok(())
    }
}

/// Makes the job's user and group on the host stand for those that own the folder `tree`. The job
/// then has that owner's rights there and nowhere else, and what it makes belongs to that owner.
fn write_as_owner(tree: &OwnedFd, (uid, gid): (u32, u32)) -> io::Result<()> {
    let folder = rustix::fs::fstat(tree)?;
    let users = ids::swapping(&fs::read_to_string("/proc/self/uid_map")?, [folder.st_uid, uid]);
    let groups = ids::swapping(&fs::read_to_string("/proc/self/gid_map")?, [folder.st_gid, gid]);
    sys::map_owners(tree.as_fd(), namespace::with_maps(&[users, groups])?.as_fd())
}
