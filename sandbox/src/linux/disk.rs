//! The disk watchdog: holds a job to its disk limit, and keeps it out of the host's reserve.
//!
//! An ordinary user cannot cap a folder, so this watches instead. Free space is cheap to read, and
//! is read the more often the less room there is. The folder is measured when so much has gone
//! that the limit may be passed, now and then besides, and once more at the end. So a job can pass
//! its limit for some milliseconds, but not without the verdict.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::units::Bytes;
use rustix::fs::{FileType, Stat};

use super::builtin::ImageRoot;
use super::processes::Processes;
use super::supervisor::Plan;
use super::tree;
use crate::room::{ROOM_TO_TIDY, free_space};

/// The fastest that a job is expected to write, in bytes each millisecond.
const FASTEST: u64 = 4 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How far short of the reserve a job is stopped, to allow for a watchdog that runs late.
const MARGIN: u64 = 512 << 20;
/// What a job may write even on a disk that others have filled, so that `true` still runs.
const TRIFLE: u64 = 1 << 20;

/// The job has written more than it may.
pub(super) struct Over;

/// Watches one attempt's folder.
pub(super) struct DiskWatch {
    folder: PathBuf,
    device: u64,
    limit: u64,
    /// The free space below which a job that writes is stopped.
    floor: u64,
    /// Whether it is stopped there even if it is not seen to write: a job can hide that.
    lent: bool,
    /// The free space before the job started.
    free_at_first: u64,
    /// The folder's size before the job started.
    baseline: u64,
    processes: Option<Arc<Processes>>,
    /// For as long as this is unchanged, `scratch` holds nothing of the job and is not walked.
    root: Option<Arc<ImageRoot>>,
    last: Measure,
    /// What the job has been allowed to allocate since `last`.
    promised: u64,
}

/// What one look at the folder found.
struct Measure {
    written: u64,
    writes: u64,
    free: u64,
    /// When the next look is due. Looking takes at most a twentieth of one core.
    stale_at: Instant,
}

impl DiskWatch {
    /// Takes what is in the folder of `plan` now as the job's inputs.
    pub fn begin(plan: &Plan, limit: Bytes, root: Option<Arc<ImageRoot>>) -> io::Result<Self> {
        let (folder, reserve) = (Path::new(&plan.folder), plan.disk_reserve);
        let free = free_space(folder)?;
        let margin =
            if reserve == Bytes::ZERO { 0 } else { MARGIN.min(free.saturating_sub(reserve.0) / 2) };
        let mut watch = Self {
            folder: folder.into(),
            device: rustix::fs::stat(folder)?.st_dev,
            limit: limit.0,
            floor: reserve.0.saturating_add(margin),
            lent: plan.lent,
            free_at_first: free,
            baseline: 0,
            processes: None,
            root,
            last: Measure { written: 0, writes: 0, free, stale_at: Instant::now() + LONGEST_PAUSE },
            promised: 0,
        };
        watch.baseline = watch.size(|| Ok(()))?;
        Ok(watch)
    }

    /// Counts all that is in the folder as written. A sandbox that is past its limit already gets a
    /// little more room, so that it can start and files can be deleted.
    pub fn count_existing(&mut self) {
        self.last.written = std::mem::take(&mut self.baseline);
        self.limit = self.limit.max(self.last.written.saturating_add(ROOM_TO_TIDY.0));
    }

    /// The size of the inputs.
    pub fn inputs(&self) -> Bytes {
        Bytes(self.baseline)
    }

    /// The size of the inputs and of all that the job had written at the last look.
    pub fn in_use(&self) -> Bytes {
        Bytes(self.baseline.saturating_add(self.last.written))
    }

    /// How much the job could write at the last look.
    pub fn spare(&self) -> Bytes {
        Bytes(self.room(self.last.free))
    }

    pub fn set_limit(&mut self, limit: Bytes) {
        self.limit = limit.0;
    }

    /// From now on, also counts the deleted files that `processes` hold open.
    pub fn follow(&mut self, processes: Arc<Processes>) {
        self.processes = Some(processes);
    }

    /// Looks, and says how long the next look can wait.
    pub fn check(&mut self) -> Result<Duration, Over> {
        let free = free_space(&self.folder).unwrap_or(self.last.free);
        let gone = self.last.free.saturating_sub(free);
        if gone > self.room(self.last.free) || Instant::now() >= self.last.stale_at {
            self.measure()?;
        }
        Ok(pause(self.room(self.last.free).saturating_sub(self.last.free.saturating_sub(free))))
    }

    /// How long the first look can wait.
    pub fn pause(&self) -> Duration {
        pause(self.room(self.last.free))
    }

