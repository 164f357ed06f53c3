//! A batch from its start to its end: which items start and when, and the steps of each.
//!
//! Items start in input order, a few ahead of the free cores: the queue then stays short for other
//! jobs, and an event costs the same in a batch of any size. Identical items share one run.
//!
//! A driver carries out the effects in order, and its writes reach the disk in that order, on the
//! same disk as the submitter's. So an item's [`Run`] is saved no later than its job, and a restart
//! finds every job again.

mod item;
mod key;
mod record;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroU32;

use self::item::Active;
pub use self::item::{Action, ItemEvent, Placed};
pub use self::key::{KeyError, Scope, originals};
pub use self::record::{Bounds, Failure, Item, Record, Run};
pub use self::state::{Counts, State};
use crate::ids::JobId;
use crate::job::{ErrorCode, Status};
use crate::submitter::BatchBudget;

/// The most items in a batch.
pub const MAX_ITEMS: usize = 100_000;
/// The most that run at once, whatever is free or stated.
pub const MAX_AT_ONCE: usize = 2_000;
/// The most paid runs at once, unless a concurrency is stated.
const PAID_AT_ONCE: u32 = 5;
/// How many items may wait for a computer that is off before they hold up the others.
const MAX_STALLED: usize = 100;

/// Something that happened to a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// About a second has passed. Nothing starts or resumes before the first tick.
    Tick {
        /// How many cores are online.
        cores: usize,
    },
    /// News of the item at this position.
    Item(usize, ItemEvent),
    /// This job succeeded on a hand-over's holder, but the origin could not put its outputs where
    /// they were asked for. The text says why.
    Misplaced(JobId, String),
    /// The person wants it stopped. A second time, they do not want to wait for its jobs' results.
    Cancel,
    /// The same call was made again, with these bounds: the items that did not start are queued.
    Resume(Bounds),
    /// The items that did not succeed are queued again, with these bounds. The map says for some of
    /// them whether their input files have changed since the batch started.
    Retry(Bounds, BTreeMap<usize, bool>),
    /// The batch [is idle](Batch::is_idle) and its shared inputs are released, so it may end.
    Released,
    /// [`Effect::Save`] of this revision is on disk.
    Saved(u64),
}

/// Something that a batch wants done, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Save this revision of the batch's record: [`Event::Saved`].
    Save(u64, Record),
    /// Save the run of the item at this position. Nothing waits for it.
    SaveRun(usize, Box<Run>),
    /// Do this for the item at this position.
    Item(usize, Action),
    /// Interrupt every [`Action::Mirror`] and [`Action::RunWebTask`] that is under way.
    Interrupt,
}

#[derive(Debug)]
pub struct Batch {
    id: JobId,
    record: Record,
    revision: u64,
    /// The latest revision that is known to be on disk.
    saved: u64,
    /// Whether a final status is on disk.
    has_ended: bool,
    items: Vec<Item>,
    /// `None` for an item that is pending.
    states: Vec<Option<State>>,
    /// How many positions each item answers at.
    weights: Vec<u32>,
    runs: BTreeMap<usize, Run>,
    /// The items that have not started, in order.
    pending: VecDeque<usize>,
    /// The items that have started and not ended.
    active: BTreeMap<usize, Active>,
    /// Those of them that wait here for a computer that is online.
    queued: BTreeSet<usize>,
    /// Those that wait for a computer that is off.
    stalled: BTreeSet<usize>,
    /// Those that may yet submit a job. They do so in input order, which decides who gets the last
    /// of a budget.
    unsubmitted: BTreeSet<usize>,
    /// How many items may be queued.
    window: usize,
    effects: Vec<Effect>,
}

