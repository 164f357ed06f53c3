//! Turns the files of one transfer into units of the cache, whichever way they travel.
//!
//! A cache that cannot be written costs only speed, so nothing here fails.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use protocol::files::wire::Chunk;
use protocol::files::{Entry, STDIN_NAME};

use super::InputCache;

/// A pack is what the cache drops at once.
const PACK_BYTES: u64 = 64 << 20;
const PACK_CHUNKS: usize = 16_384;
/// Packs of one transfer take this many names, so that a flat folder does not make one of each file.
const MAX_NAMES: usize = 64;
const OTHERS: &str = "other files";

/// The place of one chunk in a file on this computer.
pub trait Located {
    fn entry(&self) -> &Entry;
    fn offset(&self) -> u64;
    /// Writes the chunk's bytes to `pack`.
    fn copy_to(&mut self, pack: &mut dyn Write) -> io::Result<()>;
    /// Makes `path` another name of the file, which is whole.
    fn link_at(&self, path: &Path) -> io::Result<()>;
}

pub struct Keeper {
    input_cache: InputCache,
    began: SystemTime,
    /// The chunks so far of a large file.
    large: Vec<Chunk>,
    pack: Option<Pack>,
    names: HashSet<String>,
}

struct Pack {
    name: String,
    draft: PathBuf,
    file: BufWriter<File>,
    chunks: Vec<Chunk>,
    distinct: HashSet<Chunk>,
    size: u64,
}

impl Keeper {
    pub fn new(input_cache: InputCache) -> Self {
        let (began, large, names) = (SystemTime::now(), Vec::new(), HashSet::new());
        Self { input_cache, began, large, pack: None, names }
    }

    /// Keeps `chunk`, which lies at `place`. Every chunk of a file comes here, in order.
    pub fn keep(&mut self, chunk: Chunk, place: &mut dyn Located) {
        let entry = place.entry();
        if self.top_of(entry) == STDIN_NAME.as_bytes() {
            return;
        }
        if entry.may_be_shared() {
            self.large.push(chunk);
            if place.offset() + u64::from(chunk.length) == entry.size() {
                let unit = (self.name_of(entry), mem::take(&mut self.large));
                self.input_cache.add((&unit.0, &unit.1), self.began, |to| place.link_at(to));
            }
        } else if self.input_cache.find(chunk).is_none()
            && let Err(error) = self.pack(chunk, place)
        {
            tracing::debug!(kind = ?error.kind(), "a chunk could not be kept");
            self.pack = None;
        }
    }

    fn pack(&mut self, chunk: Chunk, place: &mut dyn Located) -> io::Result<()> {
        let mut name = self.name_of(place.entry());
        if self.names.len() < MAX_NAMES {
            self.names.insert(name.clone());
        } else if !self.names.contains(&name) {
            name = OTHERS.into();
        }
        let most = PACK_BYTES.min(self.input_cache.kept.bound.0 / 4);
        let has_room = |it: &Pack| it.size < most && it.chunks.len() < PACK_CHUNKS;
        if !self.pack.as_ref().is_some_and(|pack| pack.name == name && has_room(pack)) {
            self.seal();
        }
        let pack = self.pack.take().map_or_else(|| Pack::new(&self.input_cache, name), Ok)?;
        let pack = self.pack.insert(pack);
        if pack.distinct.insert(chunk) {
            place.copy_to(&mut pack.file)?;
            pack.chunks.push(chunk);
            pack.size += u64::from(chunk.length);
        }
        Ok(())
    }

    /// The file or folder in `/work` that `entry` is, or is in.
    fn top_of<'a>(&self, entry: &'a Entry) -> &'a [u8] {
        entry.path.names().nth(self.input_cache.depth).unwrap_or_default()
    }

    fn name_of(&self, entry: &Entry) -> String {
        String::from_utf8_lossy(self.top_of(entry)).into()
    }

    /// Adds the chunks that wait in a pack to the cache.
    pub fn seal(&mut self) {
        if let Some(mut pack) = self.pack.take()
            && pack.file.flush().is_ok()
        {
            self.input_cache
                .add((&pack.name, &pack.chunks), self.began, |to| fs::rename(&pack.draft, to));
        }
    }
}

/// What came before a cut is kept too.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.seal();
    }
}

impl Pack {
    fn new(input_cache: &InputCache, name: String) -> io::Result<Self> {
        let draft = input_cache.units.draft_path()?;
        let file = BufWriter::with_capacity(64 << 10, File::create(&draft)?);
        Ok(Self { name, draft, file, chunks: Vec::new(), distinct: HashSet::new(), size: 0 })
    }
}

impl Drop for Pack {
    fn drop(&mut self) {
        fs::remove_file(&self.draft).ok();
    }
}
