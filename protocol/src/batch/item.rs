//! The steps of one item, from its start to its end.
//!
//! ```text
//! FindJob ──missing──▶ ClaimKey ──claimed──▶ Prepare ──▶ Submit ──▶ Place
//!    └─found─▶ Follow ─▶ Place   └─taken─▶ Mirror    └──▶ RunWebTask
//! ```
//!
//! An item skips `FindJob` if it has no job yet, and `ClaimKey` if it has no key. After a restart or
//! a postponement it begins again, and each step finds what it had done.

use super::{Batch, Effect, Failure, Run, State};
use crate::credits::Credits;
use crate::hint::Notice;
use crate::ids::{Blake3, JobId};
use crate::job::{ErrorCode, Status};
use crate::submitter::{BatchBudget, Job, Source, Submitter};
use crate::time::Instant;
use crate::units::Bytes;

/// Something that a batch wants done for one item. Each but `Discard` and `Cancel` is answered
/// exactly once, by the event that it names or by [`ItemEvent::Postponed`] or [`ItemEvent::Failed`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Look for this job on disk: [`ItemEvent::JobFound`].
    FindJob(JobId),
    /// Make `key` name this item: [`ItemEvent::KeyClaimed`] once that is on disk. If `may_reuse` and
    /// it names a [reusable](Batch::is_reusable) item of another batch, leave it so:
    /// [`ItemEvent::KeyTaken`]. Claims of one key must not overlap.
    ClaimKey {
        /// The item's key.
        key: Blake3,
        /// False for a retry, which has to run.
        may_reuse: bool,
    },
    /// Report each change of the item at this position of this batch, up to its final state:
    /// [`ItemEvent::Mirrored`].
    Mirror(JobId, usize),
    /// Check the item and list its inputs, under a new id: [`ItemEvent::JobPrepared`],
    /// [`ItemEvent::WebTaskPrepared`] or [`ItemEvent::ComputerIsOff`].
    Prepare,
    /// Drop what was prepared.
    Discard,
    /// Submit the prepared job with this budget, and then follow it.
    Submit(JobId, BatchBudget),
    /// Report [the job's progress](ItemEvent::progress_of), and [`ItemEvent::JobEnded`] once its
    /// verdict is on disk.
    Follow(JobId),
    /// Cancel the job.
    Cancel(JobId),
    /// Run the prepared web task, and save its rows: [`ItemEvent::Placed`].
    RunWebTask(JobId),
    /// Save the rows of a job that has ended, and merge its outputs: [`ItemEvent::Placed`].
    Place {
        /// The job.
        job: JobId,
        /// The item's earlier jobs, whose outputs are to be deleted if this goes well.
        superseded: Vec<JobId>,
    },
}

/// News of one item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ItemEvent {
    /// Whether the job is on disk.
    JobFound(bool),
    /// The key names this item.
    KeyClaimed,
    /// The key names the item at this position of this batch.
    KeyTaken(JobId, usize),
    /// That item is in this state, with this run.
    Mirrored(State, Box<Run>),
    /// A job with this id is ready to be submitted.
    JobPrepared(JobId),
    /// A web task with this id is ready to run.
    WebTaskPrepared(JobId),
    /// Only a computer that is off could run the job, and the caller does not wait for that.
    ComputerIsOff,
    /// The job has this unfinished status.
    Moved(Status),
    /// The job is queued, and every computer that could take it is off.
    Stalled,
    /// The job is queued on a worker. The submitter bounds how many are.
    Prefetched,
    /// The job has its verdict.
    JobEnded(Box<Job>),
    /// The results are in place.
    Placed(Placed),
    /// The answer to [`Effect::Interrupt`].
    Interrupted,
    /// The action cannot be done for now. There is a text if the cause is a full disk.
    Postponed(Option<String>),
    /// The action cannot be done.
    Failed(Failure),
}

/// What an item has left.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Placed {
    /// The size of what stays in the home.
    pub kept: Bytes,
    /// Whether it left files.
    pub has_outputs: bool,
    /// Why they are not where they were asked for.
    pub problem: Option<String>,
    /// What else the person should know.
    pub notes: Vec<Notice>,
}