impl Batch {
    /// The batch `id` as it was on disk. A new one has [`Record::new`] and no runs.
    pub fn new(id: JobId, record: Record, items: Vec<Item>, runs: BTreeMap<usize, Run>) -> Self {
        let mut weights = vec![0; items.len()];
        for (position, item) in items.iter().enumerate() {
            weights[item.same_as.unwrap_or(position)] += 1;
        }
        let counts = items.iter().map(|_| State::Queued).collect();
        let charged = runs.values().map(|run| run.charged).sum();
        let mut batch = Self {
            id,
            record: Record { counts, charged, ..record },
            revision: 0,
            saved: 0,
            has_ended: record.status.is_final(),
            states: vec![None; items.len()],
            items,
            weights,
            runs,
            pending: VecDeque::new(),
            active: BTreeMap::new(),
            queued: BTreeSet::new(),
            stalled: BTreeSet::new(),
            unsubmitted: BTreeSet::new(),
            window: 0,
            effects: Vec::new(),
        };
        for position in batch.distinct() {
            match batch.runs.get(&position).and_then(|run| run.state) {
                _ if batch.items[position].is_refused => batch.set(position, Some(State::Refused)),
                Some(state) if state.is_final() => batch.set(position, Some(state)),
                Some(_) => batch.activate(position),
                None if record.cancelled => batch.set(position, Some(State::NotStarted)),
                None => batch.pending.push_back(position),
            }
        }
        batch
    }

    /// Takes one event, and says what to do about it.
    pub fn handle(&mut self, event: Event) -> Vec<Effect> {
        match event {
            Event::Tick { cores } => {
                self.window = cores.max(2);
                self.resume_paused();
            }
            Event::Item(position, event) => self.advance(position, event),
            Event::Misplaced(job, why) => self.fail_misplaced(job, why),
            Event::Cancel if !self.is_idle() => self.cancel(),
            Event::Resume(bounds) => {
                self.record.bounds = bounds;
                self.requeue(|state| state == State::NotStarted);
            }
            Event::Retry(bounds, changes) => self.retry(bounds, changes),
            Event::Released if self.is_idle() && !self.record.status.is_final() => {
                self.record.status = self.final_status();
                self.save();
            }
            Event::Cancel | Event::Released => {}
            Event::Saved(revision) => {
                self.saved = self.saved.max(revision);
                self.has_ended |= self.is_saved() && self.record.status.is_final();
            }
        }
        self.submit_in_order();
        self.start_what_fits();
        std::mem::take(&mut self.effects)
    }

    /// The status to show. It is final only once that is on disk.
    pub fn status(&self) -> Status {
        let counts = self.record.counts;
        let is_untouched = counts.of(State::Queued) + counts.of(State::Refused) == counts.total();
        if self.has_ended {
            self.record.status
        } else if is_untouched && !self.is_idle() {
            Status::Queued
        } else {
            Status::Running
        }
    }

    /// Its record as it would be saved now.
    pub fn record(&self) -> Record {
        self.record
    }

