//! The folders that `--cache` keeps between jobs. The least recently used make room.
//!
//! Each is `NAME/data`, beside a note of its size whose time says when it was last used, and the
//! record of the inputs that it was built from. The note also marks the cache as complete: it is
//! deleted before a job can write there, and written again only after that job has ended by itself
//! and its files are on disk. A cache without it is discarded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use os::{durable, random};
use parking_lot::Mutex;
use protocol::codec::cbor;
use protocol::eviction::{self, Candidate, Usage};
use protocol::ids::JobId;
use protocol::job::check_folder_name;
use protocol::units::Bytes;

use super::InputRecord;
use super::survey::Survey;
use crate::transfer;

const MAX_CACHES: usize = 100;
const DATA: &str = "data";
const NOTE: &str = "size";
const INPUTS: &str = "inputs";
const OWNERS: &str = "owners";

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
    /// What the cache held before the job.
    before: Survey,
}

/// What became of a cache when its job ended.
#[derive(Debug)]
pub enum Returned {
    /// It is there for the next job, with this size.
    Kept(Bytes),
    /// It was discarded, because the job was stopped after it had begun to write there.
    Unfinished,
    /// It was discarded, because it could not be written to the disk.
    Unsaved(io::Error),
}

impl Caches {
    /// Reads `folder`, and deletes what a crash left half written or half removed. Blocks.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        // While a job runs, its cache can hold programs that are set-user-id to the node's user.
        fs::create_dir_all(&folder).and_then(|()| os::make_private(&folder))?;
        let mut known = BTreeMap::new();
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            let name = name.filter(|name| check_folder_name(name).is_ok());
            match name.zip(read_note(&path)) {
                Some((name, noted)) => drop(known.insert(name.into(), noted)),
                None => drop(sandbox::remove_folder(&path)),
            }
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

    /// The cache `name`, which is made if need be. Blocks.
    pub fn lease(&self, name: &str) -> io::Result<Lease> {
        let mut known = self.known.lock();
        if known.get(name).is_some_and(|it| it.is_in_use) {
            return Err(io::Error::other(InUse(name.into())));
        }
        let size = known.get(name).map_or(Bytes::ZERO, |it| it.size);
        known.insert(name.into(), Known { size, used: SystemTime::now(), is_in_use: true });
        drop(known);
        let mut lease =
            Lease { caches: self.clone(), name: name.into(), before: Survey::default() };
        if read_note(&lease.folder()).is_none() {
            lease.clear()?;
        }
        sandbox::make_shared_folder(&lease.path())?;
        lease.before = Survey::of(&lease.path());
        Ok(lease)
    }

    /// Deletes the cache `name`, and gives its size if it was here. Blocks.
    pub fn remove(&self, name: &str) -> Result<Option<Bytes>, InUse> {
        let doomed = self.folder.join(format!(".gone-{}", JobId(random::bytes())));
        let mut known = self.known.lock();
        if known.get(name).is_some_and(|it| it.is_in_use) {
            return Err(InUse(name.into()));
        }
        let Some(Known { size, .. }) = known.remove(name) else { return Ok(None) };
        remove_note(&self.folder.join(name)).ok();
        fs::rename(self.folder.join(name), &doomed).ok();
        drop(known);
        sandbox::remove_folder(&doomed).ok();
        Ok(Some(size))
    }

    /// Every cache, as eviction sees it.
    pub fn candidates(&self) -> Vec<Candidate<String>> {
        let candidate = |(name, cache): (&String, &Known)| Candidate {
            key: name.clone(),
            usage: Usage::one(cache.size),
            last_used: cache.used,
            is_leased: cache.is_in_use,
        };
        self.known.lock().iter().map(candidate).collect()
    }

    /// Evicts caches until the rest fit in `size`. Blocks.
    pub fn shrink_to(&self, size: Bytes) {
        let limit = Usage { size, entries: MAX_CACHES };
        for name in eviction::select(self.candidates(), limit).victims {
            // A job may have taken it meanwhile, and then evicts again when it ends.
            self.remove(&name).ok();
        }
    }
}

impl Lease {
    /// The cache's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder to mount.
    pub fn path(&self) -> PathBuf {
        self.folder().join(DATA)
    }

    /// The file in which the sandbox notes who owns what in that folder.
    pub fn owners(&self) -> PathBuf {
        self.folder().join(OWNERS)
    }

