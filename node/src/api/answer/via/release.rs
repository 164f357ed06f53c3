//! The holder lets a hand-over's files go in the end.

use std::time::Duration;

use protocol::via::{Custody, Fate, MAX_REMEMBERED};

use super::cannot_record;
use crate::api::Error;
use crate::api::answer::Api;
use crate::daemon::JobFolder;
use crate::via::Holding;

/// How often the files that wait are aged. Only the time for which the node is on counts, so no
/// clock that is set wrongly can cut a lifetime short.
const REVIEW_EVERY: Duration = Duration::from_mins(10);

impl Api {
    /// Ages its files by `passed`, and deletes them if their time has come. The caller has the turn.
    pub(super) async fn review(&self, holding: &Holding, passed: Duration) -> Result<(), Error> {
        if holding.record.read().released {
            return Ok(());
        }
        let started = self.has_started(holding).await;
        let statuses = self.outlines(holding).await?.iter().map(|job| job.status).collect();
        let (before, uncollected) = (holding.record.read().idle, holding.has_results());
        let fate = Custody { started, statuses, uncollected, idle: before + passed }.fate();
        match fate {
            Fate::InUse | Fate::Wait => {
                let idle = if fate == Fate::Wait { before + passed } else { Duration::ZERO };
                if idle != before {
                    holding.record.change(move |it| it.idle = idle).await.map_err(cannot_record)?;
                }
            }
            Fate::Release if !started => self.discard(holding).await,
            Fate::Release | Fate::Expire => {
                let expired = fate == Fate::Expire;
                let noting =
                    holding.record.change(move |it| (it.released, it.expired) = (true, expired));
                noting.await.map_err(cannot_record)?;
                self.clear_files(holding).await?;
                holding.hold_images(&self.base.sandbox);
                tracing::info!(job = %holding.id, expired, "let a hand-over's files go");
            }
        }
        Ok(())
    }

    pub(super) async fn keep_reviewing(self) {
        let mut passed = Duration::ZERO;
        loop {
            for (index, holding) in self.newest_held().into_iter().enumerate() {
                let Ok(_turn) = holding.turn.try_lock() else { continue };
                if let Err(error) = self.review(&holding, passed).await {
                    tracing::warn!(job = %holding.id, code = ?error.code, "cannot review a hand-over");
                }
                let held = holding.record.read().clone();
                let may_come_again = !held.confirmed && self.name_of(held.origin).is_some();
                if held.released && !may_come_again && index >= MAX_REMEMBERED {
                    self.discard(&holding).await;
                } else if held.released && passed.is_zero() {
                    // A crash may have come between the note and the deleting.
                    self.clear_files(&holding).await.ok();
                }
            }
            tokio::time::sleep(REVIEW_EVERY).await;
            passed = REVIEW_EVERY;
        }
    }

    /// Deletes its inputs and results, and the standard input that its jobs kept for a retry.
    async fn clear_files(&self, holding: &Holding) -> Result<(), Error> {
        holding.record.clear([holding.inputs(), holding.results()]).await;
        let mut jobs = holding.record.read().jobs.clone();
        if JobFolder::of(&self.base.home, holding.id).stdin().exists()
            && let Some(batch) = self.base.batches.open(&self.base, holding.id).await?
        {
            jobs.extend(batch.lock().runs.values().flat_map(|run| &run.jobs));
        }
        // The batch's own goes last, since it is the sign that its items have one.
        let kept = jobs.into_iter().rev().map(|job| JobFolder::of(&self.base.home, job).stdin());
        holding.record.clear(Vec::from_iter(kept)).await;
        Ok(())
    }
}
