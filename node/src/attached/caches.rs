//! The folders that `--cache` keeps between jobs. The least recently used make room.
//!
//! Each is `NAME/data`, beside a note of its size whose time says when it was last used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;
use protocol::ids::JobId;
use protocol::job::check_folder_name;
use protocol::units::Bytes;

use crate::random;

const MAX_CACHES: usize = 100;
const DATA: &str = "data";
const NOTE: &str = "size";

/// A cheap handle.
#[derive(Clone)]
pub struct Caches {
    folder: PathBuf,
    known: Arc<Mutex<BTreeMap<String, Known>>>,
}

#[derive(Clone, Copy)]
struct Known {
    size: Bytes,
    used: SystemTime,
    is_in_use: bool,
}

/// A job is writing the cache.
#[derive(Debug, thiserror::Error)]
#[error("a job is using the cache {0}; remove it when that has ended")]
pub struct InUse(String);

/// The right to write one cache.
pub struct Lease {
    caches: Caches,
    name: String,
}

impl Caches {
    /// Reads `folder`, and sweeps what a crash left half removed. Blocks.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let mut known = BTreeMap::new();
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            let Some(name) = name.filter(|name| check_folder_name(name).is_ok()) else {
                sandbox::remove_folder(&path).ok();
                continue;
            };
            let noted = fs::read_to_string(path.join(NOTE)).ok().and_then(|text| text.parse().ok());
            let used = fs::metadata(path.join(NOTE)).and_then(|note| note.modified());
            let size = noted.map_or_else(|| measure(&path.join(DATA)), Bytes);
            known.insert(
                name.into(),
                Known { size, used: used.unwrap_or_else(|_| SystemTime::now()), is_in_use: false },
            );
        }
        Ok(Self { folder, known: Mutex::new(known).into() })
    }

    /// The caches that are here.
    pub fn names(&self) -> BTreeSet<String> {
        self.known.lock().keys().cloned().collect()
    }

    /// Each one's name, its size after its last job, and when that was.
    pub fn list(&self) -> Vec<(String, Bytes, SystemTime)> {
        self.known.lock().iter().map(|(name, it)| (name.clone(), it.size, it.used)).collect()
    }

    /// The cache `name`, which is made if need be. Blocks, briefly.
    pub fn lease(&self, name: &str) -> io::Result<Lease> {
        let mut known = self.known.lock();
        if known.get(name).is_some_and(|it| it.is_in_use) {
            return Err(io::Error::other(InUse(name.into())));
        }
        sandbox::make_shared_folder(&self.folder.join(name).join(DATA))?;
        // After a crash it is measured again.
        fs::remove_file(self.folder.join(name).join(NOTE)).ok();
        let size = known.get(name).map_or(Bytes::ZERO, |it| it.size);
        known.insert(name.into(), Known { size, used: SystemTime::now(), is_in_use: true });
        Ok(Lease { caches: self.clone(), name: name.into() })
    }

    /// Deletes the cache `name`, and gives its size if it was here. Blocks.
    pub fn remove(&self, name: &str) -> Result<Option<Bytes>, InUse> {
        let doomed = self.folder.join(format!(".gone-{}", JobId(random::bytes())));
        let mut known = self.known.lock();
        if known.get(name).is_some_and(|it| it.is_in_use) {
            return Err(InUse(name.into()));
        }
        let Some(Known { size, .. }) = known.remove(name) else { return Ok(None) };
        fs::rename(self.folder.join(name), &doomed).ok();
        drop(known);
        sandbox::remove_folder(&doomed).ok();
        Ok(Some(size))
    }

    /// Removes what is over `bound`: any that is over it alone, then the least recently used. Blocks.
    pub fn trim(&self, bound: Bytes) {
        let mut all = self.list();
        all.sort_by_key(|(_, _, used)| std::cmp::Reverse(*used));
        let (mut total, mut count) = (Bytes::ZERO, 0);
        for (name, size, _) in all {
            if (total + size <= bound && count < MAX_CACHES) || self.remove(&name).is_err() {
                (total, count) = (total + size, count + 1);
            }
        }
    }
}

impl Lease {
    /// The folder to mount.
    pub fn path(&self) -> PathBuf {
        self.caches.folder.join(&self.name).join(DATA)
    }

    /// Ends it once the job has, and gives the cache's size. Blocks.
    pub fn end(self) -> Bytes {
        let size = measure(&self.path());
        fs::write(self.path().with_file_name(NOTE), size.0.to_string()).ok();
        self.caches.known.lock().entry(self.name.clone()).and_modify(|it| it.size = size);
        size
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(known) = self.caches.known.lock().get_mut(&self.name) {
            (known.used, known.is_in_use) = (SystemTime::now(), false);
        }
    }
}

/// Follows no link.
fn measure(folder: &Path) -> Bytes {
    let entries = ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file);
    files.map(|file| Bytes(file.len())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_make_room_and_one_in_use_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let caches = Caches::open(scratch.path().into()).unwrap();
        for (name, size) in [("busy", 10), ("old", 40), ("new", 40), ("huge", 500)] {
            let lease = caches.lease(name).unwrap();
            fs::write(lease.path().join("file"), vec![0; size]).unwrap();
            assert_eq!(lease.end(), Bytes(size as u64));
        }
        let _lease = caches.lease("busy").unwrap();
        assert!(caches.lease("busy").is_err() && caches.remove("busy").is_err());
        caches.trim(Bytes(60));

        let reopened = Caches::open(scratch.path().into()).unwrap().list();
        let sizes: Vec<_> =
            reopened.iter().map(|(name, size, _)| (name.as_str(), size.0)).collect();
        assert_eq!(sizes, [("busy", 10), ("new", 40)]);
    }
}
