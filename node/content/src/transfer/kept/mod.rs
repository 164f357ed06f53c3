//! Inputs and outputs that stay on a worker for later jobs: `--keep`.
//!
//! The cache is the account's namespace in the [content store](crate::objects). Its objects are
//! *units*, each named by the hash of the list of its chunks. A large input is a unit as it is, and
//! jobs get hard links to it, which the sandbox makes read-only. The chunks of smaller ones are
//! gathered in packs, and jobs get copies.
//!
//! Nothing here is synced or trusted. A chunk is hashed whenever it is copied, and a whole unit
//! before this process first lends it. These calls block.

mod arriving;
mod index;
mod intake;
mod keeper;
mod makers;
mod outgoing;
mod peer_fetcher;
mod serve;
mod source_cache;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use os::disk::free_space;
use parking_lot::Mutex;
use protocol::eviction::{Candidate, Usage};
use protocol::files::Entry;
use protocol::files::wire::Chunk;
use protocol::ids::{AccountId, Blake3};
use protocol::units::Bytes;

use self::arriving::Arriving;
pub(super) use self::arriving::Awaited;
use self::index::{ChunkIndex, MAX_CHUNKS};
pub(super) use self::intake::Intake;
pub(super) use self::outgoing::Outgoing;
pub(super) use self::peer_fetcher::{Answer, PeerFetcher};
pub(super) use self::source_cache::Hashing;
pub use self::source_cache::SourceCache;
use super::disk;
use super::gate::Gate;
use super::sink::Sink;
use super::source::read_at;
use crate::objects::Namespace;

/// A node's cache, whichever account it belongs to. Clones share everything.
#[derive(Clone)]
pub struct InputCaches {
    folder: PathBuf,
    bound: Bytes,
    current: Arc<Mutex<Option<AccountUnits>>>,
    arriving: Arriving,
}

type AccountUnits = (AccountId, Namespace<ChunkIndex>);

/// One account's view of the cache. Using it deletes what was kept for any other.
#[derive(Clone)]
pub struct InputCache {
    kept: InputCaches,
    units: Namespace<ChunkIndex>,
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

impl InputCaches {
    /// Touches no disk. The cache will take at most `bound`, and half of the disk's free space.
    pub fn new(folder: PathBuf, bound: Bytes) -> Self {
        Self { folder, bound, current: Arc::default(), arriving: Arriving::default() }
    }

    /// The most that it may hold.
    pub fn bound(&self) -> Bytes {
        self.bound
    }

    /// What `account` has kept. Touches no disk.
    pub fn input_cache(&self, account: AccountId) -> InputCache {
        let mut current = self.current.lock();
        current.take_if(|(owner, _)| *owner != account);
        let new = || (account, Namespace::of_account(&self.folder, account));
        InputCache {
            kept: self.clone(),
            units: current.get_or_insert_with(new).1.clone(),
            depth: 0,
        }
    }
}

impl InputCache {
    /// The same cache, for inputs that were listed by [`list_apart`](super::list_apart).
    pub fn for_sets(self) -> Self {
        Self { depth: 1, ..self }
    }

    /// The most recently used first.
    pub fn list(&self) -> Vec<KeptInput> {
        // The bound may have been lowered since the last run.
        let Ok(index) = self.shrink_to(self.kept.bound).and_then(|()| self.units.index()) else {
            return Vec::new();
        };
        let mut inputs = BTreeMap::new();
        for (_, unit) in index.iter() {
            let (name, used) = (&unit.metadata.name, unit.last_used);
            let new = || KeptInput { name: name.clone(), size: Bytes::ZERO, used };
            let input = inputs.entry(name).or_insert_with(new);
            input.size = input.size + unit.usage.size;
            input.used = input.used.max(used);
        }
        let mut inputs = Vec::from_iter(inputs.into_values());
        inputs.sort_by_key(|input| std::cmp::Reverse(input.used));
        inputs
    }

    /// Deletes what is kept under `name`, or everything, and gives its size. Jobs keep their links.
    pub fn remove(&self, name: Option<&str>) -> io::Result<Bytes> {
        self.units.index()?.remove_if(|unit| name.is_none_or(|name| unit.metadata.name == name))
    }

