//! The hashes of the inputs that were too large to hash when they were listed.
//!
//! They are taken in the background while the job starts, and tell an edit from a `chmod` or a backup
//! that only moved a file's ctime. A file beside the manifest has one slot for each such input, and
//! each slot is filled as soon as its hash is known. Nothing is synced: a file whose ctime has moved
//! counts as edited if its slot is empty or damaged. These calls block.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::rc::Rc;

use protocol::ids::Blake3;

use super::source::{Source, read_at};
use super::{Error, SourceCache, manifest};

/// Hashes the files of `manifest` that have no hash yet, for as long as that `is_wanted`. A file that
/// `source_cache` knows is not read, and one that cannot be read or has changed is passed over.
pub fn record_baseline(
    manifest: &Path,
    source_cache: &SourceCache,
    is_wanted: impl Fn() -> bool,
) -> Result<(), Error> {
    let mut source = Source::default();
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let Some(slot) = item.baseline.as_ref().filter(|_| item.hash().is_none()) else { continue };
        if !is_wanted() {
            break;
        }
        let hash = source_cache.hash_of(&mut source, &item).or_else(|| {
            let mut hasher = blake3::Hasher::new();
            let read = source.read_all(&item, |_, bytes| {
                hasher.update(bytes);
                is_wanted().then_some(()).ok_or(Error::Link(io::ErrorKind::Interrupted.into()))
            });
            read.ok().map(|()| hasher.finalize().into())
        });
        if let Some(hash) = hash {
            slot.fill(hash)
                .map_err(|why| Error::unwritable("the hashes of the job's files", why))?;
        }
    }
    Ok(())
}

/// The place of one file's hash.
#[derive(Clone)]
pub struct Slot {
    path: Rc<Path>,
    offset: u64,
}

impl Slot {
    pub fn get(&self) -> Option<Blake3> {
        let mut hash = [0; 32];
        read_at(&File::open(&self.path).ok()?, self.offset, &mut hash).ok()?;
        (hash != [0; 32]).then_some(Blake3(hash))
    }

    fn fill(&self, hash: Blake3) -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        file.write_all(&hash.0)
    }
}

/// The slots of one manifest, in its order.
pub struct Slots {
    next: Slot,
}

impl Slots {
    pub fn of(manifest: &Path) -> Self {
        Self { next: Slot { path: manifest.with_extension("baseline").into(), offset: 0 } }
    }

    pub fn take(&mut self) -> Slot {
        let slot = self.next.clone();
        self.next.offset += size_of::<Blake3>() as u64;
        slot
    }
}
