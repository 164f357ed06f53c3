//! sled, with the durability that it lacks.
//!
//! On Linux sled's `flush` only starts the write-back, so a commit ends with our own `fsync`. All
//! writes that arrive while one commit is under way share the next.
//!
//! After one failed write, such as on a full disk, sled refuses all further ones. The writer then
//! opens the database again until that succeeds. Nothing is acknowledged meanwhile, and nothing is
//! dropped. On a full disk it keeps the old handle until there is room, since that can still read.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use os::disk::{free_space, is_disk_full};
use os::durable;
use parking_lot::{Condvar, Mutex, RwLock};
use protocol::units::Bytes;
use tokio::sync::oneshot;

use super::witness::{self, Witness};

/// sled's default is 1 GiB.
const CACHE_BYTES: u64 = 4 << 20;
/// How long a write that nobody waits for waits for company. Each costs a trip to the disk.
const LINGER: Duration = Duration::from_millis(5);
/// The same for the writes that come with each item of a batch, and hold up no core.
const GROUP: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(1);
const AWAIT_LOCK: Duration = Duration::from_secs(10);
/// With less free space than this, opening the database again would fail.
const ROOM_TO_OPEN: Bytes = Bytes::mib(1);

/// Keys with their new values, or `None` to remove them. A commit is all or nothing.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Gives a key's new value from its present one, or `None` to leave it.
type Update = Box<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send>;

/// How soon a commit starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Now,
    /// It may wait some milliseconds, so that other writes share its sync.
    InGroup,
}

/// A cheap handle to the database.
#[derive(Clone)]
pub struct Db(Arc<Shared>);

struct Shared {
    path: PathBuf,
    sled: RwLock<Option<sled::Db>>,
    pending: Mutex<Pending>,
    wake: Condvar,
    /// Why the last write failed, until one succeeds.
    problem: Mutex<Option<io::Error>>,
}

/// A key's later value replaces its earlier one, so this grows with live keys and not with time.
#[derive(Default)]
struct Pending {
    changes: Changes,
    updates: BTreeMap<Vec<u8>, Update>,
    waiters: Vec<oneshot::Sender<()>>,
    /// When the writer must take all this. `None` while there is nothing to write.
    due: Option<Instant>,
}

