//! What a supervisor is told about a job.

use std::ffi::OsString;
use std::time::Duration;

use protocol::job::Limits;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::linux::builtin::Container;
use crate::linux::cgroup::Cgroup;
use crate::linux::vm::Machine;

/// All that a supervisor is told. Paths are `OsString`s, which unlike `PathBuf`s always encode.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::linux) struct Plan {
    pub folder: OsString,
    pub stdin: Option<OsString>,
    pub limits: Limits,
    /// The cores that the job is kept to, or none for all.
    pub cores: Vec<usize>,
    pub reserves_memory: bool,
    pub grace: Duration,
    pub get: Vec<String>,
    pub lent: bool,
    pub disk_reserve: Bytes,
    pub cgroup: Cgroup,
    /// An empty folder, on which the slot mounts what its jobs' roots have in common.
    pub stage: OsString,
    /// Where the slot prepares the next job's `scratch`, if it is to be kept.
    pub slot_folder: Option<OsString>,
    pub can_be_entered: bool,
    pub container: Container,
    /// The guest in which the container is to be made, if not on this kernel.
    pub machine: Option<Machine>,
}

impl Plan {
    /// Whether its slot is to serve another job.
    pub fn is_kept(&self) -> bool {
        self.slot_folder.is_some()
    }

    /// The plan without all that can be settled after the walls stand. Jobs share a slot only if
    /// their templates are equal, so whatever is not cleared here keeps jobs apart.
    pub fn template(&self) -> Self {
        let mut container = self.container.clone();
        let process = &mut container.process;
        process.command = Command::plain(vec![String::new()], &process.command.otherwise.workdir);
        process.env.clear();
        Self {
            folder: self.slot_folder.clone().unwrap_or_default(),
            stdin: None,
            limits: Limits { disk: Bytes::ZERO, timeout: Duration::ZERO, ..self.limits },
            grace: Duration::ZERO,
            get: Vec::new(),
            container,
            ..self.clone()
        }
    }
}
