//! A job's last complete checkpoint, on its submitter's disk.
//!
//! Each checkpoint arrives in a folder of its own, named `ATTEMPT-RANDOM`. Once that is on disk, the
//! file `current` is replaced with one that names it. A crash at any step leaves one whole
//! checkpoint, and the next arrival deletes all else.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use os::frames::Stream;
use os::{blocking, direct, durable, random};
use protocol::units::Bytes;
use protocol::workspace::checkpoint::{Reply, Snapshot};
use tempfile::TempDir;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use super::{MANIFEST, answer, conclude, describe, unwritable};
use crate::transfer::{self, ByteCounter, Error, Expect, Origin};

const CURRENT: &str = "current";

/// The folder that holds one job's checkpoint. Clones share its lock.
#[derive(Debug, Clone)]
pub struct KeptCheckpoint(Arc<RwLock<PathBuf>>);

/// The right to change the folder. Blocking work owns it, since that outlasts a cancelled caller.
type Writing = OwnedRwLockWriteGuard<PathBuf>;

impl KeptCheckpoint {
    /// `folder` is made when the first checkpoint arrives.
    pub fn at(folder: PathBuf) -> Self {
        Self(Arc::new(RwLock::new(folder)))
    }

    /// The number of the attempt that the checkpoint comes from, if there is one.
    pub async fn attempt(&self) -> Option<u32> {
        let folder = self.0.read().await.clone();
        let current = blocking::run(move || current(&folder)).await.ok()??;
        current.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
    }

    /// Receives the files of `snapshot`, and returns once they have replaced the checkpoint.
    pub async fn receive(
        &self,
        attempt: u32,
        snapshot: &Snapshot,
        stream: Stream,
        reserve: Bytes,
    ) -> Result<(), Error> {
        let expect = Expect { entries: snapshot.entries, size: snapshot.size, reserve };
        replace(Arc::clone(&self.0).write_owned().await, attempt, Origin::Peer(stream), expect)
            .await
    }

    /// Takes the checkpoint that another job keeps in `earlier`, unless this job has one.
    pub async fn inherit(&self, earlier: PathBuf, reserve: Bytes) -> Result<(), Error> {
        if self.attempt().await.is_some() {
            return Ok(());
        }
        match blocking::run(move || list(&earlier)).await.map_err(unwritable)? {
            Some((Reply::Sending(Snapshot { entries, size, .. }), scratch)) => {
                let origin = Origin::Shared(scratch.path().join(MANIFEST));
                let writing = Arc::clone(&self.0).write_owned().await;
                replace(writing, 0, origin, Expect { entries, size, reserve }).await
            }
            Some((Reply::Failed(why), _)) => Err(Error::Source(why.into())),
            _ => Ok(()),
        }
    }

    /// Offers the checkpoint to [`restore`](super::restore). Returns its size if it has arrived.
    pub async fn send(&self, stream: Stream) -> Option<Bytes> {
        let reading = self.0.read().await;
        let folder = reading.clone();
        let reply = match blocking::run(move || list(&folder)).await {
            Ok(Some((reply, scratch))) => return answer(stream, reply, scratch.path()).await,
            Ok(None) => Reply::Nothing(()),
            Err(cause) => Reply::Failed(cause.to_string()),
        };
        drop(reading);
        conclude(stream, reply).await;
        None
    }

    /// Deletes the checkpoint, as far as that can be done.
    pub async fn remove(&self) {
        let folder = Arc::clone(&self.0).write_owned().await;
        blocking::run(move || {
            fs::remove_file(folder.join(CURRENT)).ok();
            fs::remove_dir_all(folder.as_path()).ok();
        })
        .await;
    }
}

async fn replace(
    folder: Writing,
    attempt: u32,
    origin: Origin,
    expect: Expect,
) -> Result<(), Error> {
    let name = format!("{attempt}-{:x}", u64::from_le_bytes(random::bytes()));
    let (old, folder) = blocking::run(move || (sweep(&folder), folder)).await;
    let (old, new) = (old.map_err(unwritable)?, folder.join(&name));
    let counter = ByteCounter::default();
    let received = transfer::receive_update(origin, &new, old.as_deref(), expect, &counter).await;
    blocking::run(move || {
        let committed =
            received.and_then(|()| commit(&folder, &name, expect.entries).map_err(unwritable));
        sweep(&folder).ok();
        committed
    })
    .await
}

fn commit(folder: &Path, name: &str, entries: u64) -> io::Result<()> {
    transfer::sync_received(&folder.join(name), entries)?;
    // This folder, the job's, and the folder of all jobs.
    folder.ancestors().take(3).try_for_each(durable::sync_folder)?;
    durable::write(&folder.join(CURRENT), name.as_bytes())
}

/// Deletes all but the current checkpoint, and returns the path of that.
fn sweep(folder: &Path) -> io::Result<Option<PathBuf>> {
    let current = current(folder)?;
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for other in paths.filter(|path| path.is_dir() && Some(path) != current.as_ref()) {
        fs::remove_dir_all(other)?;
    }
    Ok(current)
}

fn current(folder: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read_to_string(folder.join(CURRENT)) {
        Ok(name) => Ok(Some(folder.join(name))),
        Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Describes the current checkpoint, and writes its manifest in a temporary folder.
fn list(folder: &Path) -> io::Result<Option<(Reply, TempDir)>> {
    let Some(current) = current(folder)? else { return Ok(None) };
    let scratch = tempfile::tempdir_in(folder)?;
    Ok(Some((describe(&direct::resolve(&current), Some(scratch.path())), scratch)))
}
