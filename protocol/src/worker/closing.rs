//! How a worker shuts down: it drains its attempts, or hands them back to their submitters.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Effect, Key, Stage, Worker};
use crate::ids::ComputerId;
use crate::job::{Ending, Outcome};
use crate::time::Instant;

/// How long a drain waits for a member to fetch its result.
const AWAIT_MEMBER: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    Draining,
    Shut,
}

/// The work that submitters are still waiting for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    /// Attempts that have no result yet.
    pub running: usize,
    /// Results that a linked submitter has yet to fetch.
    pub undelivered: usize,
    /// Attempts that were handed back, of which a linked submitter may not have heard.
    pub returning: usize,
    /// Whether it takes no new attempt.
    pub closed: bool,
    /// The longest grace period among the running attempts.
    #[serde(default)]
    pub grace: Duration,
}

impl Workload {
    /// Whether the computer could stop now without delaying anybody.
    pub fn is_idle(&self) -> bool {
        self.running + self.undelivered + self.returning == 0
    }
}

impl Worker {
    /// The work that submitters are waiting for. A submitter that is not linked is not counted.
    pub fn workload(&self, now: Instant, is_linked: impl Fn(ComputerId) -> bool) -> Workload {
        let mut workload = Workload { closed: self.intake != Intake::Open, ..Workload::default() };
        for (key, attempt) in &self.attempts {
            match attempt.stage {
                Stage::Preparing | Stage::Running(_) => {
                    workload.running += 1;
                    workload.grace = workload.grace.max(attempt.grace);
                }
                Stage::Keeping(_) => workload.undelivered += 1,
                Stage::Finished(_) if attempt.lent && now - attempt.since > AWAIT_MEMBER => {}
                Stage::Finished(_) if is_linked(key.submitter) => workload.undelivered += 1,
                Stage::HandedBack if is_linked(key.submitter) => workload.returning += 1,
                Stage::Finished(_) | Stage::HandedBack | Stage::Erasing => {}
            }
        }
        workload
    }

    pub(super) fn drain(&mut self, draining: bool) {
        if self.intake != Intake::Shut {
            self.intake = if draining { Intake::Draining } else { Intake::Open };
        }
    }

    /// Stops all attempts. One whose command has started is handed back only once it has ended, so
    /// that its grace period is over before the job starts elsewhere.
    pub(super) fn hand_back(&mut self) {
        self.intake = Intake::Shut;
        for key in self.attempts.keys().copied().collect::<Vec<_>>() {
            match self.stage(key) {
                Some(Stage::Preparing) => {
                    self.effects.push(Effect::Stop(key));
                    self.report_handed_back(key);
                }
                Some(Stage::Running(_)) => self.effects.push(Effect::Stop(key)),
                _ => {}
            }
        }
    }

    /// Marks the `outcome` of an attempt that saved files when this worker stopped it, for a shutdown
    /// or for its owner. A member's outcome must be marked before its bill is signed, which is then
    /// for no credits.
    pub fn mark_interruption(&self, key: Key, outcome: &mut Outcome) {
        let Some(attempt) = self.attempts.get(&key) else { return };
        let is_shut_down = self.intake == Intake::Shut && !attempt.cancelled_here;
        if (is_shut_down || attempt.evicted)
            && self.was_stopped_unasked(key, outcome)
            && (outcome.output_entries > 0 || outcome.checkpoint.is_some())
            && outcome.bill.is_none()
        {
            outcome.ending = Ending::Interrupted;
        }
    }

    /// Whether the attempt was stopped while it ran, and not by its submitter.
    pub(super) fn was_stopped_unasked(&self, key: Key, outcome: &Outcome) -> bool {
        let attempt = self.attempts.get(&key);
        outcome.ending == Ending::Cancelled
            && attempt.is_some_and(|it| matches!(it.stage, Stage::Running(_)) && !it.cancelled)
    }

    /// Reports the attempt as handed back. A member is not charged for it.
    pub(super) fn report_handed_back(&mut self, key: Key) {
        self.attempts.entry(key).and_modify(|attempt| attempt.stage = Stage::HandedBack);
        self.report(key);
    }
}
