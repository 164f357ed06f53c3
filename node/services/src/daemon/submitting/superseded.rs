//! Removes the workspaces that the earlier attempts of a `--debug` job left on other computers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use os::frames;
use protocol::ids::{ComputerId, JobId};
use protocol::submitter::Job;
use protocol::workspace::wire::{Reply, Request};
use tokio::time::sleep;

use super::Submitting;
use crate::daemon::Context;

/// How often the request is sent to a computer that has a link and does not answer.
const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_secs(2);

impl Submitting {
    /// A job does not record the workers that it was moved from, so each full computer is asked. A
    /// limited one is not told the id.
    pub(super) fn remove_superseded_workspaces(&self, job: &Job) {
        let Some(keeper) = job.debug_workspace_keeper() else { return };
        let mesh = &self.context.transport.mesh;
        for computer in mesh.workers().into_iter().filter(|it| *it != keeper && mesh.trusts(*it)) {
            self.context.spawn(remove_when_linked(Arc::clone(&self.context), computer, job.id));
        }
    }
}

async fn remove_when_linked(context: Arc<Context>, computer: ComputerId, id: JobId) {
    let mut tries = 0;
    while tries < TRIES && context.transport.mesh.is_own(computer) {
        if context.transport.is_linked(computer) {
            if remove(&context, computer, id).await.is_ok() {
                return;
            }
            tries += 1;
        }
        sleep(PAUSE).await;
    }
}

async fn remove(context: &Context, computer: ComputerId, id: JobId) -> io::Result<Reply> {
    let mut stream = context.open_workspace(computer, Request::Remove(id)).await?;
    frames::receive(&mut stream).await
}
