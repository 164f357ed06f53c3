//! A transfer's progress, for another task to read.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use protocol::units::Bytes;

/// Counts the bytes of files. Clones share their counts.
#[derive(Debug, Clone, Default)]
pub struct ByteCounter(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    done: AtomicU64,
    total: AtomicU64,
    moved: AtomicU64,
}

impl ByteCounter {
    /// What the receiver has so far. A repeated call counts from zero, and catches up quickly.
    pub fn done(&self) -> Bytes {
        Bytes(self.0.done.load(Relaxed))
    }

    /// What there is in all; zero until the listing is through.
    pub fn total(&self) -> Bytes {
        Bytes(self.0.total.load(Relaxed))
    }

    /// What crossed a stream, over all calls that were given this counter.
    pub fn moved(&self) -> Bytes {
        Bytes(self.0.moved.load(Relaxed))
    }

    pub(crate) fn start(&self, total: Bytes) {
        self.0.done.store(0, Relaxed);
        self.0.total.store(total.0, Relaxed);
    }

    pub(crate) fn add_done(&self, bytes: u64) {
        self.0.done.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn add_moved(&self, bytes: u64) {
        self.0.moved.fetch_add(bytes, Relaxed);
    }
}
