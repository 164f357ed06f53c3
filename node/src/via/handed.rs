//! One hand-over on its origin.
//!
//! | In `handed/ID/` | Is                                                               |
//! |-----------------|------------------------------------------------------------------|
//! | `record.json`   | A [`Handed`]                                                     |
//! | `sending/`      | The order, the listing of its inputs and its standard input      |
//! | `items.json`    | A batch's values, if they choose the folder for an item's outputs |
//! | `results/JOB/`  | The index of a job's outputs, and a [`Placed`]                   |

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use jiff::Timestamp;
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::Record;
use crate::api::jobs::Out;
use crate::api::record::{JobRecord, Skipped};
use crate::api::via::State;
use crate::api::{self, Progress};
use crate::durable;
use crate::home::Home;
use crate::store::Key;

const PLACED: &str = "placed.json";

/// What an origin writes down, before the holder hears of anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Handed {
    /// Who runs it.
    pub holder: ComputerId,
    /// What that computer was called then.
    pub holder_name: String,
    /// Its idempotency key.
    pub key: Option<Key>,
    /// Where its outputs go.
    pub out: Out,
    /// Whether they may replace what is there.
    pub overwrite: bool,
    /// `--keep`.
    pub keep: bool,
    /// The images that the holder may ask for.
    pub images: Vec<ImageRef>,
    /// The inputs that were left out.
    pub skipped: Vec<Skipped>,
    /// How it stood when it was last heard of.
    pub state: State,
    /// Why it is [`State::Lost`].
    pub problem: Option<api::Error>,
    /// Whether the person has cancelled it while it was being sent.
    pub cancelled: bool,
    /// Whether nothing more can come of it.
    pub closed: bool,
    /// Its batch, or its job and that job's retries, as last heard of.
    pub jobs: Vec<JobRecord>,
    /// Which of them was last started from here, and when.
    pub latest: (Timestamp, JobId),
    /// The folder for each of them that has brought outputs.
    pub saved: BTreeMap<JobId, String>,
}

/// Where one job's outputs went.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    /// If it is an item.
    pub position: Option<usize>,
    /// Whether it succeeded.
    pub succeeded: bool,
    /// The folder that holds them, or most of them.
    pub path: OsString,
    /// How many files.
    pub files: u64,
    /// Their total size.
    pub size: Bytes,
    /// When they came.
    pub at: Timestamp,
}

/// What is not worth writing down.
#[derive(Debug, Clone, Default)]
pub struct News {
    /// While files move.
    pub progress: Option<Progress>,
    /// Why results cannot be saved just now.
    pub held_up: Option<String>,
    /// The first few items whose outputs met a name that was taken, and where those are.
    pub clashes: Vec<(usize, String)>,
    /// The last moment at which the holder is known to have had no result ready.
    pub drained: Option<Instant>,
}

/// A [`Handed`] in memory.
pub struct Handover {
    /// That of its batch, or of its first job.
    pub id: JobId,
    /// What is on disk.
    pub record: Record<Handed>,
    /// What is going on.
    pub news: watch::Sender<News>,
    /// Makes it ask the holder at once.
    pub wake: Notify,
}

impl Handover {
    pub(super) fn new(id: JobId, record: Record<Handed>) -> Self {
        Self { id, record, news: watch::Sender::default(), wake: Notify::new() }
    }

    /// One that is not on disk until its first change.
    pub fn unsaved(home: &Home, id: JobId, handed: Handed) -> Self {
        Self::new(id, Record::new(&home.handed(), id, handed))
    }

    /// Its [`Handed::latest`].
    pub fn latest(&self) -> (Timestamp, JobId) {
        self.record.read().latest
    }

    /// Whether results wait that cannot be saved.
    pub fn is_held_up(&self) -> bool {
        self.news.borrow().held_up.is_some()
    }

    /// Holds what is needed only until the holder has it.
    pub fn sending(&self) -> PathBuf {
        self.record.folder().join("sending")
    }

    /// The request that hands it over.
    pub fn order(&self) -> PathBuf {
        self.sending().join("order.json")
    }

    /// Lists the inputs.
    pub fn manifest(&self) -> PathBuf {
        self.sending().join("manifest")
    }

    /// A batch's call, if its `--out` has placeholders.
    pub fn items(&self) -> PathBuf {
        self.record.folder().join("items.json")
    }

    /// Holds the index of the outputs of `job`.
    pub fn result(&self, job: JobId) -> PathBuf {
        self.record.folder().join("results").join(job.to_string())
    }

    /// Returns once that is on disk. Blocks.
    pub fn note_placed(&self, job: JobId, placed: &Placed) -> io::Result<()> {
        durable::write(&self.result(job).join(PLACED), &serde_json::to_vec(placed)?)
    }

    /// Where the outputs of `job` are, once they are in place. Blocks.
    pub fn placing_of(&self, job: JobId) -> Option<Placed> {
        serde_json::from_slice(&fs::read(self.result(job).join(PLACED)).ok()?).ok()
    }

    /// Every job whose outputs are in place, in the order in which they came. Blocks.
    pub fn placed(&self) -> Vec<(JobId, Placed)> {
        let folders = fs::read_dir(self.record.folder().join("results"));
        let read = |folder: fs::DirEntry| {
            let job = folder.file_name().to_str()?.parse().ok()?;
            Some((job, self.placing_of(job)?))
        };
        let mut all: Vec<(_, Placed)> =
            folders.into_iter().flatten().flatten().filter_map(read).collect();
        all.sort_by_key(|(_, placed)| placed.at);
        all
    }
}

impl Handed {
    /// Whether the holder has ever had it, and may still.
    pub fn is_there(&self) -> bool {
        !matches!(self.state, State::Sending | State::Withdrawn | State::Lost)
    }

    /// Whether it is a batch.
    pub fn is_batch(&self) -> bool {
        self.jobs.iter().any(|job| job.totals.is_some())
    }

    /// Takes in what was heard of one of its jobs.
    pub fn note(&mut self, job: JobRecord) {
        match self.jobs.iter_mut().find(|known| known.job_id == job.job_id) {
            Some(known) => *known = job,
            None => self.jobs.push(job),
        }
    }
}
