//! Watches a batch, and passes its items' logs on in input order.
//!
//! The first unfinished item's logs are passed on as they grow. Later items' wait on disk.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use protocol::batch::State;
use protocol::ids::JobId;
use protocol::text::printable;

use super::view::Page;
use crate::api::answer::Api;
use crate::api::answer::describe::cannot_read;
use crate::api::answer::follow::Relay;
use crate::api::batches::{BatchRecord, Follow, Whose};
use crate::api::{Activity, Error, ErrorKind, Progress, Tally, Update, Updates};
use crate::batches::rows::{self, Cap};
use crate::batches::{Live, Standing};
use crate::blocking;
use crate::daemon::logs::Channel;

const GLANCE: Duration = Duration::from_millis(200);

impl Api {
    pub(in crate::api::answer) async fn follow_batch(
        &self,
        call: Follow,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let live = self.batch(call.batch).await?;
        let progress = async {
            if call.to_the_end {
                self.report_progress(&live, updates).await;
            }
            Ok(())
        };
        tokio::try_join!(self.relay_items(&live, &call, updates), progress)?;
        self.batch_record(&live, Page::FIRST).await
    }

    /// Sends its progress until it has ended.
    pub(in crate::api::answer) async fn report_progress(&self, live: &Live, updates: &Updates) {
        let (mut ended, mut shown) = (pin!(live.ended()), None);
        while tokio::time::timeout(GLANCE, &mut ended).await.is_err() {
            let (totals, left) = {
                let standing = live.lock();
                (standing.totals(), standing.time_left())
            };
            let tally = Tally {
                ended: totals.ended(),
                total: totals.items,
                failed: totals.ended() - totals.succeeded,
                running: totals.items - totals.ended() - totals.queued,
                seconds_left: left.map(|left| left.as_secs()),
                waiting: self.why_idle(live),
            };
            if shown.replace(tally.clone()).as_ref() != Some(&tally) {
                let activity = Activity::Items(tally);
                let progress = Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 };
                updates.send(Update::Progress(progress)).await.ok();
            }
        }
    }

    async fn relay_items(
        &self,
        live: &Arc<Live>,
        call: &Follow,
        updates: &Updates,
    ) -> Result<(), Error> {
        for position in (0..live.recipe.count()).filter(|_| call.logs != Whose::None) {
            let is_old = |standing: &Standing| {
                let round = standing.run(position).map_or(0, |run| run.round);
                standing.machine.state(position).is_final() && round < standing.header.round
            };
            if !(call.logs == Whose::Retried && is_old(&live.lock())) {
                self.relay_item(live, position, call.to_the_end, updates).await?;
            }
        }
        Ok(())
    }

    async fn relay_item(
        &self,
        live: &Arc<Live>,
        position: usize,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<(), Error> {
        // Once a run has left the queue, or has ended, its job is on disk.
        let past = |is_early: fn(State) -> bool| {
            live.until(move |standing| {
                let state = standing.machine.state(position);
                let run = || standing.run(position).cloned().unwrap_or_default();
                (!to_the_end || !is_early(state)).then(|| (state, run()))
            })
        };
        let (_, run) = past(|state| state == State::Queued).await;
        let is_job = match run.execution {
            Some(job) => self.relay_job(job, to_the_end, updates).await?,
            None => false,
        };
        let (state, run) = past(|state| !state.is_final()).await;
        let error = live.recipe.checked[position].refusal.clone().or(run.error.clone());
        let item = || format!("item {position} ({})", printable(&live.recipe.label(position)));
        let notes = run.notes.iter().map(|note| format!("{}: {}", item(), printable(note)));
        let state = state.as_str().replace('_', " ");
        let error = error.map(|error| format!("{} {state}: {}", item(), error.message));
        let warnings: Vec<_> = notes.chain(error).collect();
        if !is_job && run.execution.is_some() {
            let (api, batch) = (self.clone(), live.id);
            let cap = Cap { rows: usize::MAX, bytes: rows::MAX_BYTES };
            let found = blocking::run(move || api.rows(batch, &run, cap)).await;
            let lines = found.map_err(cannot_read)?.rows.into_iter().map(|row| format!("{row}\n"));
            updates.send(Update::Stdout(lines.collect::<String>().into())).await.ok();
        }
        for warning in warnings {
            updates.send(Update::Warning(warning)).await.ok();
        }
        Ok(())
    }

    /// Passes on a job's logs without its progress. Returns whether there is such a job.
    async fn relay_job(
        &self,
        job: JobId,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<bool, Error> {
        let (inner, mut heard) = tokio::sync::mpsc::channel(1);
        let relays = Some(Channel::BOTH.map(Relay::new));
        let watching = async move { self.watch(job, relays, to_the_end, &inner).await };
        let passing = async {
            while let Some(update) = heard.recv().await {
                if !matches!(update, Update::Progress(_)) {
                    updates.send(update).await.ok();
                }
            }
        };
        match tokio::join!(watching, passing).0 {
            Err(error) if error.code == ErrorKind::NotFound => Ok(false),
            watched => watched.map(|_| true),
        }
    }
}
