//! Takes the fingerprint of all that the `host` image shows. These calls block.
//!
//! The system folders count by each file's path, size and ctime, which no program can set. The copy
//! of `/etc` is small and is made afresh at each start, so it counts by its contents.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use protocol::ids::Blake3;

use super::{Site, builtin};
use crate::HostState;

/// Python writes these whenever it runs as root, and checks them against their sources itself.
const BYTECODE: &str = "__pycache__";

impl Site {
    pub fn host_state(&self) -> io::Result<HostState> {
        let (mut sum, mut changes) = ([0; 32], Changes::default());
        // The sum does not depend on the order in which a folder lists its names.
        let mut add = |path: &Path, facts: &[u8]| {
            let mut hasher = blake3::Hasher::new();
            let hash =
                hasher.update(path.as_os_str().as_bytes()).update(&[0]).update(facts).finalize();
            sum.iter_mut().zip(hash.as_bytes()).for_each(|(sum, byte)| *sum ^= byte);
        };
        walk(builtin::host_paths(), &self.hidden, |path, found| {
            if found.is_dir() {
                add(path, &found.mode().to_le_bytes());
            } else {
                let facts = [found.size().cast_signed(), found.ctime(), found.ctime_nsec()];
                add(path, facts.map(i64::to_le_bytes).as_flattened());
            }
            // A folder's ctime shows that a file was deleted, or only that Python has run.
            if !found.is_dir() || !path.join(BYTECODE).exists() {
                changes.note((found.ctime(), found.ctime_nsec()));
            }
        });
        let etc = self.etc.get()?;
        walk(vec![etc.path().into()], &[], |path, found| {
            let bytes = match found.is_symlink() {
                true => fs::read_link(path).map(|it| it.into_os_string().into_encoded_bytes()),
                false => fs::read(path),
            };
            add(path.strip_prefix(etc.path()).unwrap_or(path), &bytes.unwrap_or_default());
        });
        self.etc.stamp().into_iter().flatten().for_each(|ctime| changes.note(ctime));
        Ok(HostState {
            fingerprint: Blake3(sum),
            last_change: changes.last.unwrap_or(SystemTime::UNIX_EPOCH),
        })
    }
}

#[derive(Default)]
struct Changes {
    last: Option<SystemTime>,
}

impl Changes {
    /// A ctime in the future was set by a wrong clock, and says nothing about the recent past.
    fn note(&mut self, (seconds, nanoseconds): (i64, i64)) {
        let since_epoch = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds as u32);
        let time = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
        if time > self.last && time <= Some(SystemTime::now()) {
            self.last = time;
        }
    }
}

/// Visits all that lies in `folders`, but for the `hidden` folders. No link is followed, and what this
/// user cannot read is passed over, since no job can read it either.
fn walk(mut folders: Vec<PathBuf>, hidden: &[PathBuf], mut visit: impl FnMut(&Path, &Metadata)) {
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Ok(found)) = (entry.path(), entry.metadata()) else { continue };
            if found.is_dir() {
                if path.ends_with(BYTECODE) || hidden.contains(&path) {
                    continue;
                }
                folders.push(path.clone());
            }
            visit(&path, &found);
        }
    }
}
