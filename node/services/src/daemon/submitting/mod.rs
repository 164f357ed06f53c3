//! Carries out the submitter's effects.

mod aside;
mod baseline;
mod checkpoint;
mod collect;
mod fetch_logs;
mod search;
mod snapshot;
mod superseded;
mod supply;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fs, io};

use api::jobs::{Input, Out};
use content::files::FileLease;
use content::transfer::ByteCounter;
use content::workspace::copy::checkpoint::KeptCheckpoint;
use futures::FutureExt;
use os::blocking;
use parking_lot::Mutex;
use protocol::accounting::Due;
use protocol::hint::Notice;
use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::privacy::Secret;
use protocol::job::{Program, Status};
use protocol::submitter::{Effect, Event, Job, MAX_UNFINISHED, Request, Submitter, Verdict};
use protocol::time::Instant;
use protocol::units::Bytes;
use protocol::wire::{Preparation, ShortLogs};
use sandbox::image::Image;
use store::{Entry, Local, Urgency};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::aside::Stopwatch;
use self::baseline::Baselines;
use self::collect::Leg;
use self::search::Searches;
pub use self::snapshot::JobSnapshot;
use super::secrets::find_secret;
use super::{Context, Dependencies, JobFolder, programs};
use crate::images;
use crate::membership::unix_time;

/// The largest standard input that is kept after a success, so that the job can be run again.
const KEPT_STDIN_BYTES: u64 = 1 << 20;

/// The unfinished jobs that were submitted on this computer.
#[derive(Clone)]
pub struct Submitting {
    context: Arc<Context>,
    state: Arc<Mutex<State>>,
    baselines: Arc<Baselines>,
    searches: Arc<Searches>,
}

struct State {
    machine: Submitter,
    next_order: u64,
    jobs: BTreeMap<JobId, Tracked>,
    attempts: BTreeMap<AttemptId, Open>,
}

struct Tracked {
    local: Local,
    /// Notified when the job's status changes or its logs grow, and dropped when it is done.
    changed: watch::Sender<()>,
    on_disk: Option<oneshot::Sender<()>>,
    /// Whoever waits for its final record.
    ended: Option<oneshot::Sender<Box<Entry>>>,
    /// Dropping it stops the search of its inputs for secrets.
    search: Option<DropGuard>,
    /// Set when it is first used.
    checkpoint: Option<KeptCheckpoint>,
    /// Keeps its images from being evicted.
    _images: Vec<Image>,
    /// The same for its inputs from the file store.
    _files: Vec<FileLease>,
}

/// The state of the transfers for one open attempt.
#[derive(Clone, Default)]
struct Open {
    closed: CancellationToken,
    /// Held by whoever is fetching the logs. True once they are sealed, and accept no more bytes.
    fetching_logs: Arc<tokio::sync::Mutex<bool>>,
    /// Its whole logs, if the worker has sent them ahead of its result.
    short_logs: Option<Arc<ShortLogs>>,
    preparation: Option<Preparation>,
    /// The time since the attempt was offered to a member, unless the node has restarted since.
    hired: Option<Stopwatch>,
    outputs: ByteCounter,
    /// Why its result cannot be saved just now.
    held_up: Option<String>,
    /// Why its logs cannot be stored just now.
    logs_held_up: Option<Notice>,
}

/// There are [`MAX_UNFINISHED`] jobs already.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_UNFINISHED} jobs are unfinished, which is the limit; wait for some, or cancel them")]
pub struct QueueFull;

