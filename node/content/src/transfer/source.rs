//! Reads the files of a manifest, and notices when one is no longer what was listed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::{Dir, Metadata};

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
        let (_, file) = match self.file.take().filter(|(open, _)| Rc::ptr_eq(open, item)) {
            Some(open) => self.file.insert(open),
            None => {
                let file = self.open(item)?;
                self.file.insert((Rc::clone(item), file))
            }
        };
        let read = read_at(file, offset, bytes);
        // Checked afterwards, since a write during the read must not slip through.
        check_unchanged(file, item)?;
        read.map_err(|cause| Error::unreadable(&item.entry.path, cause))
    }

    /// Reads `item` from start to end, and calls `take` with the offset and the bytes of each part.
    pub fn read_all(
        &mut self,
        item: &Rc<Item>,
        mut take: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (size, mut bytes) = (item.entry.size(), Vec::new());
        for offset in (0..size).step_by(STEP_BYTES as usize) {
            bytes.resize(STEP_BYTES.min(size - offset) as usize, 0);
            self.read(item, offset, &mut bytes)?;
            take(offset, &bytes)?;
        }
        Ok(())
    }

    /// Opens `item`'s file. Whoever reads it calls [`check_unchanged`] afterwards.
    pub fn open(&mut self, item: &Item) -> Result<File, Error> {
        self.locate(item).map_err(|cause| Error::unreadable(&item.entry.path, cause))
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

/// Fails if the metadata of `file` shows that it is no longer what `item` lists.
pub fn check_unchanged(file: &File, item: &Item) -> Result<(), Error> {
    let entry = &item.entry;
    let now = Metadata::from_file(file).map_err(|cause| Error::unreadable(&entry.path, cause))?;
    let is_same =
        now.is_file() && now.len() == entry.size() && disk::modified(&now) == entry.modified;
    let version = disk::version(&now);
    // A pinned file is judged by its hash instead.
    match item.version.get().filter(|_| item.pin.is_none()) {
        _ if !is_same => return Err(Error::changed(&entry.path)),
        Some(last) if last.suggests_edit(&version) => return Err(Error::changed(&entry.path)),
        // So that one `chmod` does not account for a later edit too.
        Some(_) => item.version.set(Some(version)),
        None => {}
    }
    Ok(())
}
