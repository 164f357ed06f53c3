//! One hand-over on its origin.
//!
//! | In `handed/ID/` | Is                                                               |
//! |-----------------|------------------------------------------------------------------|
//! | `record.json`   | A [`HandoverRecord`]                                             |
//! | `sending/`      | The order, the listing of its inputs and its standard input      |
//! | `items.json`    | A batch's values, if they choose the folder for an item's outputs |
//! | `results/JOB/`  | The index of a job's outputs, and a [`Placed`]                   |

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use api::Progress;
use api::jobs::Out;
use api::record::{Given, JobRecord, Skipped};
use jiff::Timestamp;
use os::durable;
use protocol::handover::{State, origin};
use protocol::hint::Notice;
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};
use store::Key;
use store::home::Home;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::Record;

const PLACED: &str = "placed.json";

/// What an origin writes down, before the holder hears of anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HandoverRecord {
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
    /// What its job, or every item of its command, was given here. The holder has all the files as
    /// one folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given: Option<Box<Given>>,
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
    pub succeeded: bool,
    /// The folder that holds them, or most of them.
    pub path: OsString,
    pub files: u64,
    pub size: Bytes,
    /// When the files were delivered.
    pub at: Timestamp,
}

/// What is going on now. It is not written to disk.
#[derive(Debug, Clone, Default)]
pub struct LiveStatus {
    /// The progress of the transfer, while there is one.
    pub progress: Option<Progress>,
    /// Why results cannot be saved just now.
    pub blocked: Option<Notice>,
    /// The first few items whose outputs met a name that was taken, and where those are.
    pub clashes: Vec<(usize, String)>,
    /// The last moment at which the holder is known to have had no result ready.
    pub caught_up: Option<Instant>,
}

/// A [`HandoverRecord`] in memory.
pub struct Handover {
    /// That of its batch, or of its first job.
    pub id: JobId,
    /// What is on disk.
    pub record: Record<HandoverRecord>,
    /// What is going on.
    pub status: watch::Sender<LiveStatus>,
    /// Makes it ask the holder at once.
    pub wake: Notify,
    /// Withdraws it, if it is still being sent.
    pub cancel: Notify,
    /// Ends the task that drives it.
    pub removed: CancellationToken,
}

impl Handover {
    pub(super) fn new(id: JobId, record: Record<HandoverRecord>) -> Self {
        Self {
            id,
            record,
            status: watch::Sender::default(),
            wake: Notify::new(),
            cancel: Notify::new(),
            removed: CancellationToken::new(),
        }
    }

    /// One that is not on disk until its first change.
    pub fn unsaved(home: &Home, id: JobId, record: HandoverRecord) -> Self {
        Self::new(id, Record::new(&home.handed(), id, record))
    }

    /// Its [`HandoverRecord::latest`].
    pub fn latest(&self) -> (Timestamp, JobId) {
        self.record.read().latest
    }

    /// Its batch, or its job and that job's retries.
    pub fn job_ids(&self) -> Vec<JobId> {
        self.record.read().jobs.iter().map(|job| job.job_id).collect()
    }

    /// Whether results wait that cannot be saved.
    pub fn is_blocked(&self) -> bool {
        self.status.borrow().blocked.is_some()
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

impl HandoverRecord {
    /// Puts the files as they were named here into what the holder has `reported`.
    pub fn name_files(&self, reported: &mut Option<Box<Given>>) {
        if let (Some(reported), Some(here)) = (reported, &self.given) {
            reported.files.clone_from(&here.files);
            reported.file_count = here.file_count;
        }
    }

    /// The part that the state machine decides.
    pub fn lifecycle(&self) -> origin::Record {
        origin::Record { state: self.state, cancelled: self.cancelled, closed: self.closed }
    }

    /// Replaces the fields that the state machine owns.
    pub fn set_lifecycle(&mut self, new: origin::Record) {
        self.state = new.state;
        self.cancelled = new.cancelled;
        self.closed = new.closed;
    }

    /// Whether it is a batch.
    pub fn is_batch(&self) -> bool {
        self.jobs.iter().any(|job| job.totals.is_some())
    }

    /// Adds or replaces the record of one of its jobs.
    pub fn update_job(&mut self, job: JobRecord) {
        match self.jobs.iter_mut().find(|known| known.job_id == job.job_id) {
            Some(known) => *known = job,
            None => self.jobs.push(job),
        }
    }
}
