//! Keeps the history and the heap within their bounds, and sweeps up after crashes.

mod evict;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use content::files::Files;
use jiff::{SignedDuration, Timestamp};
use os::blocking;
use parking_lot::RwLock;
use protocol::ids::JobId;
use protocol::units::Bytes;
use store::home::Home;
use store::settings::Settings;
use store::{Keyed, Store, Summary};
use tokio::time::{Instant, sleep};

use self::evict::Eviction;
use crate::batches::OpenBatches;
use crate::daemon::JobFolder;
use crate::history::History;
use crate::storage::Storage;

const MOST_KEYED: u64 = 100_000;
const MOST_LOGS: Bytes = Bytes::gib(2);
const EVERY: Duration = Duration::from_mins(5);
const RELEASE_EVERY: Duration = Duration::from_secs(5);
/// The pause between two looks at the history, and what each line that was read adds to it.
const GLANCE: Duration = Duration::from_secs(2);
const REST_PER_LINE: Duration = Duration::from_millis(1);
/// A file that nobody has claimed for this long belongs to a call that was cut off.
const ORPHAN_AGE: Duration = Duration::from_hours(24);

#[derive(Clone, Copy)]
struct Bounds {
    /// How many ended jobs are remembered. A batch goes whole. It counts as its items, but as no
    /// more than half of this, so that one large batch does not push out all else.
    jobs: u64,
    /// The same for those that a repeated call must find, which are counted apart.
    keyed: u64,
    /// How much of their logs is kept, once they are delivered. The oldest go first.
    logs: Bytes,
}

/// What is kept within bounds.
#[derive(Clone)]
pub(crate) struct Housekeeping {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub store: Store,
    pub files: Files,
    pub batches: OpenBatches,
    pub history: Arc<History>,
    pub storage: Storage,
}

/// Runs until it is dropped.
pub(crate) async fn run(kept: Housekeeping) {
    tokio::join!(keep_trimmed(&kept), keep_swept(&kept), keep_lean(), kept.storage.run());
}

async fn keep_lean() {
    loop {
        sleep(RELEASE_EVERY).await;
        blocking::run(os::memory::release_free_pages).await;
    }
}

async fn keep_trimmed(kept: &Housekeeping) {
    let (mut seen, mut trimmed) = (None, Instant::now());
    loop {
        sleep(GLANCE).await;
        let Housekeeping { home, store, batches, settings, .. } = kept.clone();
        let (jobs, reader) = (settings.read().history_jobs, store.clone());
        let news = Some((jobs, blocking::run(move || reader.latest().ok()).await));
        if !store.take_trim_request() && news == seen && trimmed.elapsed() < EVERY {
            continue;
        }
        (seen, trimmed) = (news, Instant::now());
        let most = Bounds { jobs, keyed: jobs.max(MOST_KEYED), logs: MOST_LOGS };
        match blocking::run(move || trim(&home, &store, &batches, most, Timestamp::now())).await {
            Ok((lines, logs)) => {
                kept.storage.set_logs_size(logs);
                sleep(REST_PER_LINE * lines as u32).await;
            }
            Err(error) => tracing::warn!(kind = ?error.kind(), "the history was not trimmed"),
        }
    }
}

async fn keep_swept(kept: &Housekeeping) {
    loop {
        // The first round waits too, since a command is waiting for the node to start.
        sleep(EVERY / 10).await;
        let Housekeeping { home, store, files, .. } = kept.clone();
        if blocking::run(move || files.expire(SystemTime::now())).await.is_err() {
            tracing::warn!("expired files remain in the store");
        }
        if let Err(error) = blocking::run(move || sweep(&home, &store)).await {
            tracing::warn!(kind = ?error.kind(), "housekeeping failed");
        }
        kept.history.prune_cached_results().await;
        sleep(EVERY).await;
    }
}

