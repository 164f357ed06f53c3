//! Hashes large inputs in the background, so that an edit can be told from a `chmod` or a backup.

use std::collections::BTreeSet;
use std::path::PathBuf;

use content::transfer;
use content::transfer::SourceCache;
use os::blocking;
use parking_lot::Mutex;
use protocol::ids::JobId;
use protocol::job::JobSpec;
use tokio::sync::Semaphore;

use super::Submitting;
use crate::daemon::JobFolder;

/// How many jobs have their inputs hashed at once. One huge input should not hold up all others.
const AT_ONCE: usize = 4;

pub(super) struct Baselines {
    /// The shared sets that are hashed, or being hashed.
    shared: Mutex<BTreeSet<JobId>>,
    permits: Semaphore,
}

impl Default for Baselines {
    fn default() -> Self {
        Self { shared: Mutex::default(), permits: Semaphore::new(AT_ONCE) }
    }
}

impl Submitting {
    pub(super) fn hash_inputs(&self, id: JobId, spec: &JobSpec) {
        let home = &self.context.deps.home;
        if spec.input_entries > 0 {
            self.record_baseline(JobFolder::of(home, id).manifest());
        }
        let mut started = self.baselines.shared.lock();
        if let Some(set) = spec.shared.filter(|set| !started.contains(&set.id)) {
            started.retain(|set| JobFolder::shared(home, *set).path().exists());
            started.insert(set.id);
            self.record_baseline(JobFolder::shared(home, set.id).manifest());
        }
    }

    /// Hashes the large files of `manifest` in the background, until that is deleted. After a failure
    /// they are still compared by their metadata.
    pub fn record_baseline(&self, manifest: PathBuf) {
        let (baselines, stopping) = (self.baselines.clone(), self.context.stopping.clone());
        let source_cache = SourceCache(self.context.deps.home.memo());
        self.context.spawn(async move {
            let _permit = baselines.permits.acquire().await;
            blocking::run(move || {
                let is_wanted = || !stopping.is_cancelled() && manifest.exists();
                transfer::record_baseline(&manifest, &source_cache, is_wanted).ok();
            })
            .await;
        });
    }
}
