//! Carries out the actions that a batch asks for on behalf of one item.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use api::batches::ItemError;
use api::jobs::{Out, Submit};
use api::{Error, ErrorKind, Updates};
use content::transfer::Merge;
use os::{blocking, random};
use protocol::batch::{Action, Event, Failure, ItemEvent, Placed};
use protocol::ids::{Blake3, JobId};
use protocol::submitter::{MAX_UNFINISHED, Request, Verdict};
use store::Entry;
use tokio_util::sync::CancellationToken;
use webtasks::{Browser, WebRequest};

use super::BatchService;
use super::loaded::{BatchState, OpenBatch, Prepared};
use super::work::Work;
use crate::daemon::JobFolder;
use crate::health::check_room;
use crate::jobs::{Draft, cannot_record, setup_files};

/// How often a job is polled, since no event says that its computers have gone off.
const POLL_EVERY: Duration = Duration::from_secs(1);

/// The answer to an [`Action`].
type Answer = Result<ItemEvent, Error>;

/// One item of a batch.
#[derive(Clone)]
pub(super) struct ItemDriver {
    pub service: Arc<BatchService>,
    pub batch: Arc<OpenBatch>,
    pub position: usize,
}

impl ItemDriver {
    /// Starts `action`. The caller holds the batch's lock, so jobs are submitted and cancelled in
    /// the order in which the batch asked.
    pub fn start(self, batch_state: &mut BatchState, action: Action) {
        let (item, interrupt) = (self.clone(), batch_state.interrupt.clone());
        let prepared = batch_state.prepared.remove(&self.position);
        match (action, prepared) {
            (Action::FindJob(job), _) => self.answer_with(item.find_job(job)),
            (Action::ClaimKey { key, may_reuse }, _) => {
                self.answer_with(item.claim_key(key, may_reuse));
            }
            (Action::Mirror(batch, theirs), _) => {
                self.answer_with(item.mirror(batch, theirs, interrupt));
            }
            (Action::Prepare, _) => self.answer_with(item.prepare()),
            (Action::Discard, _) => {}
            (Action::Submit(job, budget), Some(Prepared::Job(mut draft, verdict))) => {
                draft.request.paid_placement.batch = Some(budget);
                match self.service.jobs.enqueue(*draft, verdict.map(|verdict| *verdict)) {
                    Ok(_) => self.answer_with(item.follow(job)),
                    Err(_queue_is_full) => {
                        self.answer_with(async { Ok(ItemEvent::Postponed(None)) })
                    }
                }
            }
            (Action::Follow(job), _) => self.answer_with(item.follow(job)),
            (Action::Cancel(job), _) => self.service.daemon.get().submitting.cancel(job),
            (Action::RunWebTask(id), Some(Prepared::WebTask(request))) => {
                self.answer_with(item.run_web_task(id, *request, interrupt));
            }
            (Action::Place { job, superseded }, prepared) => {
                let entry = match prepared {
                    Some(Prepared::Results(entry)) => Some(entry),
                    _ => None,
                };
                self.answer_with(item.place(job, entry, superseded));
            }
            (Action::Submit(..) | Action::RunWebTask(_), _) => {
                unreachable!("a batch starts only the work that was prepared")
            }
        }
    }

    fn answer_with(self, answer: impl Future<Output = Answer> + Send + 'static) {
        let (background, answer) = (self.service.background.clone(), Box::pin(answer));
        background.spawn(async move {
            self.tell(answer.await.unwrap_or_else(|error| match error.code {
                ErrorKind::DiskFull => ItemEvent::Postponed(Some(error.message)),
                _ => {
                    let ItemError { code, message, hint } = error.into();
                    ItemEvent::Failed(Failure { code, message, hint })
                }
            }));
        });
    }

    fn tell(&self, event: ItemEvent) {
        self.service.feed(&self.batch, &mut self.batch.lock(), Event::Item(self.position, event));
    }

    async fn find_job(self, job: JobId) -> Answer {
        let entry = self.service.store.query(move |store| store.entry(job)).await?;
        Ok(ItemEvent::JobFound(entry.is_some()))
    }

