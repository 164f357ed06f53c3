//! Starts a container, and lets the node enter it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bollard::container::AttachContainerResults;
use futures::FutureExt;
use tokio::io::AsyncWriteExt;

use super::attempt::{Attempt, Ready};
use super::error::{EngineError, Step};
use super::{agent, request, script};
use crate::access::{Entrance, Identity, SpawnAgent};
use crate::user_database::UserDatabase;

/// How long an engine may take to start a container, before the job's own time counts.
pub(super) const START_TIMEOUT: Duration = Duration::from_mins(2);
const TELL: &str = "give a container its command";

impl Attempt<'_> {
    /// Starts the container, or the script of a spare, which comes with its `streams`.
    pub async fn start(
        &self,
        ready: &Ready<'_>,
        streams: Option<AttachContainerResults>,
    ) -> Result<AttachContainerResults, EngineError> {
        let Some((mut streams, path)) = streams.zip(ready.script.as_ref()) else {
            let streams = self.container.attach(request::has_stdin(self.job)).await?;
            return self.container.start().await.map(|()| streams);
        };
        let words = script::spare_input(&self.script_of(&ready.process), path);
        streams.input.write_all(words.as_bytes()).await.step(TELL)?;
        if self.job.stdin.is_none() {
            streams.input.shutdown().await.step(TELL)?;
        }
        Ok(streams)
    }

    /// Opens the running container to the node, and releases a command that waits for its proxy.
    /// Returns `false` if the job was stopped first.
    pub async fn open(
        &self,
        ready: &Ready<'_>,
        streams: &mut AttachContainerResults,
    ) -> Result<bool, EngineError> {
        const OPEN: &str = "open the container for commands and connections";
        let opening = async {
            if self.job.mode.idle {
                agent::until_ready(&mut streams.output).await.step("start an idle container")?;
            }
            self.control.open(self.entrance(ready)).await.step(OPEN)?;
            if request::is_held(self.job) {
                streams.input.write_all(b"\n").await.step(TELL)?;
                if self.job.stdin.is_none() {
                    streams.input.shutdown().await.step(TELL)?;
                }
            }
            Ok::<_, EngineError>(true)
        };
        tokio::select! {
            biased;
            opened = tokio::time::timeout(START_TIMEOUT, opening) => {
                opened.map_err(io::Error::from).step(OPEN)?
            }
            () = self.control.stop.cancelled() => Ok(false),
        }
    }

    fn entrance(&self, ready: &Ready<'_>) -> Entrance {
        let mut process = ready.process.clone();
        // The agent's commands do not inherit the cores that the script keeps the job to.
        self.limit_threads(&mut process);
        let accounts = UserDatabase::new(ready.facts.passwd.clone(), ready.facts.group.clone());
        let only_user = self.job.has_writable_mount().then_some((process.uid, process.gid));
        let agents = Arc::clone(&self.agents);
        let spawn: SpawnAgent = Box::new(move |identity: Identity| {
            let agents = Arc::clone(&agents);
            async move {
                if only_user.is_some_and(|only| only != (identity.uid, identity.gid)) {
                    let why =
                        "a sandbox with a writable mount has only one user; leave out the user";
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
                }
                agents.spawn(&identity).await.map_err(io::Error::other)
            }
            .boxed()
        });
        Entrance { process, accounts, spawn }
    }
}
