//! Keeps the computer from falling asleep while jobs would stall without it.

use std::time::Duration;

use tokio::time::sleep;

use super::Daemon;

/// Far shorter than any idle timer, and long enough that a series of brief jobs starts no process.
const LOOK_EVERY: Duration = Duration::from_secs(2);

impl Daemon {
    pub(super) async fn stay_awake(self) {
        loop {
            while !self.is_needed() {
                sleep(LOOK_EVERY).await;
            }
            // `doctor` reports a refusal. The system is asked again only for the next period of
            // work.
            let held = os::awake::hold().await;
            tracing::debug!(granted = held.is_ok(), "asked to stay awake");
            while self.is_needed() {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    fn is_needed(&self) -> bool {
        let wanted = self.context.deps.settings.read().stay_awake;
        wanted && (!self.workload().is_idle() || self.submitting.feeds_jobs())
    }
}