/// Gives the number of lines that it read, and the size of the logs that stay.
fn trim(
    home: &Home,
    store: &Store,
    batches: &OpenBatches,
    most: Bounds,
    now: Timestamp,
) -> io::Result<(usize, Bytes)> {
    let mut ended = Vec::new();
    store.history(|summary| {
        ended.extend(summary.status.is_final().then_some(summary));
        ControlFlow::Continue(())
    })?;
    let mut logs: Bytes = ended.iter().map(|summary| summary.kept).sum();
    let mut unsettled: Option<BTreeSet<JobId>> = None;
    let (mut lines, mut eviction) = (ended.len(), Eviction::new(home, store, most.logs, now));
    for (summary, is_too_old) in newest_first(ended, most, now) {
        if !is_too_old && eviction.admit(&summary) {
            continue;
        }
        let unsettled = match &unsettled {
            Some(known) => known,
            None => unsettled.insert(unsettled_jobs(store)?),
        };
        if unsettled.contains(&summary.id)
            || crate::custody::holds_files_of(home, store, summary.id)?
        {
            continue;
        }
        let items = eviction.items(&summary)?;
        if !is_too_old || items.iter().any(|item| item.is_undelivered) {
            lines += items.len();
            eviction.consider(summary, items)?;
            continue;
        }
        if !store.is_current(&summary)? {
            continue;
        }
        logs = logs - summary.kept;
        if summary.items > 0 {
            batches.forget(home, store, summary.id)?;
        } else {
            fs::remove_dir_all(JobFolder::of(home, summary.id).path()).ok();
            if let Some(entry) = store.entry(summary.id)? {
                drop(store.remove(&entry));
            }
        }
    }
    Ok((lines, logs - eviction.finish()))
}

/// A job that has ended may still have to pay. An item's job stands for its batch.
fn unsettled_jobs(store: &Store) -> io::Result<BTreeSet<JobId>> {
    Ok(store.unfinished()?.into_iter().map(|it| it.local.batch.unwrap_or(it.job.id)).collect())
}

/// All of `ended`, each with whether it is beyond the number of jobs that are remembered.
fn newest_first(mut ended: Vec<Summary>, most: Bounds, now: Timestamp) -> Vec<(Summary, bool)> {
    // By their ends, or a job that ran for a week could be gone as soon as it had a result.
    ended.sort_by_key(|summary| std::cmp::Reverse(summary.saved_at));
    let (mut jobs, mut keyed) = (0, 0);
    let fate = |summary: Summary| {
        let is_keyed = match summary.keyed {
            Keyed::No => false,
            Keyed::ForADay => now.duration_since(summary.saved_at) < SignedDuration::from_hours(24),
            Keyed::ForGood => true,
        };
        let (count, bound) =
            if is_keyed { (&mut keyed, most.keyed) } else { (&mut jobs, most.jobs) };
        let forget = *count >= bound;
        *count += summary.items.min(bound / 2).max(1);
        (summary, forget)
    };
    ended.into_iter().map(fate).collect()
}

/// Deletes what a crash has left with no job or batch to delete it.
fn sweep(home: &Home, store: &Store) -> io::Result<()> {
    for entry in fs::read_dir(home.spool())?.flatten().filter(|entry| is_old(&entry.path())) {
        fs::remove_file(entry.path()).ok();
    }
    let mut shared = Vec::new();
    for id in store.unfinished_batches()? {
        shared.extend(store.batch(id)?.map(|header| JobFolder::shared(home, header.shared)));
    }
    for entry in fs::read_dir(home.jobs())?.flatten() {
        let path = entry.path();
        let is_claimed = match entry.file_name().to_str().and_then(|name| name.parse().ok()) {
            Some(id) => !store.ids_between(id, id, 1)?.is_empty(),
            None => shared.iter().any(|folder| folder.path() == path),
        };
        if !is_claimed && is_old(&path) {
            fs::remove_dir_all(path).ok();
        }
    }
    Ok(())
}

fn is_old(path: &Path) -> bool {
    let modified = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_AGE))
}
