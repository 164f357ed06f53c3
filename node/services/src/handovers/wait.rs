//! Lets a caller on the origin wait for a hand-over's progress.

use std::time::Instant;

use api::record::Waiting;
use api::via::{Await, Via};
use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use protocol::handover::State;
use protocol::handover::origin::ACTIVE_PAUSE;
use protocol::hint::Notice;
use protocol::text::printable;
use tokio::time::timeout;

use super::HandoverService;
use super::client::WARM_UP;
use crate::custody::{Handover, HandoverRecord, LiveStatus};
use crate::health::warn;

impl HandoverService {
    pub(crate) async fn await_handover(
        &self,
        Await { job }: Await,
        updates: &Updates,
    ) -> Result<Via, Error> {
        let unknown =
            || ErrorKind::NotFound.because(format_args!("{job} was not handed over here"));
        let handover = self.custody.handed.get(job).ok_or_else(unknown)?;
        self.await_sent(&handover, updates).await;
        let problem = handover.record.read().problem.clone();
        problem.map_or_else(|| Ok(self.via_on_origin(&handover, None)), Err)
    }

    /// Waits until the holder has received everything, or never will.
    pub(super) async fn await_sent(&self, handover: &Handover, updates: &Updates) {
        self.wait_until(handover, updates, |record, _| record.state != State::Sending).await;
    }

    /// Waits until all results that are ready now are here.
    pub(super) async fn await_results(&self, handover: &Handover, updates: &Updates) {
        let now = Some(Instant::now());
        handover.wake.notify_one();
        self.wait_until(handover, updates, |_, status| status.caught_up >= now).await;
    }

    /// As [`Self::await_results`], but results that cannot be saved are left waiting on the holder.
    pub(super) async fn await_results_that_have_room(
        &self,
        handover: &Handover,
        updates: &Updates,
    ) {
        let now = Some(Instant::now());
        handover.wake.notify_one();
        self.wait_until(handover, updates, |_, it| it.caught_up >= now || it.blocked.is_some())
            .await;
        let blocked = handover.status.borrow().blocked.clone();
        warn(updates, blocked).await;
    }

    /// Reports the hand-over's progress and problems, until it `is_done` or is closed.
    async fn wait_until(
        &self,
        handover: &Handover,
        updates: &Updates,
        is_done: impl Fn(&HandoverRecord, &LiveStatus) -> bool,
    ) {
        let (mut records, mut statuses) = (handover.record.changes(), handover.status.subscribe());
        let (mut shown, mut warned) = (None, Vec::new());
        loop {
            let status = statuses.borrow_and_update().clone();
            let record = records.borrow_and_update().clone();
            if record.closed || is_done(&record, &status) {
                return;
            }
            let (progress, warning) = if self.jobs.reach(record.holder, WARM_UP).await {
                (status.progress.map(Update::Progress), status.blocked)
            } else {
                let name = &record.holder_name;
                (Some(offline_progress(name)), Some(offline_warning(name)))
            };
            if let Some(warning) = warning.filter(|warning| !warned.contains(warning)) {
                warned.push(warning.clone());
                updates.send(Update::Warning(warning)).await.ok();
            }
            if let Some(progress) = progress.filter(|now| shown.as_ref() != Some(now)) {
                shown = Some(progress.clone());
                updates.send(progress).await.ok();
            }
            tokio::select! {
                _ = records.changed() => {}
                _ = timeout(ACTIVE_PAUSE, statuses.changed()) => {}
            }
        }
    }
}

pub(super) fn offline_warning(holder: &str) -> Notice {
    format!("{} is out of reach; this goes on when it is back", printable(holder)).into()
}

pub(super) fn offline_progress(holder: &str) -> Update {
    let why = Waiting::new(holder, "offline", "offline");
    let activity = Activity::Waiting(vec![why]);
    Update::Progress(Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 })
}
