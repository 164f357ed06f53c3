//! Hands an attempt's files to the workspaces: in place of running, or after a failure.

use std::fmt::Display;
use std::{fs, io};

use content::transfer;
use content::transfer::{ByteCounter, Expect, Origin};
use os::blocking;
use protocol::files::Skipped;
use protocol::job::{Ending, JobSpec, Outcome};
use protocol::workspace::host::Record;
use protocol::workspace::wire::Failure;
use sandbox::Attached;
use sandbox::image::Root;

use super::attempt::{Attempt, Unstarted};
use crate::daemon::disk_reserve;
use crate::daemon::folders::{WorkFolder, folder_size};
use crate::daemon::logs::Logs;
use crate::daemon::workspaces::WorkspaceFolder;

impl Attempt {
    /// Makes the workspace that this job stands for, unless an earlier attempt has.
    pub(super) async fn become_workspace(&self, root: &Root) -> Outcome {
        let made = self.make_workspace(root).await;
        let Unstarted(ending, hint) = made.err().unwrap_or(Unstarted(Ending::Exited(0), None));
        Outcome { hint, ..Outcome::bare(ending, self.grant.limits) }
    }

    async fn make_workspace(&self, root: &Root) -> Result<(), Unstarted> {
        if self.working.workspaces().contains(self.key.attempt.job) {
            return Ok(());
        }
        let work = self.working.folder(self.key).work();
        let entries = self.spec.input_entries + self.spec.shared.map_or(0, |set| set.entries);
        if !self.spec.is_temporary_workspace() {
            blocking::run(move || transfer::sync_received(&work, entries)).await.map_err(fault)?;
        }
        if self.held.stop.is_cancelled() {
            return Err(Ending::Cancelled.into());
        }
        let folder = self.create_workspace_folder().await?;
        if let Err(error) = self.move_into(&folder).await {
            self.working.workspaces().delete(folder).await;
            return Err(fault(error).into());
        }
        self.adopt(self.spec.clone(), folder, root).await.map_err(|failure| match failure {
            // Another attempt would be refused too.
            Failure::Conflict(why) => Unstarted(Ending::Input(why.text), why.hint),
            failure => fault(describe(failure)).into(),
        })
    }

    /// Runs a job that asks for its files to be kept if it fails.
    pub(super) async fn execute_for_debugging(
        &self,
        root: &Root,
        attached: Vec<Attached>,
    ) -> Outcome {
        let folder = match self.create_workspace_folder().await {
            Ok(folder) => folder,
            Err(ending) => return Outcome::bare(ending, self.grant.limits),
        };
        let mut outcome = self.execute(&self.working.folder(self.key), root, attached).await;
        let id = self.key.attempt.job;
        let spec = self.spec.debug_workspace(id, &outcome.ending);
        let note = match spec.filter(|_| !self.held.stop.is_cancelled()) {
            None => {
                self.discard_sandbox(folder, &mut outcome).await;
                return outcome;
            }
            Some(_) if self.working.workspaces().contains(id) => {
                self.discard_sandbox(folder, &mut outcome).await;
                format!("the workspace {id} holds the files of an earlier attempt, not of this one")
            }
            Some(spec) => match self.keep_files(spec, folder, root, &mut outcome).await {
                Ok(()) => format!("the job's files are kept in the stopped workspace {id}"),
                Err(why) => format!("the job's files could not be kept as a workspace: {why}"),
            },
        };
        outcome.notes.push(note);
        outcome
    }

    async fn keep_files(
        &self,
        spec: JobSpec,
        folder: WorkspaceFolder,
        root: &Root,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        if let Err(why) = self.give_up_sandbox(&folder, outcome).await {
            self.discard_sandbox(folder, outcome).await;
            return Err(why);
        }
        self.adopt(spec, folder, root).await.map_err(describe)
    }

    /// Deletes what the sandbox keeps outside the attempt's folder, and the unused `folder`.
    async fn discard_sandbox(&self, folder: WorkspaceFolder, outcome: &mut Outcome) {
        let (sandbox, attempt) =
            (&self.working.context.deps.sandbox, self.working.folder(self.key));
        if sandbox.discard(folder.name(), &attempt.0).await.is_err() {
            // The retries need the sandbox's folder, and may outlast the attempt.
            self.give_up_sandbox(&folder, outcome).await.ok();
        }
        self.working.workspaces().delete(folder).await;
    }

    /// Moves the files of a job that has run into `folder`, and keeps a copy of its result.
    async fn give_up_sandbox(
        &self,
        folder: &WorkspaceFolder,
        outcome: &mut Outcome,
    ) -> Result<(), String> {
        let skipped = self.copy_result(folder.replacement()).await?;
        if outcome.checkpoint.is_some() {
            self.copy_last_checkpoint(&folder.replacement()).await.map_err(text)?;
        }
        self.move_into(folder).await.map_err(text)?;
        // The copy lacks these, so listing it will not find them again.
        outcome.skipped.extend(skipped);
        Ok(())
    }

    /// Copies the logs and the outputs, which are delivered whatever becomes of the workspace.
    /// Returns the outputs that were left out.
    async fn copy_result(&self, to: WorkFolder) -> Result<Vec<Skipped>, String> {
        let (from, copy) = (self.working.folder(self.key), to.clone());
        let manifest = from.manifest();
        let listing = blocking::run(move || {
            fs::create_dir_all(copy.work()).map_err(text)?;
            Logs(from.0.clone()).copy_to(&Logs(copy.0)).map_err(text)?;
            transfer::list_outputs(&from.work(), &from.manifest()).map_err(text)
        });
        let left = listing.await?;
        if left.entries > 0 {
            let size = left.size.min(self.grant.limits.disk + self.spec.work_size());
            let reserve = disk_reserve(&self.working.context.deps.home);
            let expect = Expect { entries: left.entries, size, reserve };
            let (out, counter) = (to.work().join("out"), ByteCounter::default());
            let copying = transfer::receive(Origin::Local(manifest), &out, expect, &counter);
            copying.await.map_err(text)?;
        }
        Ok(left.skipped)
    }

    async fn create_workspace_folder(&self) -> Result<WorkspaceFolder, Ending> {
        let (home, name) = (self.working.context.deps.home.clone(), WorkFolder::name(self.key));
        blocking::run(move || WorkspaceFolder::create(&home, name)).await.map_err(fault)
    }

    async fn move_into(&self, folder: &WorkspaceFolder) -> io::Result<()> {
        let (attempt, folder) = (self.working.folder(self.key), folder.clone());
        blocking::run(move || folder.take(&attempt)).await
    }

    async fn adopt(
        &self,
        spec: JobSpec,
        folder: WorkspaceFolder,
        root: &Root,
    ) -> Result<(), Failure> {
        let files = folder.sandbox();
        let record = Record::new(spec, blocking::run(move || folder_size(&files)).await);
        self.working.workspaces().adopt(self.key.attempt.job, record, folder, root).await
    }
}

fn describe(failure: Failure) -> String {
    match failure {
        Failure::NotFound => "it was removed meanwhile".into(),
        Failure::Conflict(notice) | Failure::Fault(notice) => notice.text,
    }
}

fn fault(cause: impl Display) -> Ending {
    Ending::Fault(format!("cannot make the workspace: {cause}"))
}

fn text(error: impl Display) -> String {
    error.to_string()
}
