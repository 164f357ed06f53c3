//! Deletes the logs that no longer fit in the history, the oldest first. These calls block.
//!
//! Checkpoints and standard output that no caller has received stay, and do not count against the
//! limit.

use std::path::PathBuf;
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use protocol::eviction::{self, Candidate, Usage};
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
    /// The size of the newest logs, which fit whole and so need no closer look.
    admitted: Bytes,
    /// Whether anything newer is a candidate for deletion.
    is_full: bool,
    /// The older jobs and batches, the newest first.
    overflow: Vec<(Summary, Vec<Item>)>,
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
        Self {
            home,
            store,
            now,
            limit,
            admitted: Bytes::ZERO,
            is_full: false,
            overflow: Vec::new(),
        }
    }

    /// Keeps all the logs of `summary` if there is room for them. Returns whether there was.
    pub fn admit(&mut self, summary: &Summary) -> bool {
        let fits = !self.is_full && self.admitted + summary.kept <= self.limit;
        if fits {
            self.admitted = self.admitted + summary.kept;
        }
        fits || summary.kept == Bytes::ZERO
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
            if !rows.is_empty() || run.jobs.iter().any(|job| self.folder(*job).has_logs()) {
                items.push(Item { jobs: run.jobs, rows, size: run.kept, is_undelivered });
            }
        }
        Ok(items)
    }

    /// Makes the `items` of `summary` candidates for deletion.
    pub fn consider(&mut self, summary: Summary, mut items: Vec<Item>) -> io::Result<()> {
        if let [job] = &mut items[..]
            && summary.items == 0
            && !job.is_undelivered
            && job.size > self.limit
        {
            // It could never fit, and this way it keeps its list of outputs.
            job.size = job.size - self.remove_stdout(summary.id)?;
        }
        self.is_full |= items.iter().any(|item| !item.is_undelivered);
        self.overflow.push((summary, items));
        Ok(())
    }

    /// Deletes the oldest candidates until the rest fit. Returns the size that this freed.
    pub fn finish(mut self) -> Bytes {
        // The items of a batch that was retried during this pass may have jobs that are running.
        self.overflow.retain(|(summary, _)| self.store.is_current(summary).unwrap_or(false));
        let candidate = |key: Option<_>, size, last_used| Candidate {
            key,
            usage: Usage::one(size),
            last_used,
            is_leased: key.is_none(),
        };
        let mut candidates = vec![candidate(None, self.admitted, self.now.into())];
        for (line, (summary, items)) in self.overflow.iter().enumerate().rev() {
            let delivered = items.iter().filter(|item| !item.is_undelivered);
            let ended = summary.saved_at.into();
            candidates
                .extend(delivered.map(|item| candidate(Some((line, item)), item.size, ended)));
        }
        let size = |items: &[Item]| items.iter().map(|item| item.size).sum();
        let mut sizes: Vec<Bytes> = self.overflow.iter().map(|(_, items)| size(items)).collect();
        let victims = eviction::select(candidates, Usage::of_size(self.limit)).victims;
        for (line, item) in victims.into_iter().flatten() {
            sizes[line] = sizes[line] - item.size;
            for job in &item.jobs {
                self.folder(*job).remove_logs();
            }
            for rows in &item.rows {
                fs::remove_file(rows).ok();
            }
        }
        let mut freed = Bytes::ZERO;
        for ((summary, _), size) in self.overflow.into_iter().zip(sizes) {
            if size != summary.kept {
                freed = freed + (summary.kept - size);
                self.store.resize(summary, size);
            }
        }
        freed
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
