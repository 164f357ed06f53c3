//! The workspaces that this computer's assistants start.
//!
//! [`Confined`] is an assistant's only way into a sandbox. It takes a whole id, and never leads to
//! a job or to a workspace of the person's.

mod start;

use std::path::{Path, PathBuf};

use api::record::{RanOn, Skipped};
use api::workspaces::{CopyFiles, Direction, Phase, Project, SyncProject, Synced};
use api::{Activity, Error, ErrorKind, Updates};
use content::allowed::Allowed;
use content::transfer::ByteCounter;
use content::workspace::copy;
use os::blocking;
use os::frames::Stream;
use protocol::eviction::Usage;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::{Blake3, JobId};
use protocol::workspace::exec::Command;
use protocol::workspace::wire::{Request, Summary};
use protocol::workspace::{Kind, MirroredFolder};
use store::home::Home;
use tokio::sync::OwnedMutexGuard;

pub(crate) use self::start::Creations;
use super::directory::Listed;
use super::projects::{Record, state_folder};
use super::{Exclusive, WorkspaceService};
use crate::history::describe::relation;

/// A workspace that an assistant may use, as it was when it was looked up.
pub(crate) struct Confined {
    service: WorkspaceService,
    listed: Listed,
}

impl WorkspaceService {
    pub(crate) async fn find_for_assistant(&self, id: JobId) -> Result<Confined, Error> {
        let known = || {
            let mut all = self.directory.on(&self.own_computers()).into_iter();
            all.find(|listed| listed.summary.id == id && self.is_assistants(&listed.summary))
        };
        match known() {
            Some(Listed { computer, .. }) => {
                self.list_on(computer).await.map_err(|error| self.explain(computer, error))?;
            }
            None => drop(self.survey().await),
        }
        let listed = known().ok_or_else(|| unknown(&id.to_string()))?;
        Ok(Confined { service: self.clone(), listed })
    }

    /// As [`Self::find_for_assistant`], but a workspace that was seen before costs no request.
    pub(crate) async fn recall_for_assistant(&self, id: JobId) -> Result<Confined, Error> {
        match self.directory.get(id).filter(|listed| self.is_assistants(&listed.summary)) {
            Some(listed) => Ok(Confined { service: self.clone(), listed }),
            None => self.find_for_assistant(id).await,
        }
    }

    /// Waits for the cells before this one. A workspace runs one at a time.
    pub(crate) async fn take_turn_for_cell(&self, id: JobId) -> OwnedMutexGuard<()> {
        self.lock(Exclusive::Cell(id)).await
    }

    fn is_assistants(&self, summary: &Summary) -> bool {
        let me = self.daemon.get().mesh.me();
        matches!(summary.kind, Kind::Assistant { origin, .. } if origin == me)
    }
}

impl Confined {
    pub fn summary(&self) -> &Summary {
        &self.listed.summary
    }

    pub fn ran_on(&self) -> RanOn {
        let (me, computer) = (self.service.daemon.get().mesh.me(), self.listed.computer);
        RanOn { name: self.service.name_of(computer), relation: relation(me, computer, false) }
    }

    /// What is to be kept in step, if it has a folder. Fails if that is no longer allowed.
    pub async fn project(&self) -> Result<Option<Project>, Error> {
        let Some(folder) = self.folder() else { return Ok(None) };
        let (home, root) = (self.service.home.clone(), PathBuf::from(&folder.source));
        blocking::run(move || -> Result<_, Error> {
            let allowed = check_folder(&home, &root)?;
            let (config, _) = content::project::config_for_assistant(&allowed, &root)?;
            Ok(Some(Project { root: root.into(), exclude: config.exclude, ..Project::default() }))
        })
        .await
    }

    /// Merges the folder of [`Self::project`] with its copy, if it is still allowed.
    pub async fn sync(
        &self,
        project: &Project,
        phase: Phase,
        updates: &Updates,
    ) -> Result<Synced, Error> {
        let (service, id) = (&self.service, self.listed.summary.id);
        let root = PathBuf::from(&project.root);
        let path = content::workspace::path_inside(&root)?;
        let _lock = service.lock(Exclusive::Sync(&path)).await;
        let is_busy = phase == Phase::BeforeCommand
            && service.find_for_assistant(id).await?.summary().commands > 0;
        // With a record, the merge's state is deleted when the workspace is.
        let computer = self.listed.computer;
        let record = Record { id, key: Blake3::of(&id.0), computer, settings: None };
        service.projects.remember(&service.home, record).await?;

        let home = service.home.clone();
        let allowed = Some(blocking::run(move || prepare_merge(&home, &root)).await?);
        let (location, state) = (self.listed.location(), state_folder(&service.home, id));
        let (open, counter) = (service.opener(location, updates), ByteCounter::default());
        let request = SyncProject { workspace: id, project: project.clone(), phase };
        let activity = match phase {
            Phase::BeforeCommand => Activity::Inputs,
            Phase::AfterCommand => Activity::Outputs,
        };
        let syncing = service.merger.sync(allowed, &*open, &state, &request, is_busy, &counter);
        let reporting = service.report_transfer(location, activity, &counter, updates);
        tokio::select! {
            synced = syncing => synced,
            never = reporting => match never {},
        }
    }

