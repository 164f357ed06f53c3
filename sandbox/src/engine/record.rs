//! What a persistent sandbox's folder remembers about its container. It holds none of a job's text.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig};
use protocol::ids::Blake3;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::error::{EngineError, Step};
use crate::room::ROOM_TO_TIDY;
use crate::step::blocking;

const FILE: &str = "container.json";

/// It is first written when the container has its inputs, and has not yet started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The [`shape`] of the container. There is none while it is being replaced, and the last
    /// snapshot then holds all the files.
    pub shape: Option<Blake3>,
    /// The path of the script that is its first process, if it has one.
    pub script: Option<String>,
    /// Its size before its first run.
    pub inputs: Bytes,
    /// Oldest first. The container is made from the last.
    pub snapshots: Vec<Snapshot>,
}

/// An image that was committed from an earlier container of the sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub image: String,
    /// Of its own layer.
    pub size: Bytes,
}

impl Record {
    /// `None` before the sandbox's first run.
    pub async fn read(folder: &Path) -> Result<Option<Self>, EngineError> {
        let path = folder.join(FILE);
        let read = blocking(move || match fs::read(path) {
            Ok(bytes) => Ok(Some(serde_json::from_slice::<Self>(&bytes)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        });
        read.await.step("read the record of the sandbox's container")
    }

    /// Returns once it would survive a crash.
    pub async fn write(&self, folder: &Path) -> Result<(), EngineError> {
        let (record, folder) = (self.clone(), folder.to_owned());
        let written = blocking(move || {
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&serde_json::to_vec(&record)?)?;
            draft.as_file().sync_all()?;
            draft.persist(folder.join(FILE))?;
            if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
        });
        written.await.step("write the record of the sandbox's container")
    }

    /// The size from which writes are counted, in a run that starts at `size`. The `limit` is for
    /// all runs together.
    pub fn baseline(&self, size: Bytes, limit: Bytes) -> Bytes {
        self.inputs.max(size + ROOM_TO_TIDY - limit)
    }
}

/// A hash of the parts of `request` that only a new container can change.
pub(super) fn shape(request: &ContainerCreateBody) -> Blake3 {
    let host_config = request.host_config.clone().map(|config| HostConfig {
        cpu_period: None,
        cpu_quota: None,
        memory: None,
        memory_swap: None,
        pids_limit: None,
        // It only follows the memory limit, and is not worth a new container.
        shm_size: None,
        ..config
    });
    let ContainerCreateBody { entrypoint, env, user, working_dir, network_disabled, .. } = request;
    let parts =
        serde_json::json!([entrypoint, env, user, working_dir, network_disabled, host_config]);
    Blake3::of(parts.to_string().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_does_not_renew_the_disk_limit_and_a_full_sandbox_can_start() {
        let record = Record { shape: None, script: None, inputs: Bytes::mib(5), snapshots: vec![] };
        let baseline = |size| record.baseline(Bytes::mib(size), Bytes::mib(100));
        assert_eq!([0, 5, 104, 130].map(baseline), [5, 5, 5, 31].map(Bytes::mib));
    }

    #[test]
    fn limits_are_no_part_of_the_shape_and_the_network_is() {
        let of = |config| {
            shape(&ContainerCreateBody { host_config: Some(config), ..Default::default() })
        };
        let plain = of(HostConfig::default());
        assert_eq!(of(HostConfig { memory: Some(9), ..Default::default() }), plain);
        assert_ne!(
            of(HostConfig { network_mode: Some("host".into()), ..Default::default() }),
            plain
        );
    }
}
