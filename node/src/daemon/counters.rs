//! Running totals, for metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::job::Status;
use protocol::submitter::Job;
use protocol::units::Bytes;

use crate::store::Local;

/// What has happened since the node started.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    /// This computer's jobs that have ended, by how.
    pub ended: BTreeMap<Status, u64>,
    /// The time that they spent with each status.
    pub spent: BTreeMap<Status, Duration>,
    /// The inputs and images that were sent for them.
    pub sent: Bytes,
    /// The attempts at them that workers lost.
    pub lost: u64,
    /// The attempts that this computer took for its keyring.
    pub taken_for_own: u64,
    /// Those that it took for members.
    pub taken_for_members: u64,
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

    pub(super) fn attempt_taken(&mut self, is_members: bool) {
        *if is_members { &mut self.taken_for_members } else { &mut self.taken_for_own } += 1;
    }
}