    /// Starts `command`. The stream carries the frames of [`protocol::workspace::exec`].
    pub async fn exec(&self, command: &Command, updates: &Updates) -> Result<Stream, Error> {
        let started = self.service.start_command(self.listed.location(), command, updates).await;
        let (_, stream) =
            started.map_err(|error| self.service.explain(self.listed.computer, error))?;
        Ok(stream)
    }

    /// Copies `from` into the folder `to`. `scratch` is a folder in the home.
    pub async fn upload(
        &self,
        from: &Path,
        to: &str,
        scratch: &Path,
        updates: &Updates,
    ) -> Result<(), Error> {
        let request = CopyFiles {
            target: self.listed.summary.id.to_string(),
            direction: Direction::Upload,
            local: from.into(),
            remote: to.into(),
        };
        let open = self.service.opener(self.listed.location(), updates);
        copy::copy(&*open, scratch, &request, &ByteCounter::default()).await.map(drop)
    }

    /// Copies the folder `from` to the new folder `to`, and returns what it left out.
    pub async fn download(
        &self,
        from: &str,
        to: PathBuf,
        limit: Usage,
        updates: &Updates,
    ) -> Result<Vec<Skipped>, Error> {
        let open = self.service.opener(self.listed.location(), updates);
        Ok(copy::download(&*open, from, to, Some(limit), &ByteCounter::default()).await?.skipped)
    }

    pub async fn stop(&self, updates: &Updates) -> Result<(), Error> {
        let (computer, request) = (self.listed.computer, Request::Stop(self.listed.summary.id));
        let stopped = self.service.request(computer, request, updates).await;
        stopped.map(drop).map_err(|error| self.service.explain(computer, error))
    }

    fn folder(&self) -> Option<&MirroredFolder> {
        match &self.listed.summary.kind {
            Kind::Assistant { folder, .. } => folder.as_ref(),
            Kind::Named | Kind::Debug | Kind::Project { .. } | Kind::Temporary => None,
        }
    }
}

/// The id in `stated`. A name or a prefix gets the same answer as an unknown id.
pub(crate) fn parse_id(stated: &str) -> Result<JobId, Error> {
    stated.trim().parse().map_err(|_| unknown(stated))
}

fn unknown(stated: &str) -> Error {
    let shown: String = stated.chars().take(64).collect();
    ErrorKind::NotFound
        .because(format_args!(
            "no computer that is online has a workspace {shown:?} that an assistant started here"
        ))
        .with_hint(hint![Action::Status, " lists them, and `workspace_start` makes one"])
}

/// The allowed folders, if `root` is in one and may be written to. Blocks.
fn check_folder(home: &Home, root: &Path) -> Result<Allowed, Error> {
    let allowed = Allowed::load(home)?;
    // Merging another folder against this workspace's base would delete files.
    if allowed.check_for_results(root)?.path() != root {
        return Err(ErrorKind::Conflict
            .because(format_args!("{root:?} has become a link to another folder"))
            .with_hint(hint!["start a new workspace with `workspace_start`"]));
    }
    Ok(allowed)
}

/// As [`check_folder`]. A command can copy a file that stays on own computers to any place in
/// `root`, so one such file marks all of it. Blocks.
fn prepare_merge(home: &Home, root: &Path) -> Result<Allowed, Error> {
    let allowed = check_folder(home, root)?;
    if allowed.holds_mine(root) {
        Allowed::mark_mine(home, root)?;
    }
    Ok(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_marks_a_folder_only_if_it_holds_a_marked_place() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(&scratch.path().join("home")).unwrap();
        std::fs::create_dir_all(scratch.path().join("app/private")).unwrap();
        let root = Allowed::add(&home, &scratch.path().join("app")).unwrap();
        let marks_a_copy = || {
            prepare_merge(&home, &root).unwrap();
            Allowed::load(&home).unwrap().is_mine(&root.join("copy.csv"))
        };
        assert!(!marks_a_copy());
        Allowed::add_mine(&home, &root.join("private")).unwrap();
        assert!(marks_a_copy());
    }
}
