//! Makes folders and files in a job's root, for init while it still has its privileges.
//!
//! The root has changed by then, so an image's ordinary links cannot lead out. A link to
//! `/proc/self/fd` could still reach a host folder that init has open, so none of those is followed.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::{Errno, Result};

/// The folder that holds `path`, and its name in there.
pub(super) fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::NOENT)?;
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
    Ok((rustix::fs::openat2(CWD, parent, flags, Mode::empty(), resolve)?, name))
}

/// Makes `path` as an empty folder or file unless it exists, with the folders above it. What is made
/// goes to `owner`, if there is one. It makes nothing in the mounts at the `writable` places, where
/// init has more rights than the folder's owner.
pub(super) fn make(
    path: &Path,
    is_folder: bool,
    owner: Option<(u32, u32)>,
    writable: &[PathBuf],
) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|part| !part.exists()).collect();
    for part in missing.into_iter().rev() {
        let (parent, name) = open_parent(part)?;
        if !writable.is_empty() {
            // The open folder is asked, since another job can change a link on the way to it.
            let folder = fs::read_link(format!("/proc/self/fd/{}", parent.as_raw_fd()))?;
            if writable.iter().any(|place| folder.starts_with(place)) {
                return Err(io::Error::other("a link leads from there into a writable mount"));
            }
        }
        if is_folder || part != path {
            rustix::fs::mkdirat(&parent, name, 0o755.into())?;
        } else {
            rustix::fs::mknodat(&parent, name, FileType::RegularFile, 0o644.into(), 0)?;
        }
        if let Some((uid, gid)) = owner {
            let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
            rustix::fs::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(())
}
