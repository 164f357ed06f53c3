//! `--via`: one own computer, the *origin*, hands a job or a batch to another, its *holder*.
//!
//! The origin draws the id, and the holder starts an id at most once, so a hand-over is safe to
//! repeat. A result leaves the holder only when the origin has said that it is on disk there, or
//! when its lifetime is over.

use std::time::Duration;

use crate::ids::JobId;
use crate::job::Status;
use crate::messages;

/// How long results wait for their origin, and inputs for a retry.
pub const LIFETIME: Duration = Duration::from_hours(14 * 24);
/// How long a part of the inputs waits for the rest.
pub const PART_LIFETIME: Duration = Duration::from_hours(72);
/// The most hand-overs whose files one computer holds.
pub const MAX_HELD: usize = 200;
/// The most finished ones that either side remembers.
pub const MAX_REMEMBERED: usize = 1000;

messages! {
    /// The first frame of a stream about a hand-over. Only a sibling is answered.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Handing {
        /// One call follows, in the frames of the local socket.
        0x0331 => Call(()),
        /// The holder wants the inputs of this hand-over.
        0x0332 => Inputs(JobId),
        /// The holder wants its image of this name.
        0x0333 => Image((JobId, String)),
        /// The origin wants the outputs of this job.
        0x0334 => Outputs(JobId),
    }
}

/// How a hand-over stands on its holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Custody {
    /// Whether all of it arrived, and it was started.
    pub started: bool,
    /// Of its batch, or of its job and that job's retries, the oldest first.
    pub statuses: Vec<Status>,
    /// Whether there are results that the origin does not have.
    pub uncollected: bool,
    /// For how long the holder has been on since anything happened to it.
    pub idle: Duration,
}

/// What becomes of a hand-over's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// They are in use, and do not age.
    InUse,
    /// They wait.
    Wait,
    /// Nobody has a use for them.
    Release,
    /// They go, although the origin never got its results.
    Expire,
}

impl Custody {
    /// What to do now.
    pub fn fate(&self) -> Fate {
        let may_be_retried = self.statuses.last().is_some_and(|last| *last != Status::Succeeded);
        if !self.started {
            if self.idle < PART_LIFETIME { Fate::Wait } else { Fate::Release }
        } else if self.statuses.iter().any(|status| !status.is_final()) {
            Fate::InUse
        } else if self.idle < LIFETIME && (self.uncollected || may_be_retried) {
            Fate::Wait
        } else if self.uncollected {
            Fate::Expire
        } else {
            Fate::Release
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_stay_while_they_run_wait_or_may_be_retried_and_no_longer() {
        use Status::{Failed, Running, Succeeded};
        let fate = |statuses: &[Status], uncollected, idle| {
            let started = !statuses.is_empty();
            Custody { started, statuses: statuses.into(), uncollected, idle }.fate()
        };
        let nearly = LIFETIME - Duration::from_secs(1);
        assert_eq!(fate(&[Failed, Running], true, LIFETIME), Fate::InUse);
        assert_eq!(fate(&[Succeeded], true, nearly), Fate::Wait);
        assert_eq!(fate(&[Succeeded], true, LIFETIME), Fate::Expire);
        assert_eq!(fate(&[Failed], false, nearly), Fate::Wait);
        assert_eq!(fate(&[Failed], false, LIFETIME), Fate::Release);
        assert_eq!(fate(&[Failed, Succeeded], false, Duration::ZERO), Fate::Release);
        assert_eq!(fate(&[], false, Duration::ZERO), Fate::Wait);
        assert_eq!(fate(&[], false, PART_LIFETIME), Fate::Release);
    }
}
