//! Erases a worker's folders, and retries until each is gone, so that a passing disk fault leaves
//! no job's files behind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use os::blocking;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::daemon::folders::WorkFolder;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A cheap handle. Whatever is left when the node stops is swept at its next start.
#[derive(Clone, Default)]
pub struct Eraser {
    pending: Arc<Mutex<Pending>>,
    failed: Arc<Notify>,
}

#[derive(Default)]
struct Pending {
    /// The folders that are being erased, each once for every caller who is at it.
    erasing: Vec<WorkFolder>,
    /// The folders that wait for a retry.
    waiting: BTreeSet<WorkFolder>,
}

impl Eraser {
    /// Erases `folder` now if that is possible, and otherwise later. Blocks.
    pub fn erase(&self, folder: &WorkFolder) {
        self.erase_under(self.pending.lock(), folder);
    }

    /// Erases `folder` unless that has been done since, after which it may be a new attempt's.
    fn retry(&self, folder: &WorkFolder) {
        let pending = self.pending.lock();
        if pending.waiting.contains(folder) {
            self.erase_under(pending, folder);
        }
    }

    fn erase_under(&self, mut pending: MutexGuard<Pending>, folder: &WorkFolder) {
        pending.erasing.push(folder.clone());
        let erased = MutexGuard::unlocked(&mut pending, || {
            // The result file goes first, so that a half-erased folder is never read as a result.
            fs::remove_file(folder.result()).ok();
            sandbox::remove_folder(&folder.0)
        });
        if let Some(position) = pending.erasing.iter().position(|it| it == folder) {
            pending.erasing.swap_remove(position);
        }
        match erased {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::error!(kind = ?error.kind(), "an attempt's folder could not be erased");
                pending.waiting.insert(folder.clone());
                self.failed.notify_one();
            }
            _ => _ = pending.waiting.remove(folder),
        }
    }

    /// Runs `reuse` and holds off all erasing meanwhile, unless `folder` is already being erased.
    pub fn unless_pending<T>(&self, folder: &WorkFolder, reuse: impl FnOnce() -> T) -> Option<T> {
        let pending = self.pending.lock();
        (!pending.erasing.contains(folder) && !pending.waiting.contains(folder)).then(reuse)
    }

    /// Retries the folders that could not be erased. It never returns.
    pub async fn keep_retrying(self) {
        loop {
            self.failed.notified().await;
            tokio::time::sleep(RETRY_AFTER).await;
            let (eraser, waiting) = (self.clone(), self.pending.lock().waiting.clone());
            blocking::run(move || waiting.iter().for_each(|folder| eraser.retry(folder))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_retry_spares_the_folder_of_a_new_attempt() {
        let scratch = tempfile::tempdir().unwrap();
        let (eraser, folder) = (Eraser::default(), WorkFolder(scratch.path().join("attempt")));
        let create = || fs::create_dir(&folder.0).unwrap();
        create();
        eraser.pending.lock().waiting.insert(folder.clone());
        assert_eq!(eraser.unless_pending(&folder, create), None);
        eraser.retry(&folder);
        assert_eq!(eraser.unless_pending(&folder, create), Some(()));
        eraser.retry(&folder);
        assert!(folder.0.exists());
    }
}
