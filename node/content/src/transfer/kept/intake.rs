//! How one transfer reads from the input cache and adds to it.
//!
//! A cache that cannot be read or written costs only speed, so nothing here fails.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use protocol::files::Entry;
use protocol::files::wire::Chunk;
use protocol::ids::Blake3;

use super::InputCache;
use super::arriving::{Awaited, Written};
use super::keeper::{Keeper, Located};
use crate::transfer::sink::{Sink, Spot};

pub struct Intake {
    input_cache: InputCache,
    keeper: Keeper,
    reading: Option<(Blake3, File)>,
    written: Option<Written>,
}

impl Intake {
    pub fn new(input_cache: InputCache, sink: &Sink) -> Self {
        let written =
            sink.root().try_clone().ok().map(|root| input_cache.kept.arriving.writing_in(root));
        Self { keeper: Keeper::new(input_cache.clone()), input_cache, reading: None, written }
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
        self.keeper.keep(chunk, &mut InSink { spot, length: chunk.length, sink });
    }
}

struct InSink<'a, 'b> {
    spot: &'a Spot,
    length: u32,
    sink: &'a mut Sink<'b>,
}

impl Located for InSink<'_, '_> {
    fn entry(&self) -> &Entry {
        &self.spot.slot.entry
    }

    fn offset(&self) -> u64 {
        self.spot.offset
    }

    fn copy_to(&mut self, pack: &mut dyn Write) -> io::Result<()> {
        pack.write_all(&self.sink.read(self.spot, self.length)?)
    }

    fn link_at(&self, path: &Path) -> io::Result<()> {
        self.sink.share(self.entry(), path)
    }
}
