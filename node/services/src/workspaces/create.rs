//! Makes a workspace, by way of a job that is placed and gets its image and inputs like any other.
//!
//! That job is never listed in the history, and is deleted as soon as it has ended.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use api::jobs::{Out, Submit, Terms};
use api::workspaces::{Start, Workspace};
use api::{Error, ErrorKind, Updates};
use os::{blocking, random};
use protocol::hint;
use protocol::hint::{Action, Hint, Part};
use protocol::ids::{ComputerId, JobId};
use protocol::image::ImageRef;
use protocol::job::{ErrorCode, Placement, Status, Wants};
use protocol::submitter::Job;
use protocol::workspace::wire::{Request, Target};
use protocol::workspace::{Kind, WorkspaceSpec};
use tokio::sync::{OwnedMutexGuard, mpsc, oneshot};

use super::client::RequestError;
use super::directory::Listed;
use super::{Exclusive, WorkspaceService, name};
use crate::daemon::JobFolder;
use crate::jobs::{AWAIT_FIRST_LINK, Draft};

impl WorkspaceService {
    pub(crate) async fn start(&self, call: Start, updates: &Updates) -> Result<Workspace, Error> {
        let name = call.name.unwrap_or_else(|| {
            let image = call.job.image.as_deref().unwrap_or(ImageRef::HOST);
            name::from_stem(name::stem_of_image(image), random::bytes())
        });
        let kind = if call.temporary { Kind::Temporary } else { Kind::Named };
        let workspace = WorkspaceSpec { name: name.clone(), kind, idle: call.idle };
        let job = Submit { workspace: Some(workspace), ..creating_job(call.job)? };
        let lock = self.lock(Exclusive::Create(&name)).await;
        let draft = self.jobs.draft(job, updates).await?;
        let survey = self.survey().await;
        if let Some(other) = survey.workspaces.iter().find(|it| it.summary.name == name) {
            let computer = self.name_of(other.computer);
            return Err(ErrorKind::Conflict
                .because(format_args!("there is already a workspace {name} on {computer}"))
                .with_hint(hint![
                    "choose another name, or delete it with ",
                    Action::RemoveWorkspace.on(&name)
                ]));
        }
        Ok(self.describe(self.create(draft, Arc::new(lock), updates).await?))
    }

    /// Runs the job, and starts the workspace that it makes. If that fails or the caller leaves,
    /// nothing remains, and `lock` is held until then.
    pub(super) async fn create(
        &self,
        draft: Draft,
        lock: Arc<OwnedMutexGuard<()>>,
        updates: &Updates,
    ) -> Result<Listed, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        if let Some(computer) = draft.request.on
            && !self.reach(computer, AWAIT_FIRST_LINK).await
        {
            return Err(self.explain(computer, RequestError::Offline));
        }
        let id = draft.id;
        let on_disk = self.jobs.enqueue(draft, None)?;
        let (keep, is_kept) = oneshot::channel();
        let service = self.clone();
        let clean_up = self.background.spawn(async move {
            if is_kept.await.is_ok() {
                drop(lock);
                service.delete_job(id).await;
            } else {
                service.abandon(id).await;
                drop(lock);
            }
        });
        on_disk.await;
        let created = self.await_workspace(id, updates).await;
        if created.is_ok() {
            keep.send(()).ok();
        } else {
            drop(keep);
            clean_up.await.ok();
        }
        created
    }

    async fn await_workspace(&self, id: JobId, updates: &Updates) -> Result<Listed, Error> {
        let job = self.history.watch(id, None, true, updates).await?.entry.job;
        let source = job.verdict.as_ref().and_then(|verdict| verdict.source.as_ref());
        let Some(source) = source.filter(|_| job.status() == Status::Succeeded) else {
            return Err(failure(&job));
        };
        let computer = source.worker;
        let started = async {
            let _hold =
                self.request(computer, Request::Hold(Target::Workspace(id)), updates).await?;
            let summaries = self.list_on(computer).await?;
            summaries.into_iter().find(|summary| summary.id == id).ok_or(RequestError::NotFound)
        };
        let summary = started.await.map_err(|error| self.explain(computer, error))?;
        Ok(Listed { computer, summary })
    }

    /// Abandons the workspaces that were being made when the node stopped. Their callers are gone.
    pub(crate) fn abandon_unfinished(&self) {
        let ids: Vec<_> = self.daemon.get().submitting.inspect(|machine, _| {
            let creating = machine.jobs().filter(|job| job.request.spec.workspace.is_some());
            creating.map(|job| job.id).collect()
        });
        for id in ids {
            let service = self.clone();
            self.background.spawn(async move { service.abandon(id).await });
        }
    }

    /// Stops the job, and deletes it along with the workspace that it may have made.
    async fn abandon(&self, id: JobId) {
        let (unheard, _) = mpsc::channel(1);
        self.daemon.get().submitting.discard(id);
        if let Ok(ended) = self.history.watch(id, None, true, &unheard).await {
            for computer in workers(&ended.entry.job) {
                self.exchange(computer, Request::Remove(id)).await.ok();
            }
        }
        self.directory.forget(id);
        self.delete_job(id).await;
    }

    async fn delete_job(&self, id: JobId) {
        if let Ok(ended) = self.history.snapshot(id).await {
            let folder = JobFolder::of(&self.home, id);
            blocking::run(move || std::fs::remove_dir_all(folder.path()).ok()).await;
            self.history.store.remove(&ended.entry).await;
        }
    }
}

