//! Enforces a container's disk limit, and the free space that is reserved for the host.
//!
//! Few engines can cap a container's layer, so this polls. Free space is cheap to read. The engine is
//! asked for the layer's size when free space has dropped enough, and also at intervals.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::units::Bytes;

use super::agent::Agents;
use super::container::Container;
use super::os;
use crate::pool::Control;

const PAUSE: Duration = Duration::from_millis(20);
const MEASURE_EVERY: Duration = Duration::from_millis(500);
/// A workspace is mostly idle, so its regular measurements are this many times further apart.
const WORKSPACE_SLOWDOWN: u32 = 10;
/// How far short of the reserve a job is stopped: stopping it through an engine takes a while.
const MARGIN: Bytes = Bytes::gib(1);
/// How far free space may drop on a disk that others have filled, before the job is blamed.
const TOLERANCE: Bytes = Bytes::mib(8);

/// What one container may write.
pub(super) struct Allowance<'a> {
    /// A folder on the disk that holds the engine's files, or its virtual machine's.
    pub disk: &'a Path,
    pub reserve: Bytes,
    pub limit: Bytes,
    /// The size from which its writes are counted.
    pub inputs: Bytes,
    /// What earlier containers of a persistent sandbox wrote.
    pub snapshots: Bytes,
    pub agents: Arc<Agents>,
    pub is_workspace: bool,
}

impl Allowance<'_> {
    /// The size of the job's inputs and writes, without the agent's program.
    pub async fn measure(&self, container: &Container<'_>) -> Option<Bytes> {
        Some(container.size().await? + self.snapshots - self.agents.size())
    }

    /// Whether a layer of `size` bytes is within the limit.
    pub fn allows(&self, size: Bytes) -> bool {
        size - self.inputs <= self.limit
    }

    /// Returns when `container` has written more than it may. Reports each size to `control`.
    pub async fn until_exceeded(&self, container: &Container<'_>, control: &Control) {
        let free = || os::free_space(self.disk).unwrap_or(Bytes(u64::MAX));
        let at_first = free();
        let floor = self.reserve + MARGIN.min(Bytes((at_first - self.reserve).0 / 2));
        // Free space also shows the deleted files that a job holds open, which its layer does not.
        let reserve = async {
            while free() >= floor.min(at_first - TOLERANCE) {
                tokio::time::sleep(PAUSE).await;
            }
        };
        let slowdown = if self.is_workspace { WORKSPACE_SLOWDOWN } else { 1 };
        let limit = async {
            let (mut size, mut free_then) = (self.inputs, at_first);
            let mut due = Instant::now() + MEASURE_EVERY;
            while self.allows(size) {
                tokio::time::sleep(PAUSE).await;
                if Instant::now() >= due || !self.allows(size + (free_then - free())) {
                    let began = Instant::now();
                    free_then = free();
                    size = self.measure(container).await.unwrap_or(size);
                    control.report_disk(size);
                    // A walk over very many files must not keep the engine busy.
                    due = Instant::now() + MEASURE_EVERY.max(began.elapsed() * 10) * slowdown;
                }
            }
        };
        tokio::select! { () = reserve => {}, () = limit => {} }
    }
}
