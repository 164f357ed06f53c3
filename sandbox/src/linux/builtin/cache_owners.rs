//! Remembers who owned a cache's files, from one job to the next.
//!
//! A job with one user changes those files and cannot update the record. So the record is by each
//! file's identity, and not by its path: a file that was moved keeps its owner, and one that took
//! another's place does not get that one's.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, StatxFlags};
use serde::{Deserialize, Serialize};

use crate::linux::tree;
use crate::owners::{self, Owners, Ownership, PathKey};

const SET_ID_BITS: u32 = 0o6000;

/// By the number of each file's inode.
type Record = BTreeMap<u64, (Times, Ownership)>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Times {
    /// It tells a file from a later one with the same inode, where the file system keeps it.
    created: Option<(i64, u32)>,
    changed: (i64, u32),
}

impl Times {
    fn of(folder: BorrowedFd, name: &CStr) -> io::Result<Self> {
        let wanted = StatxFlags::BTIME | StatxFlags::CTIME;
        let found = rustix::fs::statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, wanted)?;
        let (created, changed) = (found.stx_btime, found.stx_ctime);
        let has_created = found.stx_mask & StatxFlags::BTIME.bits() != 0;
        Ok(Self {
            created: has_created.then_some((created.tv_sec, created.tv_nsec)),
            changed: (changed.tv_sec, changed.tv_nsec),
        })
    }
}

/// Writes the `owners` of the files in `cache`, which are the node's again, to `file`.
pub(super) fn save(cache: &Path, owners: &Owners, file: &Path) -> io::Result<()> {
    let mut record = Record::new();
    if !owners.listed.is_empty() {
        tree::inspect_labelled(cache, PathKey::TOP, PathKey::child, |folder, name, stat, key| {
            if let Some(ownership) = owners.listed.get(key) {
                record.insert(stat.st_ino, (Times::of(folder, name)?, *ownership));
            }
            Ok(())
        })?;
    }
    owners::save(file, Some(&record).filter(|record| !record.is_empty()))
}

/// The owners of the files that are in `cache` now, as far as `file` knows them.
pub(super) fn load(cache: &Path, file: &Path) -> io::Result<Owners> {
    let (record, mut owners) = (owners::load::<Record>(file)?, Owners::default());
    if record.is_empty() {
        return Ok(owners);
    }
    tree::inspect_labelled(cache, PathKey::TOP, PathKey::child, |folder, name, stat, key| {
        let Some(&(then, ownership)) = record.get(&stat.st_ino) else { return Ok(()) };
        let (now, is_top) = (Times::of(folder, name)?, *key == PathKey::TOP);
        // The node resets the mode of the cache's own folder for each job.
        if now == then || is_top {
            owners.listed.insert(*key, ownership);
        } else if now.created.is_some() && now.created == then.created {
            // A program that was changed is no longer the one that was given its privileges.
            let is_program = FileType::from_raw_mode(stat.st_mode).is_file();
            let mode = stat.st_mode & 0o7777 & !if is_program { SET_ID_BITS } else { 0 };
            owners.listed.insert(*key, Ownership { mode, capabilities: None, ..ownership });
        }
        Ok(())
    })?;
    Ok(owners)
}
