//! Walks and removes folders that a job has made: of any depth, with any modes, and perhaps still
//! changing. No link is followed, and at most [`HELD_LEVELS`] + 2 descriptors are open at once.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, RawDir, Stat, Uid};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

/// Folders this near the top stay open during a walk. Deeper ones are found again through `..`.
const HELD_LEVELS: usize = 32;

/// What a walk does on its way.
pub(super) trait Visitor {
    /// Sees each entry once, and says whether to go into it.
    fn visit(&mut self, folder: BorrowedFd, name: &CStr, kind: FileType) -> io::Result<bool>;

    /// Sees a folder that has been opened, before all that is in it.
    fn enter(&mut self, _name: &CStr) -> io::Result<()> {
        Ok(())
    }

    /// Sees a folder again, when all that is in it has been visited.
    fn leave(&mut self, _parent: BorrowedFd, _name: &CStr) -> io::Result<()> {
        Ok(())
    }
}

/// A folder on the path from the top to the place being walked.
struct Level {
    name: CString,
    handle: Option<OwnedFd>,
    identity: (u64, u64),
    unvisited: Vec<CString>,
}

impl Level {
    /// `None` if the folder has gone or cannot be entered.
    fn enter(
        parent: BorrowedFd,
        name: CString,
        visitor: &mut impl Visitor,
    ) -> io::Result<Option<Self>> {
        let (handle, identity) = match open(parent, &name) {
            Ok(opened) => opened,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        visitor.enter(&name)?;
        let mut unvisited = Vec::new();
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut entries = RawDir::new(&handle, buffer.spare_capacity_mut());
        // A folder that is removed while it is being read gives an error, and has nothing more.
        while let Some(Ok(entry)) = entries.next() {
            let name = entry.file_name();
            if name != c"."
                && name != c".."
                && visitor.visit(handle.as_fd(), name, entry.file_type())?
            {
                unvisited.push(name.to_owned());
            }
        }
        Ok(Some(Self { name, handle: Some(handle), identity, unvisited }))
    }
}

fn open(parent: BorrowedFd, name: &CStr) -> rustix::io::Result<(OwnedFd, (u64, u64))> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    let stat = rustix::fs::fstat(&handle)?;
    Ok((handle, (stat.st_dev, stat.st_ino)))
}

/// Visits `top` and all that is under it.
pub(super) fn walk(top: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let top = CString::new(top.as_os_str().as_bytes())?;
    if !visitor.visit(CWD, &top, FileType::Unknown)? {
        return Ok(());
    }
    let mut path = Vec::from_iter(Level::enter(CWD, top.clone(), visitor)?);
    while let Some(mut level) = path.pop() {
        // Without a handle the way back was lost, because the job moved a folder meanwhile.
        let Some(handle) = level.handle.take() else { continue };
        if let Some(name) = level.unvisited.pop() {
            let below = Level::enter(handle.as_fd(), name, visitor)?;
            // A folder that can be listed but not searched has no `..` to return by.
            let returnable = below.as_ref().is_some_and(|below| !below.unvisited.is_empty());
            level.handle = (path.len() < HELD_LEVELS || !returnable).then_some(handle);
            path.push(level);
            path.extend(below);
        } else if let Some(parent) = path.last_mut() {
            if parent.handle.is_none() {
                let above = open(handle.as_fd(), c"..").ok();
                parent.handle = above.filter(|(_, it)| *it == parent.identity).map(|(it, _)| it);
            }
            if let Some(parent) = &parent.handle {
                visitor.leave(parent.as_fd(), &level.name)?;
            }
        }
    }
    visitor.leave(CWD, &top)
}

/// Calls `each` with `top` and with every entry under it that can be seen, until it fails.
pub(super) fn inspect(
    top: &Path,
    each: impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    struct Inspector<F>(F);

    impl<F: FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>> Visitor for Inspector<F> {
        fn visit(&mut self, folder: BorrowedFd, name: &CStr, _: FileType) -> io::Result<bool> {
            let Ok(stat) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
                return Ok(false);
            };
            (self.0)(folder, name, &stat)?;
            Ok(FileType::from_raw_mode(stat.st_mode).is_dir())
        }
    }

    walk(top, &mut Inspector(each))
}

/// Makes `top` and all in it the property of a user and a group.
pub(super) fn hand_over(top: &Path, (uid, gid): (u32, u32)) -> io::Result<()> {
    let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
    inspect(top, |folder, name, _| {
        Ok(rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
    })
}

/// Removes the folder of an attempt that has ended, whatever the job did to it. A mount in it is
/// detached, never entered. It blocks, and a folder that does not exist is no error.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    walk(folder, &mut Remover)
}

struct Remover;

impl Visitor for Remover {
    fn visit(&mut self, folder: BorrowedFd, name: &CStr, kind: FileType) -> io::Result<bool> {
        let mut flags = if kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        loop {
            match rustix::fs::unlinkat(folder, name, flags) {
                Ok(()) | Err(Errno::NOENT) => return Ok(false),
                Err(Errno::ISDIR) => flags = AtFlags::REMOVEDIR,
                Err(Errno::BUSY) => detach(folder, name)?,
                Err(Errno::NOTEMPTY | Errno::EXIST) => {
                    rustix::fs::chmodat(folder, name, Mode::RWXU, AtFlags::empty())?;
                    return Ok(true);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn leave(&mut self, parent: BorrowedFd, name: &CStr) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }
}

fn detach(folder: BorrowedFd, name: &CStr) -> io::Result<()> {
    let mut path = match folder.as_raw_fd() {
        libc::AT_FDCWD => Vec::new(),
        number => format!("/proc/self/fd/{number}/").into_bytes(),
    };
    path.extend(name.to_bytes());
    Ok(rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_deep_and_branching_tree_is_seen_once_and_removed_without_following_links() {
        let scratch = tempfile::tempdir().unwrap();
        let (top, outside) = (scratch.path().join("top"), scratch.path().join("outside"));
        fs::create_dir(&top).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "").unwrap();
        let mut here = OwnedFd::from(fs::File::open(&top).unwrap());
        for _ in 0..3000 {
            for name in ["a", "a/leaf", "deeper", "z"] {
                rustix::fs::mkdirat(&here, name, Mode::RWXU).unwrap();
            }
            rustix::fs::symlinkat(&outside, &here, "link").unwrap();
            here = open(here.as_fd(), c"deeper").unwrap().0;
        }
        drop(here);

        let mut seen = 0;
        inspect(&top, |_, _, _| {
            seen += 1;
            Ok(())
        })
        .unwrap();
        assert_eq!(seen, 1 + 3000 * 5);

        remove_folder(&top).unwrap();
        assert!(!top.exists() && outside.join("kept").exists());
        remove_folder(&top).unwrap();
    }
}
