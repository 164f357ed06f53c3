//! Reads the files of a manifest, and notices when one is no longer what was listed.
//!
//! A file whose size, modification time and version are as they were listed is unchanged. If any of
//! its times has moved, its bytes are compared with its hash, and with no hash it counts as changed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::{Dir, Metadata};
use protocol::files::Entry;
use protocol::ids::Blake3;

use super::manifest::Item;
use super::{Error, disk};

/// How much of a file [`Source::read_all`] holds at once.
const STEP_BYTES: u64 = 1 << 20;

/// Keeps the last folder and the last file open.
#[derive(Default)]
pub struct Source {
    folder: Option<(PathBuf, Dir)>,
    file: Option<(Rc<Item>, File)>,
}

impl Source {
    /// Fills `bytes` from `offset` of `item`, as it was when it was listed.
    pub fn read(&mut self, item: &Rc<Item>, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let changed = || Error::changed(&item.entry.path);
        if let Some(snapshot) = &item.snapshot {
            let range = offset as usize..offset as usize + bytes.len();
            bytes.copy_from_slice(snapshot.get(range).ok_or_else(changed)?);
            return Ok(());
        }
        let file = self.file(item)?;
        let read = read_at(file, offset, bytes);
        // Checked afterwards, since a write during the read must not slip through.
        check_unchanged(file, item)?;
        read.map_err(|cause| Error::unreadable(&item.entry.path, cause))
    }

    /// Call this before `item` is read from its start. If its metadata cannot vouch for it and its
    /// hash can, all its bytes must pass the check that this returns.
    pub fn check(&mut self, item: &Rc<Item>) -> Result<Option<Check>, Error> {
        if item.snapshot.is_some()
            || item.entry.size() == 0
            || item.version.is_some() && is_untouched(&metadata(self.file(item)?, item)?, item)
        {
            return Ok(None);
        }
        let check = item.hash().map(|expected| Check { expected, hasher: Box::default() });
        item.is_checked_by_hash.set(check.is_some());
        Ok(check)
    }

    /// Reads `item` from start to end, and calls `take` with the offset and the bytes of each part.
    pub fn read_all(
        &mut self,
        item: &Rc<Item>,
        mut take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (size, mut bytes, mut check) = (item.entry.size(), Vec::new(), self.check(item)?);
        for offset in (0..size).step_by(STEP_BYTES as usize) {
            bytes.resize(STEP_BYTES.min(size - offset) as usize, 0);
            self.read(item, offset, &mut bytes)?;
            if let Some(check) = &mut check {
                check.update(&item.entry, &bytes)?;
            }
            take(offset, &bytes)?;
        }
        Ok(())
    }

    /// Opens `item`'s file. Whoever reads it calls [`check_unchanged`] afterwards.
    pub fn open(&mut self, item: &Item) -> Result<File, Error> {
        self.locate(item).map_err(|cause| Error::unreadable(&item.entry.path, cause))
    }

    fn file(&mut self, item: &Rc<Item>) -> Result<&File, Error> {
        let open = match self.file.take().filter(|(open, _)| Rc::ptr_eq(open, item)) {
            Some(open) => open,
            None => (Rc::clone(item), self.open(item)?),
        };
        Ok(&self.file.insert(open).1)
    }

    fn locate(&mut self, item: &Item) -> io::Result<File> {
        let path = path_of(item)?;
        let (folder, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidData)?;
        let open = match self.folder.take().filter(|(open, _)| open == folder) {
            Some(open) => open,
            None => (folder.into(), disk::open_folder(folder)?),
        };
        disk::open_file(&self.folder.insert(open).1, name)
    }
}

/// Compares the bytes of one file with its hash.
pub struct Check {
    expected: Blake3,
    hasher: Box<blake3::Hasher>,
}

impl Check {
    /// Takes the next bytes of `entry`. Fails at the last ones if the file has changed.
    pub fn update(&mut self, entry: &Entry, bytes: &[u8]) -> Result<(), Error> {
        let is_whole = self.hasher.update(bytes).count() == entry.size();
        if is_whole && self.expected != self.hasher.finalize().into() {
            return Err(Error::changed(&entry.path));
        }
        Ok(())
    }
}

/// The path of `item`'s file on this computer.
pub fn path_of(item: &Item) -> io::Result<PathBuf> {
    let anchor = item.anchor.as_ref().ok_or(io::ErrorKind::InvalidData)?;
    let rest = item.entry.path.under(&anchor.listed_as).ok_or(io::ErrorKind::InvalidData)?;
    let mut path = Path::new(&anchor.folder).join(&anchor.path);
    if !rest.is_root() {
        path.push(disk::native(rest.as_bytes())?);
    }
    Ok(path)
}

/// Fills `bytes` from `offset` of `file`.
pub fn read_at(mut file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
}

/// Fails if the metadata of `file` shows that it may no longer be what `item` lists.
///
/// If it was touched midway and has a hash, the error is [`Error::Link`]. The transfer is then
/// resumed, which reads the file from its start with a [`Check`].
pub fn check_unchanged(file: &File, item: &Item) -> Result<(), Error> {
    let (now, path) = (metadata(file, item)?, &item.entry.path);
    if !now.is_file() || now.len() != item.entry.size() {
        Err(Error::changed(path))
    } else if item.is_checked_by_hash.get() || is_untouched(&now, item) {
        Ok(())
    } else if item.hash().is_some() {
        Err(Error::Link(io::Error::other(format!("{path} was touched while it was being read"))))
    } else {
        Err(Error::changed(path))
    }
}

fn is_untouched(now: &Metadata, item: &Item) -> bool {
    disk::modified(now) == item.entry.modified
        && item.version.is_none_or(|listed| disk::version(now) == Some(listed))
}

fn metadata(file: &File, item: &Item) -> Result<Metadata, Error> {
    Metadata::from_file(file).map_err(|cause| Error::unreadable(&item.entry.path, cause))
}
