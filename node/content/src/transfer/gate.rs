//! A thread for one transfer's disk work, which stops when its future is dropped.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};

use tokio::sync::oneshot;

use super::Error;

/// What the thread passes through for each step of its work.
#[derive(Debug, Default)]
pub struct Gate {
    closed: AtomicBool,
    passing: Mutex<()>,
    steps: AtomicU64,
}

impl Gate {
    /// Counts a step, and fails if the transfer is cancelled.
    pub fn step(&self) -> io::Result<()> {
        self.steps.fetch_add(1, Relaxed);
        if self.closed.load(SeqCst) { Err(io::Error::other("cancelled")) } else { Ok(()) }
    }

    /// Takes a step that makes a name on disk. Cancelling waits for it, so it must be brief.
    pub fn create<T>(&self, create: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _passing = self.passing.lock().unwrap_or_else(PoisonError::into_inner);
        self.step()?;
        create()
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    /// Does `work` on a new thread. A transfer can last for hours, so the blocking pool, which
    /// everything else shares, is no place for it.
    pub async fn run<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _closer = Closer(Arc::clone(&self));
        let (finish, finished) = oneshot::channel();
        thread::Builder::new()
            .name("transfer".into())
            .spawn(move || drop(finish.send(work(&self))))
            .map_err(Error::Link)?;
        finished.await.map_err(|_| Error::Link(io::Error::other("its thread has stopped")))?
    }
}

struct Closer(Arc<Gate>);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.closed.store(true, SeqCst);
        drop(self.0.passing.lock());
    }
}