    /// Takes the last look, when the job's processes have ended.
    pub fn finish(mut self) -> Result<(), Over> {
        // They hold no file any more, and what they have written matters only near the reserve.
        if free_space(&self.folder).is_ok_and(|free| free >= self.floor) {
            self.processes = None;
        }
        self.measure()
    }

    /// Decides whether `length` bytes may be allocated at once to the open `file`.
    pub fn admit(&mut self, file: &Path, length: u64) -> Result<(), Over> {
        if rustix::fs::stat(file).is_ok_and(|stat| !self.holds(file, &stat)) {
            return Ok(());
        }
        let free = free_space(&self.folder).unwrap_or(self.last.free);
        if self.promised.saturating_add(length) > self.room(free) {
            self.measure()?;
        }
        self.promised = self.promised.saturating_add(length);
        if length > self.room(free) { Err(Over) } else { Ok(()) }
    }

    /// Measures the folder now.
    fn measure(&mut self) -> Result<(), Over> {
        let began = Instant::now();
        let writes = self.processes.as_ref().map_or(0, |processes| processes.writes());
        let free = free_space(&self.folder).unwrap_or(self.last.free);
        let written = match self.size(|| self.guard()) {
            Ok(size) => size.saturating_sub(self.baseline),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(Over),
            Err(_) => self.last.written,
        };
        // Others fill the disk too, and a job that is not writing is not to blame for that.
        let grew = written > self.last.written.max(TRIFLE);
        let unseen = writes.saturating_sub(self.last.writes) > TRIFLE && free < self.last.free;
        if written > self.limit || (free < self.floor && (grew || unseen || self.suspected(free))) {
            return Err(Over);
        }
        let stale_at = Instant::now() + (began.elapsed() * 20).max(LONGEST_PAUSE);
        (self.last, self.promised) = (Measure { written, writes, free, stale_at }, 0);
        Ok(())
    }

    /// How much more the job may write, if `free` bytes are free.
    fn room(&self, free: u64) -> u64 {
        let above_floor = free.saturating_sub(self.floor).max(TRIFLE);
        self.limit.saturating_sub(self.last.written).min(above_floor)
    }

    fn suspected(&self, free: u64) -> bool {
        self.lent && self.free_at_first.saturating_sub(free) > TRIFLE
    }

    /// Fails with `StorageFull` if the job is writing its way below the floor.
    fn guard(&self) -> io::Result<()> {
        let free = free_space(&self.folder)?;
        let wrote = |processes: &Arc<Processes>| processes.writes() != self.last.writes;
        let busy = || free < self.last.free && self.processes.as_ref().is_some_and(wrote);
        if free < self.floor && (self.suspected(free) || busy()) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// The size of all that the job has on the disk. A job can make this take minutes, by its
    /// files or its descriptors, so `guard` is asked on the way.
    fn size(&self, guard: impl Fn() -> io::Result<()>) -> io::Result<u64> {
        let (mut total, mut steps) = (0_u64, 0_u64);
        let mut step = || {
            steps += 1;
            if steps % 1024 == 0 { guard() } else { Ok(()) }
        };
        let mut counted = HashSet::new();
        let has_written = !self.root.as_ref().is_some_and(|root| root.is_unchanged());
        // A sparse file takes its full size wherever it is delivered.
        for (part, full_size) in
            [("work", true)].into_iter().chain(has_written.then_some(("scratch", false)))
        {
            tree::inspect(&self.folder.join(part), |_, _, stat| {
                step()?;
                let linked = stat.st_nlink > 1 && !FileType::from_raw_mode(stat.st_mode).is_dir();
                if !linked || counted.insert((stat.st_dev, stat.st_ino)) {
                    let apparent = if full_size { stat.st_size as u64 } else { 0 };
                    total = total.saturating_add(taken(stat).max(apparent));
                }
                Ok(())
            })?;
        }
        for file in self.processes.iter().flat_map(|processes| processes.open_files()) {
            step()?;
            if let Ok(stat) = rustix::fs::stat(&file)
                && stat.st_nlink == 0
                && self.holds(&file, &stat)
                && counted.insert((stat.st_dev, stat.st_ino))
            {
                total = total.saturating_add(taken(&stat));
            }
        }
        Ok(total)
    }

    /// Whether a job's open file is on the watched disk, and not in memory.
    fn holds(&self, file: &Path, stat: &Stat) -> bool {
        stat.st_dev == self.device
            || rustix::fs::statfs(file).is_ok_and(|it| it.f_type == libc::OVERLAYFS_SUPER_MAGIC)
    }
}

/// How long a job needs at least to fill `room`.
fn pause(room: u64) -> Duration {
    Duration::from_millis(room / FASTEST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Even an empty file takes an inode and a name.
fn taken(stat: &Stat) -> u64 {
    (stat.st_blocks as u64).max(1).saturating_mul(512)
}
