//! How long a worker keeps the inputs that the jobs of one batch share.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ids::{ComputerId, JobId};
use crate::time::Instant;

/// How long a set is kept after its last job here, in case the message that its batch has ended is
/// lost.
const LINGER: Duration = Duration::from_mins(10);

/// Identifies a set of shared inputs on a worker. It includes the submitter, so one cannot name
/// another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetKey {
    pub submitter: ComputerId,
    pub id: JobId,
}

/// Each set, and when it expires. `None` means as soon as it is unused.
#[derive(Debug, Default)]
pub(super) struct Sets(BTreeMap<SetKey, Option<Instant>>);

impl Sets {
    pub fn used(&mut self, now: Instant, set: SetKey) {
        self.0.insert(set, Some(now + LINGER));
    }

    /// Makes the chosen sets expire as soon as they are unused.
    pub fn end(&mut self, chosen: impl Fn(&SetKey) -> bool) {
        self.0.iter_mut().filter(|(set, _)| chosen(set)).for_each(|(_, until)| *until = None);
    }

    /// Removes and returns the sets that have expired.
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
