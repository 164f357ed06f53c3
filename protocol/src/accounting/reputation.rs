//! What one computer has seen of another account's work. It is never shared.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// After this many matches in a row, only a sample of an account's results is checked.
const TRUSTED_STREAK: u32 = 10;
/// One result in this many is that sample.
const SAMPLE: u32 = 20;
/// How many deeds are remembered at full weight.
const MEMORY: u32 = 100;

/// One account's record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reputation {
    good: u32,
    bad: u32,
    streak: u32,
    /// What a job has lately taken there beyond its run time.
    overhead: Duration,
}

/// Something that a member's computer did with a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReputationEvent {
    /// It gave a result, and took this long beyond the run time, if that is known.
    Delivered(Option<Duration>),
    /// It took the job, and gave no result or an unfair bill.
    Lost,
    /// Another account's result was the same.
    Matched,
    /// Another's differed, and no third settled it.
    Disputed,
    /// Two others agreed on a different one.
    Outvoted,
}

impl Reputation {
    pub(super) fn after(mut self, deed: ReputationEvent) -> Self {
        match deed {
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

    /// How long a job that should take `estimate` may be expected to take, lost attempts included.
    pub fn expect(self, estimate: Duration) -> Duration {
        let each = estimate.saturating_add(self.overhead);
        let all = each.saturating_mul(self.good.saturating_add(self.bad).saturating_add(2));
        all.checked_div(self.good.saturating_add(1)).unwrap_or(all)
    }

    /// Whether a deterministic job is repeated elsewhere, given a number that its worker cannot
    /// guess.
    pub fn needs_check(self, dice: u32) -> bool {
        self.streak < TRUSTED_STREAK || dice.is_multiple_of(SAMPLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(deeds: &[(ReputationEvent, usize)]) -> Reputation {
        let deeds = deeds.iter().flat_map(|&(deed, times)| std::iter::repeat_n(deed, times));
        deeds.fold(Reputation::default(), Reputation::after)
    }

    #[test]
    fn ten_matches_in_a_row_earn_a_check_in_twenty() {
        let checks = |deeds| (0..200).filter(|dice| after(deeds).needs_check(*dice)).count();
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
        assert!(records.map(|deeds| after(deeds).expect(Duration::from_secs(30))).is_sorted());
    }
}
