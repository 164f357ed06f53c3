//! Starts a command in a project's workspace, after the project's changes have been sent there.

use std::path::Path;

use api::workspaces::{Phase, ProjectRun, RunInProject, SyncProject};
use api::{Error, Updates};
use os::frames::Stream;
use protocol::workspace::exec::Command;

use super::WorkspaceService;
use super::directory::Listed;
use super::merged::Merged;
use super::streams::pipe;

impl WorkspaceService {
    pub(crate) async fn run_in_project(
        &self,
        RunInProject { project, idle, job, command }: RunInProject,
        updates: &Updates,
    ) -> Result<(ProjectRun, Stream), Error> {
        let wanted = self.wanted_by(Path::new(&project.root), idle, job, updates).await?;
        let before_command = |listed: &Listed| SyncProject {
            workspace: listed.summary.id,
            project: project.clone(),
            phase: Phase::BeforeCommand,
        };
        if let Some(listed) = self.recall_project(&wanted).await? {
            let request = before_command(&listed);
            let merging = self.merge_and_exec(listed.location(), &request, &command, updates);
            if let Some(merged) = Box::pin(merging).await? {
                return Ok(self.start_after(listed, merged, &command, updates).await);
            }
        }
        let listed = Box::pin(self.open_project(wanted, updates)).await?;
        let before = self.sync_project(&before_command(&listed), None, updates).await?;
        Ok(self.start_after(listed, Merged { before, started: None }, &command, updates).await)
    }

    /// Starts `command`, unless its worker has tried that by itself.
    async fn start_after(
        &self,
        listed: Listed,
        Merged { before, started }: Merged,
        command: &Command,
        updates: &Updates,
    ) -> (ProjectRun, Stream) {
        let started = match started {
            Some(started) => started,
            None => {
                let started = self.start_command(listed.location(), command, updates).await;
                started.map_err(|error| self.explain(listed.computer, error))
            }
        };
        let (session, stream) = match started {
            Ok((session, stream)) => (Ok(session), stream),
            Err(error) => (Err(error), pipe().0),
        };
        (ProjectRun { workspace: self.describe(listed), before, session }, stream)
    }
}
