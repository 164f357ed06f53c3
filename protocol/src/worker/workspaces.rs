//! How workspaces share a worker's resources with its jobs.
//!
//! A workspace never waits for cores or memory, so it may reserve more than is free. Jobs then wait
//! for it, and members' jobs are preempted. Only GPUs cannot be shared.

use super::admission::MAX_PROCESSES;
use super::{Grant, Worker};
use crate::ids::JobId;
use crate::job::{JobSpec, Limits, Wants};
use crate::placement::{self, Obstacle};
use crate::units::Bytes;

impl Worker {
    /// What a workspace may use until it stops, or why it cannot start. Its
    /// [`Event::WorkspaceNeeds`](super::Event::WorkspaceNeeds) must come first.
    pub fn admit_workspace(&mut self, id: JobId, spec: &JobSpec) -> Result<Grant, Obstacle> {
        let (wants, profile) = (spec.wants, self.admission.profile());
        // Its files are on the disk already.
        let without_files = JobSpec {
            wants: Wants { disk: None, ..wants },
            input_size: Bytes::ZERO,
            shared: None,
            ..spec.clone()
        };
        let needs = placement::suits(&without_files, profile)?;
        let most_disk = wants.disk.unwrap_or(profile.disk_when_empty.max(profile.capacity.disk));
        let cap = spec.workspace.as_ref().and_then(|workspace| workspace.kind.max_disk());
        let limits = Limits {
            cpus: wants.cpus.unwrap_or(profile.capacity.cpus),
            memory: wants.memory.unwrap_or(profile.capacity.memory),
            disk: cap.map_or(most_disk, |cap| cap.min(most_disk)),
            processes: MAX_PROCESSES,
            timeout: Wants::MAX_TIMEOUT,
        };
        let gpus = self.admission.assign_gpus(id, needs.gpus).map_err(Obstacle::Busy)?;
        Ok(Grant { limits, gpus, deal: None })
    }
}
