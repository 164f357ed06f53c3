//! Hashes the inputs of a job that has to wait, so that an edit can be told from a backup.

use std::collections::BTreeSet;
use std::time::Duration;

use content::transfer;
use os::blocking;
use protocol::ids::JobId;
use protocol::job::{JobSpec, Status};
use tokio::sync::Mutex;

use super::Submitting;
use crate::daemon::JobFolder;

/// The files of a job that starts sooner are read only once.
const AFTER_WAITING: Duration = Duration::from_secs(1);

/// Held while one job's inputs are hashed. It has the shared sets that need no further try.
pub(super) type Baselines = Mutex<BTreeSet<JobId>>;

impl Submitting {
    pub(super) fn hash_inputs_if_it_waits(&self, id: JobId, spec: &JobSpec) {
        let (has_own, shared) = (spec.input_entries > 0, spec.shared.map(|set| set.id));
        if !has_own && shared.is_none() {
            return;
        }
        let submitting = self.clone();
        self.context.spawn(async move {
            tokio::time::sleep(AFTER_WAITING).await;
            let mut tried = submitting.baselines.lock().await;
            let status = submitting.inspect(|machine, _| machine.job(id).map(|job| job.status()));
            if status != Some(Status::Queued) {
                return;
            }
            let home = &submitting.context.deps.home;
            if let Some(set) = shared.filter(|set| !tried.contains(set)) {
                tried.retain(|set| JobFolder::shared(home, *set).path().exists());
                tried.insert(set);
                submitting.record_baseline(JobFolder::shared(home, set)).await;
            }
            if has_own {
                submitting.record_baseline(JobFolder::of(home, id)).await;
            }
        });
    }

    /// After a failure the files are still compared by their metadata.
    async fn record_baseline(&self, folder: JobFolder) {
        let (manifest, stopping) = (folder.manifest(), self.context.stopping.clone());
        blocking::run(move || {
            let is_wanted = || !stopping.is_cancelled() && manifest.exists();
            transfer::record_baseline(&manifest, is_wanted).ok();
        })
        .await;
    }
}
