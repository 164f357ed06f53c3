//! True time, which no node can read, and all that is yet to happen.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug)]
pub struct Agenda<T> {
    now: Duration,
    /// Things that are due at one moment happen in the order in which they were added.
    due: BTreeMap<(Duration, u64), T>,
    added: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { now: Duration::ZERO, due: BTreeMap::new(), added: 0 }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn after(&mut self, delay: Duration, thing: T) {
        self.added += 1;
        self.due.insert((self.now + delay, self.added), thing);
    }

    /// Moves time on to the next thing.
    pub fn advance(&mut self) -> Option<T> {
        let ((moment, _), thing) = self.due.pop_first()?;
        self.now = moment;
        Some(thing)
    }
}
