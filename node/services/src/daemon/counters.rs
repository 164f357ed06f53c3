//! Running totals, for metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::job::{Ending, Status};
use protocol::submitter::Job;
use protocol::text::printable;
use protocol::units::Bytes;
use store::Local;

/// What has happened since the node started.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// This computer's jobs that have ended, by status.
    pub ended: BTreeMap<Status, u64>,
    /// The time that those jobs spent in each status.
    pub spent: BTreeMap<Status, Duration>,
    /// The inputs and images that were sent for them.
    pub sent: Bytes,
    /// How many of their attempts were lost by workers.
    pub lost: u64,
    /// The attempts that this computer took for its keyring.
    pub taken_for_own: u64,
    /// The attempts that it took for members.
    pub taken_for_members: u64,
    /// How many attempts for its keyring have ended in a fault in a row, and the latest cause.
    pub faults_in_a_row: Option<(u64, String)>,
}

impl Counters {
    pub(super) fn job_ended(&mut self, job: &Job, local: &Local) {
        *self.ended.entry(job.status()).or_default() += 1;
        for (phase, time) in [
            (Status::Queued, job.timings.queued),
            (Status::Preparing, job.timings.preparing),
            (Status::Running, job.timings.running),
            (Status::Collecting, job.timings.collecting),
        ] {
            *self.spent.entry(phase).or_default() += time;
        }
        self.sent = self.sent + local.bytes_sent + local.image_bytes_sent;
        self.lost += job.losses.len() as u64;
    }

    pub(super) fn own_attempt_ended(&mut self, ending: &Ending) {
        let earlier = self.faults_in_a_row.take().map_or(0, |(count, _)| count);
        if let Ending::Fault(cause) = ending {
            self.faults_in_a_row = Some((earlier + 1, printable(cause)));
        }
    }

    pub(super) fn attempt_taken(&mut self, is_members: bool) {
        *if is_members { &mut self.taken_for_members } else { &mut self.taken_for_own } += 1;
    }
}
