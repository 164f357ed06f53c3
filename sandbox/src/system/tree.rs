//! Walks and removes folders that a job has made: of any depth, with any modes, and perhaps still
//! changing. No link is followed, and at most [`HELD_LEVELS`] + 2 descriptors are open at once.

use std::ffi::{CStr, CString, OsStr};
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
pub(crate) trait Visitor {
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
pub(crate) fn walk(top: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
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
pub(crate) fn inspect(
    top: &Path,
    mut each: impl FnMut(BorrowedFd, &CStr, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    inspect_labelled(top, (), |(), _| (), |folder, name, stat, ()| each(folder, name, stat))
}

/// The same, and each entry has a label, such as its path. That of `top` is `label`, and `below`
/// makes an entry's from its folder's. They are right only if no folder moves meanwhile.
pub(crate) fn inspect_labelled<L: Clone>(
    top: &Path,
    label: L,
    below: impl Fn(&L, &OsStr) -> L,
    each: impl FnMut(BorrowedFd, &CStr, &Stat, &L) -> io::Result<()>,
) -> io::Result<()> {
    walk(top, &mut Inspector { top: label, entered: Vec::new(), below, each })
}

struct Inspector<L, B, F> {
    top: L,
    /// The labels of the folders from the top down to the one being read.
    entered: Vec<L>,
    below: B,
    each: F,
}

impl<L: Clone, B: Fn(&L, &OsStr) -> L, F> Inspector<L, B, F> {
    fn label(&self, name: &CStr) -> L {
        match self.entered.last() {
            Some(folder) => (self.below)(folder, OsStr::from_bytes(name.to_bytes())),
            None => self.top.clone(),
        }
    }
}

impl<L, B, F> Visitor for Inspector<L, B, F>
where
    L: Clone,
    B: Fn(&L, &OsStr) -> L,
    F: FnMut(BorrowedFd, &CStr, &Stat, &L) -> io::Result<()>,
{
    fn visit(&mut self, folder: BorrowedFd, name: &CStr, _: FileType) -> io::Result<bool> {
        let Ok(stat) = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(false);
        };
        let label = self.label(name);
        (self.each)(folder, name, &stat, &label)?;
        Ok(FileType::from_raw_mode(stat.st_mode).is_dir())
    }

    fn enter(&mut self, name: &CStr) -> io::Result<()> {
        self.entered.push(self.label(name));
        Ok(())
    }

    fn leave(&mut self, _: BorrowedFd, _: &CStr) -> io::Result<()> {
        self.entered.pop();
        Ok(())
    }
}

/// Whether this is a regular file that has another name, which may lie anywhere.
pub(crate) fn is_shared_file(stat: &Stat) -> bool {
    stat.st_nlink > 1 && FileType::from_raw_mode(stat.st_mode).is_file()
}

/// Gives the entry `name`, and never what it links to, to a user and a group.
pub(crate) fn chown(folder: BorrowedFd, name: &CStr, (uid, gid): (u32, u32)) -> io::Result<()> {
    let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
    Ok(rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Gives `top` and all in it to a user and a group, but for the files that are shared.
pub(crate) fn hand_over(top: &Path, owner: (u32, u32)) -> io::Result<()> {
    inspect(top, |folder, name, stat| match is_shared_file(stat) {
        true => Ok(()),
        false => chown(folder, name, owner),
    })
}

/// Removes as much of `top` as this process may, whatever the modes in it. A mount in it is
/// detached, never entered. A folder that does not exist is no error.
pub(crate) fn remove(top: &Path) -> io::Result<()> {
    let mut remover = Remover { denied: None };
    walk(top, &mut remover)?;
    remover.denied.map_or(Ok(()), |error| Err(error.into()))
}

struct Remover {
    /// Set once something has had to stay, because its folder is another user's.
    denied: Option<Errno>,
}

impl Visitor for Remover {
    fn visit(&mut self, folder: BorrowedFd, name: &CStr, kind: FileType) -> io::Result<bool> {
        let mut flags = if kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        loop {
            match rustix::fs::unlinkat(folder, name, flags) {
                Ok(()) | Err(Errno::NOENT) => return Ok(false),
                Err(Errno::ISDIR) => flags = AtFlags::REMOVEDIR,
                Err(Errno::BUSY) => detach(folder, name)?,
                Err(Errno::NOTEMPTY | Errno::EXIST) => {
                    match rustix::fs::chmodat(folder, name, Mode::RWXU, AtFlags::empty()) {
                        Err(error @ Errno::PERM) => self.denied = Some(error),
                        opened => opened?,
                    }
                    return Ok(true);
                }
                Err(error @ (Errno::ACCESS | Errno::PERM)) => {
                    self.denied = Some(error);
                    // It could be a mount, which must not be entered.
                    return Ok(false);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn leave(&mut self, parent: BorrowedFd, name: &CStr) -> io::Result<()> {
        match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) if self.denied.is_some() => Ok(()),
            removed => Ok(removed?),
        }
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

        remove(&top).unwrap();
        assert!(!top.exists() && outside.join("kept").exists());
        remove(&top).unwrap();
    }
}
