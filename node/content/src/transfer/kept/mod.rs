//! Inputs that stay on a worker for later jobs: `--keep`.
//!
//! The cache holds *units*, each a file beside the list of its chunks and named by that list's
//! hash. A large input is a unit as it is, and jobs get hard links to it, which the sandbox makes
//! read-only. The chunks of smaller ones are gathered in packs, and jobs get copies.
//!
//! Nothing here is synced or trusted. A chunk is hashed whenever it is copied, and a whole unit
//! before this process first lends it. These calls block.

mod arriving;
mod give;
mod helpers;
mod index;
mod intake;
mod memo;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use os::disk::free_space;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use protocol::files::Entry;
use protocol::files::wire::Chunk;
use protocol::ids::{AccountId, Blake3};
use protocol::units::Bytes;

use self::arriving::Arriving;
pub(super) use self::arriving::Awaited;
pub(super) use self::helpers::{Answer, Helpers};
use self::index::Index;
pub(super) use self::intake::Intake;
pub(super) use self::memo::Hashing;
pub use self::memo::Memo;
use super::disk;
use super::gate::Gate;
use super::sink::Sink;
use super::source::read_at;

/// A node's cache, whichever account it belongs to. Clones share everything.
#[derive(Clone)]
pub struct Kept {
    folder: PathBuf,
    bound: Bytes,
    open: Arc<Mutex<Option<Index>>>,
    arriving: Arriving,
}

/// One account's view of the cache. Using it deletes what was kept for any other.
#[derive(Clone)]
pub struct InputCache {
    kept: Kept,
    folder: PathBuf,
    /// How many folders lie above `/work` in what arrives.
    depth: usize,
}

/// All that is kept under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeptInput {
    /// The file or folder in `/work` that it first came as.
    pub name: String,
    /// Of all its versions.
    pub size: Bytes,
    /// When a job last needed any of it.
    pub used: SystemTime,
}

impl Kept {
    /// Touches no disk. The cache will take at most `bound`, and half of the disk's free space.
    pub fn new(folder: PathBuf, bound: Bytes) -> Self {
        Self { folder, bound, open: Arc::default(), arriving: Arriving::default() }
    }

    /// The most that it may hold.
    pub fn bound(&self) -> Bytes {
        self.bound
    }

    /// What `account` has kept. Touches no disk.
    pub fn input_cache(&self, account: AccountId) -> InputCache {
        InputCache { kept: self.clone(), folder: self.folder.join(account.to_string()), depth: 0 }
    }
}

impl InputCache {
    /// The same shelf, for inputs that were listed by [`list_apart`](super::list_apart).
    pub fn for_sets(self) -> Self {
        Self { depth: 1, ..self }
    }

    /// The most recently used first.
    pub fn list(&self) -> Vec<KeptInput> {
        let mut inputs = BTreeMap::new();
        for unit in self.index().units() {
            let new = || KeptInput { name: unit.name.clone(), size: Bytes::ZERO, used: unit.used };
            let input = inputs.entry(unit.name.clone()).or_insert_with(new);
            (input.size, input.used) = (input.size + unit.size, input.used.max(unit.used));
        }
        let mut inputs = Vec::from_iter(inputs.into_values());
        inputs.sort_by_key(|input| std::cmp::Reverse(input.used));
        inputs
    }

    /// Deletes what is kept under `name`, or everything, and gives its size. Jobs keep their links.
    pub fn remove(&self, name: Option<&str>) -> Bytes {
        self.index().remove_if(|unit| name.is_none_or(|name| unit.name == name))
    }

    /// Links the unit `id` into `sink` as `entry`, if it is here and whole.
    pub(super) fn lend(&self, id: Blake3, entry: &Entry, sink: &mut Sink) -> bool {
        let checked = self.index().touch(id).map(|unit| unit.checked);
        if checked == Some(false) && !self.check(id, sink.gate()) {
            return false;
        }
        // Held so that the unit gains and loses no link meanwhile.
        let mut index = self.index();
        let fits = index.touch(id).is_some_and(|unit| unit.size.0 == entry.size());
        fits && restamp(&self.path(id), entry).unwrap_or(false)
            && sink.link(entry, &self.path(id)).is_ok()
    }

