//! Time, which the state machines take as an argument. Clocks of different computers are never
//! compared.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on one node's monotonic clock. It means nothing to another node, or after a restart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// When the node started.
    pub const START: Self = Self(Duration::ZERO);
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// The time since `earlier`, saturating at zero.
impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// A clock that stops while the computer sleeps or the process is frozen.
///
/// A node that wakes has heard from nobody, and must not time its peers out for that. Read the
/// clock at least once a second: a gap longer than [`Self::LONGEST_STEP`] counts as sleep.
#[derive(Debug, Clone, Default)]
pub struct AwakeClock {
    last_reading: Instant,
    awake: Instant,
}

impl AwakeClock {
    /// The most that the clock advances between two readings.
    pub const LONGEST_STEP: Duration = Duration::from_secs(2);

    /// The time spent awake, given a reading of the system's monotonic clock.
    pub fn read(&mut self, reading: Instant) -> Instant {
        self.awake = self.awake + (reading - self.last_reading).min(Self::LONGEST_STEP);
        self.last_reading = reading;
        self.awake
    }
}

/// Exponential backoff: a delay that doubles after each failure, up to a maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The delay once it has doubled this many times.
    pub fn delay(self, doublings: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.max)
    }

    /// The delay that follows `previous`, which is zero before the first failure.
    pub fn after(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).max(self.first).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_maximum() {
        let backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(5) };
        assert_eq!([0, 1, 2, 3, 99].map(|count| backoff.delay(count).as_secs()), [1, 2, 4, 5, 5]);
        assert_eq!(
            [0, 1, 4].map(|last| backoff.after(Duration::from_secs(last)).as_secs()),
            [1, 2, 5]
        );
    }

    #[test]
    fn sleep_is_not_counted() {
        let at = |seconds| Instant::START + Duration::from_secs(seconds);
        let mut clock = AwakeClock::default();
        assert_eq!(clock.read(at(1)), at(1));
        assert_eq!(clock.read(at(3600)), at(3));
        assert_eq!(clock.read(at(3601)), at(4));
    }
}
