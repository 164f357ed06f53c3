//! Who keeps a temporary workspace from being deleted.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::time::Instant;
use crate::workspace::wire::Holder;

/// How long a temporary workspace waits for its first hold.
pub const AWAIT_FIRST_HOLD: Duration = Duration::from_mins(1);
/// How long it waits for a holder whose link is lost.
pub const AWAIT_LOST_HOLDER: Duration = Duration::from_mins(2);

/// The holders that have not released their holds, whether or not their links are up.
#[derive(Debug)]
pub(super) struct Holders {
    /// When each is given up on, unless it is seen again.
    deadlines: BTreeMap<Holder, Instant>,
    /// The same for the first one. `None` once that has come.
    first_deadline: Option<Instant>,
}

impl Holders {
    pub fn new(now: Instant) -> Self {
        Self { deadlines: BTreeMap::new(), first_deadline: Some(now + AWAIT_FIRST_HOLD) }
    }

    /// The time that the sandbox took to start is not held against the first holder.
    pub fn started(&mut self, now: Instant) {
        self.first_deadline = self.first_deadline.map(|_| now + AWAIT_FIRST_HOLD);
    }

    pub fn add(&mut self, now: Instant, holder: Holder) {
        self.first_deadline = None;
        self.deadlines.insert(holder, now + AWAIT_LOST_HOLDER);
    }

    /// The stream of `holder` is open. That does not undo a release, which can overtake its end.
    pub fn seen(&mut self, now: Instant, holder: Holder) {
        self.deadlines.entry(holder).and_modify(|deadline| *deadline = now + AWAIT_LOST_HOLDER);
    }

    pub fn release(&mut self, holder: Holder) {
        self.deadlines.remove(&holder);
    }

    /// Gives up on those that are overdue.
    pub fn expire(&mut self, now: Instant) {
        self.first_deadline.take_if(|deadline| now >= *deadline);
        self.deadlines.retain(|_, deadline| now < *deadline);
    }

    /// Whether there is no holder, and none is awaited.
    pub fn are_gone(&self) -> bool {
        self.first_deadline.is_none() && self.deadlines.is_empty()
    }
}
