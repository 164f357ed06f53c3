//! Kept inputs as objects of the content store, and where each chunk lies in them.

use std::collections::BTreeMap;
use std::io;

use protocol::eviction::Usage;
use protocol::files::wire::{Chunk, MAX_WINDOW_BYTES};
use protocol::ids::Blake3;
use protocol::messages;
use protocol::units::Bytes;

use crate::objects::Kind;
use crate::transfer::records;

/// Bounds the index, which is in memory, to about 20 MiB.
pub const MAX_CHUNKS: usize = 500_000;
/// A unit counts as at least this many chunks, which bounds the units to 10,000.
const MIN_UNIT_CHUNKS: usize = 50;
const PAGE_CHUNKS: usize = 4096;

messages! {
    encoding = fixed;
    /// A unit's metadata.
    pub enum Record {
        0x04b0 => Name(String),
        0x04b1 => Chunks(Vec<Chunk>),
    }
}

pub struct Unit {
    /// The file or folder in `/work` that it first came as.
    pub name: String,
    /// Whether this process has seen all of it to be right.
    pub is_verified: bool,
    number: u32,
}

/// Finds the unit that holds a chunk.
#[derive(Default)]
pub struct ChunkIndex {
    /// By a number, which is shorter than an id and is higher for a newer unit.
    units: BTreeMap<u32, Blake3>,
    /// From the start of a chunk's hash and a unit's number, to its offset there.
    offsets: BTreeMap<(u64, u32), u64>,
}

impl Kind for ChunkIndex {
    type Id = Blake3;
    type Metadata = Unit;
    const EXTENSION: &str = "chunks";

    fn load(&mut self, id: Blake3, metadata: &[u8], _: Bytes) -> Option<(Unit, Usage)> {
        let (name, chunks) = decode(id, metadata).ok()?;
        let number = self.units.last_key_value().map_or(0, |(last, _)| last + 1);
        self.units.insert(number, id);
        let mut offset = 0;
        for chunk in &chunks {
            self.offsets.insert((key(*chunk), number), offset);
            offset += u64::from(chunk.length);
        }
        Some((Unit { name, is_verified: false, number }, usage_of(&chunks)))
    }

    fn unload(&mut self, removed: &[Unit]) {
        for unit in removed {
            self.units.remove(&unit.number);
        }
        self.offsets.retain(|(_, number), _| self.units.contains_key(number));
    }
}

impl ChunkIndex {
    /// The newest unit that seems to hold `chunk`, and the offset there.
    pub fn find(&self, chunk: Chunk) -> Option<(Blake3, u64)> {
        let key = key(chunk);
        let ((_, number), offset) = self.offsets.range((key, 0)..=(key, u32::MAX)).next_back()?;
        Some((*self.units.get(number)?, *offset))
    }
}

/// What a unit of `chunks` takes up.
pub fn usage_of(chunks: &[Chunk]) -> Usage {
    let size = chunks.iter().map(|chunk| Bytes(chunk.length.into())).sum();
    Usage { size, entries: chunks.len().max(MIN_UNIT_CHUNKS) }
}

/// The metadata of a unit.
pub fn encode(name: &str, chunks: &[Chunk]) -> io::Result<Vec<u8>> {
    let mut metadata = Vec::new();
    records::write(&mut metadata, &Record::Name(name.into()))?;
    for page in chunks.chunks(PAGE_CHUNKS) {
        records::write(&mut metadata, &Record::Chunks(page.into()))?;
    }
    Ok(metadata)
}

/// The name and the chunks of the unit `id`, if its `metadata` is whole.
pub fn decode(id: Blake3, metadata: &[u8]) -> io::Result<(String, Vec<Chunk>)> {
    let (mut name, mut chunks) = (String::new(), Vec::new());
    for record in records::read(metadata) {
        match record? {
            Record::Name(stated) => name = stated,
            Record::Chunks(page) => chunks.extend(page),
        }
    }
    let fit = chunks.iter().all(|chunk| chunk.length as usize <= MAX_WINDOW_BYTES);
    if fit && Chunk::name_of(&chunks) == id {
        Ok((name, chunks))
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

fn key(chunk: Chunk) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = chunk.hash.0;
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_units_list_keeps_its_bytes() {
        let chunks = [Chunk::of(b"abc")];
        let (id, list) = (Chunk::name_of(&chunks), encode("data", &chunks).unwrap());
        insta::assert_snapshot!(format!("{id}\n{}", data_encoding::HEXLOWER.encode(&list)));
    }
}