    /// Whether every item has ended.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.active.is_empty()
    }

    /// Whether every [`Effect::Save`] so far is on disk.
    pub fn is_saved(&self) -> bool {
        self.saved == self.revision
    }

    /// The state at `position`. An item that is pending is queued.
    pub fn state(&self, position: usize) -> State {
        self.states[self.original(position)].unwrap_or(State::Queued)
    }

    /// The run that answers at `position`, if there has been one.
    pub fn run(&self, position: usize) -> Option<&Run> {
        self.runs.get(&self.original(position))
    }

    /// Every run, by its item's position.
    pub fn runs(&self) -> &BTreeMap<usize, Run> {
        &self.runs
    }

    /// The items that have started and not ended.
    pub fn active(&self) -> impl ExactSizeIterator<Item = usize> {
        self.active.keys().copied()
    }

    /// Those of them that wait for room on a disk of this computer, each with the cause.
    pub fn without_room(&self) -> impl Iterator<Item = (usize, &str)> {
        self.active.iter().filter_map(|(position, it)| Some((*position, it.no_room.as_deref()?)))
    }

    /// Whether the item at `position` answers for the items of other batches that have its key.
    pub fn is_reusable(&self, position: usize) -> bool {
        self.state(position) != State::NotStarted
            && self.run(position).is_none_or(|run| !run.has_new_inputs)
    }

    /// What the next job may spend. The submitter holds each job to that, since only it knows which
    /// of them leave the keyring.
    fn budget(&self) -> BatchBudget {
        let Bounds { concurrency, max_cost } = self.record.bounds;
        let at_once = concurrency.map_or(PAID_AT_ONCE, NonZeroU32::get);
        BatchBudget { id: self.id, max_cost, paid: self.record.charged, at_once }
    }

    fn final_status(&self) -> Status {
        let Record { counts, cancelled, .. } = self.record;
        if counts.of(State::Succeeded) == counts.total() {
            Status::Succeeded
        } else if cancelled {
            Status::Cancelled
        } else {
            Status::Failed
        }
    }

    fn start_what_fits(&mut self) {
        let stated = self.record.bounds.concurrency.map(|most| most.get() as usize);
        while let Some(&position) = self.pending.front()
            && self.active.len() < stated.unwrap_or(MAX_AT_ONCE).min(MAX_AT_ONCE)
            && self.queued.len() + self.stalled.len().saturating_sub(MAX_STALLED) < self.window
        {
            self.pending.pop_front();
            self.activate(position);
            self.begin(position);
        }
    }

    fn cancel(&mut self) {
        self.record.cancelled = true;
        // The record goes first, so that a restart cannot replace the cancelled jobs with new ones.
        self.save();
        for position in std::mem::take(&mut self.pending) {
            self.set(position, Some(State::NotStarted));
        }
        for position in self.active().collect::<Vec<_>>() {
            self.stop(position);
        }
        self.effects.push(Effect::Interrupt);
    }

    fn retry(&mut self, bounds: Bounds, changes: BTreeMap<usize, bool>) {
        for (position, has_changed) in changes {
            if self.run(position).is_some_and(|run| run.has_new_inputs) != has_changed {
                self.update_run(position, |run| run.has_new_inputs = has_changed);
            }
        }
        self.record.bounds = bounds;
        self.record.round += 1;
        self.requeue(State::is_worth_a_retry);
    }

    /// Queues the ended items whose states are `wanted`.
    fn requeue(&mut self, wanted: impl Fn(State) -> bool) {
        let mut positions = self.distinct();
        positions.retain(|position| self.states[*position].is_some_and(&wanted));
        if !positions.is_empty() {
            self.record.status = Status::Running;
            self.record.cancelled = false;
            self.has_ended = false;
            // The record goes first, so that a crash cannot leave pending items in an ended batch.
            self.save();
        }
        for position in positions {
            self.set(position, None);
            self.pending.push_back(position);
            if self.runs.contains_key(&position) {
                self.update_run(position, Run::reset);
            }
        }
        self.pending.make_contiguous().sort_unstable();
        // Once this is on disk, so are the runs, and the call may be answered.
        self.save();
    }

    fn fail_misplaced(&mut self, job: JobId, why: String) {
        let is_its = |run: &Run| run.execution == Some(job) && run.state == Some(State::Succeeded);
        let Some((&position, _)) = self.runs.iter().find(|(_, run)| is_its(run)) else { return };
        self.set(position, Some(State::Failed));
        self.update_run(position, |run| {
            run.state = Some(State::Failed);
            run.error = Some(Failure::new(ErrorCode::Output, why));
        });
        if self.record.status.is_final() {
            self.record.status = self.final_status();
        }
        self.save();
    }

    fn save(&mut self) {
        self.revision += 1;
        self.effects.push(Effect::Save(self.revision, self.record));
    }

    /// Every change to a run goes through here, which saves it.
    fn update_run(&mut self, position: usize, change: impl FnOnce(&mut Run)) {
        let run = self.runs.entry(position).or_default();
        change(run);
        self.effects.push(Effect::SaveRun(position, Box::new(run.clone())));
    }

    /// Every change of state goes through here, which keeps the counts true.
    fn set(&mut self, position: usize, state: Option<State>) {
        self.record.counts.remove(self.state(position), self.weights[position]);
        self.states[position] = state;
        self.record.counts.add(self.state(position), self.weights[position]);
        self.stalled.remove(&position);
        if state == Some(State::Queued) {
            self.queued.insert(position);
        } else {
            self.queued.remove(&position);
        }
    }

    /// The item whose run answers at `position`.
    fn original(&self, position: usize) -> usize {
        self.items[position].same_as.unwrap_or(position)
    }

    fn distinct(&self) -> Vec<usize> {
        (0..self.items.len()).filter(|&position| self.original(position) == position).collect()
    }
}
