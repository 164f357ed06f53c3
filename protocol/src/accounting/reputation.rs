//! One computer's experience of another account's work. It is never shared.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// After this many matching results in a row, only a sample of an account's results is checked.
const TRUSTED_STREAK: u32 = 10;
/// The sample is one result in this many.
const SAMPLE: u32 = 20;
/// Once this many events are counted, both counts are halved, so that old events fade.
const MEMORY: u32 = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reputation {
    good: u32,
    bad: u32,
    streak: u32,
    /// A moving average of the time that a job takes there beyond its run time.
    overhead: Duration,
}

/// An event that changes an account's reputation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReputationEvent {
    /// It delivered a result, with this overhead beyond the run time, if that is known.
    Delivered(Option<Duration>),
    /// It accepted the job, but delivered no result or an incorrect bill.
    Lost,
    /// Another account's result was the same.
    Matched,
    /// Another account's result differed, and no third result settled it.
    Disputed,
    /// Two other accounts agreed on a different result.
    Outvoted,
}

impl Reputation {
    pub(super) fn after(mut self, event: ReputationEvent) -> Self {
        match event {
            ReputationEvent::Delivered(overhead) => {
                self.good = self.good.saturating_add(1);
                let quarter = |time: Duration| time.checked_div(4).unwrap_or_default();
                let mixed =
                    |new| quarter(self.overhead).saturating_mul(3).saturating_add(quarter(new));
                self.overhead = overhead.map_or(self.overhead, mixed);
            }
            ReputationEvent::Lost => self.bad = self.bad.saturating_add(1),
            ReputationEvent::Matched => self.streak = self.streak.saturating_add(1),
            ReputationEvent::Disputed => self.streak = 0,
            ReputationEvent::Outvoted => {
                (self.streak, self.bad) = (0, self.bad.saturating_add(MEMORY / 2))
            }
        }
        if self.good.saturating_add(self.bad) > MEMORY {
            (self.good, self.bad) = (self.good / 2, self.bad / 2);
        }
        self
    }

    /// The expected time for a job with a run time of `estimate`, including overhead and lost
    /// attempts.
    pub fn expect(self, estimate: Duration) -> Duration {
        let each = estimate.saturating_add(self.overhead);
        let all = each.saturating_mul(self.good.saturating_add(self.bad).saturating_add(2));
        all.checked_div(self.good.saturating_add(1)).unwrap_or(all)
    }

    /// Whether to verify a deterministic job's result elsewhere. The worker must not be able to
    /// guess `dice`.
    pub fn needs_check(self, dice: u32) -> bool {
        self.streak < TRUSTED_STREAK || dice.is_multiple_of(SAMPLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(events: &[(ReputationEvent, usize)]) -> Reputation {
        let events = events.iter().flat_map(|&(event, times)| std::iter::repeat_n(event, times));
        events.fold(Reputation::default(), Reputation::after)
    }

    #[test]
    fn ten_matches_in_a_row_earn_a_check_in_twenty() {
        let checks = |events| (0..200).filter(|dice| after(events).needs_check(*dice)).count();
        assert_eq!(checks(&[(ReputationEvent::Matched, 9)]), 200);
        assert_eq!(checks(&[(ReputationEvent::Matched, 10)]), 10);
        assert_eq!(
            checks(&[
                (ReputationEvent::Matched, 30),
                (ReputationEvent::Outvoted, 1),
                (ReputationEvent::Matched, 9)
            ]),
            200
        );
    }

    #[test]
    fn the_reliable_and_quick_come_before_strangers_and_those_before_the_unreliable() {
        let delivered =
            |seconds| (ReputationEvent::Delivered(Some(Duration::from_secs(seconds))), 8);
        let records: [&[_]; 4] =
            [&[delivered(0)], &[delivered(9)], &[], &[(ReputationEvent::Lost, 1)]];
        assert!(records.map(|events| after(events).expect(Duration::from_secs(30))).is_sorted());
    }
}
