//! The calls that move files: merging a project with its workspace, and copying.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use api::workspaces::{Copied, CopyFiles, Direction, Phase, SyncProject, Synced};
use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use content::transfer::ByteCounter;
use content::workspace::Opener;
use futures::FutureExt;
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

/// How old a listing may be and still tell a merge that no command runs. The one that opened the
/// project then serves its first merge too.
const MAX_LISTING_AGE: Duration = Duration::from_millis(500);

impl WorkspaceService {
    pub(crate) async fn sync_project(
        &self,
        call: SyncProject,
        updates: &Updates,
    ) -> Result<Synced, Error> {
        let path = content::workspace::path_inside(Path::new(&call.project.root))?;
        let _lock = self.lock(Exclusive::Sync(&path)).await;
        let listed = self.project_workspace(call.workspace).await?;
        // Merging another folder against this workspace's base would delete files.
        if !matches!(&listed.summary.kind, Kind::Project { path: its, .. } if *its == path) {
            let name = &listed.summary.name;
            return Err(
                ErrorKind::Usage.because(format!("{name} is not the workspace of {path:?}"))
            );
        }
        let (location, is_busy) = (listed.location(), listed.summary.commands > 0);
        let (open, counter) = (self.opener(location, updates), ByteCounter::default());
        let state = state_folder(&self.home, call.workspace);
        let activity = match call.phase {
            Phase::BeforeCommand => Activity::Inputs,
            Phase::AfterCommand => Activity::Outputs,
        };
        tokio::select! {
            synced = self.merger.sync(None, &*open, &state, &call, is_busy, &counter) => synced,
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

    /// The current state of the workspace `id`, which belongs to a project of this computer.
    async fn project_workspace(&self, id: JobId) -> Result<Listed, Error> {
        let records = self.projects.all(&self.home).await?;
        let Some(computer) = records.iter().find(|it| it.id == id).map(|it| it.computer) else {
            return Err(ErrorKind::NotFound
                .because(format_args!("the project's workspace {id} has been deleted"))
                .with_hint(hint!["run the command again, which makes a new one"]));
        };
        let summary = match self.directory.recently_idle(id, MAX_LISTING_AGE) {
            Some(summary) => Ok(summary),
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
