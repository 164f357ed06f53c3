//! Keeps the history and the heap within their bounds, and sweeps up after crashes.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use jiff::{SignedDuration, Timestamp};
use protocol::units::Bytes;
use tokio::time::{Instant, sleep};

use super::{Base, JobFolder};
use crate::batches::{self, Batches};
use crate::home::Home;
use crate::store::{Keyed, Store, Summary};
use crate::{blocking, os};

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
    /// How much of their logs is kept. The oldest go first.
    logs: Bytes,
}

pub(super) async fn run(base: Base) {
    tokio::join!(keep_trimmed(&base), keep_swept(&base), keep_lean());
}

async fn keep_lean() {
    loop {
        sleep(RELEASE_EVERY).await;
        blocking::run(os::memory::release_free_pages).await;
    }
}

async fn keep_trimmed(base: &Base) {
    let (mut seen, mut trimmed) = (None, Instant::now());
    loop {
        sleep(GLANCE).await;
        let Base { home, store, batches, settings, .. } = base.clone();
        let (jobs, reader) = (settings.read().history_jobs, store.clone());
        let news = Some((jobs, blocking::run(move || reader.latest().ok()).await));
        if news == seen && trimmed.elapsed() < EVERY {
            continue;
        }
        (seen, trimmed) = (news, Instant::now());
        let most = Bounds { jobs, keyed: jobs.max(MOST_KEYED), logs: MOST_LOGS };
        match blocking::run(move || trim(&home, &store, &batches, most, Timestamp::now())).await {
            Ok(lines) => sleep(REST_PER_LINE * lines as u32).await,
            Err(error) => tracing::warn!(kind = ?error.kind(), "the history was not trimmed"),
        }
    }
}

async fn keep_swept(base: &Base) {
    loop {
        // The first round waits too, since a command is waiting for the node to start.
        sleep(EVERY / 10).await;
        let Base { home, store, files, .. } = base.clone();
        if blocking::run(move || files.expire(SystemTime::now())).await.is_err() {
            tracing::warn!("expired files remain in the store");
        }
        if let Err(error) = blocking::run(move || sweep(&home, &store)).await {
            tracing::warn!(kind = ?error.kind(), "housekeeping failed");
        }
        sleep(EVERY).await;
    }
}

/// Gives the number of lines that it read.
fn trim(
    home: &Home,
    store: &Store,
    batches: &Batches,
    most: Bounds,
    now: Timestamp,
) -> io::Result<usize> {
    let mut ended = Vec::new();
    store.history(|summary| {
        ended.extend(summary.status.is_final().then_some(summary));
        ControlFlow::Continue(())
    })?;
    let (lines, over) = (ended.len(), beyond(ended, most, now));
    if over.is_empty() {
        return Ok(lines);
    }
    // A job that has ended may still have to pay.
    let unsettled = store.unfinished()?.into_iter();
    let unsettled: BTreeSet<_> = unsettled.map(|it| it.local.batch.unwrap_or(it.job.id)).collect();
    for (summary, forget) in over.into_iter().filter(|(it, _)| !unsettled.contains(&it.id)) {
        if crate::via::holds_files_of(home, store, summary.id)? {
            continue;
        }
        match (summary.items > 0, forget) {
            (true, true) => drop(batches.forget(home, store, summary.id)?),
            (true, false) => batches::drop_logs(home, store, summary.id)?,
            (false, _) => drop(fs::remove_dir_all(JobFolder::of(home, summary.id).path())),
        }
        if !forget {
            store.emptied(summary);
        } else if let Some(entry) = store.entry(summary.id)? {
            drop(store.remove(&entry));
        }
    }
    Ok(lines)
}

/// Those of `ended` that lose their logs, each with whether it is forgotten altogether.
fn beyond(mut ended: Vec<Summary>, most: Bounds, now: Timestamp) -> Vec<(Summary, bool)> {
    // By their ends, or a job that ran for a week could be gone as soon as it had a result.
    ended.sort_by_key(|summary| std::cmp::Reverse(summary.saved_at));
    let (mut jobs, mut keyed, mut logs) = (0, 0, Bytes::ZERO);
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
        if !forget {
            logs = logs + summary.kept;
        }
        (forget || (logs > most.logs && summary.kept > Bytes::ZERO)).then_some((summary, forget))
    };
    ended.into_iter().filter_map(fate).collect()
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