    /// The size of all that is kept.
    pub fn size(&self) -> io::Result<Bytes> {
        Ok(self.units.index()?.usage().size)
    }

    /// Every unit, as eviction sees it.
    pub fn candidates(&self) -> io::Result<Vec<Candidate<()>>> {
        Ok(self.units.index()?.candidates().map(|it| it.with_key(())).collect())
    }

    /// Evicts until the rest fit in `size`.
    pub fn shrink_to(&self, size: Bytes) -> io::Result<()> {
        self.units.index()?.shrink_to(Usage { size, entries: MAX_CHUNKS })
    }

    /// Links the unit `id` into `sink` as `entry`, if it is here and whole.
    pub(super) fn lend(&self, id: Blake3, entry: &Entry, sink: &mut Sink) -> Option<()> {
        let is_verified = self.units.index().ok()?.touch(id)?.metadata.is_verified;
        if !is_verified {
            self.verify(id, sink.gate())?;
        }
        // Locked, so that the unit gains and loses no link meanwhile.
        let (mut index, path) = (self.units.index().ok()?, self.units.path(id));
        let fits = index.touch(id)?.usage.size.0 == entry.size() && restamp(&path, entry).ok()?;
        fits.then(|| sink.link(entry, &path).ok())?
    }

    /// The unit that seems to hold `chunk`, and the offset there.
    fn find(&self, chunk: Chunk) -> Option<(Blake3, u64)> {
        self.units.index().ok()?.kind().find(chunk)
    }

    /// The bytes of `chunk`, if they are kept. `reading` is the unit that the caller last opened.
    fn read(&self, chunk: Chunk, reading: &mut Option<(Blake3, File)>) -> Option<Vec<u8>> {
        let (id, offset) = self.find(chunk)?;
        let mut bytes = vec![0; chunk.length as usize];
        let open = reading.take().filter(|(open, _)| *open == id).or_else(|| {
            self.units.index().ok()?.touch(id)?;
            Some((id, File::open(self.units.path(id)).ok()?))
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
    fn verify(&self, id: Blake3, gate: &Gate) -> Option<()> {
        let read = || {
            let (mut file, mut bytes) = (File::open(self.units.path(id))?, Vec::new());
            for chunk in index::decode(id, &self.units.read_metadata(id)?)?.1 {
                gate.step()?;
                bytes.resize(chunk.length as usize, 0);
                file.read_exact(&mut bytes)?;
                if Chunk::of(&bytes) != chunk {
                    return Err(io::Error::from(io::ErrorKind::InvalidData));
                }
            }
            Ok(())
        };
        if read().is_err() {
            if gate.step().is_ok() {
                self.discard(id);
            }
            return None;
        }
        self.units.index().ok()?.touch(id)?.metadata.is_verified = true;
        Some(())
    }

    fn discard(&self, id: Blake3) {
        tracing::warn!("a kept input was damaged, and will be fetched again");
        self.units.index().and_then(|mut index| index.remove([id])).ok();
    }

    /// Adds the unit of `chunks`, which `place` puts at the path that it is given. Nothing that was
    /// used `since` then is evicted for it, or inputs beyond the bound would push each other out.
    fn add(
        &self,
        (name, chunks): (&str, &[Chunk]),
        since: SystemTime,
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) {
        let (id, usage) = (Chunk::name_of(chunks), index::usage_of(chunks));
        let added = self.units.index().and_then(|mut units| {
            // Its bytes are on the disk already.
            let size = self.bound(units.usage().size + usage.size);
            let limit = Usage { size, entries: MAX_CHUNKS };
            if units.touch(id).is_none() && units.make_room(usage, limit, Some(since))? {
                // They were hashed as they came.
                units.insert(id, &index::encode(name, chunks)?, place)?.metadata.is_verified = true;
            }
            Ok(())
        });
        if let Err(error) = added {
            tracing::warn!(kind = ?error.kind(), "an input could not be kept");
        }
    }

    fn bound(&self, taken: Bytes) -> Bytes {
        let free = free_space(self.units.folder()).map_or(Bytes::ZERO, |space| space.available);
        self.kept.bound.min(Bytes((free + taken).0 / 2))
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
