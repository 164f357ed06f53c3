//! One hand-over on its holder.
//!
//! | In `held/ID/`     | Is                                                  |
//! |-------------------|-----------------------------------------------------|
//! | `record.json`     | A [`HoldingRecord`]                                 |
//! | `inputs/SET/`     | A set of inputs, as it will lie in `/work`          |
//! | `results/JOB/out` | A job's outputs, until the origin has them on disk  |

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use parking_lot::Mutex;
use protocol::handover::holder;
use protocol::handover::holder::Holder;
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use sandbox::Sandbox;
use sandbox::image::Image;
use serde::{Deserialize, Serialize};
use store::Store;
use store::home::Home;
use tokio::sync::OwnedMutexGuard;

use super::Record;
use crate::images;

const INPUTS: &str = "inputs";

/// What a holder writes down. It outlives the files, so that an id is never started again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HoldingRecord {
    /// The computer that handed it over.
    pub origin: ComputerId,
    /// What that computer was called then.
    pub origin_name: String,
    /// When it first came.
    pub created_at: Timestamp,
    /// The images that came with it.
    pub images: Vec<ImageRef>,
    /// Its batch, or its job and that job's retries. Empty until it has started.
    pub jobs: Vec<JobId>,
    /// Whether the origin knows that it has started, and so will not send it again.
    pub confirmed: bool,
    /// For how long this node has been on since anything happened to it.
    pub idle: Duration,
    /// Whether its files are gone.
    pub released: bool,
    /// Whether results were among them.
    pub expired: bool,
}

impl HoldingRecord {
    /// The part that the state machine decides.
    pub fn lifecycle(&self) -> holder::Record {
        let Self { confirmed, idle, released, expired, .. } = *self;
        holder::Record { started: !self.jobs.is_empty(), confirmed, idle, released, expired }
    }

    /// Replaces that part of the hand-over `id`.
    pub fn set_lifecycle(&mut self, id: JobId, new: holder::Record) {
        if new.started && self.jobs.is_empty() {
            self.jobs.push(id);
        }
        self.confirmed = new.confirmed;
        self.idle = new.idle;
        self.released = new.released;
        self.expired = new.expired;
    }
}

/// A [`HoldingRecord`] in memory.
pub struct Holding {
    /// That of its batch, or of its first job.
    pub id: JobId,
    /// What is on disk.
    pub record: Record<HoldingRecord>,
    /// Locked while it serves a request.
    pub machine: Arc<tokio::sync::Mutex<Holder>>,
    images: Mutex<Vec<Image>>,
}

impl Holding {
    pub(super) fn new(id: JobId, record: Record<HoldingRecord>) -> Self {
        let machine = Arc::new(Holder::new(record.read().lifecycle()).into());
        Self { id, record, machine, images: Mutex::default() }
    }

    /// One that has yet to get its files.
    pub fn empty(home: &Home, id: JobId, origin: ComputerId, origin_name: String) -> Self {
        let held = HoldingRecord {
            origin,
            origin_name,
            created_at: Timestamp::now(),
            images: Vec::new(),
            jobs: Vec::new(),
            confirmed: false,
            idle: Duration::ZERO,
            released: false,
            expired: false,
        };
        Self::new(id, Record::new(&home.held(), id, held))
    }

    /// Waits until the earlier requests have been served.
    pub async fn lock(&self) -> OwnedMutexGuard<Holder> {
        Arc::clone(&self.machine).lock_owned().await
    }

    /// Whether `computer` is its origin.
    pub fn is_from(&self, computer: ComputerId) -> bool {
        self.record.read().origin == computer
    }

    /// Keeps its images from being evicted, until it is released.
    pub fn hold_images(&self, sandbox: &Sandbox) {
        let held = self.record.read();
        let needed = held.images.iter().filter(|_| !held.released);
        *self.images.lock() = needed.filter_map(|image| images::hold(sandbox, image)).collect();
    }

    /// Holds a folder for each set of inputs.
    pub fn inputs(&self) -> PathBuf {
        self.record.folder().join(INPUTS)
    }

    /// Holds a folder for each job whose outputs the origin lacks.
    pub fn results(&self) -> PathBuf {
        self.record.folder().join("results")
    }

    /// The folder of `job` among those.
    pub fn result(&self, job: JobId) -> PathBuf {
        self.results().join(job.to_string())
    }

    /// Whether there is any.
    pub fn has_results(&self) -> bool {
        self.uncollected().next().is_some()
    }

    /// Those jobs. Blocks.
    pub fn uncollected(&self) -> impl Iterator<Item = JobId> + use<> {
        let entries = fs::read_dir(self.results()).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }
}

/// Whether the job or batch `id` was handed here and still has files, so the history must keep it.
/// Blocks.
pub fn holds_files_of(home: &Home, store: &Store, id: JobId) -> io::Result<bool> {
    if !home.held().exists() {
        return Ok(false);
    }
    let first = store.entry(id)?.and_then(|entry| entry.local.out.held()).unwrap_or(id);
    Ok(home.held().join(first.to_string()).join(INPUTS).exists())
}