impl ItemEvent {
    /// How far the job `id` has come, while it has no verdict.
    pub fn progress_of(submitter: &Submitter, now: Instant, id: JobId) -> Option<Self> {
        match submitter.job(id)?.status() {
            Status::Queued if submitter.is_prefetched(id) => Some(Self::Prefetched),
            Status::Queued if submitter.explain(now, id).needs_offline_computer() => {
                Some(Self::Stalled)
            }
            status => (!status.is_final()).then_some(Self::Moved(status)),
        }
    }
}

/// An item that has started and not ended.
#[derive(Debug)]
pub(super) struct Active {
    step: Step,
    /// Whether it waits for the next tick, with no action under way.
    is_paused: bool,
    /// Whether the batch was cancelled after it started.
    is_stopped: bool,
    /// Why it waits for room on a disk, from a postponement until it gets further.
    pub no_room: Option<String>,
}

#[derive(Debug)]
enum Step {
    /// It finds its job, claims its key, or prepares its work.
    Starting,
    Mirroring(JobId, usize),
    /// Its job is prepared, and waits for the earlier items to submit theirs.
    Ready(JobId),
    Following(JobId),
    RunningWebTask,
    Placing(JobId, Box<Ending>),
}

/// How an item ends.
#[derive(Debug, Clone)]
struct Ending {
    state: State,
    error: Option<Failure>,
    notes: Vec<Notice>,
    charged: Credits,
    source: Option<Source>,
}

impl Ending {
    fn new(state: State, error: Option<Failure>) -> Self {
        Self { state, error, notes: Vec::new(), charged: Credits::ZERO, source: None }
    }

    fn of(job: Job) -> Self {
        let status = job.status();
        let (error, mut source) = job.verdict.map_or((None, None), |it| (it.error, it.source));
        let outcome = source.as_mut().and_then(|source| source.outcome.take());
        // A job that the budget kept from starting has cost nothing, so a repeated call may run it.
        let is_left_out = job.taken == 0 && matches!(error, Some((ErrorCode::OverBudget, _)));
        Self {
            state: if is_left_out { State::NotStarted } else { status.into() },
            error: error.map(|(code, message)| Failure::new(code, message)),
            notes: job
                .notes
                .into_iter()
                .chain(outcome.into_iter().flat_map(|it| it.notes).map(Notice::from))
                .collect(),
            charged: job.charged,
            source,
        }
    }
}

impl Batch {
    /// Counts the item as started. It is paused until [`Self::begin`].
    pub(super) fn activate(&mut self, position: usize) {
        let is_stopped = self.record.cancelled;
        let active = Active { step: Step::Starting, is_paused: true, is_stopped, no_room: None };
        self.active.insert(position, active);
        self.unsubmitted.insert(position);
        self.set(position, Some(State::Queued));
    }

    pub(super) fn resume_paused(&mut self) {
        let paused = self.active.iter().filter(|(_, active)| active.is_paused);
        for position in paused.map(|(position, _)| *position).collect::<Vec<_>>() {
            self.begin(position);
        }
    }

    /// Takes the next step of a paused item.
    pub(super) fn begin(&mut self, position: usize) {
        let Some(active) = self.active.get_mut(&position) else { return };
        active.is_paused = false;
        if let Step::Placing(job, _) = active.step {
            return self.place(position, job);
        }
        match self.runs.get(&position).and_then(Run::own_execution) {
            Some(job) => self.act(position, Action::FindJob(job)),
            None => self.claim_key(position),
        }
    }

