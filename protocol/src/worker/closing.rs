//! How a worker stops: it lets its attempts run out, or gives them back to their submitters.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Effect, Key, Stage, Worker};
use crate::ids::ComputerId;
use crate::job::{Ending, Outcome};
use crate::time::Instant;

pub(super) const CLOSED: &str = "busy: shutting down";
/// How long a member that does not fetch its result can keep this computer up.
const AWAIT_MEMBER: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    Draining,
    Shut,
}

/// What others are waiting for from a worker.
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
    /// Whether the computer could stop now, and hold nobody up.
    pub fn is_idle(&self) -> bool {
        self.running + self.undelivered + self.returning == 0
    }
}

impl Worker {
    /// What it owes to submitters. One that is not linked cannot be waited for.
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

    /// A command that has started is handed back only once it has ended, so that it has its grace
    /// period before the job starts elsewhere.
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

    /// Whether nothing but this worker's shutdown ended the attempt.
    pub(super) fn was_interrupted(&self, key: Key, outcome: &Outcome) -> bool {
        let attempt = self.attempts.get(&key);
        self.intake == Intake::Shut
            && outcome.ending == Ending::Cancelled
            && attempt.is_some_and(|it| matches!(it.stage, Stage::Running(_)) && !it.cancelled)
    }

    /// A member is not charged for what it gets back.
    pub(super) fn report_handed_back(&mut self, key: Key) {
        self.attempts.entry(key).and_modify(|attempt| attempt.stage = Stage::HandedBack);
        self.report(key);
    }
}
