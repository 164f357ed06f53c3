//! Remembers where recent chunks of a transfer lie, so that one that repeats crosses once.

use std::collections::HashMap;
use std::mem;

use protocol::files::wire::Chunk;

use super::sink::Spot;

/// About what each of two generations may take: some 2 GiB of large files, or 7,000 small ones.
const GENERATION_BYTES: usize = 2 << 20;
/// About what one chunk takes, besides its path.
const CHUNK_BYTES: usize = 256;
/// A shorter chunk is quicker to send than to look up and copy.
const SHORTEST: u32 = 512;

/// When the newer generation is full, the older is forgotten.
#[derive(Default)]
pub struct Seen {
    newer: HashMap<Chunk, Spot>,
    older: HashMap<Chunk, Spot>,
    newer_bytes: usize,
}

impl Seen {
    /// Notes that `chunk` goes to `spot`, and returns an earlier spot that it went to.
    pub fn note(&mut self, chunk: Chunk, spot: &Spot) -> Option<Spot> {
        if chunk.length < SHORTEST {
            return None;
        }
        if let Some(twin) = self.newer.get(&chunk) {
            return Some(twin.clone());
        }
        let twin = self.older.remove(&chunk);
        if self.newer_bytes >= GENERATION_BYTES {
            (self.older, self.newer_bytes) = (mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += CHUNK_BYTES + spot.slot.entry.path.as_bytes().len();
        self.newer.insert(chunk, spot.clone());
        twin
    }
}
