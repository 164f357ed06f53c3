//! Hand-overs in memory and on disk, on both sides, and what the two computers say to each other.
//!
//! [`protocol::via`] has the terms, and the api carries them out. `docs/overnight.md` has the rules.

mod handed;
mod held;
mod order;
mod record;
pub mod wire;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use protocol::ids::{ComputerId, JobId};
use protocol::via::Handing;
use sandbox::Sandbox;
use tokio::sync::mpsc;

pub use self::handed::{Handed, Handover, News, Placed};
pub use self::held::{Held, Holding, holds_files_of};
pub use self::order::{Load, Order};
use self::record::Record;
use crate::api::{self, ErrorKind};
use crate::blocking;
use crate::frames::Stream;
use crate::home::Home;

/// The streams that siblings open about hand-overs.
pub type Knocks = mpsc::Receiver<(ComputerId, Handing, Stream)>;

/// A cheap handle to every hand-over that this computer remembers.
#[derive(Clone)]
pub struct Handovers {
    /// From here.
    pub handed: Registry<Handover>,
    /// To here.
    pub held: Registry<Holding>,
    /// When the node started.
    pub since: Instant,
    door: mpsc::Sender<(ComputerId, Handing, Stream)>,
}

impl Handovers {
    /// Reads them from the home.
    pub async fn open(home: &Home, sandbox: &Sandbox) -> io::Result<(Self, Knocks)> {
        let (home, sandbox, (door, knocks)) = (home.clone(), sandbox.clone(), mpsc::channel(16));
        blocking::run(move || {
            let (handed, held) = (Registry::new(), Registry::new());
            for (id, record) in Record::all(&home.handed())? {
                handed.add(id, Handover::new(id, record));
            }
            for (id, record) in Record::all(&home.held())? {
                held.add(id, Holding::new(id, record)).hold_images(&sandbox);
            }
            Ok((Self { handed, held, since: Instant::now(), door }, knocks))
        })
        .await
    }

    /// Passes a sibling's stream to whoever has the [`Knocks`].
    pub async fn knock(&self, from: ComputerId, opening: Handing, stream: Stream) {
        self.door.send((from, opening, stream)).await.ok();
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