/// The job that makes a workspace as `stated`, still without its [`Submit::workspace`].
pub(super) fn creating_job(stated: Submit) -> Result<Submit, Error> {
    let misfits = [
        (!stated.command.is_empty() || stated.language.is_some(), "a command of its own"),
        (stated.stdin.is_some() || stated.stdin_text.is_some(), "a standard input"),
        (stated.tty, "a terminal of its own"),
        (stated.checkpoint.is_some(), "a checkpoint"),
        (stated.via.is_some(), "another computer as its submitter"),
        (stated.assistant, "an assistant as its owner"),
    ];
    if let Some((_, what)) = misfits.iter().find(|(is_stated, _)| *is_stated) {
        return Err(ErrorKind::Usage.because(format_args!("a workspace cannot have {what}")));
    }
    let terms = Terms {
        // A time limit belongs to each command.
        wants: Wants { timeout: None, ..stated.terms.wants },
        placement: Some(Placement::Mine),
        attempts: Some(NonZeroU32::MIN),
        ..stated.terms
    };
    Ok(Submit {
        terms,
        out: Out::STORE,
        get: Vec::new(),
        debug: false,
        deterministic: false,
        key: None,
        shared: None,
        ..stated
    })
}

/// The computers that may have taken `job`.
fn workers(job: &Job) -> BTreeSet<ComputerId> {
    let source = job.verdict.as_ref().and_then(|verdict| verdict.source.as_ref());
    let open = job.open.iter().map(|attempt| attempt.worker);
    let lost = job.losses.iter().map(|(worker, _)| *worker);
    open.chain(lost).chain(source.map(|source| source.worker)).collect()
}

/// Why `job` made no workspace.
fn failure(job: &Job) -> Error {
    let Some((code, cause)) = job.verdict.as_ref().and_then(|it| it.error.clone()) else {
        return ErrorKind::Conflict.because("making the workspace was cancelled");
    };
    let kind = match code {
        ErrorCode::Image => ErrorKind::Image,
        ErrorCode::Input => ErrorKind::Input,
        ErrorCode::NoComputer => ErrorKind::Conflict,
        _ => ErrorKind::Node,
    };
    // The job is about to be deleted, so a step that names it would lead nowhere.
    let id = job.id.to_string();
    let is_about_job = |part: &Part| matches!(part, Part::Action(_, Some(it)) if *it == id);
    let usable = |hint: Hint| {
        if hint.parts.iter().any(is_about_job) {
            hint!["check the computers with ", Action::Status, ", and try again"]
        } else {
            hint
        }
    };
    kind.because(format_args!("cannot make the workspace: {}", cause.text))
        .with_hint(cause.hint.map(usable))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_job_runs_once_on_an_own_computer_and_has_no_command() {
        let mut stated = Submit::new(Out::Folder("/results".into()));
        stated.terms.placement = Some(Placement::Auto);
        stated.terms.on = Some("desk".into());
        let Submit { out, terms, .. } = creating_job(stated.clone()).unwrap();
        assert_eq!(out, Out::STORE);
        assert_eq!(terms.placement, Some(Placement::Mine));
        assert_eq!(terms.attempts, NonZeroU32::new(1));
        assert_eq!(terms.on.as_deref(), Some("desk"));

        let refusal = creating_job(Submit { command: vec!["make".into()], ..stated }).unwrap_err();
        assert_eq!(refusal.message, "a workspace cannot have a command of its own");
    }
}
