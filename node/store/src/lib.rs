//! The history of this computer's own jobs, and a few small facts: the only user of sled.
//!
//! Deleted bytes linger in the database's file, so nothing of another computer's job is ever put
//! here but its id. Reads may block; writes never do.

mod batch;
mod db;
mod entry;
mod format1;
pub mod home;
mod migration;
pub mod settings;
#[cfg(test)]
#[path = "../../../protocol/src/golden/unknown_fields.rs"]
mod unknown_fields;
mod witness;

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use protocol::advert::Profile;
use protocol::codec::{DecodeError, cbor, fixed};
use protocol::ids::{Blake3, ComputerId, JobId};
use protocol::job::Status;
use protocol::submitter::Job;
use protocol::units::Bytes;
use protocol::worker::{self, Tombstones};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::batch::{Claim, Header};
pub use self::db::Urgency;
use self::db::{Changes, Db};
pub use self::entry::{Delivered, Entry, Key, Keyed, Local, MAX_MOVED, Reuse, Sources, Summary};
pub use self::migration::migrate;

/// The first byte of each key.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Table {
    /// Job id to [`Job`].
    Job = b'j',
    /// Job id to [`Local`].
    Local = b'l',
    /// Order to [`Summary`].
    History = b'h',
    /// Job id to itself, until the job is settled.
    Unfinished = b'u',
    /// A hash from [`Reuse`] and a job id, to that id.
    Mark = b'm',
    /// Batch id to [`Header`].
    Batch = b'b',
    /// Batch id to itself, until the batch has ended.
    UnfinishedBatch = b'v',
    /// Batch id and position, to that position and its [`protocol::batch::Run`].
    Run = b'r',
    /// The name of a call or of a run, to a batch id and a position.
    BatchKey = b'k',
    /// Batch id and the hash of an output's path, to the claim on that.
    Claim = b'c',
    /// Computer id to itself and its [`Profile`].
    Profile = b'p',
    /// Slot in a ring to a count and a [`worker::Key`].
    Tombstones = b'g',
}

impl Table {
    fn key(self, rest: impl AsRef<[u8]>) -> Vec<u8> {
        [&[self as u8], rest.as_ref()].concat()
    }

    fn put(self, key: impl AsRef<[u8]>, value: &impl Serialize) -> (Vec<u8>, Option<Vec<u8>>) {
        (self.key(key), Some(cbor::encode(value)))
    }

    fn remove(self, key: impl AsRef<[u8]>) -> (Vec<u8>, Option<Vec<u8>>) {
        (self.key(key), None)
    }
}

/// A cheap handle to the store.
#[derive(Clone)]
pub struct Store {
    db: Db,
    trim_requested: Arc<AtomicBool>,
}