impl Submitting {
    pub(super) async fn restore(context: Arc<Context>) -> io::Result<Self> {
        let Dependencies { home, store, files, .. } = context.deps.clone();
        let (entries, profiles, latest) = blocking::run(move || {
            let mut entries = store.unfinished()?;
            for Entry { job, local } in &mut entries {
                if job.request.privacy.found == Some(Secret::Unexamined)
                    && let Ok(found) =
                        find_secret(&home, &files, job.id, &job.request, &local.sources.files)
                {
                    job.request.privacy.found = Secret::in_spec(&job.request.spec).or(found);
                }
            }
            io::Result::Ok((entries, store.profiles()?, store.latest()?))
        })
        .await?;
        // An item's job has an order, but is not listed in the history.
        let orders = entries.iter().map(|entry| entry.job.order).chain(latest.map(|l| l.order));
        let next_order = orders.max().map_or(0, |last| last + 1);
        let (mut jobs, mut tracked) = (Vec::new(), BTreeMap::new());
        for Entry { job, local } in entries {
            tracked.insert(job.id, Tracked::new(&context, &job.request, local, None));
            jobs.push(job);
        }
        let state = State {
            machine: Submitter::new(context.transport.me(), jobs, profiles),
            next_order,
            jobs: tracked,
            attempts: BTreeMap::new(),
        };
        let submitting = Self {
            context,
            state: Mutex::new(state).into(),
            baselines: Arc::default(),
            searches: Arc::default(),
        };
        submitting.inspect(|machine, _| {
            for job in machine.jobs() {
                submitting.hash_inputs(job.id, &job.request.spec);
            }
        });
        Ok(submitting)
    }

    /// Queues a job. The returned future resolves once the job is on disk.
    pub fn submit(
        &self,
        id: JobId,
        request: Request,
        local: Local,
        verdict: Option<Verdict>,
    ) -> Result<impl Future<Output = ()> + use<>, QueueFull> {
        let cached = verdict.as_ref().and_then(Verdict::outcome);
        if cached.is_some_and(|outcome| outcome.logs.stdout > Bytes::ZERO) {
            self.folder(id).mark_undelivered().ok();
        }
        let (on_disk, saved) = oneshot::channel();
        let tracked = Tracked::new(&self.context, &request, local, Some(on_disk));
        let mut state = self.state.lock();
        if state.jobs.len() >= MAX_UNFINISHED {
            return Err(QueueFull);
        }
        self.hash_inputs(id, &request.spec);
        let job = Job { verdict, ..Job::new(id, state.next_order, request) };
        state.next_order += 1;
        state.jobs.insert(id, tracked);
        self.handle(&mut state, Event::Submit(Box::new(job)));
        Ok(saved.map(drop))
    }

    /// Allocates the next position in the history, for a batch.
    pub fn take_order(&self) -> u64 {
        let mut state = self.state.lock();
        state.next_order += 1;
        state.next_order - 1
    }

    /// Asks for the job to be stopped.
    pub fn cancel(&self, id: JobId) {
        self.feed(Event::Cancel(id));
    }

    /// Abandons the job, even if its result is waiting to be saved.
    pub fn discard(&self, id: JobId) {
        self.feed(Event::Discard(id));
    }

