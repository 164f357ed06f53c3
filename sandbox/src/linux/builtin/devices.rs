//! Builds a job's `/dev`, and tells whether a job has changed it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::mount::MountFlags;

use super::mounts::mount;
use crate::linux::supervisor::Plan;

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Its other entries. A job cannot change [`DEVICES`], which are mounts of the computer's own.
const OTHERS: [&str; 5] = [".", "mqueue", "pts", "pts/ptmx", "shm"];

/// Mounts it at `dev`.
pub(super) fn build(dev: &Path, plan: &Plan) -> io::Result<Snapshot> {
    // Its pages count as the job's memory.
    let options = format!("mode=755,size={}", plan.limits.memory.0.min(1 << 60));
    mount("tmpfs", dev, MountFlags::NODEV | MountFlags::NOATIME, &options)?;
    if let Some((uid, gid)) = plan.container.system_owner() {
        std::os::unix::fs::chown(dev, Some(uid), Some(gid))?;
    }
    for name in DEVICES {
        File::create(dev.join(name))?;
        rustix::mount::mount_bind(Path::new("/dev").join(name), dev.join(name))?;
    }
    for (name, target) in LINKS {
        symlink(target, dev.join(name))?;
    }
    for name in ["mqueue", "pts", "shm"] {
        fs::create_dir(dev.join(name))?;
    }
    rustix::fs::chmod(dev.join("shm"), 0o1777.into())?;
    let options = "newinstance,ptmxmode=666,mode=620,max=256";
    mount("devpts", &dev.join("pts"), MountFlags::NOEXEC | MountFlags::NOATIME, options)?;
    Snapshot::of(dev)
}

/// Message queues belong to the job's IPC namespace, so init mounts them.
pub(super) fn mount_queues(dev: &Path) {
    // A kernel may have none.
    mount("mqueue", &dev.join("mqueue"), MountFlags::NODEV | MountFlags::NOEXEC, "").ok();
}

/// All of a `/dev` that a job can change.
#[derive(PartialEq, Eq)]
pub(super) struct Snapshot {
    /// The free blocks and inodes. Every new file and extended attribute takes some.
    free: (u64, u64),
    entries: Vec<[u64; 9]>,
}

impl Snapshot {
    pub fn of(dev: &Path) -> io::Result<Self> {
        let dev = rustix::fs::open(dev, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let room = rustix::fs::fstatvfs(&dev)?;
        let entry = |name| {
            let it = rustix::fs::statat(&dev, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let [mode, uid, gid] = [it.st_mode, it.st_uid, it.st_gid].map(u64::from);
            let [accessed, modified, changed] =
                [it.st_atime, it.st_mtime, it.st_ctime].map(i64::cast_unsigned);
            let (size, nanoseconds) = (it.st_size.cast_unsigned(), it.st_ctime_nsec);
            Ok([it.st_ino, mode, uid, gid, size, accessed, modified, changed, nanoseconds])
        };
        let names = OTHERS.into_iter().chain(LINKS.map(|(name, _)| name));
        let entries = names.map(entry).collect::<io::Result<_>>()?;
        Ok(Self { free: (room.f_bfree, room.f_ffree), entries })
    }
}
