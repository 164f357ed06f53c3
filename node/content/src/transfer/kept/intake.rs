//! How one transfer reads from the input cache and adds to it.
//!
//! A cache that cannot be read or written costs only speed, so nothing here fails.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::mem;
use std::path::PathBuf;
use std::time::SystemTime;

use protocol::files::wire::Chunk;
use protocol::files::{Entry, STDIN_NAME};
use protocol::ids::Blake3;

use super::InputCache;
use super::arriving::{Awaited, Written};
use crate::transfer::sink::{Sink, Spot};

/// A pack is what the cache drops at once.
const PACK_BYTES: u64 = 64 << 20;
const PACK_CHUNKS: usize = 16_384;
/// Packs of one transfer take this many names, so that a flat folder does not make one of each file.
const MAX_NAMES: usize = 64;
const OTHERS: &str = "other files";

pub struct Intake {
    input_cache: InputCache,
    began: SystemTime,
    reading: Option<(Blake3, File)>,
    /// The chunks so far of a large file.
    large: Vec<Chunk>,
    pack: Option<Pack>,
    names: HashSet<String>,
    written: Option<Written>,
}

struct Pack {
    name: String,
    draft: PathBuf,
    file: BufWriter<File>,
    chunks: Vec<Chunk>,
    distinct: HashSet<Chunk>,
    size: u64,
}

impl Intake {
    pub fn new(input_cache: InputCache, sink: &Sink) -> Self {
        let written =
            sink.root().try_clone().ok().map(|root| input_cache.kept.arriving.writing_in(root));
        let (began, large, names) = (SystemTime::now(), Vec::new(), HashSet::new());
        Self { input_cache, began, reading: None, large, pack: None, names, written }
    }

    /// Puts the whole file `id` in the place of `entry`, if it can.
    pub fn lend(&self, id: Blake3, entry: &Entry, sink: &mut Sink) -> bool {
        entry.may_be_shared() && self.input_cache.lend(id, entry, sink).is_some()
    }

    /// The bytes of `chunk`, if they are kept.
    pub fn fetch(&mut self, chunk: Chunk) -> Option<Vec<u8>> {
        self.input_cache.read(chunk, &mut self.reading)
    }

    /// Has own peers wait for `chunks`, which the submitter is about to be asked for.
    pub fn expect(&self, chunks: Vec<Chunk>) -> Awaited {
        self.input_cache.kept.arriving.expect(chunks)
    }

    /// Lets own peers have `chunk`, which is written at `spot`.
    pub fn pass_on(&mut self, chunk: Chunk, spot: &Spot) {
        self.written.iter_mut().for_each(|written| written.note(chunk, spot));
    }

    /// Keeps `chunk`, which is written at `spot`. Every chunk of a file comes here, in order.
    pub fn keep(&mut self, spot: &Spot, chunk: Chunk, sink: &mut Sink) {
        let entry = &spot.slot.entry;
        if self.top_of(entry) == STDIN_NAME.as_bytes() {
            return;
        }
        if entry.may_be_shared() {
            self.large.push(chunk);
            if spot.offset + u64::from(chunk.length) == entry.size() {
                let unit = (self.name_of(entry), mem::take(&mut self.large));
                self.input_cache.add((&unit.0, &unit.1), self.began, |to| sink.share(entry, to));
            }
        } else if self.input_cache.find(chunk).is_none()
            && let Err(error) = self.pack(spot, chunk, sink)
        {
            tracing::debug!(kind = ?error.kind(), "a chunk could not be kept");
            self.pack = None;
        }
    }

    fn pack(&mut self, spot: &Spot, chunk: Chunk, sink: &mut Sink) -> io::Result<()> {
        let mut name = self.name_of(&spot.slot.entry);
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
            pack.file.write_all(&sink.read(spot, chunk.length)?)?;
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

    fn seal(&mut self) {
        if let Some(mut pack) = self.pack.take()
            && pack.file.flush().is_ok()
        {
            self.input_cache
                .add((&pack.name, &pack.chunks), self.began, |to| fs::rename(&pack.draft, to));
        }
    }
}

/// What came before a cut is kept too.
impl Drop for Intake {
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
