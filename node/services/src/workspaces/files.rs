//! The calls that move files: merging a project with its workspace, and copying.

use std::convert::Infallible;
use std::path::Path;

use api::workspaces::{Copied, CopyFiles, Direction, FetchChanges, Phase, SyncProject, Synced};
use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use content::transfer::ByteCounter;
use content::workspace::Opener;
use futures::FutureExt;
use os::frames::Stream;
use protocol::hint;
use protocol::ids::JobId;
use protocol::units::Bytes;
use protocol::workspace::Kind;
use protocol::workspace::wire::Request;
use tokio::time::sleep;

use super::client::{PAUSE, RequestError};
use super::directory::{Listed, Location};
use super::projects::{cannot_use, state_folder};
use super::{Exclusive, WorkspaceService};

impl WorkspaceService {
    pub(crate) async fn fetch_changes(
        &self,
        FetchChanges { workspace, project, after }: FetchChanges,
        updates: &Updates,
    ) -> Result<Synced, Error> {
        let report = after.and_then(|session| self.reports.take(session));
        let request = SyncProject { workspace, project, phase: Phase::AfterCommand };
        self.sync_project(&request, report, updates).await
    }

    /// Merges a project and its workspace. `report` is what its worker sends after a command.
    pub(super) async fn sync_project(
        &self,
        request: &SyncProject,
        report: Option<Stream>,
        updates: &Updates,
    ) -> Result<Synced, Error> {
        let path = content::workspace::path_inside(Path::new(&request.project.root))?;
        let _lock = self.lock(Exclusive::Sync(&path)).await;
        let listed = self.project_workspace(request.workspace, request.phase).await?;
        // Merging another folder against this workspace's base would delete files.
        if !matches!(&listed.summary.kind, Kind::Project { path: its, .. } if *its == path) {
            let name = &listed.summary.name;
            return Err(
                ErrorKind::Usage.because(format!("{name} is not the workspace of {path:?}"))
            );
        }
        let (location, is_busy) = (listed.location(), listed.summary.commands > 0);
        let (open, counter) = (self.opener(location, updates), ByteCounter::default());
        let state = state_folder(&self.home, request.workspace);
        let activity = match request.phase {
            Phase::BeforeCommand => Activity::Inputs,
            Phase::AfterCommand => Activity::Outputs,
        };
        let syncing = match report {
            Some(it) => self.merger.sync_reported(it, &*open, &state, request, &counter).boxed(),
            None => self.merger.sync(None, &*open, &state, request, is_busy, &counter).boxed(),
        };
        tokio::select! {
            synced = syncing => synced,
            never = self.report_transfer(location, activity, &counter, updates) => match never {},
        }
    }

    pub(crate) async fn copy_files(
        &self,
        call: CopyFiles,
        updates: &Updates,
    ) -> Result<Copied, Error> {
        let location = self.resolve(&call.target, updates).await?;
        let (open, counter) = (self.opener(location, updates), ByteCounter::default());
        let scratch = tempfile::tempdir_in(self.home.spool()).map_err(cannot_use)?;
        let activity = match call.direction {
            Direction::Upload => Activity::Inputs,
            Direction::Download => Activity::Outputs,
        };
        let copying = content::workspace::copy::copy(&*open, scratch.path(), &call, &counter);
        tokio::select! {
            copied = copying => copied,
            never = self.report_transfer(location, activity, &counter, updates) => match never {},
        }
    }

    /// The workspace `id`, which belongs to a project of this computer. Before a command, its count
    /// of commands is current.
    async fn project_workspace(&self, id: JobId, phase: Phase) -> Result<Listed, Error> {
        let records = self.projects.all(&self.home).await?;
        let Some(computer) = records.iter().find(|it| it.id == id).map(|it| it.computer) else {
            return Err(ErrorKind::NotFound
                .because(format_args!("the project's workspace {id} has been deleted"))
                .with_hint(hint!["run the command again, which makes a new one"]));
        };
        let summary = match self.directory.get(id).filter(|_| phase == Phase::AfterCommand) {
            Some(listed) => Ok(listed.summary),
            None => self.list_on(computer).await.and_then(|summaries| {
                summaries.into_iter().find(|it| it.id == id).ok_or(RequestError::NotFound)
            }),
        };
        Ok(Listed { computer, summary: summary.map_err(|error| self.explain(computer, error))? })
    }

    /// Opens streams to the file server at `location`.
    pub(super) fn opener(
        &self,
        Location { computer, target }: Location,
        updates: &Updates,
    ) -> Box<Opener> {
        let (service, updates) = (self.clone(), updates.clone());
        Box::new(move || {
            let (service, updates) = (service.clone(), updates.clone());
            let opening = async move {
                let opened = service.request(computer, Request::Files(target), &updates).await;
                opened.map_err(|error| service.explain(computer, error))
            };
            opening.boxed()
        })
    }

    /// Sends the progress of a transfer once it has bytes to move. A slow caller misses some.
    pub(super) async fn report_transfer(
        &self,
        location: Location,
        activity: Activity,
        counter: &ByteCounter,
        updates: &Updates,
    ) -> Infallible {
        let computer = Some(self.name_of(location.computer));
        loop {
            sleep(PAUSE).await;
            let (Bytes(done_bytes), Bytes(total_bytes)) = (counter.done(), counter.total());
            if done_bytes > 0 || total_bytes > 0 {
                let (activity, computer) = (activity.clone(), computer.clone());
                let progress = Progress { activity, computer, done_bytes, total_bytes };
                updates.try_send(Update::Progress(progress)).ok();
            }
        }
    }
}
