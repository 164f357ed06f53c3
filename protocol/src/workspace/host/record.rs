//! What a worker remembers of a workspace across restarts.

use std::time::Duration;

use crate::ids::JobId;
use crate::job::{Ending, JobSpec, Wants};
use crate::units::Bytes;
use crate::workspace::{Kind, WorkspaceSpec};

/// All of a workspace but its files and its image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The job that made it, with its current settings.
    pub spec: JobSpec,
    /// The time since it was last used.
    pub unused_for: Duration,
    /// Its files' size when that was last measured.
    pub disk: Bytes,
}

impl Record {
    /// For a new workspace whose files have the size `disk`.
    pub fn new(spec: JobSpec, disk: Bytes) -> Self {
        Self { spec, unused_for: Duration::ZERO, disk }
    }
}

impl JobSpec {
    /// The workspace that keeps the files of this job, if it asks for one and has failed by itself.
    ///
    /// A job that has filled its worker's disk gets none, since the disk would stay full.
    pub fn debug_workspace(&self, id: JobId, ending: &Ending) -> Option<Self> {
        let has_failed = match ending {
            Ending::Exited(code) => *code != 0,
            Ending::Timeout | Ending::OutOfMemory | Ending::CommandNotFound(_) => true,
            Ending::DiskLimit => self.wants.disk.is_some(),
            _ => false,
        };
        (self.debug && has_failed).then(|| Self {
            workspace: Some(WorkspaceSpec { name: id.to_string(), kind: Kind::Debug, idle: None }),
            wants: Wants { disk: None, ..self.wants },
            caches: Vec::new(),
            checkpoint: None,
            tty: false,
            debug: false,
            ..self.clone()
        })
    }
}