    async fn claim_key(self, key: Blake3, may_reuse: bool) -> Answer {
        let Self { service, batch, position } = &self;
        let _key_lock = service.jobs.key_locks.lock(key).await;
        if may_reuse
            && let Some((other, theirs)) =
                service.store.query(move |store| store.keyed(key)).await?
            && other != batch.id
            && let Some(owner) =
                service.open_batches.open(&service.home, &service.store, other).await?
            && owner.lock().machine.is_reusable(theirs)
        {
            return Ok(ItemEvent::KeyTaken(other, theirs));
        }
        service.store.publish_run(key, batch.id, *position).await;
        Ok(ItemEvent::KeyClaimed)
    }

    async fn mirror(self, batch: JobId, theirs: usize, interrupt: CancellationToken) -> Answer {
        let BatchService { open_batches, home, store, .. } = &*self.service;
        let Some(owner) = open_batches.open(home, store, batch).await? else {
            // It has just been removed, and its key with it.
            return Ok(ItemEvent::Postponed(None));
        };
        let mut seen = None;
        loop {
            let changed = owner.until(|BatchState { machine, .. }| {
                let (state, run) = (machine.state(theirs), machine.run(theirs));
                let now = Some((state, run.and_then(|run| run.execution)));
                let is_new = std::mem::replace(&mut seen, now) != now;
                is_new.then(|| (state, Box::new(run.cloned().unwrap_or_default())))
            });
            match interrupt.run_until_cancelled(changed).await {
                None => return Ok(ItemEvent::Interrupted),
                Some((state, run)) if state.is_final() => {
                    return Ok(ItemEvent::Mirrored(state, run));
                }
                Some((state, run)) => self.tell(ItemEvent::Mirrored(state, run)),
            }
        }
    }

    async fn prepare(self) -> Answer {
        let Self { service, batch, position } = &self;
        check_room(&service.home)?;
        let work_factory = service.work_factory(&batch.spec).await?;
        let (prepared, event) = match work_factory.work(&batch.spec, batch.id, *position).await? {
            Work::Web(request) => {
                let id = JobId(random::bytes());
                (Prepared::WebTask(Box::new(request)), ItemEvent::WebTaskPrepared(id))
            }
            Work::Job(_) if service.is_queue_full() => return Ok(ItemEvent::Postponed(None)),
            Work::Job(job) => {
                let mut draft = self.draft(*job).await?;
                // An assistant's call must come to an end, and can be made again later.
                if batch.spec.is_assistants() && service.names_offline_computer(&draft.request) {
                    return Ok(ItemEvent::ComputerIsOff);
                }
                let (id, verdict) = (draft.id, self.complete(&mut draft).await?);
                (Prepared::Job(Box::new(draft), verdict.map(Box::new)), ItemEvent::JobPrepared(id))
            }
        };
        batch.lock().prepared.insert(*position, prepared);
        Ok(event)
    }

    /// Checks the item's job as any other, with what the batch and its retries add to it.
    async fn draft(&self, mut job: Submit) -> Result<Draft, Error> {
        let Self { service, batch, .. } = self;
        let shared = &batch.spec.shared.files;
        job.files.retain(|input| !shared.contains(input));
        // A shared file's folder may have been marked since the batch was admitted.
        job.mine = batch.spec.mine || service.has_mine(&batch.spec, shared.clone()).await?;
        {
            let header = &batch.lock().header;
            job.terms = header.terms.clone().or(job.terms);
            job.shared = (!shared.is_empty()).then_some(header.shared);
            job.overwrite |= header.overwrite;
            job.tag = header.tag.clone().or(job.tag);
        }
        if batch.spec.rerun.is_some() || batch.lock().header.round > 0 {
            job.setup_files = setup_files::rehash(job.setup_files, &batch.spec.shared).await?;
        }
        if batch.spec.template().is_some_and(|all| all.stdin.is_some()) {
            job.stdin = Some(service.link_stdin(batch.id).map_err(cannot_record)?.into());
        }
        let (unheard, _): (Updates, _) = tokio::sync::mpsc::channel(1);
        let stdin = job.stdin.clone();
        let drafted = service.jobs.draft(job, &unheard).await;
        drafted.inspect_err(|_| drop(stdin.map(std::fs::remove_file)))
    }

