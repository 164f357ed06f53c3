//! How long a worker keeps the inputs that the jobs of one batch share.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ids::{ComputerId, JobId};
use crate::time::Instant;

/// How long a set outlives its last job here, should word of its batch's end be lost.
const LINGER: Duration = Duration::from_mins(10);

/// Names a set of shared inputs on a worker. One submitter can never name another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetKey {
    /// Whose it is.
    pub submitter: ComputerId,
    /// What they called it.
    pub id: JobId,
}

/// Each set that is here, and when it may go.
#[derive(Debug, Default)]
pub(super) struct Sets(BTreeMap<SetKey, Option<Instant>>);

impl Sets {
    pub fn used(&mut self, now: Instant, set: SetKey) {
        self.0.insert(set, Some(now + LINGER));
    }

    /// Lets the chosen sets go as soon as nothing uses them.
    pub fn end(&mut self, chosen: impl Fn(&SetKey) -> bool) {
        self.0.iter_mut().filter(|(set, _)| chosen(set)).for_each(|(_, until)| *until = None);
    }

    /// Forgets and returns the sets whose time has come.
    pub fn expire(&mut self, now: Instant, in_use: impl Fn(SetKey) -> bool) -> Vec<SetKey> {
        let expired = self.0.extract_if(.., |set, until| {
            if in_use(*set) {
                *until = until.map(|_| now + LINGER);
                return false;
            }
            until.is_none_or(|until| now > until)
        });
        expired.map(|(set, _)| set).collect()
    }
}
