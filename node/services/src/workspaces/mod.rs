//! The origin's side of workspaces. It finds the own computer that has a workspace or a running
//! job, and passes each call on to it.
//!
//! | Module                | Job                                                         |
//! |-----------------------|-------------------------------------------------------------|
//! | `client`              | Makes one request of one computer                           |
//! | `directory`, `list`   | Remember and ask what each computer has                     |
//! | `target`              | Resolves what the person typed                              |
//! | `create`, `name`      | Make a workspace, by way of a job                           |
//! | `project`, `projects` | Find or make a project's workspace, and record where it is  |
//! | `run`                 | Sends a project's changes, and starts a command after them  |
//! | `merged`, `reports`   | Do that, and fetch the command's changes, in one round trip |
//! | `streams`, `files`    | Commands, ports and holds; merging and copying files        |
//! | `assistant`           | Start and enter workspaces with an assistant's rights       |

pub(crate) mod assistant;
mod client;
mod create;
mod directory;
mod files;
mod list;
mod merged;
mod name;
mod project;
mod projects;
mod reports;
mod run;
mod streams;
mod target;

use std::sync::Arc;

use api::workspaces::{Remove, Stop, Workspace};
use api::{Error, Updates};
use protocol::codec;
use protocol::ids::{Blake3, JobId};
use protocol::workspace::wire::{Request, Summary};
use store::home::Home;
use tokio::sync::OwnedMutexGuard;

use self::client::RequestError;
use self::directory::{Directory, Listed};
use self::projects::Projects;
use self::reports::Reports;
use crate::background::Background;
use crate::daemon::CurrentDaemon;
use crate::handovers::HandoverService;
use crate::history::History;
use crate::jobs::JobService;
use crate::key_locks::KeyLocks;

/// Answers the calls of [`api::workspaces`].
#[derive(Clone)]
pub(crate) struct WorkspaceService {
    pub home: Home,
    pub daemon: CurrentDaemon,
    pub background: Background,
    pub history: Arc<History>,
    pub jobs: Arc<JobService>,
    pub handovers: Arc<HandoverService>,
    pub directory: Directory,
    pub reports: Reports,
    pub projects: Projects,
    pub merger: content::workspace::Merger,
    pub locks: KeyLocks,
    pub creations: assistant::Creations,
}

/// What only one call at a time may do.
#[derive(serde::Serialize)]
enum Exclusive<'a> {
    /// Make the workspace with this name.
    Create(&'a str),
    /// Find or make the workspace of the project with this key.
    Open(Blake3),
    /// Merge the project folder at this path.
    Sync(&'a str),
    /// Count the assistants' workspaces, and add one.
    Admit,
    /// Run a notebook cell in the workspace with this id.
    Cell(JobId),
}

impl WorkspaceService {
    pub(crate) async fn stop(&self, call: Stop, updates: &Updates) -> Result<Workspace, Error> {
        let Listed { computer, summary } = self.find_workspace(&call.workspace, updates).await?;
        let stopped = self.request(computer, Request::Stop(summary.id), updates).await;
        stopped.map_err(|error| self.explain(computer, error))?;
        let summary = Summary { is_running: false, commands: 0, ..summary };
        self.directory.insert(computer, summary.clone());
        Ok(self.describe(Listed { computer, summary }))
    }

    pub(crate) async fn remove(&self, call: Remove, updates: &Updates) -> Result<Workspace, Error> {
        let listed = self.find_workspace(&call.workspace, updates).await?;
        let id = listed.summary.id;
        match self.request(listed.computer, Request::Remove(id), updates).await {
            // A request that is repeated after a lost link finds its work done.
            Ok(_) | Err(RequestError::NotFound) => {}
            Err(error) => return Err(self.explain(listed.computer, error)),
        }
        self.directory.forget(id);
        self.projects.forget(&self.home, vec![id]).await?;
        Ok(self.describe(listed))
    }

    async fn lock(&self, action: Exclusive<'_>) -> OwnedMutexGuard<()> {
        self.locks.lock(Blake3::of(&codec::encode(&action))).await
    }
}