    /// Ties `draft` to the batch, and returns the result cache's answer to it.
    async fn complete(&self, draft: &mut Draft) -> Result<Option<Verdict>, Error> {
        let Self { service, batch, position } = self;
        draft.local.batch = Some(batch.id);
        // Thousands of copies would push everything else out of the store.
        draft.local.skips_store = batch.spec.is_each();
        draft.must_run = batch.spec.rerun.is_some();
        if !batch.lock().machine.run(*position).is_some_and(|run| run.has_new_inputs) {
            let folder = JobFolder::of(&service.home, draft.id);
            service.confirm_inputs(&batch.spec, &draft.local.sources, folder).await?;
        }
        if let Out::Folder(folder) | Out::Allowed(folder) = &mut draft.local.out {
            *folder = Path::new(folder).join(Merge::stage(draft.id)).into();
        }
        let started = batch.lock().started();
        service.jobs.known_verdict(draft, started).await
    }

    async fn follow(self, id: JobId) -> Answer {
        let mut told = None;
        let mut ended = self.service.daemon.get().submitting.final_entry(id);
        loop {
            let submitting = self.service.daemon.get().submitting;
            let Some(mut changes) = submitting.changes(id) else {
                if let Some(entry) = ended.take().and_then(|mut ended| ended.try_recv().ok()) {
                    let job = Box::new(entry.job.clone());
                    self.batch.lock().prepared.insert(self.position, Prepared::Results(entry));
                    return Ok(ItemEvent::JobEnded(job));
                }
                let job = self.service.history.snapshot(id).await?.entry.job;
                if job.status().is_final() {
                    return Ok(ItemEvent::JobEnded(Box::new(job)));
                }
                tokio::time::sleep(POLL_EVERY).await;
                continue;
            };
            let progress = submitting.inspect(|it, now| ItemEvent::progress_of(it, now, id));
            if let Some(progress) = progress.filter(|it| told.as_ref() != Some(it)) {
                told = Some(progress.clone());
                self.tell(progress);
            }
            tokio::time::timeout(POLL_EVERY, changes.changed()).await.ok();
        }
    }

    async fn place(self, job: JobId, entry: Option<Box<Entry>>, superseded: Vec<JobId>) -> Answer {
        let Self { service, batch, position } = self;
        let entry = match entry {
            Some(entry) => *entry,
            None => service.history.snapshot(job).await?.entry,
        };
        let moves_files = entry.local.delivered.is_some() || !superseded.is_empty();
        let _merging = if moves_files { Some(batch.merging.lock().await) } else { None };
        let (id, may_block) = (batch.id, moves_files || matches!(entry.local.out, Out::Store(_)));
        let place = move || {
            let placed = service.place(id, position, entry)?;
            if placed.problem.is_none() {
                service.clear_failures(&superseded);
            }
            std::io::Result::Ok(placed)
        };
        let placed = if may_block { blocking::run(place).await } else { place() };
        Ok(placed.map_or_else(
            |full| {
                ItemEvent::Postponed(Some(format!("cannot put an item's results in place: {full}")))
            },
            ItemEvent::Placed,
        ))
    }

    async fn run_web_task(
        self,
        id: JobId,
        request: WebRequest,
        interrupt: CancellationToken,
    ) -> Answer {
        let Self { service, batch, .. } = self;
        let browser = Browser::new(&service.settings.read().web, service.files.clone())?;
        let Some(found) = interrupt.run_until_cancelled(browser.run(request)).await.transpose()?
        else {
            return Ok(ItemEvent::Interrupted);
        };
        let lines = found.rows.into_iter().map(|row| format!("{}\n", serde_json::Value::from(row)));
        let text: String = lines.collect();
        // An assistant never acknowledges rows, so only the command line's wait to be read.
        let awaits_reader = batch.spec.start().is_some() && !text.is_empty();
        let writing = blocking::run(move || {
            if awaits_reader {
                JobFolder::of(&service.home, batch.id).mark_undelivered()?;
            }
            service.write_rows(batch.id, id, text.as_bytes())
        });
        let kept = writing.await.map_err(cannot_record)?;
        let notes = found.notes.into_iter().map(Into::into).collect();
        Ok(ItemEvent::Placed(Placed { kept, notes, ..Placed::default() }))
    }
}

impl BatchService {
    fn is_queue_full(&self) -> bool {
        self.daemon.get().submitting.inspect(|machine, _| machine.jobs().len() >= MAX_UNFINISHED)
    }

    fn names_offline_computer(&self, request: &Request) -> bool {
        let survey = || self.daemon.get().submitting.inspect(|m, now| m.plan(now, request.clone()));
        request.on.is_some() && survey().needs_offline_computer()
    }
}
