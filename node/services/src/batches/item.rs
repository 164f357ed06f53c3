//! One turn of one item: answer it with an earlier run, or run it, and put its result in place.
//!
//! After a restart the same steps are taken again, and each finds what it had done.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use api::batches::ItemError;
use api::jobs::{Out, Submit};
use api::{Error, ErrorKind, Updates};
use content::transfer::Merge;
use os::{blocking, random};
use protocol::batch::{Event, State};
use protocol::credits::Credits;
use protocol::ids::JobId;
use protocol::job::{ErrorCode, Status};
use protocol::placement::Obstacle;
use protocol::submitter::{MAX_UNFINISHED, Request, Survey};
use protocol::text::printable;
use protocol::units::Bytes;
use store::{Entry, Run};
use tokio_util::sync::CancellationToken;
use webtasks::{Browser, WebRequest};

use super::BatchService;
use super::live::OpenBatch;
use super::work::Work;
use crate::daemon::{JobFolder, JobSnapshot};
use crate::health::check_room;
use crate::history::describe;
use crate::jobs::cannot_record;

/// How often a job is looked at, where no event tells of a change.
const GLANCE: Duration = Duration::from_secs(1);

/// How a turn ended.
struct Ending {
    state: State,
    error: Option<ItemError>,
    notes: Vec<String>,
    charged: Credits,
    kept: Bytes,
    has_outputs: bool,
}

impl Ending {
    fn new(state: State, error: Option<ItemError>) -> Self {
        let (charged, kept) = (Credits::ZERO, Bytes::ZERO);
        Self { state, error, notes: Vec::new(), charged, kept, has_outputs: false }
    }
}

struct ItemRun<'a> {
    service: &'a BatchService,
    live: &'a Arc<OpenBatch>,
    position: usize,
    stop: &'a CancellationToken,
}

impl BatchService {
    pub(super) async fn run_item(
        &self,
        live: &Arc<OpenBatch>,
        position: usize,
        stop: &CancellationToken,
    ) {
        let turn = ItemRun { service: self, live, position, stop };
        let failed = |error: Error| Ending::new(State::Failed, Some(error.into()));
        let Ending { state, error, notes, charged, kept, has_outputs } =
            Box::pin(turn.take_when_there_is_room()).await.unwrap_or_else(failed);
        let mut batch_state = live.lock();
        let round = batch_state.header.round;
        batch_state.stops.remove(&position);
        batch_state.without_room.remove(&position);
        batch_state.line.remove(&position);
        live.amend(&mut batch_state, position, |run| {
            (run.state, run.error, run.notes, run.round) = (Some(state), error, notes, round);
            (run.charged, run.kept) = (run.charged + charged, run.kept + kept);
            run.has_outputs = has_outputs;
        });
        self.feed(live, &mut batch_state, Event::Ended(position, state, charged));
    }
}

