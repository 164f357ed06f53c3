//! Carries a folder into or out of a guest, as a stream of pieces.
//!
//! A piece names one entry of the current folder, never a path, and every entry is created anew.
//! So whatever a sender says, the receiver writes only under the folder that it was given.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, SeekFrom, Stat, Timespec, Timestamps};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::linux::framing::out_of_turn;
use crate::linux::tree::{self, Visitor};

const CHUNK_BYTES: u64 = 256 << 10;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// One step in the making of a tree.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Piece {
    /// Makes a folder, which becomes the current one.
    Enter(CString),
    /// Finishes the current folder.
    Leave(Stamp),
    /// Makes a file, which is open until [`Self::Close`].
    Open(CString),
    /// What a sparse file leaves out is never sent.
    Data {
        offset: u64,
        bytes: ByteBuf,
    },
    Close {
        size: u64,
        stamp: Stamp,
    },
    Link {
        name: CString,
        target: CString,
    },
    /// A socket, a FIFO or a device. It arrives as a FIFO, so that it can be reported as skipped.
    Special(CString),
}

/// An entry's permissions and modification time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stamp {
    mode: u32,
    seconds: i64,
    nanoseconds: u32,
}

impl Stamp {
    fn of(stat: &Stat) -> Self {
        Self { mode: stat.st_mode, seconds: stat.st_mtime, nanoseconds: stat.st_mtime_nsec as u32 }
    }

    fn apply(self, file: &File) -> io::Result<()> {
        let time = Timespec { tv_sec: self.seconds, tv_nsec: self.nanoseconds.into() };
        rustix::fs::futimens(file, &Timestamps { last_access: time, last_modification: time })?;
        Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(self.mode & 0o777))?)
    }
}

/// Gives `sink` the pieces of the file or folder `top`, under the name `name`.
pub(super) fn send(
    top: &Path,
    name: &CStr,
    sink: impl FnMut(Piece) -> io::Result<()>,
) -> io::Result<()> {
    tree::walk(top, &mut Sender { top_name: Some(name.into()), sink })
}

struct Sender<F> {
    top_name: Option<CString>,
    sink: F,
}

impl<F: FnMut(Piece) -> io::Result<()>> Sender<F> {
    fn name(&mut self, name: &CStr) -> CString {
        self.top_name.take().unwrap_or_else(|| name.into())
    }

    fn contents(&mut self, file: &File) -> io::Result<()> {
        let mut offset = 0;
        loop {
            offset = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => return Ok(()),
                data => data?,
            };
            let end = rustix::fs::seek(file, SeekFrom::Hole(offset))?;
            while offset < end {
                let length = CHUNK_BYTES.min(end - offset);
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, offset)?;
                (self.sink)(Piece::Data { offset, bytes: bytes.into() })?;
                offset += length;
            }
        }
    }
}

impl<F: FnMut(Piece) -> io::Result<()>> Visitor for Sender<F> {
    fn visit(&mut self, folder: BorrowedFd, entry: &CStr, _: FileType) -> io::Result<bool> {
        let stat = match rustix::fs::statat(folder, entry, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(false),
            stat => stat?,
        };
        let piece = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => return Ok(true),
            FileType::RegularFile => {
                let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let file = rustix::fs::openat(folder, entry, flags, Mode::empty())?;
                let name = self.name(entry);
                (self.sink)(Piece::Open(name))?;
                self.contents(&file.into())?;
                Piece::Close { size: stat.st_size as u64, stamp: Stamp::of(&stat) }
            }
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(folder, entry, Vec::new())?;
                Piece::Link { name: self.name(entry), target }
            }
            _ => Piece::Special(self.name(entry)),
        };
        (self.sink)(piece).map(|()| false)
    }

    fn enter(&mut self, name: &CStr) -> io::Result<()> {
        let name = self.name(name);
        (self.sink)(Piece::Enter(name))
    }

    fn leave(&mut self, parent: BorrowedFd, name: &CStr) -> io::Result<()> {
        let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        (self.sink)(Piece::Leave(Stamp::of(&stat)))
    }
}

/// Builds a tree from pieces, in a folder that nothing else changes meanwhile.
pub(super) struct Receiver {
    current: File,
    depth: usize,
    open: Option<File>,
}

