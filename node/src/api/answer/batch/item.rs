//! One turn of one item: answer it with an earlier run, or run it, and put its result in place.
//!
//! After a restart the same steps are taken again, and each finds what it had done.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use protocol::batch::{Event, State};
use protocol::credits::Credits;
use protocol::ids::JobId;
use protocol::job::{ErrorCode, Status};
use protocol::placement::Obstacle;
use protocol::submitter::{MAX_UNFINISHED, Request, Survey};
use protocol::text::printable;
use protocol::units::Bytes;
use tokio_util::sync::CancellationToken;

use super::work::Work;
use crate::api::answer::submit::cannot_record;
use crate::api::answer::{Api, describe};
use crate::api::batches::ItemError;
use crate::api::jobs::{Out, Submit};
use crate::api::{Error, Updates};
use crate::batches::Live;
use crate::browse::{Browser, Errand};
use crate::daemon::Sight;
use crate::store::{Entry, Run};
use crate::transfer::Merge;
use crate::{blocking, random};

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

struct Turn<'a> {
    api: &'a Api,
    live: &'a Arc<Live>,
    position: usize,
    stop: &'a CancellationToken,
}

impl Api {
    pub(super) async fn carry_out(
        &self,
        live: &Arc<Live>,
        position: usize,
        stop: &CancellationToken,
    ) {
        let turn = Turn { api: self, live, position, stop };
        let failed = |error: Error| Ending::new(State::Failed, Some(error.into()));
        let Ending { state, error, notes, charged, kept, has_outputs } =
            Box::pin(turn.take()).await.unwrap_or_else(failed);
        let mut standing = live.lock();
        let round = standing.header.round;
        standing.stops.remove(&position);
        standing.line.remove(&position);
        live.amend(&mut standing, position, |run| {
            (run.state, run.error, run.notes, run.round) = (Some(state), error, notes, round);
            (run.charged, run.kept) = (run.charged + charged, run.kept + kept);
            run.has_outputs = has_outputs;
        });
        self.feed(live, &mut standing, Event::Ended(position, state, charged));
    }
}

