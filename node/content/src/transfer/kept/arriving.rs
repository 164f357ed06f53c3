//! The chunks of kept inputs that are on their way here, or here and not yet in the cache.
//!
//! With them a worker passes a file on while it is still getting it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use cap_std::fs::Dir;
use parking_lot::Mutex;
use protocol::files::TreePath;
use protocol::files::wire::Chunk;
use tokio::sync::watch;

use crate::transfer::disk;
use crate::transfer::sink::Spot;
use crate::transfer::source::read_at;

/// Of one transfer: more than a pack holds, and about 10 GiB of a large file.
const MAX_WRITTEN: usize = 32_768;

/// All of one node's. Clones share everything.
#[derive(Clone, Default)]
pub struct Arriving {
    chunks: Arc<Mutex<Chunks>>,
    /// Touched when a chunk is no longer awaited.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Chunks {
    /// By how many transfers.
    awaited: HashMap<Chunk, usize>,
    written: HashMap<Chunk, Place>,
}

#[derive(Clone)]
struct Place {
    root: Arc<Dir>,
    path: TreePath,
    offset: u64,
}

/// Chunks that a submitter has been asked for, until this is dropped. Nothing else is ever waited
/// for, so no two workers can wait for each other.
pub struct Awaited(Arriving, Vec<Chunk>);

/// What one transfer has lately written, until this is dropped.
pub struct Written {
    all: Arriving,
    root: Arc<Dir>,
    oldest_first: VecDeque<Chunk>,
}

impl Arriving {
    pub fn expect(&self, chunks: Vec<Chunk>) -> Awaited {
        let awaited = &mut self.chunks.lock().awaited;
        chunks.iter().for_each(|chunk| *awaited.entry(*chunk).or_default() += 1);
        Awaited(self.clone(), chunks)
    }

    pub fn writing_in(&self, root: Dir) -> Written {
        Written { all: self.clone(), root: root.into(), oldest_first: VecDeque::new() }
    }

    /// Resolves once each of `chunks` is here, or is not coming.
    pub async fn settled(&self, chunks: &[Chunk]) {
        let is_settled = |(): &()| {
            let Chunks { awaited, written } = &*self.chunks.lock();
            chunks.iter().all(|chunk| written.contains_key(chunk) || !awaited.contains_key(chunk))
        };
        self.changed.subscribe().wait_for(is_settled).await.ok();
    }

    /// The bytes of `chunk`, if they are still where they were written. Blocks.
    pub fn read(&self, chunk: Chunk) -> Option<Vec<u8>> {
        let Place { root, path, offset } = self.chunks.lock().written.get(&chunk)?.clone();
        let file = disk::open_file(&root, disk::native(path.as_bytes()).ok()?).ok()?;
        let mut bytes = vec![0; chunk.length as usize];
        read_at(&file, offset, &mut bytes).ok()?;
        (Chunk::of(&bytes) == chunk).then_some(bytes)
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut chunks = self.0.chunks.lock();
        for chunk in &self.1 {
            if let Some(count @ 2..) = chunks.awaited.remove(chunk) {
                chunks.awaited.insert(*chunk, count - 1);
            }
        }
        drop(chunks);
        self.0.changed.send_replace(());
    }
}

impl Written {
    pub fn note(&mut self, chunk: Chunk, Spot { slot, offset }: &Spot) {
        let (root, path) = (Arc::clone(&self.root), slot.entry.path.clone());
        self.all.chunks.lock().written.insert(chunk, Place { root, path, offset: *offset });
        self.oldest_first.push_back(chunk);
        self.keep_only(MAX_WRITTEN);
    }

    fn keep_only(&mut self, most: usize) {
        let written = &mut self.all.chunks.lock().written;
        for chunk in self.oldest_first.drain(..self.oldest_first.len().saturating_sub(most)) {
            if written.get(&chunk).is_some_and(|place| Arc::ptr_eq(&place.root, &self.root)) {
                written.remove(&chunk);
            }
        }
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        self.keep_only(0);
    }
}