impl Db {
    pub fn open(path: &Path) -> io::Result<Self> {
        let open = || {
            let sled = open_sled(path)?;
            Ok((Witness::open(path, sled.get(witness::KEY)?.as_deref())?, sled))
        };
        let (witness, sled) = guarded(open).map_err(|error| explain(path, "open", &error))?;
        let shared = Arc::new(Shared {
            path: path.into(),
            sled: RwLock::new(Some(sled)),
            pending: Mutex::default(),
            wake: Condvar::new(),
            problem: Mutex::default(),
        });
        let writer = Arc::clone(&shared);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.write_for_ever(witness))?;
        Ok(Self(shared))
    }

    /// Writes `changes` soon. A power cut may lose them.
    pub fn write(&self, changes: Changes) {
        self.0.enqueue(changes, None, LINGER);
    }

    /// The same, but they wait longer for company.
    pub fn write_in_group(&self, changes: Changes) {
        self.0.enqueue(changes, None, GROUP);
    }

    /// Soon replaces the value of `key` with what `update` makes of it, with no other write in between.
    /// Nothing happens if the key is gone, or is written in the same commit.
    pub fn update(&self, key: Vec<u8>, update: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + 'static) {
        let mut pending = self.0.pending.lock();
        pending.updates.insert(key, Box::new(update));
        self.0.schedule(&mut pending, LINGER);
    }

    /// Writes `changes` in their turn, and resolves once they and all before them are on disk.
    pub fn commit(&self, changes: Changes) -> impl Future<Output = ()> + use<> {
        self.commit_when(changes, Urgency::Now)
    }

    /// The same, at the latest when `urgency` asks.
    pub fn commit_when(
        &self,
        changes: Changes,
        urgency: Urgency,
    ) -> impl Future<Output = ()> + use<> {
        let (done, committed) = oneshot::channel();
        let delay = match urgency {
            Urgency::Now => Duration::ZERO,
            Urgency::InGroup => GROUP,
        };
        self.0.enqueue(changes, Some(done), delay);
        async { committed.await.expect("the writer answers every waiter") }
    }

    /// Reads what has been written. It may block, and if a full disk has kept the database from
    /// opening again, it does so until there is room.
    pub fn read<T>(&self, read: impl FnOnce(&sled::Tree) -> io::Result<T>) -> io::Result<T> {
        self.0.wait_for_recovery();
        let result = loop {
            if let Some(sled) = &*self.0.sled.read() {
                break guarded(|| read(sled));
            }
            if let Some(problem) = self.0.problem.lock().as_ref().filter(|it| !is_disk_full(it)) {
                break Err(io::Error::other(problem.to_string()));
            }
            std::thread::sleep(RETRY);
        };
        result.map_err(|error| explain(&self.0.path, "read", &error))
    }

    pub fn problem(&self) -> Option<String> {
        self.0.problem.lock().as_ref().map(|problem| match is_disk_full(problem) {
            // sled words its copies of an error for programmers.
            true => "No space left on the disk".into(),
            false => problem.to_string(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Shared {
    fn enqueue(&self, changes: Changes, waiter: Option<oneshot::Sender<()>>, delay: Duration) {
        let mut pending = self.pending.lock();
        pending.changes.extend(changes);
        pending.waiters.extend(waiter);
        self.schedule(&mut pending, delay);
    }

    /// Wakes the writer only if it would otherwise start later than after `delay`.
    fn schedule(&self, pending: &mut Pending, delay: Duration) {
        let due = Instant::now() + delay;
        if pending.due.is_none_or(|planned| due < planned) {
            pending.due = Some(due);
            self.wake.notify_one();
        }
    }

    fn take_when_due(&self) -> Pending {
        let mut pending = self.pending.lock();
        loop {
            match pending.due {
                None => self.wake.wait(&mut pending),
                Some(due) if due > Instant::now() => _ = self.wake.wait_until(&mut pending, due),
                Some(_) => return std::mem::take(&mut *pending),
            }
        }
    }

    fn write_for_ever(&self, mut witness: Witness) {
        let mut blobs_synced = SystemTime::now();
        loop {
            let Pending { mut changes, updates, waiters, .. } = self.take_when_due();
            let sync = !waiters.is_empty();
            if sync {
                changes.insert(witness::KEY.into(), Some(witness.next().into()));
            }
            while let Err(error) =
                guarded(|| self.apply(&changes, &updates, sync, &mut blobs_synced))
            {
                self.reopen(error);
            }
            *self.problem.lock() = None;
            if sync {
                witness.committed();
            }
            for waiter in waiters {
                waiter.send(()).ok();
            }
        }
    }

    /// Some network file systems give no size at all.
    fn has_no_room(&self) -> bool {
        free_space(&self.path).is_ok_and(|it| it.available < ROOM_TO_OPEN && it.total > Bytes::ZERO)
    }

    /// A handle that has met a full disk can fail reads too, even after space was freed. The writer
    /// replaces it within [`RETRY`] of that, so a reader waits for the new one.
    fn wait_for_recovery(&self) {
        let was_full = || self.problem.lock().as_ref().is_some_and(is_disk_full);
        let started = Instant::now();
        while was_full() && !self.has_no_room() && started.elapsed() < 5 * RETRY {
            std::thread::sleep(RETRY / 20);
        }
    }

    /// Returns once the database is open again after a write has failed with `error`.
    fn reopen(&self, mut error: io::Error) {
        if self.problem.lock().is_none() {
            tracing::error!(%error, "the store cannot be written to; trying again");
        }
        loop {
            let is_full = is_disk_full(&error);
            *self.problem.lock() = Some(error);
            std::thread::sleep(RETRY);
            while is_full && self.has_no_room() {
                std::thread::sleep(RETRY);
            }
            let mut sled = self.sled.write();
            *sled = None;
            match guarded(|| open_sled(&self.path)) {
                Ok(opened) => {
                    *sled = Some(opened);
                    return;
                }
                Err(next) => error = next,
            }
        }
    }

    fn apply(
        &self,
        changes: &Changes,
        updates: &BTreeMap<Vec<u8>, Update>,
        sync: bool,
        blobs_synced: &mut SystemTime,
    ) -> io::Result<()> {
        let sled = self.sled.read();
        let sled = sled.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let mut batch = sled::Batch::default();
        for (key, update) in updates.iter().filter(|(key, _)| !changes.contains_key(*key)) {
            if let Some(value) = sled.get(key)?.and_then(|value| update(&value)) {
                batch.insert(key.as_slice(), value);
            }
        }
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

/// sled meets some kinds of damage with a panic.
pub(super) fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let damaged = |_| Err(io::Error::other("its files are damaged"));
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(damaged)
}

pub(super) fn explain(path: &Path, step: &str, cause: &io::Error) -> io::Error {
    let advice = if is_disk_full(cause) {
        "free some space on that disk and try again; nothing is lost"
    } else {
        "if the history is damaged, stop the node and move that folder away, which \
         keeps your keys, receipts and results"
    };
    let message = format!("cannot {step} the job history in {path:?}: {cause}; {advice}");
    io::Error::new(cause.kind(), message)
}

pub(super) fn open_sled(path: &Path) -> io::Result<sled::Db> {
    wait_for_lock(path);
    remove_unfinished_snapshots(path)?;
    Ok(sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None).open()?)
}

/// sled does not wait for its lock, and its background threads may hold that for a moment after its
/// last handle is dropped.
fn wait_for_lock(folder: &Path) {
    let Ok(file) = File::open(folder.join("db")) else { return };
    let started = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && started.elapsed() < AWAIT_LOCK
    {
        std::thread::sleep(RETRY / 100);
    }
    // Closing the file would leave it locked by a child process that is being started.
    file.unlock().ok();
}

/// As it opens, sled writes a snapshot to `snap.*.generating` and then renames it. If a full disk or
/// a crash cuts that off, the next opening takes the torn file for the newest snapshot and reports
/// corruption. The snapshot before it is still there, and the log holds all that came since.
fn remove_unfinished_snapshots(folder: &Path) -> io::Result<()> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|file| file.extension().is_some_and(|it| it == "generating"))
        .try_for_each(fs::remove_file)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opening_waits_for_a_handle_that_is_still_closing() {
        let folder = tempfile::tempdir().unwrap();
        let closing = open_sled(folder.path()).unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(RETRY / 10);
            drop(closing);
        });
        open_sled(folder.path()).unwrap();
    }

    #[tokio::test]
    async fn a_commit_in_a_group_starts_by_itself_and_takes_earlier_writes_along() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).unwrap();
        let change = |key: u8| Changes::from([(vec![key], Some(vec![key]))]);
        db.write_in_group(change(1));
        db.commit_when(change(2), Urgency::InGroup).await;
        let has = |key: u8| db.read(|tree| Ok(tree.contains_key([key])?)).unwrap();
        assert!(has(1) && has(2));
    }

    /// Each round writes about what the jobs of a batch do, and then forgets them.
    #[tokio::test]
    async fn the_file_stops_growing_when_as_much_is_removed_as_written() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).unwrap();
        let mut sizes = Vec::new();
        for round in 0..40_u32 {
            let key = |job: u32| blake3::hash(&(round * 500 + job).to_be_bytes()).as_bytes().into();
            for jobs in (0..500).collect::<Vec<_>>().chunks(25) {
                db.commit(jobs.iter().map(|job| (key(*job), Some(vec![7; 2000]))).collect()).await;
            }
            db.commit((0..500).map(|job| (key(job), None)).collect()).await;
            sizes.push(fs::metadata(folder.path().join("db")).unwrap().len() >> 20);
        }
        let [earlier, later] = [&sizes[..20], &sizes[20..]].map(|half| half.iter().max().unwrap());
        assert!(*later <= earlier + 4, "{sizes:?} MiB");
    }
}
