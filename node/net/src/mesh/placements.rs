//! Keeps the keyring's [`Placements`] on disk, and applies the strictest when computers pair.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use os::{blocking, durable};
use protocol::job::Placement;
use protocol::keyring::{Keyring, Placements};
use tokio::sync::{Mutex, watch};

use super::{Error, Mesh};

/// Sets `jobs.placement` to `mine`, on disk and in the running node. Blocks.
pub type KeepJobsHome = Arc<dyn Fn() -> Result<(), api::Error> + Send + Sync>;

pub(super) struct PlacementsFile {
    /// Locked while the file is written.
    path: Arc<Mutex<PathBuf>>,
    pub current: watch::Sender<Placements>,
}

impl PlacementsFile {
    /// A file that is lost or damaged is safe: a computer that it does not list counts as `mine`.
    pub async fn open(folder: &Path, keyring: &Keyring) -> Self {
        let path = folder.join("placements");
        let bytes = tokio::fs::read(&path).await.unwrap_or_default();
        let mut placements: Placements = serde_json::from_slice(&bytes).unwrap_or_default();
        placements.retain(keyring);
        Self { path: Arc::new(Mutex::new(path)), current: watch::Sender::new(placements) }
    }

    pub async fn edit(&self, change: impl FnOnce(&mut Placements)) {
        let path = self.path.clone().lock_owned().await;
        let mut placements = self.current.borrow().clone();
        change(&mut placements);
        if placements == *self.current.borrow() {
            return;
        }
        self.current.send_replace(placements.clone());
        let save = move || durable::write(&path, &serde_json::to_vec(&placements)?);
        if let Err(error) = blocking::run(save).await {
            tracing::warn!(%error, "cannot save the keyring's placement settings");
        }
    }
}

impl Mesh {
    /// Tells the own peers this computer's `jobs.placement`.
    pub async fn set_placement(&self, placement: Placement) {
        self.0.placements.edit(|all| all.set(self.me(), placement)).await;
    }

    /// The strictest `jobs.placement` of the account's computers, as far as this one knows.
    pub(super) fn strictest_placement(&self) -> Placement {
        self.0.placements.current.borrow().strictest(&self.0.identity_file.read().keyring)
    }

    /// Changes this computer's setting to `mine`.
    pub(super) async fn keep_jobs_home(&self) -> Result<(), Error> {
        let keep = Arc::clone(&self.0.options.keep_jobs_home);
        blocking::run(move || keep()).await?;
        self.set_placement(Placement::Mine).await;
        Ok(())
    }

    pub(super) async fn merge_placements(&self, theirs: &Placements) {
        let identity = self.0.identity_file.read();
        self.0.placements.edit(|all| all.merge(self.me(), &identity.keyring, theirs)).await;
    }
}