impl Store {
    /// Opens the store in `folder`, making it if need be. Only one process may.
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self { db: Db::open(folder)?, trim_requested: Arc::default() })
    }

    /// Runs `read` on a thread that may block.
    pub async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, api::Error> {
        let store = self.clone();
        let result = os::blocking::run(move || read(&store)).await;
        result.map_err(|error| api::ErrorKind::Node.unless_disk_full(&error).because(error))
    }

    /// Why writes are waiting, while they keep failing.
    pub fn problem(&self) -> Option<String> {
        self.db.problem()
    }

    /// The file that says that damage has cost commits, until a person deletes it.
    pub fn mark_of_loss(&self) -> Option<PathBuf> {
        Some(witness::mark_of_loss(self.db.path())).filter(|mark| mark.exists())
    }

    /// Resolves once the job is on disk. `kept` is the size of its folder.
    pub fn save(&self, job: &Job, local: &Local, kept: Bytes) -> impl Future<Output = ()> + use<> {
        self.save_when(job, local, kept, Urgency::Now)
    }

    /// The same, at the latest when `urgency` asks.
    pub fn save_when(
        &self,
        job: &Job,
        local: &Local,
        kept: Bytes,
        urgency: Urgency,
    ) -> impl Future<Output = ()> + use<> {
        let (id, order, tag) = (job.id, job.order, local.tag.clone());
        let keyed = local.reuse.key.map_or(Keyed::No, |key| key.keyed);
        let (status, saved_at) = (job.status(), Timestamp::now());
        let summary = Summary { id, order, status, tag, kept, items: 0, saved_at, keyed };
        let mut changes = Changes::from([
            Table::Job.put(id.0, job),
            Table::Local.put(id.0, local),
            if job.is_settled() {
                Table::Unfinished.remove(id.0)
            } else {
                Table::Unfinished.put(id.0, &id)
            },
        ]);
        // A batch stands for its items, and the job that makes a workspace is an internal step.
        let is_listed = local.batch.is_none() && job.request.spec.workspace.is_none();
        changes.extend(is_listed.then(|| Table::History.put(order.to_be_bytes(), &summary)));
        changes.extend(marks(job, local).map(|mark| Table::Mark.put(mark, &id)));
        self.db.commit_when(changes, urgency)
    }

    /// Updates the local part of a job that is stored.
    pub fn amend(&self, id: JobId, local: &Local) {
        self.db.write([Table::Local.put(id.0, local)].into());
    }

    /// Notes that only `kept` of the job's logs is left, unless its line is no longer `summary`.
    pub fn resize(&self, summary: Summary, kept: Bytes) {
        self.db.update(Table::History.key(summary.order.to_be_bytes()), move |line| {
            let line: Summary = decode(line).ok().filter(|line| *line == summary)?;
            Some(cbor::encode(&Summary { kept, ..line }))
        });
    }

    /// Whether the history still has this line. A retry of a batch changes it.
    pub fn is_current(&self, summary: &Summary) -> io::Result<bool> {
        let line: Option<Summary> = self.get(Table::History, summary.order.to_be_bytes())?;
        Ok(line.as_ref() == Some(summary))
    }

    /// Notes that the history may shrink, although no line of it has changed.
    pub fn request_trim(&self) {
        self.trim_requested.store(true, Ordering::Relaxed);
    }

    /// Whether that was noted since the last call.
    pub fn take_trim_request(&self) -> bool {
        self.trim_requested.swap(false, Ordering::Relaxed)
    }

    /// Resolves once a job that has ended is forgotten.
    pub fn remove(&self, Entry { job, local }: &Entry) -> impl Future<Output = ()> + use<> {
        let history = Table::History.remove(job.order.to_be_bytes());
        let rows = [Table::Job.remove(job.id.0), Table::Local.remove(job.id.0), history];
        let marks = marks(job, local).map(|mark| Table::Mark.remove(mark));
        self.db.commit(rows.into_iter().chain(marks).collect())
    }

    /// The jobs that have `hash` as their idempotency key, or that succeeded at that work.
    pub fn marked(&self, hash: Blake3) -> io::Result<Vec<Entry>> {
        let ids: Vec<JobId> = self.db.read(|tree| {
            tree.scan_prefix(Table::Mark.key(hash.0)).values().map(|id| decode(&id?)).collect()
        })?;
        ids.into_iter().filter_map(|id| self.entry(id).transpose()).collect()
    }

    /// The job `id`.
    pub fn entry(&self, id: JobId) -> io::Result<Option<Entry>> {
        let parts = self.get(Table::Job, id.0)?.zip(self.get(Table::Local, id.0)?);
        Ok(parts.map(|(job, local)| Entry { job, local }))
    }

    /// Every job that has no verdict, or has not paid.
    pub fn unfinished(&self) -> io::Result<Vec<Entry>> {
        let ids: Vec<JobId> = self.all(Table::Unfinished)?;
        ids.into_iter().filter_map(|id| self.entry(id).transpose()).collect()
    }

    /// Up to `limit` ids of jobs and batches, from `first` to `last`.
    pub fn ids_between(&self, first: JobId, last: JobId, limit: usize) -> io::Result<Vec<JobId>> {
        self.db.read(|tree| {
            let range = |table: Table| tree.range(table.key(first.0)..=table.key(last.0)).keys();
            let keys = range(Table::Job).chain(range(Table::Batch));
            keys.take(limit).map(|key| fixed::decode(&key?[1..]).map_err(invalid)).collect()
        })
    }

    /// Shows `visit` each job, the newest first, until it breaks.
    pub fn history(&self, mut visit: impl FnMut(Summary) -> ControlFlow<()>) -> io::Result<()> {
        self.db.read(|tree| {
            for value in tree.scan_prefix(Table::History.key([])).values().rev() {
                if visit(decode(&value?)?).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// The newest job.
    pub fn latest(&self) -> io::Result<Option<Summary>> {
        let mut latest = None;
        self.history(|summary| {
            latest = Some(summary);
            ControlFlow::Break(())
        })?;
        Ok(latest)
    }

    /// Notes what a computer has, or with `None` forgets the computer.
    pub fn remember(&self, id: ComputerId, profile: Option<&Profile>) {
        let change = profile.map(|profile| Table::Profile.put(id.0, &(id, profile)));
        self.db.write([change.unwrap_or(Table::Profile.remove(id.0))].into());
    }

    /// What each computer was last known to have.
    pub fn profiles(&self) -> io::Result<Vec<(ComputerId, Profile)>> {
        self.all(Table::Profile)
    }

    /// Notes the `count`th attempt that was erased here, in place of the oldest that is noted.
    pub fn add_tombstone(&self, count: u64, key: worker::Key) {
        let slot = count % Tombstones::CAPACITY as u64;
        self.db.write_in_group([Table::Tombstones.put(slot.to_be_bytes(), &(count, key))].into());
    }

    /// The attempts that were erased here, with their counts, the oldest first.
    pub fn tombstones(&self) -> io::Result<Vec<(u64, worker::Key)>> {
        let mut tombstones = self.all(Table::Tombstones)?;
        tombstones.sort_unstable();
        Ok(tombstones)
    }

    /// Resolves once all earlier writes are on disk.
    pub async fn flush(&self) {
        self.db.commit(Changes::new()).await;
    }

    fn get<T: DeserializeOwned>(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
    ) -> io::Result<Option<T>> {
        self.db.read(|tree| tree.get(table.key(key))?.map(|value| decode(&value)).transpose())
    }

    fn all<T: DeserializeOwned>(&self, table: Table) -> io::Result<Vec<T>> {
        self.db.read(|tree| tree.scan_prefix(table.key([])).values().map(|v| decode(&v?)).collect())
    }
}

fn marks(job: &Job, local: &Local) -> impl Iterator<Item = Vec<u8>> + use<> {
    let (id, work) = (job.id, local.reuse.work.filter(|_| job.status() == Status::Succeeded));
    let hashes = local.reuse.key.map(|key| key.key).into_iter().chain(work);
    hashes.map(move |hash| [&hash.0[..], &id.0].concat())
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    cbor::decode(bytes).map_err(invalid)
}

fn invalid(error: DecodeError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}
