//! Hand-overs in memory and on disk, on both sides, and what the two computers say to each other.
//!
//! [`protocol::handover`] makes the decisions, and the api carries them out. `docs/overnight.md` has
//! the rules.

mod handover;
mod holding;
mod order;
mod record;
#[cfg(test)]
mod tests;
pub mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use api::ErrorKind;
use os::blocking;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::handover::Handing;
use protocol::ids::{ComputerId, JobId};
use sandbox::Sandbox;
use store::home::Home;
use tokio::sync::mpsc;

pub use self::handover::{Handover, HandoverRecord, LiveStatus, Placed};
pub use self::holding::{Holding, holds_files_of};
pub use self::order::{Load, Order};
use self::record::Record;

/// The streams that the keyring's other computers open about hand-overs.
pub type IncomingStreams = mpsc::Receiver<(ComputerId, Handing, Stream)>;

/// A cheap handle to every hand-over that this computer remembers.
#[derive(Clone)]
pub struct Custody {
    /// The hand-overs of which this computer is the origin.
    pub handed: Registry<Handover>,
    /// The hand-overs of which this computer is the holder.
    pub held: Registry<Holding>,
    /// When the node started.
    pub since: Instant,
}

impl Custody {
    /// Reads them from the home.
    pub async fn open(home: &Home, sandbox: &Sandbox) -> io::Result<Self> {
        let (home, sandbox) = (home.clone(), sandbox.clone());
        blocking::run(move || {
            let (handed, held) = (Registry::new(), Registry::new());
            for (id, record) in Record::all(&home.handed())? {
                handed.add(id, Handover::new(id, record));
            }
            for (id, record) in Record::all(&home.held())? {
                held.add(id, Holding::new(id, record)).hold_images(&sandbox);
            }
            Ok(Self { handed, held, since: Instant::now() })
        })
        .await
    }

    /// What this computer holds as `id`.
    pub fn holding(&self, id: JobId) -> Result<Arc<Holding>, api::Error> {
        let unknown = || ErrorKind::NotFound.because(format_args!("{id} is not held there"));
        self.held.get(id).ok_or_else(unknown)
    }
}

/// One side's hand-overs, by id.
pub struct Registry<T>(Arc<Mutex<BTreeMap<JobId, Arc<T>>>>);

impl<T> Clone for Registry<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Registry<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    /// The one that has `id`.
    pub fn get(&self, id: JobId) -> Option<Arc<T>> {
        self.0.lock().get(&id).cloned()
    }

    /// All of them.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().cloned().collect()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Adds `new`, unless one has `id` already. Returns the one that has it now.
    pub fn add(&self, id: JobId, new: impl Into<Arc<T>>) -> Arc<T> {
        Arc::clone(self.0.lock().entry(id).or_insert_with(|| new.into()))
    }

    /// Drops the one that has `id`.
    pub fn remove(&self, id: JobId) {
        self.0.lock().remove(&id);
    }
}
