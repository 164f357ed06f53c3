//! Watches a batch, and passes its items' logs on in input order.
//!
//! An item's standard output is passed on once the item has ended, so that it is the final
//! attempt's alone. The first unfinished item's standard error is passed on as it grows.

use std::collections::BTreeSet;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use api::batches::{Acknowledge, BatchRecord, Follow, Whose};
use api::record::Waiting;
use api::{Activity, Error, ErrorKind, Progress, Tally, Update, Updates};
use futures::FutureExt;
use os::blocking;
use protocol::batch::{Run, State};
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::submitter::UNVERIFIED;
use protocol::text::printable;
use protocol::units::Bytes;

use super::BatchService;
use super::loaded::{BatchState, OpenBatch};
use super::open::rows_folder;
use super::view::Page;
use crate::history::describe::cannot_read;
use crate::history::relay::Relays;

const POLL_EVERY: Duration = Duration::from_millis(200);
/// How long an item is given to end before its job is watched. No logs are fetched sooner.
const BRIEF_ITEM: Duration = Duration::from_millis(100);

impl BatchService {
    pub(crate) async fn follow_batch(
        &self,
        call: Follow,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let batch = self.batch(call.batch).await?;
        if !call.to_the_end {
            // Taken first, so that it does not call a batch ended of which only a part was sent.
            let record = self.batch_record(&batch, Page::FIRST).await?;
            return self.relay_items(&batch, &call, updates).await.map(|()| record);
        }
        let progress = self.report_progress(&batch, updates).map(Ok);
        tokio::try_join!(self.relay_items(&batch, &call, updates), progress)?;
        self.batch_record(&batch, Page::FIRST).await
    }

    pub(crate) async fn acknowledge_batch(
        &self,
        call: Acknowledge,
        _: &Updates,
    ) -> Result<(), Error> {
        let batch = self.batch(call.batch).await?;
        let delivered: Vec<_> = {
            let batch_state = batch.lock();
            if !batch_state.machine.status().is_final() {
                return Ok(());
            }
            let runs = batch_state
                .machine
                .runs()
                .iter()
                .filter(|(at, _)| is_among(call.logs, &batch_state, **at));
            let jobs = runs.flat_map(|(_, run)| run.jobs.iter().copied());
            jobs.chain((call.logs == Whose::All).then_some(batch.id)).collect()
        };
        let rows = rows_folder(&self.home, batch.id);
        let is_printed = move |id: &JobId| !call.only_rows || !rows.join(id.to_string()).exists();
        let service = self.clone();
        blocking::run(move || {
            service.history.mark_delivered(delivered.into_iter().filter(is_printed))
        })
        .await;
        Ok(())
    }

