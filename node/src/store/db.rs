//! sled, with the durability that it lacks.
//!
//! On Linux sled's `flush` only starts the write-back, so a commit ends with our own `fsync`. All
//! writes that arrive while one commit is under way share the next.
//!
//! After one failed write, such as on a full disk, sled refuses all work. The writer then opens the
//! database again until that succeeds. Nothing is acknowledged meanwhile, and nothing is dropped.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex, RwLock};
use tokio::sync::oneshot;

use crate::durable;

/// sled's default is 1 GiB.
const CACHE_BYTES: u64 = 4 << 20;
const RETRY: Duration = Duration::from_secs(1);

/// Keys with their new values, or `None` to remove them. A commit is all or nothing.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A cheap handle to the database.
#[derive(Clone)]
pub struct Db(Arc<Shared>);

struct Shared {
    path: PathBuf,
    sled: RwLock<Option<sled::Db>>,
    pending: Mutex<Pending>,
    wake: Condvar,
}

/// A key's later value replaces its earlier one, so this grows with live keys and not with time.
#[derive(Default)]
struct Pending {
    changes: Changes,
    waiters: Vec<oneshot::Sender<()>>,
}

impl Db {
    pub fn open(path: &Path) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            path: path.into(),
            sled: RwLock::new(Some(open_sled(path)?)),
            pending: Mutex::default(),
            wake: Condvar::new(),
        });
        let writer = Arc::clone(&shared);
        std::thread::Builder::new().name("store".into()).spawn(move || writer.write_for_ever())?;
        Ok(Self(shared))
    }

    /// Writes `changes` soon. A power cut may lose them.
    pub fn write(&self, changes: Changes) {
        self.0.enqueue(changes, None);
    }

    /// Writes `changes` in their turn, and resolves once they and all before them are on disk.
    pub fn commit(&self, changes: Changes) -> impl Future<Output = ()> + use<> {
        let (done, committed) = oneshot::channel();
        self.0.enqueue(changes, Some(done));
        async { committed.await.expect("the writer answers every waiter") }
    }

    /// Reads what has been written. It may block.
    pub fn read<T>(&self, read: impl FnOnce(&sled::Tree) -> io::Result<T>) -> io::Result<T> {
        match &*self.0.sled.read() {
            Some(sled) => read(sled),
            None => Err(io::Error::other("it could not be written to; is the disk full?")),
        }
    }
}

impl Shared {
    fn enqueue(&self, changes: Changes, waiter: Option<oneshot::Sender<()>>) {
        let mut pending = self.pending.lock();
        pending.changes.extend(changes);
        pending.waiters.extend(waiter);
        self.wake.notify_one();
    }

    fn write_for_ever(&self) {
        let mut blobs_synced = SystemTime::now();
        loop {
            let mut pending = self.pending.lock();
            self.wake.wait_while(&mut pending, |p| p.changes.is_empty() && p.waiters.is_empty());
            let Pending { changes, waiters } = std::mem::take(&mut *pending);
            drop(pending);

            while let Err(error) = self.apply(&changes, !waiters.is_empty(), &mut blobs_synced) {
                if self.sled.write().take().is_some() {
                    tracing::error!(%error, "the store cannot be written to; trying again");
                }
                std::thread::sleep(RETRY);
                *self.sled.write() = open_sled(&self.path).ok();
            }
            for waiter in waiters {
                waiter.send(()).ok();
            }
        }
    }

    fn apply(
        &self,
        changes: &Changes,
        sync: bool,
        blobs_synced: &mut SystemTime,
    ) -> io::Result<()> {
        let sled = self.sled.read();
        let sled = sled.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key.as_slice(), value.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        sled.apply_batch(batch)?;
        sled.flush()?;
        if sync {
            sync_blobs(&self.path.join("blobs"), blobs_synced)?;
            File::options().write(true).open(self.path.join("db"))?.sync_data()?;
        }
        Ok(())
    }
}

fn open_sled(path: &Path) -> io::Result<sled::Db> {
    Ok(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

/// sled keeps each page of over 128 KiB in a file of its own, which it never syncs.
fn sync_blobs(folder: &Path, synced: &mut SystemTime) -> io::Result<()> {
    // File times are coarser than the clock.
    let since = *synced - Duration::from_secs(2);
    let started = SystemTime::now();
    let is_new =
        |path: &Path| fs::metadata(path).and_then(|m| m.modified()).is_ok_and(|t| t > since);
    if is_new(folder) {
        let blobs = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
        // One that cannot be opened has just been replaced by sled.
        for blob in
            blobs.filter(|path| is_new(path)).flat_map(|p| File::options().write(true).open(p))
        {
            blob.sync_data()?;
        }
        durable::sync_folder(folder)?;
    }
    *synced = started;
    Ok(())
}
