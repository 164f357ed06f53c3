//! Deduplicates a transfer: remembers where recent chunks were written, so that a repeated chunk is
//! copied instead of being sent again.

use std::collections::HashMap;
use std::mem;

use protocol::files::wire::Chunk;

use super::sink::Spot;

/// The memory for each of the two generations. It covers 2 GiB of large files, or 7,000 small ones.
const GENERATION_BYTES: usize = 2 << 20;
/// The approximate memory for one chunk, besides its path.
const CHUNK_BYTES: usize = 256;
/// A shorter chunk is quicker to send than to look up and copy.
const SHORTEST: u32 = 512;

/// An approximate LRU map. When the newer generation is full, the older one is dropped.
#[derive(Default)]
pub struct Seen {
    newer: HashMap<Chunk, Spot>,
    older: HashMap<Chunk, Spot>,
    newer_bytes: usize,
}

impl Seen {
    /// Records that `chunk` is written at `spot`, and returns an earlier place that has it.
    pub fn note(&mut self, chunk: Chunk, spot: &Spot) -> Option<Spot> {
        if chunk.length < SHORTEST {
            return None;
        }
        if let Some(earlier) = self.newer.get(&chunk) {
            return Some(earlier.clone());
        }
        let earlier = self.older.remove(&chunk);
        if self.newer_bytes >= GENERATION_BYTES {
            (self.older, self.newer_bytes) = (mem::take(&mut self.newer), 0);
        }
        self.newer_bytes += CHUNK_BYTES + spot.slot.entry.path.as_bytes().len();
        self.newer.insert(chunk, spot.clone());
        earlier
    }
}
