//! The inputs that a batch's jobs share: fetched once, then copied for each job.

use std::path::PathBuf;
use std::sync::Arc;

use api::jobs::Input;
use content::transfer;
use content::transfer::Inputs;
use os::{blocking, random};
use protocol::worker::SetKey;
use tokio::sync::OnceCell;

use super::Working;
use crate::daemon::folders::WorkFolder;

/// One set on this worker. Its folder holds no result, so a restart sweeps it.
pub(super) struct SharedSet {
    folder: PathBuf,
    fetched: OnceCell<()>,
}

impl SharedSet {
    /// The folder with this worker's copy.
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// The manifest of that copy. Only the first caller's `fetch` is run, to fill it; if that one
    /// is cancelled or fails, the next takes over.
    pub async fn manifest(
        &self,
        fetch: impl Future<Output = Result<(), transfer::Error>>,
    ) -> Result<PathBuf, transfer::Error> {
        let (files, manifest) = (self.files(), self.folder.join("manifest"));
        let fill = async {
            fetch.await?;
            let (files, private) = (vec![Input::anywhere(files, "")], vec![self.folder.clone()]);
            let inputs = Inputs { files, private, ..Inputs::default() };
            let manifest = manifest.clone();
            blocking::run(move || transfer::list_inputs(&inputs, &manifest).map(drop)).await
        };
        self.fetched.get_or_try_init(|| fill).await?;
        Ok(manifest)
    }
}

impl Working {
    pub(super) fn shared_set(&self, key: SetKey) -> Arc<SharedSet> {
        // A set that comes back must not meet its old folder while that is being deleted.
        let name = || format!("shared-{}-{:x}", key.id, u64::from_le_bytes(random::bytes()));
        let new = || {
            let folder = self.context.deps.home.work().join(name());
            Arc::new(SharedSet { folder, fetched: OnceCell::new() })
        };
        Arc::clone(self.state.lock().shared.entry(key).or_insert_with(new))
    }

    pub(super) fn erase_set(&self, set: Option<Arc<SharedSet>>) {
        if let Some(set) = set {
            let (eraser, folder) = (self.eraser.clone(), WorkFolder(set.folder.clone()));
            self.context.tasks.spawn_blocking(move || eraser.erase(&folder));
        }
    }
}
