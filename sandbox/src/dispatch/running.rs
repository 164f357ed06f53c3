//! What can be done with a sandbox while it runs. `name` is always [`Job::name`](crate::Job::name).
//!
//! Only the owner's container jobs can be entered, from their start until their end.

use std::sync::Arc;
use std::time::Duration;

use protocol::units::Bytes;
use protocol::workspace::exec;

use super::Sandbox;
use crate::Stream;
use crate::access::{Access, AccessError};

impl Sandbox {
    /// Starts `command`. The stream then carries [`exec::Input`] and [`exec::Output`] frames, and
    /// a command that cannot start ends with `CommandNotFound`. If the sandbox is killed or its job
    /// ends first, the stream ends with no `Ended`. A sandbox that is stopping takes no command.
    pub async fn exec(&self, name: &str, command: exec::Command) -> Result<Stream, AccessError> {
        self.access(name)?.exec(command).await
    }

    /// Connects to `port` of the sandbox's loopback interface: on 127.0.0.1, or else on ::1.
    pub async fn connect(&self, name: &str, port: u16) -> Result<Stream, AccessError> {
        self.access(name)?.connect(port).await
    }

    /// Opens a stream to the [`FileServer`](crate::FileServer).
    pub async fn files(&self, name: &str) -> Result<Stream, AccessError> {
        self.access(name)?.files().await
    }

    /// The processor time of all its processes so far, without that of the running agents.
    pub async fn cpu_time(&self, name: &str) -> Option<Duration> {
        self.access(name).ok()?.cpu_time().await
    }

    /// The size of its files when they were last measured.
    pub fn disk_in_use(&self, name: &str) -> Option<Bytes> {
        self.0.pool.disk_in_use(name)
    }

    fn access(&self, name: &str) -> Result<Arc<Access>, AccessError> {
        self.0.pool.access(name).ok_or(AccessError::NotRunning)
    }
}
