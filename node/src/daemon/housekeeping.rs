//! Keeps the history within its bounds, and sweeps up after crashes.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use protocol::units::Bytes;

use super::{Base, JobFolder};
use crate::{batches, blocking};

/// How many jobs are remembered. A batch counts as its items, and goes whole.
const MAX_JOBS: u64 = 100_000;
/// How much of their logs is kept. The oldest go first.
const MAX_LOGS: Bytes = Bytes::gib(2);
const EVERY: Duration = Duration::from_mins(5);
/// A file that nobody has claimed for this long belongs to a call that was cut off.
const ORPHAN_AGE: Duration = Duration::from_hours(24);

pub(super) async fn run(base: Base) {
    loop {
        // The first round waits too, since a command is waiting for the node to start.
        tokio::time::sleep(EVERY / 10).await;
        let (base, files) = (base.clone(), base.files.clone());
        if blocking::run(move || files.expire(SystemTime::now())).await.is_err() {
            tracing::warn!("expired files remain in the store");
        }
        let round = move || trim(&base, MAX_JOBS, MAX_LOGS).and_then(|()| sweep(&base));
        if let Err(error) = blocking::run(round).await {
            tracing::warn!(kind = ?error.kind(), "housekeeping failed");
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn trim(base: &Base, max_jobs: u64, max_logs: Bytes) -> io::Result<()> {
    let (mut jobs, mut logs, mut over) = (0, Bytes::ZERO, Vec::new());
    base.store.history(|summary| {
        let forget = jobs >= max_jobs;
        jobs += summary.items.max(1);
        logs = logs + summary.kept;
        if summary.status.is_final() && (forget || (logs > max_logs && summary.kept > Bytes::ZERO))
        {
            over.push((summary, forget));
        }
        ControlFlow::Continue(())
    })?;
    for (summary, forget) in over {
        match (summary.items > 0, forget) {
            (true, true) => drop(base.batches.forget(base, summary.id)?),
            (true, false) => batches::drop_logs(base, summary.id)?,
            (false, _) => drop(fs::remove_dir_all(JobFolder::of(&base.home, summary.id).path())),
        }
        if !forget {
            base.store.emptied(summary);
        } else if let Some(entry) = base.store.entry(summary.id)? {
            drop(base.store.remove(&entry));
        }
    }
    Ok(())
}

fn sweep(base: &Base) -> io::Result<()> {
    for entry in fs::read_dir(base.home.spool())?.flatten().filter(|entry| is_old(&entry.path())) {
        fs::remove_file(entry.path()).ok();
    }
    for entry in fs::read_dir(base.home.jobs())?.flatten() {
        if let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && base.store.ids_between(id, id, 1)?.is_empty()
            && is_old(&entry.path())
        {
            fs::remove_dir_all(entry.path()).ok();
        }
    }
    Ok(())
}

fn is_old(path: &Path) -> bool {
    let modified = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ORPHAN_AGE))
}