    pub(super) fn advance(&mut self, position: usize, event: ItemEvent) {
        let Some(active) = self.active.get_mut(&position) else { return };
        let is_stopped = active.is_stopped;
        match (&active.step, event) {
            (_, ItemEvent::Postponed(why)) => self.postpone(position, why),
            (_, ItemEvent::Failed(why)) => {
                self.end(position, Ending::new(State::Failed, Some(why)))
            }

            (Step::Starting, ItemEvent::JobFound(is_found)) => {
                match self.runs.get(&position).and_then(Run::own_execution).filter(|_| is_found) {
                    Some(job) => self.follow(position, job, Action::Follow(job)),
                    None => self.claim_key(position),
                }
            }
            (Step::Starting, ItemEvent::KeyClaimed | ItemEvent::KeyTaken(..)) if is_stopped => {
                self.leave_out(position, None);
            }
            (Step::Starting, ItemEvent::JobPrepared(_) | ItemEvent::WebTaskPrepared(_))
                if is_stopped =>
            {
                self.act(position, Action::Discard);
                self.leave_out(position, None);
            }
            (Step::Starting, ItemEvent::KeyClaimed) => self.act(position, Action::Prepare),
            (Step::Starting, ItemEvent::KeyTaken(batch, theirs)) => {
                self.enter(position, Step::Mirroring(batch, theirs));
                self.act(position, Action::Mirror(batch, theirs));
            }
            (Step::Starting, ItemEvent::JobPrepared(job)) => self.enter(position, Step::Ready(job)),
            (Step::Starting, ItemEvent::WebTaskPrepared(id)) => {
                self.enter(position, Step::RunningWebTask);
                self.update_active_run(position, |run| run.execution = Some(id));
                self.set(position, Some(State::Running));
                self.act(position, Action::RunWebTask(id));
            }
            (Step::Starting, ItemEvent::ComputerIsOff) => {
                let why = "the computer that it names is off; make the same call when that is back";
                self.leave_out(position, Some(Failure::new(ErrorCode::NoComputer, why)));
            }

            (&Step::Mirroring(batch, theirs), ItemEvent::Mirrored(state, run)) => {
                self.mirror(position, (batch, theirs), state, *run);
            }
            (Step::Mirroring(..), ItemEvent::Interrupted) => self.leave_out(position, None),

            (Step::Following(_), ItemEvent::Moved(status)) => {
                self.set(position, Some(status.into()))
            }
            (Step::Following(_), ItemEvent::Stalled) => {
                self.set(position, Some(State::Queued));
                self.queued.remove(&position);
                self.stalled.insert(position);
            }
            (Step::Following(_), ItemEvent::Prefetched) => {
                self.set(position, Some(State::Queued));
                self.queued.remove(&position);
            }
            (&Step::Following(id), ItemEvent::JobEnded(job)) => {
                self.enter(position, Step::Placing(id, Box::new(Ending::of(*job))));
                self.place(position, id);
            }
            (Step::Placing(_, ending), ItemEvent::Placed(placed)) => {
                let ending = Ending::clone(ending);
                self.end_with(position, ending, placed);
            }

            (Step::RunningWebTask, ItemEvent::Placed(placed)) => {
                self.end_with(position, Ending::new(State::Succeeded, None), placed);
            }
            (Step::RunningWebTask, ItemEvent::Interrupted) => {
                self.end(position, Ending::new(State::Cancelled, None));
            }

            // No action of this step has that answer.
            _ => {}
        }
    }

    /// An action that is under way is left to finish, and the item stops at its answer.
    pub(super) fn stop(&mut self, position: usize) {
        let Some(active) = self.active.get_mut(&position) else { return };
        active.is_stopped = true;
        match active.step {
            Step::Ready(_) => {
                self.act(position, Action::Discard);
                self.leave_out(position, None);
            }
            Step::Following(job) => self.act(position, Action::Cancel(job)),
            Step::Starting if active.is_paused => self.begin(position),
            Step::Starting | Step::Mirroring(..) | Step::RunningWebTask | Step::Placing(..) => {}
        }
    }

    pub(super) fn submit_in_order(&mut self) {
        while let Some(&position) = self.unsubmitted.first()
            && let Step::Ready(job) = self.active[&position].step
        {
            self.update_active_run(position, |run| {
                run.execution = Some(job);
                run.jobs.push(job);
            });
            self.follow(position, job, Action::Submit(job, self.budget()));
        }
    }

