//! Lets the attempts here run out, or hands them back, before the node stops.

use std::time::Duration;

use protocol::worker::{Event, Workload};
use tokio::time::{Instant, sleep, timeout};

use super::Daemon;

/// How long submitters get to show that they have heard. One that has not counts a loss.
const FAREWELL: Duration = Duration::from_secs(5);
/// How long a sandbox may take to end a job and list its outputs, beyond the job's grace period.
const STOPPING: Duration = Duration::from_secs(60);
/// Replaces [`FAREWELL`] while a submitter is fetching outputs.
const FETCHING: Duration = Duration::from_secs(55);
const LOOK_AGAIN: Duration = Duration::from_millis(5);

/// No attempt is taken while any of these lives.
pub struct Drain(Daemon);

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.working.drain(false);
    }
}

impl Daemon {
    /// What submitters are waiting for from this computer.
    pub fn workload(&self) -> Workload {
        self.working.workload()
    }

    /// Stops taking attempts, for as long as the caller keeps the result.
    pub fn drain(&self) -> Drain {
        self.working.drain(true);
        Drain(self.clone())
    }

    /// Stops every attempt and takes no more. Returns how many there were.
    pub fn hand_back(&self) -> usize {
        let running = self.workload().running;
        self.working.feed(Event::HandBack);
        running
    }

    /// Hands back, waits for the jobs to end, and gives the submitters a moment to hear of it.
    pub async fn shut_down_jobs(&self) {
        self.hand_back();
        let had_jobs = self.workload().running > 0;
        let ended = async {
            while self.workload().running > 0 {
                sleep(LOOK_AGAIN).await;
            }
        };
        timeout(self.workload().grace + STOPPING, ended).await.ok();
        let ended_at = Instant::now();
        let patience = || if self.working.is_sending_outputs() { FETCHING } else { FAREWELL };
        // What a job has saved waits as a result, until its submitter fetches or declines it.
        while let left = self.workload()
            && (left.returning > 0 || had_jobs && left.undelivered > 0)
            && ended_at.elapsed() < patience()
        {
            sleep(LOOK_AGAIN).await;
        }
        // This computer may be one of the submitters.
        if self.context.deps.store.problem().is_none() {
            timeout(FAREWELL, self.context.deps.store.flush()).await.ok();
        }
    }
}
