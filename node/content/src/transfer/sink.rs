//! Writes a checked listing into a folder, keeping what an earlier try left there.
//!
//! Folders come first, then the bytes of files, and links last, so that nothing is ever written
//! through one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::rc::Rc;

use cap_fs_ext::{DirExt, SystemTimeSpec};
use cap_std::fs::Dir;
use protocol::files::wire::Chunk;
use protocol::files::{Entry, Kind, TreePath};
use protocol::ids::Blake3;
use protocol::units::Bytes;

use super::gate::Gate;
use super::listing::Listing;
use super::source::read_at;
use super::space::SpaceGuard;
use super::{ByteCounter, Error, disk};

/// What a file system commonly rounds a file up to, and gives a folder.
const BLOCK_BYTES: u64 = 4096;
/// Results are handed to the disk in runs of this size, while the rest is still arriving.
const WRITEBACK_BYTES: u64 = 8 << 20;
/// This far back, a result that need not be read again leaves the cache as soon as it is written.
const RELEASE_BYTES: u64 = 256 << 20;

/// By path, the hashes of large results that arrived in order, and so need not be read again.
pub type Hashes = BTreeMap<Vec<u8>, Blake3>;

/// Whose the files will be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A job's: they get the listed modes, and are never synced.
    Inputs,
    /// The person's: they are writable, the umask holds, and they will be synced.
    Results,
}

/// A file that is being filled.
pub struct Slot {
    pub entry: Entry,
    missing: Cell<u64>,
    /// Of its bytes from the start, as far as they came in order.
    hasher: RefCell<Option<Box<blake3::Hasher>>>,
}

impl Slot {
    pub fn new(entry: Entry) -> Rc<Self> {
        Rc::new(Self { missing: Cell::new(entry.size()), hasher: RefCell::default(), entry })
    }
}

/// Where a chunk belongs.
#[derive(Clone)]
pub struct Spot {
    pub slot: Rc<Slot>,
    pub offset: u64,
}

/// A folder that is being filled. It keeps one file open to write and one to read.
pub struct Sink<'a> {
    root: Dir,
    purpose: Purpose,
    room: SpaceGuard,
    gate: &'a Gate,
    counter: &'a ByteCounter,
    /// Whether an earlier try left any bytes.
    resuming: bool,
    writing: Option<(Rc<Slot>, File)>,
    reading: Option<(Rc<Slot>, File)>,
    hashes: Hashes,
}

impl<'a> Sink<'a> {
    /// Checks that `listing` fits `folder` with `reserve` to spare, and makes what has no content.
    pub fn prepare(
        folder: &Path,
        listing: &mut Listing,
        (purpose, reserve): (Purpose, Bytes),
        gate: &'a Gate,
        counter: &'a ByteCounter,
    ) -> Result<Self, Error> {
        let root = disk::open_folder(folder).map_err(|why| Error::unwritable("the files", why))?;
        let room = SpaceGuard::new(folder, reserve);
        let (resuming, writing, reading, hashes) = (false, None, None, Hashes::new());
        let mut sink =
            Self { root, purpose, room, gate, counter, resuming, writing, reading, hashes };
        counter.start(listing.totals.size);
        let needed = sink.survey(listing)?;
        sink.room.claim(needed)?;
        for entry in listing.entries()? {
            let entry = entry?;
            match entry.kind {
                Kind::Folder => sink.make_folder(&entry).map_err(failed(&entry))?,
                Kind::File(Bytes::ZERO) => sink.count(&Slot::new(entry), 0)?,
                Kind::File(_) | Kind::Link(_) => {}
            }
        }
        Ok(sink)
    }

    /// Whether an earlier try left `chunk` at `spot`. If so, it counts as written.
    pub fn keep(&mut self, spot: &Spot, chunk: Chunk) -> Result<bool, Error> {
        let there = self.resuming
            && self.read(spot, chunk.length).is_ok_and(|bytes| Chunk::of(&bytes) == chunk);
        if there {
            self.count(&spot.slot, chunk.length.into())?;
        }
        Ok(there)
    }

    pub fn write(&mut self, spot: &Spot, bytes: &[u8]) -> Result<(), Error> {
        if self.purpose == Purpose::Results && spot.slot.entry.size() >= WRITEBACK_BYTES {
            self.hash(spot, bytes);
        }
        self.put(spot, bytes.len() as u64, |file| file.write_all(bytes))
    }

