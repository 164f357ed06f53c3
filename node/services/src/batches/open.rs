//! Batches in memory and on disk, and their results as rows and pages.
//!
//! [`protocol::batch`] decides what starts, and the api carries that out. `docs/batches.md` has the
//! rules and the bounds.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use api::ErrorKind;
use os::blocking;
use protocol::ids::JobId;
use store::Store;
use store::home::Home;
use tokio::sync::Mutex;

use super::loaded::OpenBatch;
pub use super::redirect::Redirect;
use crate::daemon::JobFolder;

/// How many batches that nobody is using stay in memory, for a caller who reads page after page.
const IDLE_KEPT: usize = 3;

/// A cheap handle to the batches that are in memory: at most one [`OpenBatch`] for each id.
#[derive(Clone, Default)]
pub struct OpenBatches {
    /// The most recently used last.
    open: Arc<Mutex<Vec<Arc<OpenBatch>>>>,
    /// Held from looking a call up until its batch is on disk.
    pub(crate) admitting: Arc<Mutex<()>>,
}

impl OpenBatches {
    /// The batch `id`, if there is one.
    pub async fn open(
        &self,
        home: &Home,
        store: &Store,
        id: JobId,
    ) -> Result<Option<Arc<OpenBatch>>, api::Error> {
        let mut open = self.open.lock().await;
        let batch = match open.iter().position(|batch| batch.id == id) {
            Some(index) => Some(open.remove(index)),
            None => {
                let (home, store) = (home.clone(), store.clone());
                blocking::run(move || OpenBatch::load(&home, &store, id)).await.map_err(
                    |error| {
                        ErrorKind::Node.because(format_args!(
                            "cannot read batch {id} in pitchin's home: {error}"
                        ))
                    },
                )?
            }
        };
        Ok(batch.inspect(|batch| keep(&mut open, batch)))
    }

    /// Takes a new batch.
    pub async fn add(&self, batch: &Arc<OpenBatch>) {
        keep(&mut *self.open.lock().await, batch);
    }

    /// Forgets a batch with its jobs and logs, unless it is unfinished. Returns whether it is gone.
    /// Blocks.
    pub fn forget(&self, home: &Home, store: &Store, id: JobId) -> io::Result<bool> {
        let mut open = self.open.blocking_lock();
        let Some(header) = store.batch(id)? else { return Ok(true) };
        if !header.status.is_final() || open.iter().any(|batch| batch.id == id && !batch.retire()) {
            return Ok(false);
        }
        open.retain(|batch| batch.id != id);
        let runs = store.runs(id)?;
        store.remove_batch(&header, &runs)?;
        drop(open);
        for id in runs.iter().flat_map(|(_, run)| &run.jobs).chain([&id]) {
            fs::remove_dir_all(JobFolder::of(home, *id).path()).ok();
        }
        Ok(true)
    }
}

fn keep(open: &mut Vec<Arc<OpenBatch>>, batch: &Arc<OpenBatch>) {
    open.push(Arc::clone(batch));
    let is_idle = |batch: &Arc<OpenBatch>| Arc::strong_count(batch) == 1;
    if open.iter().filter(|batch| is_idle(batch)).count() > IDLE_KEPT {
        open.iter().position(is_idle).map(|oldest| open.remove(oldest));
    }
}

/// Holds a file for each run whose rows are not its stdout, named after the run.
pub fn rows_folder(home: &Home, batch: JobId) -> PathBuf {
    JobFolder::of(home, batch).path().join("rows")
}