impl Turn<'_> {
    async fn take(&self) -> Result<Ending, Error> {
        let Self { api, live, position, .. } = *self;
        let run = live.lock().runs.get(&position).cloned().unwrap_or_default();
        if let Some(job) = run.execution.filter(|_| run.lender.is_none())
            && api.read(move |store| store.entry(job)).await?.is_some()
        {
            self.leave_line();
            return self.see_through(job).await;
        }
        if let Some(lender) = self.lender(&run).await? {
            self.leave_line();
            return Ok(self.borrow(lender).await);
        }
        if self.stop.is_cancelled() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        match api.maker(&live.recipe).await?.work(&live.recipe, live.id, position).await? {
            Work::Job(job) => self.run_job(*job).await,
            Work::Web(errand) => {
                self.leave_line();
                self.run_errand(errand).await
            }
        }
    }

    /// The item of another batch that has run under the same key. If none has, this one takes it.
    async fn lender(&self, run: &Run) -> Result<Option<(Arc<Live>, usize)>, Error> {
        let Self { api, live, position, .. } = *self;
        let Some(key) = live.recipe.checked[position].key else { return Ok(None) };
        let _turn = api.base.batches.keys.lock().await;
        if !run.is_retry
            && let Some((batch, theirs)) = api.read(move |store| store.keyed(key)).await?
            && batch != live.id
            && let Some(lender) = api.base.batches.open(&api.base, batch).await?
            && lender.lock().machine.state(theirs) != State::NotStarted
        {
            return Ok(Some((lender, theirs)));
        }
        self.amend(|run| (run.key, run.lender) = (Some(key), None));
        api.base.store.publish_run(key, live.id, position).await;
        Ok(None)
    }

    /// Mirrors the lender's item until that has ended. A cancel ends only the wait.
    async fn borrow(&self, (lender, theirs): (Arc<Live>, usize)) -> Ending {
        let mut seen = None;
        loop {
            let changed = lender.until(|standing| {
                let run = standing.run(theirs);
                let now = (standing.machine.state(theirs), run.and_then(|run| run.execution));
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
        let Self { api, live, .. } = *self;
        let shared = &live.recipe.shared.files;
        job.files.retain(|input| !shared.contains(input));
        {
            let header = &live.lock().header;
            job.terms = header.terms.clone().or(job.terms);
            job.shared = (!shared.is_empty()).then_some(header.shared);
            job.overwrite |= header.overwrite;
            job.tag = header.tag.clone().or(job.tag);
        }
        let is_full = || api.daemon().submitting.inspect(|m, _| m.jobs().len() >= MAX_UNFINISHED);
        while is_full() && !self.stop.is_cancelled() {
            tokio::time::sleep(GLANCE).await;
        }
        if live.recipe.template().is_some_and(|all| all.stdin.is_some()) {
            job.stdin = Some(api.lend_stdin(live.id).map_err(cannot_record)?.into());
        }
        let (unheard, _): (Updates, _) = tokio::sync::mpsc::channel(1);
        let mut draft = api.draft(job, &unheard).await?;
        if self.stop.is_cancelled() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        if live.recipe.start().is_none() && api.needs_what_is_off(&draft.request) {
            let message = "the computer that it names is off; make the same call when that is back";
            let error =
                ItemError { code: ErrorCode::NoComputer.to_string(), message: message.into() };
            return Ok(Ending::new(State::NotStarted, Some(error)));
        }
        let id = draft.id;
        draft.local.batch = Some(live.id);
        if let Out::Folder(folder) | Out::Allowed(folder) = &mut draft.local.out {
            *folder = Path::new(folder).join(Merge::stage(id)).into();
        }
        let verdict = api.known_verdict(&mut draft).await?;
        let is_next = live.until(|all| (all.line.first() == Some(&self.position)).then_some(()));
        if self.stop.run_until_cancelled(is_next).await.is_none() {
            return Ok(Ending::new(State::NotStarted, None));
        }
        draft.request.hiring.batch = Some(live.lock().machine.share(live.id));
        self.amend(|run| {
            run.execution = Some(id);
            run.jobs.push(id);
        });
        let on_disk = api.hand_in(draft, verdict);
        self.leave_line();
        on_disk.inspect_err(|_| self.amend(|run| run.execution = None))?.await;
        self.see_through(id).await
    }

    /// Lets the items behind this one submit their jobs.
    fn leave_line(&self) {
        self.live.lock().line.remove(&self.position);
        self.live.touch();
    }

    /// Follows a job to its end, keeps its rows, and merges its outputs.
    async fn see_through(&self, id: JobId) -> Result<Ending, Error> {
        let Self { api, live, position, .. } = *self;
        let sight = self.wait_for(id).await?;
        let record = describe::outline(api.daemon().mesh.me(), &sight);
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
        let notes = record.notes.into_iter().chain(left_behind(&sight.entry)).collect();
        let ending = Ending { charged, notes, ..Ending::new(state, error) };
        let has_outputs = sight.entry.local.delivered.is_some();
        let mut earlier = live.lock().run(position).map(|run| run.jobs.clone()).unwrap_or_default();
        earlier.retain(|job| *job != id && state == State::Succeeded);
        let moves_files = has_outputs || !earlier.is_empty();
        let _turn = if moves_files { Some(live.merging.lock().await) } else { None };
        let (api, batch) = (api.clone(), live.id);
        let placing = blocking::run(move || {
            let placed = api.place(batch, position, sight.entry);
            if placed.problem.is_none() {
                api.clear_failures(&earlier);
            }
            placed
        });
        let placed = placing.await;
        let ending = Ending { has_outputs, kept: placed.kept, ..ending };
        Ok(match placed.problem.filter(|_| ending.state == State::Succeeded) {
            Some(message) => {
                let error = Some(ItemError { code: ErrorCode::Output.to_string(), message });
                Ending { state: State::Failed, error, ..ending }
            }
            None => ending,
        })
    }

    async fn wait_for(&self, id: JobId) -> Result<Sight, Error> {
        let (mut told, mut stopped) = (None, false);
        loop {
            let submitting = self.api.daemon().submitting;
            if self.stop.is_cancelled() && !std::mem::replace(&mut stopped, true) {
                submitting.cancel(id);
            }
            let Some(mut changes) = submitting.changes(id) else {
                let sight = self.api.sight(id).await?;
                if sight.entry.job.status().is_final() {
                    return Ok(sight);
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

    async fn run_errand(&self, errand: Errand) -> Result<Ending, Error> {
        let (base, id) = (&self.api.base, JobId(random::bytes()));
        let browser = Browser::new(&base.settings.read().web, base.files.clone())?;
        self.amend(|run| run.execution = Some(id));
        self.tell(Event::Moved(self.position, State::Running));
        let Some(harvest) = self.stop.run_until_cancelled(browser.run(errand)).await.transpose()?
        else {
            return Ok(Ending::new(State::Cancelled, None));
        };
        let lines =
            harvest.rows.into_iter().map(|row| format!("{}\n", serde_json::Value::from(row)));
        let (api, batch, text) = (self.api.clone(), self.live.id, lines.collect::<String>());
        let kept = blocking::run(move || api.write_rows(batch, id, text.as_bytes())).await;
        let kept = kept.map_err(cannot_record)?;
        Ok(Ending { notes: harvest.notes, kept, ..Ending::new(State::Succeeded, None) })
    }

    /// Changes its run, which is from now on under way.
    fn amend(&self, change: impl FnOnce(&mut Run)) {
        let mut standing = self.live.lock();
        let round = standing.header.round;
        self.live.amend(&mut standing, self.position, |run| {
            (run.state, run.round) = (Some(State::Queued), round);
            change(run);
        });
    }

    fn tell(&self, event: Event) {
        self.api.feed(self.live, &mut self.live.lock(), event);
    }
}

impl Api {
    fn needs_what_is_off(&self, request: &Request) -> bool {
        let survey = || self.daemon().submitting.inspect(|m, now| m.plan(now, request.clone()));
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
