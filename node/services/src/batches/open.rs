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

use super::live::OpenBatch;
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
        let live = match open.iter().position(|live| live.id == id) {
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
        Ok(live.inspect(|live| keep(&mut open, live)))
    }

    /// Takes a new batch.
    pub async fn add(&self, live: &Arc<OpenBatch>) {
        keep(&mut *self.open.lock().await, live);
    }

    /// Forgets a batch with its jobs and logs, unless it is unfinished. Returns whether it is gone.
    /// Blocks.
    pub fn forget(&self, home: &Home, store: &Store, id: JobId) -> io::Result<bool> {
        let mut open = self.open.blocking_lock();
        let Some(header) = store.batch(id)? else { return Ok(true) };
        if !header.status.is_final() || open.iter().any(|live| live.id == id && !live.retire()) {
            return Ok(false);
        }
        open.retain(|live| live.id != id);
        let runs = store.runs(id)?;
        store.remove_batch(&header, &runs)?;
        drop(open);
        for id in runs.iter().flat_map(|(_, run)| &run.jobs).chain([&id]) {
            fs::remove_dir_all(JobFolder::of(home, *id).path()).ok();
        }
        Ok(true)
    }
}

fn keep(open: &mut Vec<Arc<OpenBatch>>, live: &Arc<OpenBatch>) {
    open.push(Arc::clone(live));
    let is_idle = |live: &Arc<OpenBatch>| Arc::strong_count(live) == 1;
    if open.iter().filter(|live| is_idle(live)).count() > IDLE_KEPT {
        open.iter().position(is_idle).map(|oldest| open.remove(oldest));
    }
}

/// Holds a file for each run whose rows are not its stdout, named after the run.
pub fn rows_folder(home: &Home, batch: JobId) -> PathBuf {
    JobFolder::of(home, batch).path().join("rows")
}