impl Receiver {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { current: File::open(folder)?, depth: 0, open: None })
    }

    pub fn take(&mut self, piece: Piece) -> io::Result<()> {
        let here = &self.current;
        let folder =
            |name: &CStr| rustix::fs::openat(here, name, FOLDER, Mode::empty()).map(File::from);
        match piece {
            Piece::Enter(name) => {
                rustix::fs::mkdirat(here, single(&name)?, Mode::RWXU)?;
                (self.current, self.depth) = (folder(&name)?, self.depth + 1);
            }
            Piece::Leave(stamp) => {
                self.depth = self.depth.checked_sub(1).ok_or_else(out_of_turn)?;
                let parent = folder(c"..")?;
                stamp.apply(&std::mem::replace(&mut self.current, parent))?;
            }
            Piece::Open(name) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mode = Mode::RUSR | Mode::WUSR;
                self.open = Some(rustix::fs::openat(here, single(&name)?, flags, mode)?.into());
            }
            Piece::Data { offset, bytes } => {
                self.open.as_ref().ok_or_else(out_of_turn)?.write_all_at(&bytes, offset)?;
            }
            Piece::Close { size, stamp } => {
                let file = self.open.take().ok_or_else(out_of_turn)?;
                file.set_len(size)?;
                stamp.apply(&file)?;
            }
            Piece::Link { name, target } => rustix::fs::symlinkat(target, here, single(&name)?)?,
            Piece::Special(name) => {
                rustix::fs::mknodat(here, single(&name)?, FileType::Fifo, Mode::empty(), 0)?;
            }
        }
        Ok(())
    }
}

/// `.` and `..` need no check, since they exist and so cannot be created.
fn single(name: &CStr) -> io::Result<&CStr> {
    if name.to_bytes().contains(&b'/') {
        Err(io::ErrorKind::InvalidFilename.into())
    } else {
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_tree_arrives_with_its_holes_and_without_setuid() {
        let scratch = tempfile::tempdir().unwrap();
        let (from, to) = (scratch.path().join("from"), scratch.path().join("to"));
        fs::create_dir_all(from.join("a/empty")).unwrap();
        symlink("/etc/passwd", from.join("link")).unwrap();
        let sparse = File::create(from.join("a/sparse")).unwrap();
        sparse.write_all_at(&[7; 300_000], 1 << 20).unwrap();
        sparse.set_len(8 << 20).unwrap();
        sparse.set_permissions(fs::Permissions::from_mode(0o4750)).unwrap();

        let mut receiver = Receiver::new(scratch.path()).unwrap();
        send(&from, c"to", |piece| receiver.take(piece)).unwrap();

        assert!(to.join("a/empty").is_dir() && to.join("link").is_symlink());
        assert!(fs::read(to.join("a/sparse")).unwrap() == fs::read(from.join("a/sparse")).unwrap());
        let (copy, original) =
            (to.join("a/sparse").metadata().unwrap(), sparse.metadata().unwrap());
        assert_eq!(
            (copy.mode() & 0o7777, copy.modified().unwrap()),
            (0o750, original.modified().unwrap())
        );
        assert!(copy.blocks() * 512 < 1 << 20);
    }

    #[test]
    fn no_piece_leads_out_of_the_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let inside = scratch.path().join("inside");
        fs::create_dir(&inside).unwrap();
        let mut receiver = Receiver::new(&inside).unwrap();
        receiver.take(Piece::Link { name: c"up".into(), target: c"..".into() }).unwrap();
        receiver.take(Piece::Link { name: c"file".into(), target: c"../x".into() }).unwrap();
        for piece in [
            Piece::Leave(Stamp { mode: 0o777, seconds: 0, nanoseconds: 0 }),
            Piece::Enter(c"..".into()),
            Piece::Enter(c"up".into()),
            Piece::Open(c"../x".into()),
            Piece::Open(c"up/x".into()),
            Piece::Open(c"file".into()),
            Piece::Special(c"../x".into()),
        ] {
            let shown = format!("{piece:?}");
            assert!(receiver.take(piece).is_err(), "{shown}");
        }
        assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    }
}
