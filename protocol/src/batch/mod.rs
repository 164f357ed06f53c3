//! Which of a batch's items start, and when.
//!
//! Items start in input order, a few ahead of the free cores: the queue then stays short for other
//! jobs, and an event costs the same in a batch of any size. Identical items share one run.

mod key;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

pub use self::key::{KeyError, Scope, originals};
pub use self::state::{Counts, State};
use crate::credits::Credits;
use crate::ids::JobId;
use crate::job::Status;
use crate::submitter::Share;

/// The most items in a batch.
pub const MAX_ITEMS: usize = 100_000;
/// The most that run at once, whatever is free or stated.
pub const MAX_AT_ONCE: usize = 2_000;
/// The most paid runs at once, unless a concurrency is stated.
const PAID_AT_ONCE: u32 = 5;
/// How many items may wait for a computer that is off before they hold up the others.
const MAX_STALLED: usize = 100;

/// The bounds that a person stated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The most runs at once.
    pub concurrency: Option<NonZeroU32>,
    /// The most that all runs together may cost, retries included.
    pub max_cost: Option<Credits>,
}

/// One item, as it stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Item {
    /// The earlier, identical item whose run answers for this one.
    pub same_as: Option<usize>,
    /// What its runs have cost.
    pub charged: Credits,
    /// `None` until its turn comes.
    pub state: Option<State>,
}

/// Something that happened to a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// This many cores are online. Nothing starts before the first of these.
    Cores(usize),
    /// The item's run is now in this unfinished state.
    Moved(usize, State),
    /// The item's run is queued, and every computer that could take it is off.
    Stalled(usize),
    /// The item's run is over, in this state and for this charge.
    Ended(usize, State, Credits),
    /// The item had succeeded, but its outputs could not be put where they were asked for.
    Misplaced(usize),
    /// The person wants it stopped.
    Cancel,
    /// The same call was made again, with these bounds: what did not start gets another turn.
    Resume(Bounds),
    /// What did not succeed gets another turn, with these bounds.
    Retry(Bounds),
}

/// Something that a batch wants done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Run this item: [`Event::Ended`].
    Start(usize),
    /// Cancel this item's run: [`Event::Ended`].
    Stop(usize),
    /// Forget how this item ended, since it has another turn.
    Reset(usize),
}

/// The state machine.
#[derive(Debug)]
pub struct Batch {
    bounds: Bounds,
    items: Vec<Item>,
    /// How many positions each item answers at.
    weights: Vec<u32>,
    counts: Counts,
    /// The items whose turn has not come, in order.
    pending: VecDeque<usize>,
    /// The items that have an unfinished run.
    active: BTreeSet<usize>,
    /// Those of them that wait for a computer that is online, and those that wait for another.
    queued: BTreeSet<usize>,
    stalled: BTreeSet<usize>,
    charged: Credits,
    window: usize,
    cancelled: bool,
    effects: Vec<Effect>,
}

impl Batch {
    /// A new batch, or one as it was on disk. One that was cancelled is told so again.
    pub fn new(bounds: Bounds, items: Vec<Item>) -> Self {
        let mut weights = vec![0; items.len()];
        for (position, item) in items.iter().enumerate() {
            weights[item.same_as.unwrap_or(position)] += 1;
        }
        let mut batch = Self {
            bounds,
            items,
            weights,
            counts: Counts::default(),
            pending: VecDeque::new(),
            active: BTreeSet::new(),
            queued: BTreeSet::new(),
            stalled: BTreeSet::new(),
            charged: Credits::ZERO,
            window: 0,
            cancelled: false,
            effects: Vec::new(),
        };
        for position in batch.distinct() {
            let Item { state, charged, .. } = batch.items[position];
            batch.counts.add(batch.state(position), batch.weights[position]);
            batch.charged = batch.charged + charged;
            match state {
                None => batch.pending.push_back(position),
                Some(state) if !state.is_final() => batch.activate(position, state),
                Some(_) => {}
            }
        }
        batch
    }

