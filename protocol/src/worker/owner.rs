//! What a worker's owner sees of its attempts, and how the owner cancels one.

use super::{Effect, Key, Stage, Worker};
use crate::ids::{AccountId, ComputerId, JobId};
use crate::job::Status;
use crate::recent::Recent;

/// The members' jobs that the owner has cancelled, with their submitters. Those place them again,
/// and would otherwise choose this computer a moment later.
pub(super) type Unwanted = Recent<(ComputerId, JobId), (), 1024>;

impl Worker {
    /// The attempts that have not ended, each either preparing or running.
    pub fn unfinished(&self) -> impl Iterator<Item = (Key, Status)> {
        self.attempts.iter().filter_map(|(key, attempt)| match attempt.stage {
            Stage::Preparing => Some((*key, Status::Preparing)),
            Stage::Running(_) => Some((*key, Status::Running)),
            _ => None,
        })
    }

    /// An own job then ends as cancelled. A member's is not charged, and is refused from now on.
    pub(super) fn cancel_here(&mut self, key: Key) {
        let Some(attempt) = self.attempts.get_mut(&key) else { return };
        if !matches!(attempt.stage, Stage::Preparing | Stage::Running(_)) {
            return;
        }
        attempt.cancelled_here = true;
        if attempt.lent {
            self.unwanted.set(((key.submitter, key.attempt.job), ()));
            self.evict(key);
        } else {
            self.effects.push(Effect::Stop(key));
        }
    }

    /// Stops the jobs of `account`, which are not charged. Whether they may return is up to the rules.
    pub(super) fn reclaim_from(&mut self, account: AccountId) {
        for key in self.unfinished().map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(attempt) = self.attempts.get_mut(&key)
                && attempt.terms.is_some_and(|terms| terms.payer.account == account)
            {
                attempt.cancelled_here = true;
                self.evict(key);
            }
        }
    }

    pub(super) fn is_unwanted(&self, key: Key) -> bool {
        self.unwanted.get((key.submitter, key.attempt.job)).is_some()
    }
}
