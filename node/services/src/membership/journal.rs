//! The write-ahead journal of the accounting records, and the archive of receipts.
//!
//! It uses group commit: all changes that arrive during one commit share the next.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use os::blocking;
use parking_lot::Mutex;
use protocol::accounting::{Filed, Record};
use protocol::codec;
use protocol::ids::Blake3;
use tokio::sync::{Notify, watch};

use super::blocks;
use super::blocks::Blocks;

const ACCOUNTS: &str = "books";
const RECEIPTS: &str = "receipts";
const OLDER_RECEIPTS: &str = "receipts.older";
/// About 150,000 receipts. At this size the file is rotated, replacing the older one.
const MAX_RECEIPT_BYTES: u64 = 128 << 20;
/// The journal is compacted once it has grown by its own size plus this.
const SLACK_BYTES: usize = 1 << 20;
const RETRY: Duration = Duration::from_secs(2);

/// Why the accounting records cannot be saved. The journal keeps trying.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct SaveError(Arc<io::Error>);

pub struct Journal {
    pending: Mutex<Pending>,
    wake: Notify,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Pending {
    commit: Commit,
    /// How many more bytes of changes can be appended before the journal is compacted.
    room: usize,
    count: u64,
}

#[derive(Default)]
struct Commit {
    receipts: Vec<u8>,
    accounts: Vec<u8>,
    /// Whether `accounts` is a compacted snapshot that replaces the file.
    is_whole: bool,
}

#[derive(Default)]
struct Progress {
    saved: u64,
    problem: Option<SaveError>,
}

/// The two files, which only the committing task touches.
pub struct Files {
    folder: PathBuf,
    accounts: Blocks,
    receipts: Blocks,
}

impl Journal {
    /// Opens the journal, and also returns the records in it. Blocks.
    pub fn open(folder: &Path) -> io::Result<(Self, Files, Vec<Record>)> {
        let mut records = Vec::new();
        let accounts = Blocks::open(&folder.join(ACCOUNTS), |record| records.push(record))?;
        let receipts = Blocks::open(&folder.join(RECEIPTS), drop)?;
        let room = SLACK_BYTES.saturating_sub(accounts.size().try_into().unwrap_or(usize::MAX));
        let pending = Mutex::new(Pending { room, ..Pending::default() });
        let journal = Self { pending, wake: Notify::new(), progress: watch::Sender::default() };
        Ok((journal, Files { folder: folder.into(), accounts, receipts }, records))
    }

    /// Queues `changes` as one atomic unit. `whole` returns a snapshot that includes them, for
    /// compaction.
    pub fn add(&self, changes: &[Record], whole: impl FnOnce() -> Vec<Record>) {
        let is_receipt = |record: &&Record| matches!(record, Record::Receipt(_));
        let block = blocks::encode(changes.iter().filter(|record| !is_receipt(record)));
        let Pending { commit, room, count } = &mut *self.pending.lock();
        commit.receipts.extend(blocks::encode(changes.iter().filter(is_receipt)));
        if let Some(left) = room.checked_sub(block.len()) {
            *room = left;
            commit.accounts.extend(block);
        } else {
            commit.accounts = whole().chunks(64).flat_map(blocks::encode).collect();
            (commit.is_whole, *room) = (true, commit.accounts.len() + SLACK_BYTES);
        }
        *count += 1;
        self.wake.notify_one();
    }

    /// How many units have been queued.
    pub fn position(&self) -> u64 {
        self.pending.lock().count
    }

    /// Resolves once `count` units are on disk, however long a full disk takes to clear.
    pub fn saved(&self, count: u64) -> impl Future<Output = ()> + use<> {
        let mut progress = self.progress.subscribe();
        async move {
            if progress.wait_for(|progress| progress.saved >= count).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Waits until all that is queued now is on disk, or until a commit fails.
    pub async fn confirm(&self) -> Result<(), SaveError> {
        let (count, mut progress) = (self.position(), self.progress.subscribe());
        let news = progress.wait_for(|it| it.saved >= count || it.problem.is_some()).await;
        let problem = news.ok().filter(|it| it.saved < count).and_then(|it| it.problem.clone());
        problem.map_or(Ok(()), Err)
    }

    pub fn problem(&self) -> Option<SaveError> {
        self.progress.borrow().problem.clone()
    }

    /// Runs the commit loop, which never returns.
    pub async fn run(&self, files: Files) {
        let files = Arc::new(Mutex::new(files));
        loop {
            self.wake.notified().await;
            let (commit, count) = {
                let mut pending = self.pending.lock();
                (Arc::new(Mutex::new(std::mem::take(&mut pending.commit))), pending.count)
            };
            loop {
                let (files, commit) = (Arc::clone(&files), Arc::clone(&commit));
                let Err(error) =
                    blocking::run(move || files.lock().write(&mut commit.lock())).await
                else {
                    break;
                };
                tracing::error!(kind = ?error.kind(), "the accounting records cannot be saved");
                let problem = Some(SaveError(Arc::new(error)));
                self.progress.send_modify(|progress| progress.problem = problem);
                tokio::time::sleep(RETRY).await;
            }
            self.progress.send_replace(Progress { saved: count, problem: None });
        }
    }
}

impl Files {
    /// Receipts go first, so a crash between the two files can duplicate a receipt but never lose
    /// one.
    fn write(&mut self, commit: &mut Commit) -> io::Result<()> {
        if self.receipts.size() > MAX_RECEIPT_BYTES {
            let path = self.folder.join(RECEIPTS);
            if path.exists() {
                fs::rename(&path, self.folder.join(OLDER_RECEIPTS))?;
            }
            self.receipts = Blocks::open(&path, drop)?;
        }
        self.receipts.append(&commit.receipts)?;
        commit.receipts.clear();
        if commit.is_whole {
            self.accounts = Blocks::replace(&self.folder.join(ACCOUNTS), &commit.accounts)?;
            return Ok(());
        }
        self.accounts.append(&commit.accounts)
    }
}

/// Where the accounting records and the receipts in `folder` are copied if a part of them cannot be
/// read.
pub fn damaged_copies(folder: &Path) -> [PathBuf; 2] {
    [ACCOUNTS, RECEIPTS].map(|name| blocks::damaged_copy(&folder.join(name)))
}

/// Calls `visit` once with each receipt in `folder`, the oldest first. Blocks.
pub fn receipts(folder: &Path, mut visit: impl FnMut(Filed)) -> io::Result<()> {
    let mut seen = BTreeSet::new();
    for name in [OLDER_RECEIPTS, RECEIPTS] {
        blocks::read(&folder.join(name), |record| match record {
            Record::Receipt(filed) if seen.insert(Blake3::of(&codec::encode(&filed.signed))) => {
                visit(*filed)
            }
            _ => {}
        })?;
    }
    Ok(())
}