    fn hash(&mut self, Spot { slot, offset }: &Spot, bytes: &[u8]) {
        let mut state = slot.hasher.borrow_mut();
        if *offset == 0 {
            *state = Some(Box::default());
        }
        state.take_if(|hasher| hasher.count() != *offset);
        let Some(hasher) = state.as_mut() else { return };
        if hasher.update(bytes).count() == slot.entry.size() {
            self.hashes.insert(slot.entry.path.as_bytes().into(), hasher.finalize().into());
        }
    }

    /// Writes at `spot` the `length` bytes that are already at `twin`.
    pub fn repeat(&mut self, spot: &Spot, twin: &Spot, length: u32) -> Result<(), Error> {
        let bytes = self.read(twin, length).map_err(failed(&twin.slot.entry))?;
        self.write(spot, &bytes)
    }

    /// Writes at `spot` the next `length` bytes of `from`. The system shares them if it can.
    pub fn copy(&mut self, spot: &Spot, from: &File, length: u64) -> Result<(), Error> {
        self.put(spot, length, |file| match io::copy(&mut from.take(length), file)? {
            copied if copied == length => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        })
    }

    /// Makes `entry` another name of the file at `path`, which has its content, mode and time.
    pub fn link(&mut self, entry: &Entry, path: &Path) -> io::Result<()> {
        let ((folder, name), to) = (split(path)?, native(entry)?);
        disk::ignore_error(self.root.remove_file(to), io::ErrorKind::NotFound)?;
        self.gate.create(|| folder.hard_link(name, &self.root, to))?;
        self.room.spare(entry.size());
        self.counter.add_done(entry.size());
        Ok(())
    }

    /// Makes `path` another name of `entry`, which is whole.
    pub fn share(&self, entry: &Entry, path: &Path) -> io::Result<()> {
        let ((folder, name), from) = (split(path)?, native(entry)?);
        self.gate.create(|| self.root.hard_link(from, &folder, name))
    }

    pub fn root(&self) -> &Dir {
        &self.root
    }

