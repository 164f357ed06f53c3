//! One process's clock: it starts with the process, runs at its own rate, and skips sleep.

use std::time::Duration;

use protocol::time::{AwakeClock, Instant};

#[derive(Debug)]
pub struct Clock {
    started: Duration,
    rate: f64,
    awake: AwakeClock,
}

impl Clock {
    pub fn start(now: Duration, rate: f64) -> Self {
        Self { started: now, rate, awake: AwakeClock::default() }
    }

    pub fn read(&mut self, now: Duration) -> Instant {
        self.awake.read(Instant::START + (now - self.started).mul_f64(self.rate))
    }

    /// How long this clock's second truly is.
    pub fn second(&self) -> Duration {
        Duration::from_secs(1).div_f64(self.rate)
    }
}
