//! Keeps the history within its bounds, and sweeps up after crashes.

#[cfg(test)]
mod tests;

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use protocol::units::Bytes;

use super::{Base, JobFolder};
use crate::batches::{self, Batches};
use crate::blocking;
use crate::home::Home;
use crate::store::Store;

const MOST: Bounds = Bounds { jobs: 100_000, logs: Bytes::gib(2) };
const EVERY: Duration = Duration::from_mins(5);
/// A file that nobody has claimed for this long belongs to a call that was cut off.
const ORPHAN_AGE: Duration = Duration::from_hours(24);

#[derive(Clone, Copy)]
struct Bounds {
    /// How many jobs are remembered. A batch counts as its items, and goes whole.
    jobs: u64,
    /// How much of their logs is kept. The oldest go first.
    logs: Bytes,
}

pub(super) async fn run(base: Base) {
    loop {
        // The first round waits too, since a command is waiting for the node to start.
        tokio::time::sleep(EVERY / 10).await;
        let Base { home, store, files, batches, .. } = base.clone();
        if blocking::run(move || files.expire(SystemTime::now())).await.is_err() {
            tracing::warn!("expired files remain in the store");
        }
        let round = move || trim(&home, &store, &batches, MOST).and_then(|()| sweep(&home, &store));
        if let Err(error) = blocking::run(round).await {
            tracing::warn!(kind = ?error.kind(), "housekeeping failed");
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn trim(home: &Home, store: &Store, batches: &Batches, most: Bounds) -> io::Result<()> {
    let (mut jobs, mut logs, mut over) = (0, Bytes::ZERO, Vec::new());
    store.history(|summary| {
        let forget = jobs >= most.jobs;
        jobs += summary.items.max(1);
        logs = logs + summary.kept;
        if summary.status.is_final() && (forget || (logs > most.logs && summary.kept > Bytes::ZERO))
        {
            over.push((summary, forget));
        }
        ControlFlow::Continue(())
    })?;
    for (summary, forget) in over {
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
    Ok(())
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
