//! Probes a running container for two things that an engine does not report: deleted files
//! that are still open, and processes that were killed for memory while the command goes on.
//!
//! It runs the image's own `sh` and `stat`, so it catches accidents, not a job that hides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use protocol::job::Ending;
use protocol::units::Bytes;

use super::container::Container;
use super::disk::Allowance;
use crate::Job;

const SCRIPT: &str = r"cd /sys/fs/cgroup
for file in memory.events memory/memory.oom_control; do
  while read -r line; do echo $line; done <$file
done
set -- /proc/[0-9]*/fd/*
stat -L -f -c 'on %n %t' $*
stat -L -c 'file %n %h %i %b' $*";
/// The type of a file system that is in memory, as `stat` prints it.
const TMPFS: &str = "1021994";

/// The interval between probes grows with the job's run time, within these bounds.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_mins(1);
/// A probe takes a few MiB of the job's memory, which a smaller job cannot spare.
const MIN_MEMORY: Bytes = Bytes::mib(32);

/// Returns when it has seen a reason to end the job.
pub(super) async fn until_over_limit(
    container: &Container<'_>,
    job: &Job,
    allowance: &Allowance<'_>,
) -> Ending {
    if job.limits.memory < MIN_MEMORY {
        return std::future::pending().await;
    }
    let began = Instant::now();
    loop {
        tokio::time::sleep((began.elapsed() / 4).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
        let Ok(Some(seen)) = tokio::time::timeout(MAX_INTERVAL, container.exec(SCRIPT, None)).await
        else {
            continue;
        };
        let is_kill = |line: &str| line.strip_prefix("oom_kill ").is_some_and(|n| n != "0");
        if !job.mode.workspace && seen.lines().any(is_kill) {
            return Ending::OutOfMemory;
        }
        let deleted = deleted(&seen);
        if deleted > Bytes::ZERO
            && allowance
                .measure(container)
                .await
                .is_some_and(|size| !allowance.allows(size + deleted))
        {
            return Ending::DiskLimit;
        }
    }
}

/// The size of the open files on disk that have no name.
fn deleted(seen: &str) -> Bytes {
    let (mut on_disk, mut sizes) = (BTreeSet::new(), BTreeMap::new());
    for line in seen.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["on", path, kind] if kind != TMPFS => drop(on_disk.insert(path)),
            ["file", path, "0", inode, blocks] if on_disk.contains(path) => {
                sizes.insert(inode, Bytes(blocks.parse().unwrap_or(0_u64).saturating_mul(512)));
            }
            _ => {}
        }
    }
    sizes.into_values().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nameless_files_on_disk_count_and_each_once() {
        let seen = "on a 794c7630\non b 794c7630\non c 1021994\non d 794c7630\n\
                    file a 0 7 2\nfile b 0 7 2\nfile c 0 8 50\nfile d 1 9 50\n";
        assert_eq!(deleted(seen), Bytes(1024));
    }
}