    /// The bytes of `chunk`, if they are kept. `reading` is the unit that the caller last opened.
    fn read(&self, chunk: Chunk, reading: &mut Option<(Blake3, File)>) -> Option<Vec<u8>> {
        let (id, offset) = self.index().find(chunk)?;
        let mut bytes = vec![0; chunk.length as usize];
        let open = reading.take().filter(|(open, _)| *open == id).or_else(|| {
            self.index().touch(id);
            Some((id, File::open(self.path(id)).ok()?))
        });
        let read =
            open.is_some_and(|it| read_at(&reading.insert(it).1, offset, &mut bytes).is_ok());
        if read && Chunk::of(&bytes) == chunk {
            return Some(bytes);
        }
        *reading = None;
        self.discard(id);
        None
    }

    /// Reads all of a unit, and deletes it if it is not what its name says.
    fn check(&self, id: Blake3, gate: &Gate) -> bool {
        let read = || {
            let (mut file, mut bytes) = (File::open(self.path(id))?, Vec::new());
            for chunk in index::read(&self.folder, id)?.1 {
                gate.step()?;
                bytes.resize(chunk.length as usize, 0);
                file.read_exact(&mut bytes)?;
                if Chunk::of(&bytes) != chunk {
                    return Err(io::Error::from(io::ErrorKind::InvalidData));
                }
            }
            Ok(())
        };
        let whole = read().is_ok();
        if whole {
            self.index().touch(id).into_iter().for_each(|unit| unit.checked = true);
        } else if gate.step().is_ok() {
            self.discard(id);
        }
        whole
    }

    fn discard(&self, id: Blake3) {
        tracing::warn!("a kept input was damaged, and will be fetched again");
        self.index().remove_if(|unit| unit.id == id);
    }

    /// Adds the unit of `chunks`, which `place` puts at the path that it is given. Nothing that was
    /// used `since` then makes room for it, or inputs beyond the bound would push each other out.
    fn add(
        &self,
        (name, chunks): (&str, &[Chunk]),
        since: SystemTime,
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) {
        let (mut index, id) = (self.index(), Chunk::name_of(chunks));
        let size = chunks.iter().map(|chunk| Bytes(chunk.length.into())).sum();
        // Its bytes are on the disk already.
        let bound = self.bound(index.size() + size);
        if index.touch(id).is_some() || !index.make_room((size, chunks.len()), bound, since) {
            return;
        }
        let added = fs::create_dir_all(&self.folder)
            .and_then(|()| place(&self.path(id)))
            .and_then(|()| index.add(id, name, chunks));
        if let Err(error) = added {
            tracing::warn!(kind = ?error.kind(), "an input could not be kept");
            fs::remove_file(self.path(id)).ok();
        }
    }

    fn bound(&self, taken: Bytes) -> Bytes {
        let free = free_space(&self.folder).map_or(Bytes::ZERO, |space| space.available);
        self.kept.bound.min(Bytes((free + taken).0 / 2))
    }

    fn path(&self, id: Blake3) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn index(&self) -> MappedMutexGuard<'_, Index> {
        MutexGuard::map(self.kept.open.lock(), |open| {
            open.take_if(|index| index.folder() != self.folder);
            open.get_or_insert_with(|| {
                let shelves = fs::read_dir(&self.kept.folder).into_iter().flatten().flatten();
                for other in shelves.map(|it| it.path()).filter(|path| *path != self.folder) {
                    fs::remove_dir_all(other).ok();
                }
                let mut index = Index::load(&self.folder);
                index.make_room((Bytes::ZERO, 0), self.kept.bound, SystemTime::now());
                index
            })
        })
    }
}

/// Gives a unit the mode and time of `entry`, unless it differs and a job is looking at it.
fn restamp(path: &Path, entry: &Entry) -> io::Result<bool> {
    let (file, mode) = (File::open(path)?, entry.mode & Entry::MODE_BITS | 0o400);
    let now = cap_std::fs::Metadata::from_file(&file)?;
    if now.len() != entry.size() {
        return Ok(false);
    }
    if disk::mode(&now) & Entry::MODE_BITS != mode || disk::modified(&now) != entry.modified {
        if disk::is_shared(&now) {
            return Ok(false);
        }
        entry.modified.to_system_time().map(|time| file.set_modified(time)).transpose()?;
        disk::set_file_mode(&file, mode)?;
    }
    Ok(true)
}