    /// The latest modification time in the cache and the path that has it, unless it is empty.
    pub(super) fn newest(&self) -> Option<&(SystemTime, PathBuf)> {
        self.before.newest.as_ref()
    }

    /// The inputs of the last job that wrote here, as far as they are known. Blocks.
    pub(super) fn input_record(&self) -> InputRecord {
        let bytes = fs::read(self.folder().join(INPUTS)).unwrap_or_default();
        cbor::decode(&bytes).unwrap_or_default()
    }

    /// Empties the cache. Blocks.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        if self.folder().exists() {
            remove_note(&self.folder())?;
            sandbox::remove_folder(&self.folder())?;
        }
        self.before = Survey::default();
        sandbox::make_shared_folder(&self.path())
    }

    /// Marks the cache as being written, and returns once a power cut cannot undo that. Blocks.
    pub fn begin(&self) -> io::Result<()> {
        remove_note(&self.folder())
    }

    /// Ends the lease after a job with these `inputs`, which either `finished` or was stopped.
    /// Blocks.
    pub fn end(self, inputs: &InputRecord, finished: bool) -> Returned {
        let after = Survey::of(&self.path());
        let was_written = !after.is_same_as(&self.before);
        let returned = if was_written && !finished {
            Returned::Unfinished
        } else {
            let saved = self.save(&after, was_written.then_some(inputs));
            saved.map_or_else(Returned::Unsaved, |()| Returned::Kept(after.size))
        };
        if let Returned::Kept(size) = returned {
            self.caches.known.lock().entry(self.name.clone()).and_modify(|it| it.size = size);
        } else {
            remove_note(&self.folder()).ok();
            sandbox::remove_folder(&self.folder()).ok();
        }
        returned
    }

    /// Marks the cache as complete. It has new files if there are `inputs` to record.
    fn save(&self, survey: &Survey, inputs: Option<&InputRecord>) -> io::Result<()> {
        if let Some(inputs) = inputs {
            transfer::sync_received(&self.path(), survey.entries)?;
            durable::write(&self.folder().join(INPUTS), &cbor::encode(inputs))?;
        }
        durable::write(&self.folder().join(NOTE), survey.size.0.to_string().as_bytes())
    }

    fn folder(&self) -> PathBuf {
        self.caches.folder.join(&self.name)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let is_complete = self.folder().join(NOTE).exists();
        let mut known = self.caches.known.lock();
        if !is_complete {
            known.remove(&self.name);
        } else if let Some(known) = known.get_mut(&self.name) {
            (known.used, known.is_in_use) = (SystemTime::now(), false);
        }
    }
}

/// What the note in a cache's `folder` says, if the cache is complete.
fn read_note(folder: &Path) -> Option<Known> {
    let size = Bytes(fs::read_to_string(folder.join(NOTE)).ok()?.parse().ok()?);
    let used = fs::metadata(folder.join(NOTE)).and_then(|note| note.modified()).ok()?;
    Some(Known { size, used, is_in_use: false })
}

fn remove_note(folder: &Path) -> io::Result<()> {
    match fs::remove_file(folder.join(NOTE)) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| durable::sync_folder(folder)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn no_other_user_reaches_a_cache_even_in_an_open_home() {
        use std::os::unix::fs::PermissionsExt;

        let scratch = tempfile::tempdir().unwrap();
        fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
        Caches::open(scratch.path().into()).unwrap();
        assert_eq!(scratch.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }

    #[test]
    fn the_least_recently_used_make_room_and_one_in_use_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let caches = Caches::open(scratch.path().into()).unwrap();
        for (name, size) in [("busy", 10), ("old", 40), ("new", 40), ("huge", 500)] {
            let lease = caches.lease(name).unwrap();
            fs::write(lease.path().join("file"), vec![0; size]).unwrap();
            let returned = lease.end(&InputRecord::default(), true);
            assert!(matches!(returned, Returned::Kept(kept) if kept == Bytes(size as u64)));
        }
        let _lease = caches.lease("busy").unwrap();
        assert!(caches.lease("busy").is_err() && caches.remove("busy").is_err());
        caches.shrink_to(Bytes(60));

        let reopened = Caches::open(scratch.path().into()).unwrap().list();
        let sizes: Vec<_> =
            reopened.iter().map(|(name, size, _)| (name.as_str(), size.0)).collect();
        assert_eq!(sizes, [("busy", 10), ("new", 40)]);
    }
}
