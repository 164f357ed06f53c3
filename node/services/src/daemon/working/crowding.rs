//! Notices when something other than the job fills the worker's disk during an attempt.
//!
//! A job cannot be trusted to report that. It may fail with an error of its own, or ignore the
//! write that failed and exit with 0, so its result is discarded and it runs again.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use os::blocking;
use parking_lot::Mutex;
use protocol::job::{Ending, Outcome};
use protocol::units::Bytes;
use store::home::Home;

use crate::daemon::disk_reserve;
use crate::daemon::folders::folder_size;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With less free space than this, any write may have failed.
const FULL: Bytes = Bytes(256 << 10);

/// Remembers when the disk was last seen to be full. A brief shortage can fall between one attempt's
/// samples, so all samples count for every attempt. Clones share their state.
#[derive(Clone, Default)]
pub(super) struct DiskMonitor(Arc<Mutex<Option<Instant>>>);

impl DiskMonitor {
    /// Reads the free space.
    pub fn sample(&self, home: &Home) -> Option<Bytes> {
        let (now, free) = (Instant::now(), free_space(home)?);
        if free < FULL {
            let mut last_full = self.0.lock();
            *last_full = (*last_full).max(Some(now));
        }
        Some(free)
    }

    fn was_full_since(&self, time: Instant) -> bool {
        *self.0.lock() >= Some(time)
    }
}

/// Awaits `attempt`, which works in `folder`, and makes its ending [`Ending::DiskFull`] if the disk
/// may have decided how it ended.
pub(super) async fn watch(
    disk: &DiskMonitor,
    home: &Home,
    folder: &Path,
    attempt: impl Future<Output = Outcome>,
) -> Outcome {
    let started = Instant::now();
    let Some(at_start) = disk.sample(home) else { return attempt.await };
    let (mut attempt, mut lowest) = (pin!(attempt), at_start);
    let (mut outcome, at_end) = loop {
        let ended = tokio::time::timeout(POLL_INTERVAL, &mut attempt).await;
        let free = disk.sample(home).unwrap_or(lowest);
        lowest = lowest.min(free);
        if let Ok(outcome) = ended {
            break (outcome, free);
        }
    };
    let seen = FreeSpace { at_start, lowest, at_end };
    let is_caused_by_disk = match outcome.ending {
        Ending::Cancelled => false,
        // A job that fills the disk by itself would do so again.
        Ending::DiskLimit => at_start < FULL || seen.was_taken_by_others(home, folder).await,
        _ if disk.was_full_since(started) => true,
        // Inputs and images are refused before they reach the disk's reserve.
        Ending::Fault(_) | Ending::Image(_) => seen.was_taken_by_others(home, folder).await,
        _ => false,
    };
    if is_caused_by_disk {
        outcome.ending = Ending::DiskFull;
    }
    outcome
}

/// The disk's free space during one attempt.
struct FreeSpace {
    at_start: Bytes,
    lowest: Bytes,
    at_end: Bytes,
}

impl FreeSpace {
    /// Whether files outside `folder` took most of the space that was consumed, and over a quarter of
    /// what the job could have used.
    async fn was_taken_by_others(&self, home: &Home, folder: &Path) -> bool {
        let folder = folder.to_owned();
        let own = blocking::run(move || folder_size(&folder)).await;
        let (others, consumed) = (self.at_start - self.at_end - own, self.at_start - self.lowest);
        others.0 > consumed.0 / 2 && others.0 > (self.at_start - disk_reserve(home)).0 / 4
    }
}

/// Some network file systems give no size at all.
fn free_space(home: &Home) -> Option<Bytes> {
    let space = os::disk::free_space(home.path()).ok();
    space.filter(|space| space.total > Bytes::ZERO).map(|space| space.available)
}
