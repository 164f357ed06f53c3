//! Watches a job, and passes its logs on.

mod unsaved;

use std::collections::BTreeSet;
use std::time::Duration;

use api::jobs::{Acknowledge, Cancel, Follow};
use api::record::JobRecord;
use api::{Activity, Error, Update, Updates};
use os::blocking;
use protocol::ids::JobId;
use protocol::units::Bytes;

pub(crate) use self::unsaved::kept;
use super::History;
use super::describe::cannot_read;
use super::narrate::Narrator;
use super::relay::Relays;
use crate::daemon::{JobFolder, JobSnapshot};
use crate::health::warn;

/// How often progress is polled, where no event reports it.
const POLL: Duration = Duration::from_millis(200);
const SLOW_POLL: Duration = Duration::from_secs(1);

impl History {
    pub(crate) async fn follow(&self, call: Follow, updates: &Updates) -> Result<JobRecord, Error> {
        let id = self.find(&call.job).await?.entry.job.id;
        let mut relays = call.logs.then(Relays::live);
        let snapshot = self.watch(id, relays.as_mut(), call.to_the_end, updates).await?;
        if let Some(relays) = relays {
            relays.check_complete(&snapshot.entry.job)?;
        }
        let record = self.describe(snapshot).await?;
        if call.logs && record.dropped_bytes > 0 {
            let dropped = Bytes(record.dropped_bytes);
            let warning = format!("{dropped} of the job's standard error were dropped");
            updates.send(Update::Warning(warning.into())).await.ok();
        }
        Ok(record)
    }

    pub(crate) async fn acknowledge(&self, call: Acknowledge, _: &Updates) -> Result<(), Error> {
        let job = self.find(&call.job).await?.entry.job;
        if job.status().is_final() {
            let service = self.clone();
            blocking::run(move || service.mark_delivered([job.id])).await;
        }
        Ok(())
    }

    /// Lets the history delete the output of these jobs or batches. Blocks.
    pub(crate) fn mark_delivered(&self, ids: impl IntoIterator<Item = JobId>) {
        for id in ids {
            JobFolder::of(&self.home, id).mark_delivered();
        }
        self.store.request_trim();
    }

    pub(crate) async fn cancel(&self, call: Cancel, updates: &Updates) -> Result<JobRecord, Error> {
        let id = self.find(&call.job).await?.entry.job.id;
        self.daemon.get().submitting.cancel(id);
        self.describe(self.await_cancel(id, updates).await?).await
    }

    pub(crate) async fn watch(
        &self,
        id: JobId,
        mut relays: Option<&mut Relays>,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<JobSnapshot, Error> {
        let (mut shown, mut narrator) = (None, Narrator::default());
        let mut warned = BTreeSet::new();
        loop {
            warn(updates, self.health.unsaved().into_iter().filter(|it| warned.insert(it.clone())))
                .await;
            // Subscribe before reading, so that no change can be missed.
            let changes = self.daemon.get().submitting.changes(id);
            let snapshot = self.snapshot(id).await?;
            let job = &snapshot.entry.job;
            for message in narrator.news(&snapshot) {
                updates.send(Update::Warning(message)).await.ok();
            }
            if let Some(progress) = snapshot.progress.clone().filter(|_| snapshot.progress != shown)
            {
                shown = Some(progress.clone());
                updates.send(Update::Progress(progress)).await.ok();
            }
            if let Some(relays) = &mut relays
                && let Some(logs) = self.logs_of(job)
            {
                relays.catch_up(job, &logs, updates).await.map_err(cannot_read)?;
            }
            if job.status().is_final() || !to_the_end {
                return Ok(snapshot);
            }
            let moving = shown.as_ref().is_some_and(|shown| shown.activity == Activity::Outputs);
            match changes {
                Some(mut changes) => {
                    let period = if moving { POLL } else { SLOW_POLL };
                    tokio::time::timeout(period, changes.changed()).await.ok();
                }
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}