    /// Goes on with an item that has no job on disk.
    fn claim_key(&mut self, position: usize) {
        if self.active[&position].is_stopped {
            return self.leave_out(position, None);
        }
        let run = self.runs.get(&position);
        let may_reuse = run.is_none_or(|run| !run.is_retry);
        let key = self.items[position].key.filter(|_| run.is_none_or(|run| !run.has_new_inputs));
        let Some(key) = key else { return self.act(position, Action::Prepare) };
        // The run goes first, so that the key is deleted with its batch.
        self.update_active_run(position, |run| {
            run.key = Some(key);
            run.execution = None;
            run.reuses = None;
        });
        self.act(position, Action::ClaimKey { key, may_reuse });
    }

    fn mirror(&mut self, position: usize, owner: (JobId, usize), state: State, theirs: Run) {
        let Run { execution, error, notes, has_outputs, .. } = theirs;
        self.update_active_run(position, |run| {
            run.execution = execution;
            run.reuses = Some(owner);
        });
        if state.is_final() {
            let placed = Placed { has_outputs, notes, ..Placed::default() };
            self.end_with(position, Ending::new(state, error), placed);
        } else {
            self.set(position, Some(state));
        }
    }

    fn follow(&mut self, position: usize, job: JobId, action: Action) {
        self.enter(position, Step::Following(job));
        self.act(position, action);
        if self.active[&position].is_stopped {
            self.act(position, Action::Cancel(job));
        }
    }

    fn place(&mut self, position: usize, job: JobId) {
        let step = &self.active[&position].step;
        let has_succeeded = matches!(step, Step::Placing(_, it) if it.state == State::Succeeded);
        let earlier = self.runs[&position].jobs.iter().filter(|it| **it != job && has_succeeded);
        self.act(position, Action::Place { job, superseded: earlier.copied().collect() });
    }

    /// A full disk or a full queue is not the item's fault, so it tries again at each tick.
    fn postpone(&mut self, position: usize, why: Option<String>) {
        if let Step::Placing(..) = self.active[&position].step {
            self.set(position, Some(State::Collecting));
        } else {
            self.enter(position, Step::Starting);
            self.set(position, Some(State::Queued));
        }
        self.active.entry(position).and_modify(|active| {
            active.is_paused = true;
            active.no_room = why;
        });
    }

    fn enter(&mut self, position: usize, step: Step) {
        if let Step::Starting | Step::Ready(_) = step {
            self.unsubmitted.insert(position);
        } else {
            self.unsubmitted.remove(&position);
        }
        self.active.entry(position).and_modify(|active| {
            active.step = step;
            active.no_room = None;
        });
    }

    /// Ends an item that has no job, at no cost.
    fn leave_out(&mut self, position: usize, why: Option<Failure>) {
        self.runs.entry(position).and_modify(Run::reset);
        self.end(position, Ending::new(State::NotStarted, why));
    }

    fn end(&mut self, position: usize, ending: Ending) {
        self.end_with(position, ending, Placed::default());
    }

    fn end_with(&mut self, position: usize, mut ending: Ending, placed: Placed) {
        if let Some(why) = placed.problem.filter(|_| ending.state == State::Succeeded) {
            ending.state = State::Failed;
            ending.error = Some(Failure::new(ErrorCode::Output, why));
        }
        self.active.remove(&position);
        self.unsubmitted.remove(&position);
        self.set(position, Some(ending.state));
        self.record.charged = self.record.charged + ending.charged;
        self.update_active_run(position, |run| {
            run.state = Some(ending.state);
            run.error = ending.error;
            run.notes = [ending.notes, placed.notes].concat();
            run.source = ending.source;
            run.charged = run.charged + ending.charged;
            run.kept = run.kept + placed.kept;
            run.has_outputs = placed.has_outputs;
        });
    }

    /// Changes and saves a run, and marks it as started in this round.
    fn update_active_run(&mut self, position: usize, change: impl FnOnce(&mut Run)) {
        let round = self.record.round;
        self.update_run(position, |run| {
            run.state = Some(State::Queued);
            run.round = round;
            change(run);
        });
    }

    fn act(&mut self, position: usize, action: Action) {
        self.effects.push(Effect::Item(position, action));
    }
}
