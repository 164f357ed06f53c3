//! Fetches one attempt's logs and outputs, for as long as the attempt is open.

use std::io;
use std::path::Path;
use std::time::Duration;

use content::transfer;
use content::transfer::{Delivery, Error, Origin, SourceCache};
use os::blocking;
use protocol::ids::{AttemptId, ComputerId};
use protocol::job::{Ending, LogSizes, Outcome};
use protocol::submitter::{Collection, Event};
use protocol::units::Bytes;
use protocol::wire::Opening;
use protocol::worker::Key;
use store::Local;

use super::{Open, State, Submitting, aside};
use crate::daemon::RETRY;
use crate::daemon::folders::WorkFolder;
use crate::daemon::logs::Logs;

/// How often a result that cannot be saved is tried again.
const RETRY_SAVING: Duration = Duration::from_secs(2);
/// A job that ends within this time has its logs fetched once, and only if it has any.
const BRIEF_JOB: Duration = Duration::from_millis(5);
/// The same for an item of a batch, whose logs are seldom watched.
const BRIEF_ITEM: Duration = Duration::from_millis(100);
/// One survey of a worker's `host` image serves the items that start within this time after it.
const SURVEY_FOR_ITEMS: Duration = Duration::from_secs(60);

pub(super) struct Collector {
    pub submitting: Submitting,
    pub worker: ComputerId,
    pub attempt: AttemptId,
    pub open: Open,
    pub logs: Logs,
}

/// Which part of the way from the worker to the user's folder a result is to travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leg {
    Whole,
    IntoHome,
    FromHome,
}

impl Submitting {
    pub(super) fn collector(
        &self,
        state: &mut State,
        worker: ComputerId,
        attempt: AttemptId,
    ) -> Collector {
        let open = state.attempts.entry(attempt).or_default().clone();
        let logs = Logs(self.folder(attempt.job).attempt(attempt));
        Collector { submitting: self.clone(), worker, attempt, open, logs }
    }
}

impl Collector {
    /// Fetches the logs as they grow, to their end, and snapshots of the job's checkpoint folder.
    pub async fn follow(self) {
        let is_item = self.local().is_some_and(|local| local.batch.is_some());
        let following = async {
            tokio::time::sleep(if is_item { BRIEF_ITEM } else { BRIEF_JOB }).await;
            while let Err(Error::Link(_)) = self.fetch_logs(None).await {
                tokio::time::sleep(RETRY).await;
            }
        };
        let both = futures::future::join(following, self.take_snapshots());
        self.open.closed.run_until_cancelled(both).await;
    }

    /// Fetches whatever is still missing, and reports the result to the state machine.
    pub async fn collect(self, leg: Leg, outcome: Box<Outcome>) {
        let mut delivery = None;
        let collecting = self.keep_trying(leg, &outcome, &mut delivery);
        let collection = self.open.closed.run_until_cancelled(collecting).await;
        if let (None | Some(Collection::Lost(_)), Some(delivery)) = (&collection, delivery) {
            abandon(delivery).await;
        }
        if collection == Some(Collection::Saved) && outcome.ending == Ending::Exited(0) {
            self.cache().await;
        }
        if let Some(collection) = collection {
            self.store_outputs().await;
            self.submitting.feed(Event::Collected(self.attempt, collection));
        }
    }