    /// Takes one event, and says what to do about it.
    pub fn handle(&mut self, event: Event) -> Vec<Effect> {
        match event {
            Event::Cores(cores) => self.window = cores.max(2),
            Event::Moved(position, state) if self.active.contains(&position) => {
                self.set(position, Some(state));
            }
            Event::Stalled(position) if self.queued.remove(&position) => {
                self.stalled.insert(position);
            }
            Event::Ended(position, state, charged) if self.active.remove(&position) => {
                self.end(position, state, charged);
            }
            Event::Misplaced(position) if self.state(position) == State::Succeeded => {
                self.set(position, Some(State::Failed));
            }
            Event::Moved(..) | Event::Stalled(_) | Event::Ended(..) | Event::Misplaced(_) => {}
            Event::Cancel => self.cancel(),
            Event::Resume(bounds) => {
                self.bounds = bounds;
                self.reopen(|state| state == State::NotStarted);
            }
            Event::Retry(bounds) => {
                self.bounds = bounds;
                self.reopen(State::is_worth_a_retry);
            }
        }
        self.start_what_fits();
        std::mem::take(&mut self.effects)
    }

    /// The item whose run answers at `position`.
    pub fn original(&self, position: usize) -> usize {
        self.items[position].same_as.unwrap_or(position)
    }

    /// The state at `position`. An item whose turn has not come is queued.
    pub fn state(&self, position: usize) -> State {
        self.items[self.original(position)].state.unwrap_or(State::Queued)
    }

    /// The items that have an unfinished run.
    pub fn active(&self) -> impl Iterator<Item = usize> {
        self.active.iter().copied()
    }

    /// How many positions are in each state.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// What it has cost so far.
    pub fn charged(&self) -> Credits {
        self.charged
    }

    /// What the next job of this batch, which is called `id`, may spend. The submitter holds each
    /// job to that, since only it knows which of them leave the keyring.
    pub fn share(&self, id: JobId) -> Share {
        let at_once = self.bounds.concurrency.map_or(PAID_AT_ONCE, NonZeroU32::get);
        Share { id, max_cost: self.bounds.max_cost, paid: self.charged, at_once }
    }

    /// Whether it was cancelled, and not taken up again since.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Where the whole batch stands.
    pub fn status(&self) -> Status {
        let all = |state| self.counts.of(state) == self.items.len() as u64;
        if !self.pending.is_empty() || !self.active.is_empty() {
            let untouched = self.counts.of(State::Queued) + self.counts.of(State::Refused);
            if untouched == self.items.len() as u64 { Status::Queued } else { Status::Running }
        } else if all(State::Succeeded) {
            Status::Succeeded
        } else if self.cancelled {
            Status::Cancelled
        } else {
            Status::Failed
        }
    }

    fn start_what_fits(&mut self) {
        let stated = self.bounds.concurrency.map(|most| most.get() as usize);
        while let Some(&position) = self.pending.front()
            && self.active.len() < stated.unwrap_or(MAX_AT_ONCE).min(MAX_AT_ONCE)
            && self.queued.len() + self.stalled.len().saturating_sub(MAX_STALLED) < self.window
        {
            self.activate(position, State::Queued);
            self.effects.push(Effect::Start(position));
            self.pending.pop_front();
        }
    }

    fn activate(&mut self, position: usize, state: State) {
        self.active.insert(position);
        self.set(position, Some(state));
    }

    fn end(&mut self, position: usize, state: State, charged: Credits) {
        let item = &mut self.items[position];
        item.charged = item.charged + charged;
        self.charged = self.charged + charged;
        self.set(position, Some(state));
    }

    fn cancel(&mut self) {
        self.cancelled = true;
        for position in std::mem::take(&mut self.pending) {
            self.set(position, Some(State::NotStarted));
        }
        self.effects.extend(self.active.iter().copied().map(Effect::Stop));
    }

    fn reopen(&mut self, wanted: impl Fn(State) -> bool) {
        for position in self.distinct() {
            if self.items[position].state.is_some_and(&wanted) {
                self.cancelled = false;
                self.set(position, None);
                self.pending.push_back(position);
                self.effects.push(Effect::Reset(position));
            }
        }
        self.pending.make_contiguous().sort_unstable();
    }

    /// Every change of state goes through here, which keeps the counts true.
    fn set(&mut self, position: usize, state: Option<State>) {
        self.counts.remove(self.state(position), self.weights[position]);
        self.items[position].state = state;
        self.counts.add(self.state(position), self.weights[position]);
        self.stalled.remove(&position);
        if state == Some(State::Queued) {
            self.queued.insert(position);
        } else {
            self.queued.remove(&position);
        }
    }

    fn distinct(&self) -> Vec<usize> {
        (0..self.items.len()).filter(|&position| self.original(position) == position).collect()
    }
}
