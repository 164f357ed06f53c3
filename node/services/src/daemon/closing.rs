//! Drains the attempts here, or hands them back, before the node stops.

use std::time::Duration;

use protocol::worker::Workload;
use protocol::workspace::host;
use tokio::time::{Instant, sleep, timeout};

use super::Daemon;

/// How long submitters have to acknowledge a hand-back. One that misses it counts a lost attempt.
const ACK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a sandbox may take to end a job and list its outputs, beyond the job's grace period.
const STOPPING: Duration = Duration::from_secs(60);
/// Replaces [`ACK_TIMEOUT`] while a submitter is fetching outputs.
const FETCHING: Duration = Duration::from_secs(55);
const POLL: Duration = Duration::from_millis(5);

/// While any of these guards lives, the worker accepts no attempt, and its workspaces no command.
pub struct Drain(Daemon);

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.working.drain(false);
        self.0.working.workspaces().feed(host::Event::DrainEnded);
    }
}

impl Daemon {
    /// What submitters are waiting for from this computer.
    pub fn workload(&self) -> Workload {
        self.working.workspaces().workload(self.working.workload())
    }

    /// Stops accepting attempts, for as long as the caller keeps the guard.
    pub fn drain(&self) -> Drain {
        self.working.drain(true);
        self.working.workspaces().feed(host::Event::DrainBegan);
        Drain(self.clone())
    }

    /// Stops every attempt and workspace, and accepts no more. Returns the number of attempts.
    pub fn hand_back(&self) -> usize {
        self.working.workspaces().feed(host::Event::ShutDown);
        self.working.hand_back()
    }

    /// Hands back all attempts, waits for them to end, and gives the submitters time to acknowledge
    /// that.
    pub async fn shut_down_jobs(&self) {
        self.hand_back();
        let had_jobs = self.working.has_stopped_commands();
        let ended = async {
            while self.workload().running > 0 {
                sleep(POLL).await;
            }
        };
        timeout(self.workload().grace + STOPPING, ended).await.ok();
        let ended_at = Instant::now();
        let patience = || if self.working.is_sending_outputs() { FETCHING } else { ACK_TIMEOUT };
        // A job's saved files wait as a result, until its submitter fetches or declines it.
        while let left = self.workload()
            && (left.returning > 0
                || had_jobs && left.undelivered > 0
                || self.working.workspaces().has_open_sessions())
            && ended_at.elapsed() < patience()
        {
            sleep(POLL).await;
        }
        // This computer may be one of the submitters.
        if self.context.deps.store.problem().is_none() {
            timeout(ACK_TIMEOUT, self.context.deps.store.flush()).await.ok();
        }
    }
}
