//! What the supervisor of a persistent sandbox keeps in its folder, from one run to the next.
//! Relative paths are in that folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Container;
use crate::ids::IdMap;
use crate::linux::supervisor::{Plan, ready};
use crate::linux::tree;
use crate::linux::users::files;
use crate::owners::{self, Owners};
use crate::step::Step;

/// It exists once the folder has been laid out. Until then, no command has run there.
const LAID_OUT: &str = "scratch/laid-out";
/// The owners of the files in `work`, while those are the node's so that it can read the results.
const WORK_OWNERS: &str = "scratch/work-owners";

/// How long an earlier run may take to end. Unmounting its overlay flushes the disk.
const PATIENCE: Duration = Duration::from_secs(120);
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// Waits until no earlier run is left, as one can be after its node was killed. No later one starts
/// until the result is dropped. It fails with `Interrupted` if an order comes on `control`.
pub(in crate::linux) fn lock(plan: &Plan, control: BorrowedFd) -> io::Result<Option<File>> {
    if !plan.container.mode.persistent {
        return Ok(None);
    }
    let folder = File::open(&plan.folder).step("open the sandbox's folder")?;
    let began = Instant::now();
    loop {
        match folder.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error).step("lock the sandbox's folder"),
            Err(TryLockError::WouldBlock) if began.elapsed() >= PATIENCE => {
                return Err(io::Error::other("the sandbox's previous run has not ended"));
            }
            Err(TryLockError::WouldBlock) => {}
        }
        if !ready([control], LOCK_RETRY)[0].is_empty() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    // A supervisor that was killed has left its cgroup, which has the same name.
    plan.cgroup.remove().step("remove the cgroup of the previous run")?;
    Ok(Some(folder))
}

/// Whether an earlier run has left its files.
pub(super) fn has_earlier_run() -> io::Result<bool> {
    fs::exists(LAID_OUT)
}

/// From now on, nothing in the folder is replaced.
pub(super) fn keep() -> io::Result<()> {
    File::create(LAID_OUT)?.sync_all()?;
    File::open("scratch")?.sync_all()
}

/// Makes the files in `work` the node's, and remembers whose they were.
pub(super) fn take_back_work(ids: Option<&IdMap>) -> io::Result<()> {
    let mut owners = Owners::default();
    let taken = ids.map_or(Ok(()), |ids| files::take_back("work".as_ref(), ids, Some(&mut owners)));
    taken.and(owners::save(WORK_OWNERS.as_ref(), Some(&owners)))
}

/// Undoes [`take_back_work`], if the last run ended with that.
pub(super) fn restore_work(container: &Container) -> io::Result<()> {
    let (table, work) = (Path::new(WORK_OWNERS), Path::new("work"));
    if !table.exists() {
        return Ok(());
    }
    if let Some(owner) = container.borrowed {
        // The node has added files, as it gathered the results.
        tree::hand_over(work, owner)?;
    }
    if let Some(ids) = container.ids() {
        files::set_owners(work, &owners::load::<Owners>(table)?, ids)?;
    }
    fs::remove_file(table)
}
