//! Readers that count: progress and cancellation for long file work, and digests.

use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use protocol::ids::Sha256;
use sha2::Digest;
use tokio_util::sync::CancellationToken;

use super::{ImageError, blocking};

const REPORT_EVERY: Duration = Duration::from_millis(100);

/// Shared by blocking work and the future that waits for it.
#[derive(Default)]
pub(super) struct ReadProgress {
    done: AtomicU64,
    total: AtomicU64,
    abandoned: CancellationToken,
}

impl ReadProgress {
    /// Runs `work` off the runtime's threads. If the future is dropped, its next read fails.
    pub async fn run<T: Send + 'static>(
        progress: impl Fn(u64, u64),
        work: impl FnOnce(&Self) -> Result<T, ImageError> + Send + 'static,
    ) -> Result<T, ImageError> {
        let meter = Arc::new(Self::default());
        let _abandon = meter.abandoned.clone().drop_guard();
        let shared = meter.clone();
        let mut work = pin!(blocking(move || work(&shared)));
        loop {
            match tokio::time::timeout(REPORT_EVERY, &mut work).await {
                Ok(result) => return result,
                Err(_) => progress(meter.done.load(Relaxed), meter.total.load(Relaxed)),
            }
        }
    }

    /// Begins a pass over `total` bytes.
    pub fn start(&self, total: u64) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn watch(&self, reader: impl Read) -> impl Read {
        Tap::new(reader, |bytes: &[u8]| {
            self.done.fetch_add(bytes.len() as u64, Relaxed);
            if self.abandoned.is_cancelled() { Err(io::Error::other("cancelled")) } else { Ok(()) }
        })
    }
}

/// Passes each chunk that is read to a function, which may fail the read.
pub(super) struct Tap<R, F> {
    reader: R,
    see: F,
}

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Tap<R, F> {
    pub fn new(reader: R, see: F) -> Self {
        Self { reader, see }
    }
}

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Tap<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        (self.see)(&buffer[..count])?;
        Ok(count)
    }
}

/// The digest and the size of what has been read through it.
#[derive(Default)]
pub(super) struct Digester {
    hasher: sha2::Sha256,
    pub size: u64,
}

impl Digester {
    pub fn over(&mut self, reader: impl Read) -> impl Read {
        Tap::new(reader, |bytes: &[u8]| {
            self.hasher.update(bytes);
            self.size += bytes.len() as u64;
            Ok(())
        })
    }

    pub fn digest(&self) -> Sha256 {
        Sha256(self.hasher.clone().finalize().into())
    }
}

pub(super) fn sha256(bytes: &[u8]) -> Sha256 {
    Sha256(sha2::Sha256::digest(bytes).into())
}
