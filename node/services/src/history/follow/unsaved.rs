//! A job whose finished result waits for room. `cancel` keeps that result, and only `rm` drops it.

use std::time::Duration;

use api::{Activity, Error, Updates};
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::submitter::Job;

use crate::daemon::JobSnapshot;
use crate::health::warn;
use crate::history::History;

const POLL: Duration = Duration::from_millis(200);

impl History {
    /// Why the job's result or its logs cannot be saved just now.
    pub(crate) fn why_unsaved(&self, id: JobId) -> Option<Notice> {
        let activity = self.daemon.get().submitting.snapshot(id)?.progress?.activity;
        let Activity::Waiting(reasons) = activity else { return None };
        reasons.into_iter().find(|why| why.reason == "cannot_save").map(|why| why.message)
    }

    /// Waits until a job that was cancelled has ended, or has only its result left to save.
    pub(crate) async fn await_cancel(
        &self,
        id: JobId,
        updates: &Updates,
    ) -> Result<JobSnapshot, Error> {
        let submitting = self.daemon.get().submitting;
        let only_its_result_waits = async {
            while !submitting.inspect(|all, _| all.job(id).is_some_and(Job::has_unsaved_result))
                || self.is_being_saved(id)
            {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::select! {
            ended = self.watch(id, None, true, updates) => ended,
            () = only_its_result_waits => {
                warn(updates, [kept(id)]).await;
                self.snapshot(id).await
            }
        }
    }

    fn is_being_saved(&self, id: JobId) -> bool {
        let progress =
            self.daemon.get().submitting.snapshot(id).and_then(|snapshot| snapshot.progress);
        progress.is_some_and(|progress| progress.activity == Activity::Outputs)
    }

    /// Gives up the result of a cancelled job, if that is all that it waits for.
    pub(crate) async fn discard_unsaved(&self, id: JobId, updates: &Updates) -> Result<(), Error> {
        let submitting = self.daemon.get().submitting;
        let is_given_up = |job: &Job| job.cancelled && job.has_unsaved_result();
        if submitting.inspect(|all, _| all.job(id).is_some_and(is_given_up)) {
            submitting.discard(id);
            self.watch(id, None, true, updates).await?;
        }
        Ok(())
    }
}

/// The notice that `cancel` gives when it leaves results of the job or batch `id` waiting.
pub(crate) fn kept(id: JobId) -> Notice {
    Notice::new(
        "finished results are kept until they can be saved",
        hint![
            "free some space, send them elsewhere with ",
            Action::Save.on(id),
            ", or discard them with ",
            Action::Remove.on(id)
        ],
    )
}