    async fn keep_trying(
        &self,
        leg: Leg,
        outcome: &Outcome,
        delivery: &mut Option<Delivery>,
    ) -> Collection {
        if leg != Leg::FromHome {
            self.fetch_last_checkpoint(outcome).await;
        }
        loop {
            let tried = match leg {
                Leg::IntoHome => self.set_aside(outcome).await,
                Leg::Whole | Leg::FromHome => self.deliver(leg, outcome, delivery).await,
            };
            let (held_up, pause) = match tried {
                Ok(collection) => return collection,
                Err(Error::Source(why) | Error::Exists(why)) => return Collection::Lost(why.text),
                Err(Error::Invalid(why)) => return Collection::Lost(why),
                Err(Error::Link(_)) => (None, RETRY),
                Err(Error::Destination(why)) => (Some(why), RETRY_SAVING),
            };
            self.hold_up(held_up);
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) async fn fetch_all_logs(&self, outcome: &Outcome) -> Result<(), Error> {
        self.fetch_logs(Some(outcome.logs)).await?;
        if outcome.logs == LogSizes::default() {
            return Ok(());
        }
        let logs = self.logs.clone();
        // Sync the attempt's folder, the job's, and the folder of all jobs.
        blocking::run(move || logs.sync(3)).await.map_err(cannot_keep_logs)
    }

    async fn deliver(
        &self,
        leg: Leg,
        outcome: &Outcome,
        last: &mut Option<Delivery>,
    ) -> Result<Collection, Error> {
        if leg == Leg::Whole {
            self.fetch_all_logs(outcome).await?;
        }
        let Some(delivery) = self.delivery().filter(|_| outcome.output_entries > 0) else {
            return Ok(Collection::Saved);
        };
        if let Some(redirected) = last.replace(delivery.clone()).filter(|l| l.out != delivery.out) {
            abandon(redirected).await;
        }

        let expect = aside::expect(outcome, Bytes::ZERO);
        tokio::fs::create_dir_all(&delivery.state).await.map_err(cannot_keep_logs)?;
        let origin = match leg {
            Leg::FromHome => self.set_aside_outputs(),
            Leg::Whole | Leg::IntoHome => self.outputs(expect.size).await.map_err(Error::Link)?,
        };
        let mut done = transfer::deliver(origin, &delivery, expect, &self.open.outputs).await?;
        self.note_maker(&done.path).await;
        let diverted = done.diverted.take();
        let mut state = self.submitting.state.lock();
        self.submitting.amend(&mut state, self.attempt.job, |l| l.delivered = Some(done.into()));
        Ok(diverted.map_or(Collection::Saved, Collection::Misplaced))
    }

    /// Lets a later job with the outputs in `folder` as inputs find the worker that keeps them.
    async fn note_maker(&self, folder: &Path) {
        let (context, worker) = (&self.submitting.context, self.worker);
        let is_kept = self.submitting.inspect(|machine, _| {
            machine.job(self.attempt.job).is_some_and(|job| job.request.spec.keep)
        });
        if is_kept && context.transport.mesh.is_full_peer(worker) {
            let source_cache = SourceCache(context.deps.home.memo());
            let (index, folder) = (self.logs.0.clone(), folder.to_owned());
            blocking::run(move || source_cache.note_maker(&index, &folder, worker)).await;
        }
    }

    fn local(&self) -> Option<Local> {
        Some(self.submitting.state.lock().jobs.get(&self.attempt.job)?.local.clone())
    }

    fn delivery(&self) -> Option<Delivery> {
        Some(Delivery::of(&self.local()?, self.attempt.job, self.logs.0.clone()))
    }

    /// Whether this is a member's or a limited computer's result that no other account has confirmed.
    fn is_unverified(&self) -> bool {
        self.submitting.inspect(|machine, _| {
            machine.job(self.attempt.job).is_some_and(|job| {
                let mesh = &self.submitting.context.transport.mesh;
                let mut attempt = job.open.iter().filter(|it| it.id == self.attempt);
                attempt.any(|it| it.hire.is_some() || !mesh.trusts(it.worker))
                    && !job.pick.is_some_and(|pick| pick.verified)
            })
        })
    }

    /// Records which `host` image the result comes from, if it may come from one. Gives `None` if
    /// that is not known.
    async fn note_host_image(&self) -> Option<()> {
        let (uses_host, worker) = self.submitting.inspect(|machine, _| {
            let job = machine.job(self.attempt.job)?;
            let attempt = job.open.iter().find(|it| it.id == self.attempt)?;
            Some((job.request.spec.may_use_host_image(), attempt.worker))
        })?;
        if uses_host {
            let local = self.local()?;
            let max_age = local.age() + local.batch.map_or(Duration::ZERO, |_| SURVEY_FOR_ITEMS);
            let asking = self.submitting.context.host_fingerprint(worker, max_age);
            let answer = self.open.closed.run_until_cancelled(asking).await??;
            // After a change in the meantime, the job may have run on other programs.
            let host = Some((answer.unchanged_for > local.age()).then_some(answer.hash)?);
            let state = &mut self.submitting.state.lock();
            self.submitting.amend(state, self.attempt.job, |local| local.reuse.host = host);
        }
        Some(())
    }

    /// Keeps a copy of a deterministic job's outputs, which the person may soon change or move. A
    /// result that is unverified, or comes from unknown programs, is taken out of the cache altogether.
    async fn cache(&self) {
        if self.local().is_none_or(|local| local.reuse.work.is_none()) {
            return;
        }
        if self.is_unverified() || self.note_host_image().await.is_none() {
            let state = &mut self.submitting.state.lock();
            return self.submitting.amend(state, self.attempt.job, |local| local.reuse.work = None);
        }
        let Some(delivered) = self.local().and_then(|local| local.worth_caching().cloned()) else {
            return;
        };
        let results = self.submitting.context.deps.results.clone();
        let (job, index) = (self.attempt.job, self.logs.0.clone());
        // If this fails, the next such job runs again.
        blocking::run(move || results.add(job, &index, Path::new(&delivered.path))).await.ok();
    }

    /// Puts an assistant's outputs in the file store.
    async fn store_outputs(&self) {
        let Some(local) = self.local().filter(|local| local.delivered.is_some()) else { return };
        while !self.open.closed.is_cancelled() {
            let files = self.submitting.context.deps.files.clone();
            let (local, index) = (local.clone(), self.logs.0.clone());
            let Err(full) = blocking::run(move || files.try_store_outputs(&local, &index)).await
            else {
                return;
            };
            self.hold_up(Some(full.to_string()));
            tokio::time::sleep(RETRY_SAVING).await;
        }
    }

    pub(super) async fn outputs(&self, size: Bytes) -> io::Result<Origin> {
        let context = &self.submitting.context;
        if self.worker == context.transport.me() {
            let key = Key { submitter: self.worker, attempt: self.attempt };
            return Ok(Origin::Local(WorkFolder::of(&context.deps.home, key).manifest()));
        }
        context
            .transport
            .open_for(self.worker, Opening::Outputs(self.attempt), size)
            .await
            .map(Origin::Peer)
    }

    fn hold_up(&self, why: Option<String>) {
        let mut state = self.submitting.state.lock();
        if why.is_some() {
            self.submitting.handle(&mut state, Event::Unsaved(self.attempt));
        }
        state.attempts.entry(self.attempt).and_modify(|open| open.held_up = why);
        state.touch(self.attempt.job);
    }
}

async fn abandon(delivery: Delivery) {
    blocking::run(move || transfer::abandon(&delivery)).await;
}

pub(super) fn cannot_keep_logs(error: io::Error) -> Error {
    Error::Destination(format!("cannot write the job's logs in pitchin's home: {error}"))
}