    /// Sends its progress until it has ended.
    pub(crate) async fn report_progress(&self, batch: &OpenBatch, updates: &Updates) {
        let (mut ended, mut shown) = (pin!(batch.ended()), None);
        let mut told = BTreeSet::new();
        while tokio::time::timeout(POLL_EVERY, &mut ended).await.is_err() {
            let (totals, left) = {
                let batch_state = batch.lock();
                (batch_state.totals(), batch_state.time_left())
            };
            let tally = Tally {
                ended: totals.ended(),
                total: totals.items,
                failed: totals.ended() - totals.succeeded,
                running: totals.items - totals.ended() - totals.queued,
                seconds_left: left.map(|left| left.as_secs()),
                waiting: self.why_waiting(batch),
            };
            // A script has no progress bar that would show why nothing happens.
            let is_about_room =
                |why: &&Waiting| ["cannot_save", "disk_full"].contains(&&*why.reason);
            if let Some(why) = tally.waiting.iter().find(is_about_room)
                && told.insert(why.name.clone())
            {
                let warning = why.message.clone().about(printable(&why.name));
                updates.send(Update::Warning(warning)).await.ok();
            }
            if shown.replace(tally.clone()).as_ref() != Some(&tally) {
                let activity = Activity::Items(tally);
                let progress = Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 };
                updates.send(Update::Progress(progress)).await.ok();
            }
        }
    }

    async fn relay_items(
        &self,
        batch: &Arc<OpenBatch>,
        call: &Follow,
        updates: &Updates,
    ) -> Result<(), Error> {
        let (mut incomplete, mut first) = (0, None);
        let mut has_told_of_members = false;
        for position in 0..batch.spec.count() {
            if !is_among(call.logs, &batch.lock(), position) {
                continue;
            }
            let relayed = self.relay_item(batch, position, call.to_the_end, updates).await;
            let notice =
                batch.lock().machine.run(position).and_then(|run| on_members(position, run));
            if let Some(notice) = notice.filter(|_| !has_told_of_members) {
                has_told_of_members = true;
                updates.send(Update::Warning(notice)).await.ok();
            }
            match relayed {
                Err(error) if error.code == ErrorKind::Output => {
                    incomplete += 1;
                    first.get_or_insert((position, error));
                }
                relayed => relayed?,
            }
        }
        let Some((position, error)) = first else { return Ok(()) };
        let total = batch.spec.count();
        Err(ErrorKind::Output.because(format_args!(
            "standard output is missing for {incomplete} of {total} items; item {position}: {error}"
        )))
    }

    /// An error of the kind [`ErrorKind::Output`] means that its standard output is not all there.
    async fn relay_item(
        &self,
        batch: &Arc<OpenBatch>,
        position: usize,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<(), Error> {
        // Once a run has left the queue, or has ended, its job is on disk.
        let past = |is_early: fn(State) -> bool| {
            batch.until(move |batch_state| {
                let state = batch_state.machine.state(position);
                let run = || batch_state.machine.run(position).cloned().unwrap_or_default();
                (!to_the_end || !is_early(state)).then(|| (state, run()))
            })
        };
        let (_, run) = past(|state| state == State::Queued).await;
        let brief = tokio::time::timeout(BRIEF_ITEM, past(|state| !state.is_final())).await;
        let has_news = !brief.is_ok_and(|(state, run)| is_silent(state, &run));
        let relayed = match run.execution.filter(|_| has_news) {
            Some(job) => self.relay_job(job, to_the_end, updates).await,
            None => Ok(()),
        };
        let (state, run) = past(|state| !state.is_final()).await;
        let relayed = match relayed {
            Err(error) if error.code == ErrorKind::NotFound && state == State::Succeeded => {
                self.relay_rows(batch.id, &run, updates).await
            }
            Err(error) if error.code == ErrorKind::NotFound => Ok(()),
            relayed => relayed,
        };
        let error =
            batch.spec.checked[position].refusal.clone().or(run.error.clone().map(Into::into));
        let item = || format!("item {position} ({})", printable(&batch.spec.label(position)));
        let notes = run
            .notes
            .iter()
            .filter(|note| !note.text.starts_with(UNVERIFIED))
            .map(|note| Notice::new(printable(&note.text), note.hint.clone()).about(item()));
        let state = state.as_str().replace('_', " ");
        let error = error.map(|error| {
            // The hint after a plain exit code would be repeated for every item, and adds nothing.
            let hint = error.hint.clone().filter(|_| error.code != "exit");
            Notice::new(format!("{} {state}: {}", item(), error.message), hint)
        });
        let warnings: Vec<_> = notes.chain(error).collect();
        for warning in warnings {
            updates.send(Update::Warning(warning)).await.ok();
        }
        relayed
    }

    /// Passes on the rows of a web task, which has no job and no other output.
    async fn relay_rows(&self, own: JobId, run: &Run, updates: &Updates) -> Result<(), Error> {
        let Some(id) = run.execution else { return Ok(()) };
        let folder = rows_folder(&self.home, run.reuses.map_or(own, |(owner, _)| owner));
        let rows = blocking::run(move || std::fs::read(folder.join(id.to_string()))).await;
        let rows = rows.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                ErrorKind::Output.because("its output is no longer in the history; run it again")
            }
            _ => cannot_read(error),
        })?;
        updates.send(Update::Stdout(rows)).await.ok();
        Ok(())
    }

    /// Passes on a job's logs without its progress.
    async fn relay_job(
        &self,
        job: JobId,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<(), Error> {
        let (inner, mut heard) = tokio::sync::mpsc::channel(1);
        let watching = async move {
            let mut relays = Relays::final_attempt();
            let snapshot = self.history.watch(job, Some(&mut relays), to_the_end, &inner).await?;
            relays.check_complete(&snapshot.entry.job)
        };
        let passing = async {
            while let Some(update) = heard.recv().await {
                if !matches!(update, Update::Progress(_)) {
                    updates.send(update).await.ok();
                }
            }
        };
        tokio::join!(watching, passing).0
    }
}

/// What a batch says, once, when the `run` of an item has ended on a member's computer.
fn on_members(position: usize, run: &Run) -> Option<Notice> {
    let name = printable(&run.source.as_ref().filter(|source| source.hired)?.name);
    let text = format!(
        "this batch uses members' computers, starting with item {position} on {name}; their \
         results are unverified unless a second computer confirms them"
    );
    Some(text.into())
}

/// Whether an item has succeeded on an own computer and printed nothing, so that there is no need to
/// look at its job.
fn is_silent(state: State, run: &Run) -> bool {
    state == State::Succeeded
        && run.kept == Bytes::ZERO
        && run.source.as_ref().is_some_and(|source| !source.hired)
}

/// Whether `whose` includes the item at `position`.
fn is_among(whose: Whose, batch_state: &BatchState, position: usize) -> bool {
    match whose {
        Whose::None => false,
        Whose::All => true,
        Whose::Retried => {
            let round = batch_state.machine.run(position).map_or(0, |run| run.round);
            !batch_state.machine.state(position).is_final() || round >= batch_state.header.round
        }
    }
}
