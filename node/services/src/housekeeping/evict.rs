//! Deletes the logs that no longer fit in the history, the oldest first. These calls block.
//!
//! Standard output that no caller has received stays, and does not count against the limit.

use std::path::PathBuf;
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::submitter::Verdict;
use protocol::units::Bytes;
use store::home::Home;
use store::{Entry, Store, Summary};

use crate::batches::open::rows_folder;
use crate::daemon::JobFolder;
use crate::daemon::logs::Logs;

/// An assistant reads pages and never says that it has read enough, so its output waits this long.
const AWAIT_ASSISTANT: SignedDuration = SignedDuration::from_hours(24);

/// One pass over the ended jobs and batches, from the newest to the oldest.
pub(super) struct Eviction<'a> {
    home: &'a Home,
    store: &'a Store,
    now: Timestamp,
    limit: Bytes,
    /// What is left of the limit for older logs.
    room: Bytes,
}

/// A job, or one item of a batch, whose logs are on disk.
pub(super) struct Item {
    jobs: Vec<JobId>,
    rows: Vec<PathBuf>,
    size: Bytes,
    pub is_undelivered: bool,
}

impl<'a> Eviction<'a> {
    pub fn new(home: &'a Home, store: &'a Store, limit: Bytes, now: Timestamp) -> Self {
        Self { home, store, now, limit, room: limit }
    }

    /// Keeps all the logs of `summary` if there is room for them. Returns whether there was.
    pub fn admit(&mut self, summary: &Summary) -> bool {
        let fits = summary.kept <= self.room;
        if fits {
            self.room = self.room - summary.kept;
        }
        fits
    }

    /// The items of `summary` that still have logs, the oldest first.
    pub fn items(&self, summary: &Summary) -> io::Result<Vec<Item>> {
        if summary.items == 0 {
            let is_undelivered = self.is_undelivered(summary.id, summary)?;
            let (jobs, size) = (vec![summary.id], summary.kept);
            return Ok(vec![Item { jobs, rows: Vec::new(), size, is_undelivered }]);
        }
        let (mut items, all_rows) = (Vec::new(), rows_folder(self.home, summary.id));
        let are_rows_undelivered = self.folder(summary.id).is_undelivered();
        for (_, run) in self.store.runs(summary.id)? {
            let rows =
                run.jobs.iter().chain(&run.execution).map(|id| all_rows.join(id.to_string()));
            let rows: Vec<_> = rows.filter(|path| path.exists()).collect();
            let mut is_undelivered = are_rows_undelivered && !rows.is_empty();
            if let Some(job) = run.own_execution() {
                is_undelivered |= self.is_undelivered(job, summary)?;
            }
            if !rows.is_empty() || run.jobs.iter().any(|job| self.folder(*job).path().exists()) {
                items.push(Item { jobs: run.jobs, rows, size: run.kept, is_undelivered });
            }
        }
        Ok(items)
    }

    /// Deletes the oldest of `items` until the rest fit. Returns the size of what stays.
    pub fn shrink(&mut self, summary: &Summary, mut items: Vec<Item>) -> io::Result<Bytes> {
        let undelivered = items.extract_if(.., |item| item.is_undelivered);
        let undelivered: Bytes = undelivered.map(|item| item.size).sum();
        if let [job] = &mut items[..]
            && summary.items == 0
            && job.size > self.limit
        {
            // It could never fit, so it pushes nothing out, and it keeps its list of outputs.
            job.size = job.size - self.remove_stdout(summary.id)?;
        }
        let mut size: Bytes = items.iter().map(|item| item.size).sum();
        let room = self.room;
        self.room = room - size;
        for item in items {
            if size <= room {
                break;
            }
            size = size - item.size;
            for job in item.jobs {
                fs::remove_dir_all(self.folder(job).path()).ok();
            }
            for rows in item.rows {
                fs::remove_file(rows).ok();
            }
        }
        Ok(size + undelivered)
    }

    fn remove_stdout(&self, id: JobId) -> io::Result<Bytes> {
        let source = self.store.entry(id)?.and_then(|entry| entry.job.verdict?.source);
        let logs = source.map(|source| Logs(self.folder(id).attempt(source.attempt)));
        Ok(logs.map_or(Bytes::ZERO, |logs| logs.remove_stdout()))
    }

    /// Whether the job `id`, which belongs to `summary`, has a result that nobody has read.
    fn is_undelivered(&self, id: JobId, summary: &Summary) -> io::Result<bool> {
        if !self.folder(id).is_undelivered() {
            return Ok(false);
        }
        let Some(Entry { job, local }) = self.store.entry(id)? else { return Ok(false) };
        let outcome = job.verdict.as_ref().and_then(Verdict::outcome);
        let has_stdout = outcome
            .is_some_and(|outcome| outcome.logs.stdout > Bytes::ZERO && outcome.has_whole_stdout());
        let is_abandoned = job.status() == Status::Cancelled
            || local.assistant && self.now.duration_since(summary.saved_at) > AWAIT_ASSISTANT;
        Ok(has_stdout && !is_abandoned)
    }

    fn folder(&self, id: JobId) -> JobFolder {
        JobFolder::of(self.home, id)
    }
}