impl ItemRun<'_> {
    /// A full disk is no fault of the item's, so its turn starts again until there is room.
    async fn take_when_there_is_room(&self) -> Result<Ending, Error> {
        loop {
            match self.take().await {
                Err(error) if error.code == ErrorKind::DiskFull => {
                    self.tell(Event::Moved(self.position, State::Queued));
                    self.wait_for_room(error.message).await;
                }
                ending => return ending,
            }
        }
    }

    /// Shows why the item waits, and pauses before its next try.
    async fn wait_for_room(&self, why: String) {
        self.live.lock().without_room.insert(self.position, why);
        self.live.touch();
        tokio::time::sleep(GLANCE).await;
    }

    fn has_found_room(&self) {
        self.live.lock().without_room.remove(&self.position);
    }

    async fn take(&self) -> Result<Ending, Error> {
        let Self { service, live, position, .. } = *self;
        let run = live.lock().runs.get(&position).cloned().unwrap_or_default();
        if let Some(job) = run.execution.filter(|_| run.lender.is_none())
            && service.store.query(move |store| store.entry(job)).await?.is_some()
        {
            self.leave_line();
            return self.finish_job(job).await;
        }
        if let Some(lender) = self.lender(&run).await? {
            self.leave_line();
            return Ok(self.borrow(lender).await);
        }
        if self.stop.is_cancelled() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        check_room(&service.home)?;
        self.has_found_room();
        match service.maker(&live.recipe).await?.work(&live.recipe, live.id, position).await? {
            Work::Job(job) => self.run_job(*job).await,
            Work::Web(errand) => {
                self.leave_line();
                self.run_errand(errand).await
            }
        }
    }

    /// The item of another batch that has run under the same key. If none has, this one takes it.
    async fn lender(&self, run: &Run) -> Result<Option<(Arc<OpenBatch>, usize)>, Error> {
        let Self { service, live, position, .. } = *self;
        let key = live.recipe.checked[position].key.filter(|_| !run.has_new_inputs);
        let Some(key) = key else { return Ok(None) };
        let _turn = service.open_batches.keys.lock().await;
        if !run.is_retry
            && let Some((batch, theirs)) =
                service.store.query(move |store| store.keyed(key)).await?
            && batch != live.id
            && let Some(lender) =
                service.open_batches.open(&service.home, &service.store, batch).await?
            && lender.lock().machine.state(theirs) != State::NotStarted
            && !lender.lock().run(theirs).is_some_and(|run| run.has_new_inputs)
        {
            return Ok(Some((lender, theirs)));
        }
        self.amend(|run| (run.key, run.lender) = (Some(key), None));
        service.store.publish_run(key, live.id, position).await;
        Ok(None)
    }

    /// Mirrors the lender's item until that has ended. A cancel ends only the wait.
    async fn borrow(&self, (lender, theirs): (Arc<OpenBatch>, usize)) -> Ending {
        let mut seen = None;
        loop {
            let changed = lender.until(|batch_state| {
                let run = batch_state.run(theirs);
                let now = (batch_state.machine.state(theirs), run.and_then(|run| run.execution));
                (seen != Some(now)).then(|| (now.0, run.cloned().unwrap_or_default()))
            });
            let Some((state, theirs_now)) = self.stop.run_until_cancelled(changed).await else {
                self.amend(Run::reset);
                return Ending::new(State::NotStarted, None);
            };
            let Run { execution, error, notes, has_outputs, .. } = theirs_now;
            seen = Some((state, execution));
            self.amend(|run| (run.execution, run.lender) = (execution, Some((lender.id, theirs))));
            if state.is_final() {
                return Ending { notes, has_outputs, ..Ending::new(state, error) };
            }
            self.tell(Event::Moved(self.position, state));
        }
    }

    async fn run_job(&self, mut job: Submit) -> Result<Ending, Error> {
        let Self { service, live, .. } = *self;
        let shared = &live.recipe.shared.files;
        job.files.retain(|input| !shared.contains(input));
        {
            let header = &live.lock().header;
            job.terms = header.terms.clone().or(job.terms);
            job.shared = (!shared.is_empty()).then_some(header.shared);
            job.overwrite |= header.overwrite;
            job.tag = header.tag.clone().or(job.tag);
        }
        let is_full =
            || service.daemon.get().submitting.inspect(|m, _| m.jobs().len() >= MAX_UNFINISHED);
        while is_full() && !self.stop.is_cancelled() {
            tokio::time::sleep(GLANCE).await;
        }
        if live.recipe.template().is_some_and(|all| all.stdin.is_some()) {
            job.stdin = Some(service.lend_stdin(live.id).map_err(cannot_record)?.into());
        }
        let (unheard, _): (Updates, _) = tokio::sync::mpsc::channel(1);
        let stdin = job.stdin.clone();
        let drafted = service.jobs.draft(job, &unheard).await;
        let mut draft = drafted.inspect_err(|_| drop(stdin.map(std::fs::remove_file)))?;
        if self.stop.is_cancelled() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        if live.recipe.start().is_none() && service.needs_what_is_off(&draft.request) {
            let message = "the computer that it names is off; make the same call when that is back";
            let error =
                ItemError { code: ErrorCode::NoComputer.to_string(), message: message.into() };
            return Ok(Ending::new(State::NotStarted, Some(error)));
        }
        let id = draft.id;
        draft.local.batch = Some(live.id);
        let has_new_inputs = live.lock().run(self.position).is_some_and(|run| run.has_new_inputs);
        if !has_new_inputs {
            let folder = JobFolder::of(&service.home, id);
            service.confirm_inputs(&live.recipe, &draft.local.sources, folder).await?;
        }
        if let Out::Folder(folder) | Out::Allowed(folder) = &mut draft.local.out {
            *folder = Path::new(folder).join(Merge::stage(id)).into();
        }
        let verdict = service.jobs.known_verdict(&mut draft).await?;
        let is_next = live.until(|all| (all.line.first() == Some(&self.position)).then_some(()));
        if self.stop.run_until_cancelled(is_next).await.is_none() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        draft.request.hiring.batch = Some(live.lock().machine.share(live.id));
        self.amend(|run| {
            run.execution = Some(id);
            run.jobs.push(id);
        });
        let on_disk = service.jobs.enqueue(draft, verdict);
        self.leave_line();
        on_disk.inspect_err(|_| self.amend(|run| run.execution = None))?.await;
        self.finish_job(id).await
    }

    /// Lets the items behind this one submit their jobs.
    fn leave_line(&self) {
        self.live.lock().line.remove(&self.position);
        self.live.touch();
    }

    /// Follows a job to its end, keeps its rows, and merges its outputs.
    async fn finish_job(&self, id: JobId) -> Result<Ending, Error> {
        let Self { service, live, position, .. } = *self;
        let snapshot = self.wait_for(id).await?;
        let record = describe::outline(service.daemon.get().mesh.me(), &snapshot);
        self.amend(|run| run.ran_on.clone_from(&record.ran_on));
        let is_over_budget =
            record.error.as_ref().is_some_and(|it| it.code == ErrorCode::OverBudget);
        let state = if is_over_budget && record.attempts == 0 {
            State::NotStarted
        } else {
            record.status.into()
        };
        let error =
            record.error.map(|e| ItemError { code: e.code.to_string(), message: e.message });
        let charged = Credits::from_number(record.charged).unwrap_or_default();
        let notes = record.notes.into_iter().chain(left_behind(&snapshot.entry)).collect();
        let ending = Ending { charged, notes, ..Ending::new(state, error) };
        let has_outputs = snapshot.entry.local.delivered.is_some();
        let mut earlier = live.lock().run(position).map(|run| run.jobs.clone()).unwrap_or_default();
        earlier.retain(|job| *job != id && state == State::Succeeded);
        let moves_files = has_outputs || !earlier.is_empty();
        let placed = loop {
            let turn = if moves_files { Some(live.merging.lock().await) } else { None };
            let (service, batch, entry) = (service.clone(), live.id, snapshot.entry.clone());
            let earlier = earlier.clone();
            let placing = blocking::run(move || {
                let placed = service.place(batch, position, entry)?;
                if placed.problem.is_none() {
                    service.clear_failures(&earlier);
                }
                std::io::Result::Ok(placed)
            });
            match placing.await {
                Ok(placed) => break placed,
                Err(full) => {
                    drop(turn);
                    self.tell(Event::Moved(position, State::Collecting));
                    self.wait_for_room(format!("cannot put an item's results in place: {full}"))
                        .await;
                }
            }
        };
        let ending = Ending { has_outputs, kept: placed.kept, ..ending };
        Ok(match placed.problem.filter(|_| ending.state == State::Succeeded) {
            Some(message) => {
                let error = Some(ItemError { code: ErrorCode::Output.to_string(), message });
                Ending { state: State::Failed, error, ..ending }
            }
            None => ending,
        })
    }

    async fn wait_for(&self, id: JobId) -> Result<JobSnapshot, Error> {
        let (mut told, mut stopped) = (None, false);
        loop {
            let submitting = self.service.daemon.get().submitting;
            if self.stop.is_cancelled() && !std::mem::replace(&mut stopped, true) {
                submitting.cancel(id);
            }
            let Some(mut changes) = submitting.changes(id) else {
                let snapshot = self.service.history.snapshot(id).await?;
                if snapshot.entry.job.status().is_final() {
                    return Ok(snapshot);
                }
                tokio::time::sleep(GLANCE).await;
                continue;
            };
            let news = submitting.inspect(|machine, now| match machine.job(id)?.status() {
                Status::Queued if is_off(&machine.explain(now, id)) => {
                    Some(Event::Stalled(self.position))
                }
                status if status.is_final() => None,
                status => Some(Event::Moved(self.position, status.into())),
            });
            if let Some(news) = news.filter(|news| told.replace(*news) != Some(*news)) {
                self.tell(news);
            }
            tokio::select! {
                _ = tokio::time::timeout(GLANCE, changes.changed()) => {}
                () = self.stop.cancelled(), if !stopped => {}
            }
        }
    }

    async fn run_errand(&self, errand: WebRequest) -> Result<Ending, Error> {
        let (service, id) = (self.service, JobId(random::bytes()));
        let browser = Browser::new(&service.settings.read().web, service.files.clone())?;
        self.amend(|run| run.execution = Some(id));
        self.tell(Event::Moved(self.position, State::Running));
        let Some(harvest) = self.stop.run_until_cancelled(browser.run(errand)).await.transpose()?
        else {
            return Ok(Ending::new(State::Cancelled, None));
        };
        let lines =
            harvest.rows.into_iter().map(|row| format!("{}\n", serde_json::Value::from(row)));
        let (service, batch, text) =
            (self.service.clone(), self.live.id, lines.collect::<String>());
        // An assistant never acknowledges rows, so only the command line's wait to be read.
        let awaits_reader = self.live.recipe.start().is_some() && !text.is_empty();
        let writing = blocking::run(move || {
            if awaits_reader {
                JobFolder::of(&service.home, batch).mark_undelivered()?;
            }
            service.write_rows(batch, id, text.as_bytes())
        });
        let kept = writing.await.map_err(cannot_record)?;
        Ok(Ending { notes: harvest.notes, kept, ..Ending::new(State::Succeeded, None) })
    }

    /// Changes its run, which is from now on under way.
    fn amend(&self, change: impl FnOnce(&mut Run)) {
        let mut batch_state = self.live.lock();
        let round = batch_state.header.round;
        self.live.amend(&mut batch_state, self.position, |run| {
            (run.state, run.round) = (Some(State::Queued), round);
            change(run);
        });
    }

    fn tell(&self, event: Event) {
        self.service.feed(self.live, &mut self.live.lock(), event);
    }
}

impl BatchService {
    fn needs_what_is_off(&self, request: &Request) -> bool {
        let survey = || self.daemon.get().submitting.inspect(|m, now| m.plan(now, request.clone()));
        request.on.is_some() && is_off(&survey())
    }
}

/// One line on the inputs and outputs that were left out. The job's own record lists them.
fn left_behind(Entry { job, local }: &Entry) -> Option<String> {
    let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
    let mut all = local.skipped.iter().chain(outcome.into_iter().flat_map(|it| &it.skipped));
    let first = all.next()?;
    let rest = match all.count() {
        0 => String::new(),
        more => format!(", and {more} more that `pitchin job {}` lists", job.id),
    };
    Some(printable(&format!("left behind {} ({}){rest}", first.path, first.reason)))
}

/// Whether only computers that are off could run the job.
fn is_off(survey: &Survey) -> bool {
    let mut passing = survey.obstacles.iter().filter(|(_, obstacle)| !obstacle.is_lasting());
    !survey.is_hopeless() && survey.best.is_none() && passing.all(|(_, o)| *o == Obstacle::Offline)
}
