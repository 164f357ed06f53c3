//! Erases a worker's folders, and retries until each is gone, so that a passing disk fault leaves
//! no job's files behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use os::blocking;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::daemon::folders::WorkFolder;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A cheap handle. Whatever is left when the node stops is swept at its next start.
#[derive(Clone, Default)]
pub struct Eraser {
    /// The folders that are being erased, or that wait for a retry.
    pending: Arc<Mutex<BTreeSet<WorkFolder>>>,
    failed: Arc<Notify>,
}

impl Eraser {
    /// Erases `folder` now if that is possible, and otherwise later. Blocks.
    pub fn erase(&self, folder: &WorkFolder) {
        self.pending.lock().insert(folder.clone());
        // The result file goes first, so that a half-erased folder is never read as a result.
        fs::remove_file(folder.result()).ok();
        match sandbox::remove_folder(&folder.0) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::error!(kind = ?error.kind(), "an attempt's folder could not be erased");
                self.failed.notify_one();
            }
            _ => _ = self.pending.lock().remove(folder),
        }
    }

    /// Runs `reuse` and holds off all erasing meanwhile, unless `folder` is already being erased.
    pub fn unless_pending<T>(&self, folder: &WorkFolder, reuse: impl FnOnce() -> T) -> Option<T> {
        let pending = self.pending.lock();
        (!pending.contains(folder)).then(reuse)
    }

    /// Retries the folders that could not be erased. It never returns.
    pub async fn keep_retrying(self) {
        loop {
            self.failed.notified().await;
            tokio::time::sleep(RETRY_AFTER).await;
            let (eraser, pending) = (self.clone(), self.pending.lock().clone());
            blocking::run(move || pending.iter().for_each(|folder| eraser.erase(folder))).await;
        }
    }
}