    pub fn gate(&self) -> &'a Gate {
        self.gate
    }

    /// Makes the links, then gives folders their times, which each new name in them had changed.
    pub fn finish(self, listing: &mut Listing) -> Result<Hashes, Error> {
        let mut open = Vec::<Entry>::new();
        for entry in listing.entries()? {
            let entry = entry?;
            while let Some(left) = open.pop_if(|folder| entry.path.under(&folder.path).is_none()) {
                self.stamp_folder(&left).map_err(failed(&left))?;
            }
            match &entry.kind {
                Kind::Link(target) => self.make_link(&entry, &target.0).map_err(failed(&entry))?,
                Kind::Folder => open.push(entry),
                Kind::File(_) => {}
            }
        }
        open.iter().try_for_each(|left| self.stamp_folder(left).map_err(failed(left)))?;
        Ok(self.hashes)
    }

    /// Clears away what stands in an entry's place, and adds up the room that is still needed.
    fn survey(&mut self, listing: &mut Listing) -> Result<Bytes, Error> {
        let (mut needed, mut absent) = (Bytes::ZERO, None::<TreePath>);
        for entry in listing.entries()? {
            let entry = entry?;
            let mut there = None;
            if absent.as_ref().is_none_or(|absent| entry.path.under(absent).is_none()) {
                there = self.salvage(&entry).map_err(failed(&entry))?;
                absent = there.is_none().then(|| entry.path.clone());
            }
            let blocks =
                entry.size().div_ceil(BLOCK_BYTES).max((entry.kind == Kind::Folder).into());
            needed =
                needed + (Bytes(blocks.saturating_mul(BLOCK_BYTES)) - Bytes(there.unwrap_or(0)));
        }
        Ok(needed)
    }

    /// How much of the disk `entry` already has, if what has its name can stay.
    fn salvage(&mut self, entry: &Entry) -> io::Result<Option<u64>> {
        self.gate.step()?;
        let path = native(entry)?;
        let found = match self.root.symlink_metadata(path) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        match entry.kind {
            Kind::Folder if found.is_dir() => Ok(Some(BLOCK_BYTES)),
            // Writing to a shared file would change it for every job.
            Kind::File(size)
                if found.is_file() && found.len() <= size.0 && !disk::is_shared(&found) =>
            {
                if disk::mode(&found) & 0o600 != 0o600 {
                    disk::set_mode(&self.root, path, 0o600)?;
                }
                self.resuming = true;
                Ok(Some(disk::allocated(&found)))
            }
            _ if found.is_dir() => self.root.remove_dir_all(path).map(|()| None),
            _ => self.root.remove_file_or_symlink(path).map(|()| None),
        }
    }

    fn put(
        &mut self,
        Spot { slot, offset }: &Spot,
        length: u64,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<(), Error> {
        self.room.spend(length)?;
        let run = (offset + length) / WRITEBACK_BYTES - offset / WRITEBACK_BYTES;
        let writeback = self.purpose == Purpose::Results && run > 0;
        let written = self.file(slot).and_then(|file| {
            file.seek(SeekFrom::Start(*offset))?;
            write(file)?;
            if writeback {
                let (start, is_hashed) =
                    (offset - offset % WRITEBACK_BYTES, slot.hasher.borrow().is_some());
                let behind = if is_hashed { start.min(RELEASE_BYTES) } else { 0 };
                disk::start_writeback(file, start - behind, behind + run * WRITEBACK_BYTES);
            }
            Ok(())
        });
        written.map_err(failed(&slot.entry))?;
        self.count(slot, length)
    }

    /// Counts `length` more bytes of `slot` as right. The last ones give it its mode and time.
    fn count(&mut self, slot: &Rc<Slot>, length: u64) -> Result<(), Error> {
        self.counter.add_done(length);
        slot.missing.update(|missing| missing - length);
        if slot.missing.get() > 0 {
            return Ok(());
        }
        let (purpose, entry) = (self.purpose, &slot.entry);
        let file = self.file(slot).map_err(failed(entry))?;
        // A file system that cannot hold this time should still hold the file.
        let _ = entry.modified.to_system_time().map(|time| file.set_modified(time));
        if purpose == Purpose::Inputs {
            disk::set_file_mode(file, entry.mode & Entry::MODE_BITS | 0o400)
                .map_err(failed(entry))?;
        }
        Ok(())
    }

    fn file(&mut self, slot: &Rc<Slot>) -> io::Result<&mut File> {
        self.gate.step()?;
        let open = match self.writing.take().filter(|(open, _)| Rc::ptr_eq(open, slot)) {
            Some(open) => open,
            None => {
                let (path, mode) = (native(&slot.entry)?, slot.entry.mode & Entry::MODE_BITS);
                let file =
                    self.gate.create(|| disk::create_file(&self.root, path, mode | 0o600))?;
                (Rc::clone(slot), file)
            }
        };
        Ok(&mut self.writing.insert(open).1)
    }

    pub fn read(&mut self, Spot { slot, offset }: &Spot, length: u32) -> io::Result<Vec<u8>> {
        self.gate.step()?;
        let open = match self.reading.take().filter(|(open, _)| Rc::ptr_eq(open, slot)) {
            Some(open) => open,
            None => (Rc::clone(slot), disk::open_file(&self.root, native(&slot.entry)?)?),
        };
        let mut bytes = vec![0; length as usize];
        read_at(&self.reading.insert(open).1, *offset, &mut bytes).map(|()| bytes)
    }

    fn make_folder(&self, entry: &Entry) -> io::Result<()> {
        let (path, mode) = (native(entry)?, folder_mode(entry));
        let made = self.gate.create(|| disk::create_folder(&self.root, path, mode));
        disk::ignore_error(made, io::ErrorKind::AlreadyExists)
    }

    fn make_link(&self, entry: &Entry, target: &[u8]) -> io::Result<()> {
        let path = native(entry)?;
        self.gate.create(|| disk::create_link(&self.root, path, target))
    }

    fn stamp_folder(&self, entry: &Entry) -> io::Result<()> {
        self.gate.step()?;
        let path = native(entry)?;
        if let Some(time) = entry.modified.to_system_time() {
            let time = SystemTimeSpec::Absolute(cap_std::time::SystemTime::from_std(time));
            let _ = self.root.set_symlink_times(path, None, Some(time));
        }
        match self.purpose {
            Purpose::Inputs => disk::set_mode(&self.root, path, folder_mode(entry)),
            Purpose::Results => Ok(()),
        }
    }
}

/// A folder is always open to its owner, who has to fill it, and later to empty it.
fn folder_mode(entry: &Entry) -> u32 {
    entry.mode & Entry::MODE_BITS | 0o700
}

/// The folder of `path`, and its name there.
pub fn split(path: &Path) -> io::Result<(Dir, &Path)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((disk::open_folder(&disk::resolve(folder))?, name.as_ref()))
}

fn native(entry: &Entry) -> io::Result<&Path> {
    disk::native(entry.path.as_bytes())
}

fn failed(entry: &Entry) -> impl Fn(io::Error) -> Error {
    |cause| Error::unwritable(&entry.path, cause)
}