    /// Sends a result that is waiting for room to another folder. Returns whether it was waiting.
    pub fn redirect(&self, id: JobId, out: Out, overwrite: bool) -> bool {
        let mut state = self.state.lock();
        let mut attempts = state.attempts.iter_mut().filter(|(attempt, _)| attempt.job == id);
        let was_held_up = attempts.any(|(_, open)| open.held_up.take().is_some());
        if was_held_up {
            self.amend(&mut state, id, |local| (local.out, local.overwrite) = (out, overwrite));
        }
        was_held_up
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&Submitter, Instant) -> T) -> T {
        read(&self.state.lock().machine, self.context.now())
    }

    /// Wakes at each change to an unfinished job, and closes when it is done.
    pub fn changes(&self, id: JobId) -> Option<watch::Receiver<()>> {
        self.state.lock().jobs.get(&id).map(|tracked| tracked.changed.subscribe())
    }

    /// Whether the job has been submitted, and its first write has yet to reach the disk.
    pub fn is_unwritten(&self, id: JobId) -> bool {
        self.state.lock().jobs.get(&id).is_some_and(|tracked| tracked.on_disk.is_some())
    }

    /// Gives an unfinished job's final record once that is on disk, which saves reading it back. Only
    /// the latest caller gets it.
    pub fn final_entry(&self, id: JobId) -> Option<oneshot::Receiver<Box<Entry>>> {
        let (ended, entry) = oneshot::channel();
        self.state.lock().jobs.get_mut(&id)?.ended = Some(ended);
        Some(entry)
    }

    /// Whether a worker needs this computer now, or will for its next job. A single job that runs
    /// elsewhere needs nothing, and nor does a queue that no computer is working through.
    pub(super) fn feeds_jobs(&self) -> bool {
        let state = self.state.lock();
        let has_queue = state.machine.jobs().any(|job| job.status() == Status::Queued);
        let is_item = |id| state.jobs.get(&id).is_some_and(|it| it.local.batch.is_some());
        state.machine.jobs().any(|job| match job.status() {
            Status::Preparing | Status::Collecting => true,
            Status::Running => has_queue || is_item(job.id),
            _ => false,
        })
    }

    pub(super) fn feed(&self, event: Event) {
        self.handle(&mut self.state.lock(), event);
    }

    /// Gives the submitter the current market. It is read under the submitter's lock, so that a
    /// stale reading cannot overwrite the effect of a payment.
    pub fn look_at_market(&self) {
        let mut state = self.state.lock();
        self.handle(
            &mut state,
            Event::Market(Box::new(self.context.transport.communities.market())),
        );
        drop(state);
        self.take_listings();
    }

    pub(super) fn take_listings(&self) {
        let mut state = self.state.lock();
        let lends = |id| state.machine.fleet().get(&id).is_some_and(|it| it.lender.is_some());
        for (from, advert) in self.context.transport.communities.take_listings(lends) {
            self.handle(&mut state, Event::Advert(from, Box::new(advert)));
        }
    }

    fn handle(&self, state: &mut State, event: Event) {
        match &event {
            Event::Members(members) => {
                let own = state.machine.fleet().iter().filter(|(_, it)| it.lender.is_none());
                let gone = own.filter(|(id, _)| !members.contains_key(id));
                gone.for_each(|(id, _)| self.context.deps.store.remember(*id, None));
            }
            Event::Saved(id, _) => {
                let waiting = state.jobs.get_mut(id).and_then(|tracked| tracked.on_disk.take());
                waiting.and_then(|waiting| waiting.send(()).ok());
            }
            _ => {}
        }
        for effect in state.machine.handle(self.context.now(), event) {
            match effect {
                Effect::Send(to, message) => self.context.transport.tell(to, &message),
                Effect::Save(job) => self.save(state, &job),
                Effect::Remember(id, profile) => {
                    self.context.deps.store.remember(id, Some(&profile))
                }
                Effect::Follow(worker, attempt) => {
                    let collector = self.collector(state, worker, attempt);
                    self.context.spawn(collector.follow());
                }
                Effect::Collect(worker, attempt, outcome) => {
                    self.context
                        .spawn(self.collector(state, worker, attempt).collect(Leg::Whole, outcome));
                }
                Effect::SetAside(worker, attempt, outcome) => {
                    self.context.spawn(
                        self.collector(state, worker, attempt).collect(Leg::IntoHome, outcome),
                    );
                }
                Effect::Deliver(attempt, outcome) => {
                    let collector = self.collector(state, self.context.transport.me(), attempt);
                    self.context.spawn(collector.collect(Leg::FromHome, outcome));
                }
                Effect::Hired(attempt) => {
                    state.attempts.entry(attempt).or_default().hired = Some(Stopwatch::start());
                }
                Effect::Pay(due) => self.pay(state, due),
                Effect::Judge(account, event) => {
                    self.context
                        .transport
                        .communities
                        .write(|accounts| accounts.judge(account, event));
                }
                Effect::FindProgram(worker, program) => self.find_program(worker, program),
                Effect::Search(id, spec) => self.search(state, id, &spec),
                Effect::StopSearch(id) => state.stop_search(id),
                Effect::Close(attempt) => {
                    state.attempts.remove(&attempt).iter().for_each(|open| open.closed.cancel());
                }
                Effect::Changed(id) => state.touch(id),
                Effect::Done(job) => self.done(state, &job),
            }
        }
    }

    fn save(&self, state: &State, job: &Job) {
        let Some(Tracked { local, .. }) = state.jobs.get(&job.id) else { return };
        let kept = match job.verdict {
            Some(_) => self.folder(job.id).kept_size() + local.size_of_outputs_in_home(),
            None => Bytes::ZERO,
        };
        let may_wait = state.machine.save_may_wait(self.context.now(), job);
        let urgency = if may_wait { Urgency::InGroup } else { Urgency::Now };
        let saved = self.context.deps.store.save_when(job, local, kept, urgency);
        let (submitting, event) = (self.clone(), Event::Saved(job.id, job.revision));
        self.context.spawn(async move {
            saved.await;
            submitting.feed(event);
        });
    }

    fn pay(&self, state: &State, due: Box<Due>) {
        let (id, submitting) = (due.attempt.job, self.clone());
        let scopes = state.machine.job(id).map(|job| job.request.scopes(unix_time()));
        let tag = state.jobs.get(&id).and_then(|tracked| tracked.local.tag.clone());
        self.context.spawn(async move {
            submitting
                .context
                .transport
                .communities
                .pay(&due, &scopes.unwrap_or_default(), tag)
                .await;
            submitting.look_at_market();
            submitting.feed(Event::Paid(due.attempt));
        });
    }

    fn find_program(&self, worker: ComputerId, program: Program) {
        let submitting = self.clone();
        self.context.spawn(async move {
            if let Ok(found) =
                programs::ask(&submitting.context.transport, worker, program.clone()).await
            {
                submitting.feed(Event::ProgramFound(worker, program, found));
            }
        });
    }

    fn done(&self, state: &mut State, job: &Job) {
        tracing::info!(job = %job.id, status = %job.status(), "a job ended");
        let (mut is_item, mut has_sources) = (false, true);
        if let Some(tracked) = state.jobs.remove(&job.id) {
            self.context.counters.lock().job_ended(job, &tracked.local);
            is_item = tracked.local.batch.is_some();
            has_sources = !tracked.local.sources.files.is_empty();
            if job.request.spec.checkpoint.is_some() && job.status() == Status::Succeeded {
                self.remove_checkpoints(job.id, tracked.checkpoint, tracked.local.retry_of);
            }
            self.remove_superseded_workspaces(job);
            if let Some(ended) = tracked.ended {
                ended.send(Box::new(Entry { job: job.clone(), local: tracked.local })).ok();
            }
        }
        let source = job.verdict.as_ref().and_then(|verdict| verdict.source.as_ref());
        let stayed_home = job.offers == 1 && source.is_some_and(|source| !source.hired);
        if job.request.spec.input_entries > 0
            || has_sources
            || (!stayed_home && job.request.for_members().is_some())
            || job.answered > 0
        {
            let (folder, succeeded) = (self.folder(job.id), job.status() == Status::Succeeded);
            self.context.tasks.spawn_blocking(move || {
                fs::remove_dir_all(folder.aside()).ok();
                fs::remove_dir_all(folder.inputs()).ok();
                let is_large =
                    || fs::metadata(folder.stdin()).is_ok_and(|it| it.len() > KEPT_STDIN_BYTES);
                if succeeded && (is_item || is_large()) {
                    fs::remove_file(folder.stdin()).ok();
                }
            });
        }
    }

    fn amend(&self, state: &mut State, id: JobId, change: impl FnOnce(&mut Local)) {
        if let Some(tracked) = state.jobs.get_mut(&id) {
            change(&mut tracked.local);
            self.context.deps.store.amend(id, &tracked.local);
        }
    }

    fn folder(&self, id: JobId) -> JobFolder {
        JobFolder::of(&self.context.deps.home, id)
    }
}

impl State {
    fn touch(&self, id: JobId) {
        self.jobs.get(&id).iter().for_each(|tracked| tracked.changed.send_replace(()));
    }
}

impl Tracked {
    fn new(
        context: &Context,
        request: &Request,
        local: Local,
        on_disk: Option<oneshot::Sender<()>>,
    ) -> Self {
        let named = [&request.spec.image].into_iter().chain(&request.paid_placement.ready_image);
        let images = named.filter_map(|image| images::hold(&context.deps.sandbox, image)).collect();
        let stored = local.sources.files.iter().filter_map(Input::file_id);
        let files = stored.map(|id| context.deps.files.lease(id)).collect();
        Self {
            local,
            changed: watch::Sender::new(()),
            on_disk,
            ended: None,
            search: None,
            checkpoint: None,
            _images: images,
            _files: files,
        }
    }
}
