//! Finds, shows, saves and forgets jobs.

pub(crate) mod describe;
pub(crate) mod follow;
mod narrate;
pub(crate) mod relay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use api::jobs::{ListOutputs, Out, Remove, Removed, Save, Saved, Show};
use api::record::{JobRecord, Output};
use api::{Error, ErrorKind, Updates};
use content::files::{FileError, Files};
use content::results::CachedResults;
use content::transfer;
use os::blocking;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::submitter::Job;
use store::home::Home;
use store::{Delivered, Entry, Local, Store};
use tempfile::TempDir;

use crate::daemon::{CurrentDaemon, JobFolder, JobSnapshot};
use crate::health::Health;
use crate::privacy::PrivacyService;

/// Finds, describes and follows the jobs that were submitted here.
#[derive(Clone)]
pub(crate) struct History {
    pub home: Home,
    pub store: Store,
    pub results: CachedResults,
    pub files: Files,
    pub daemon: CurrentDaemon,
    pub health: Arc<Health>,
    pub privacy: Arc<PrivacyService>,
}

impl History {
    pub(crate) async fn find(&self, name: &str) -> Result<JobSnapshot, Error> {
        self.snapshot(self.resolve(name).await?).await
    }

    /// The job or the batch that an id, a unique prefix of one, or `last` names.
    pub(crate) async fn resolve(&self, name: &str) -> Result<JobId, Error> {
        let name = name.trim();
        let ids = if name.eq_ignore_ascii_case("last") {
            let latest = self.store.query(|store| store.latest()).await?;
            let none = || {
                ErrorKind::NotFound
                    .because("there is no job yet")
                    .with_hint(hint!["start one with ", Action::Run])
            };
            vec![latest.ok_or_else(none)?.id]
        } else if let Some((first, last)) = JobId::starting_with(name) {
            self.store.query(move |store| store.ids_between(first, last, 2)).await?
        } else {
            Vec::new()
        };
        match ids[..] {
            [id] => Ok(id),
            [a, b, ..] => Err(ErrorKind::Usage
                .because(format_args!(
                    "{name} is the start of more than one job's id, such as {a} and {b}"
                ))
                .with_hint(hint!["give more of the id"])),
            [] => Err(unknown(name)),
        }
    }

    pub(crate) async fn snapshot(&self, id: JobId) -> Result<JobSnapshot, Error> {
        if let Some(snapshot) = self.daemon.get().submitting.snapshot(id) {
            return Ok(snapshot);
        }
        let entry = self.store.query(move |store| store.entry(id)).await?;
        Ok(JobSnapshot { entry: entry.ok_or_else(|| unknown(&id.to_string()))?, progress: None })
    }

    pub(crate) async fn show(&self, call: Show, _: &Updates) -> Result<JobRecord, Error> {
        self.describe(self.find(&call.job).await?).await
    }

    pub(crate) async fn list_outputs(
        &self,
        call: ListOutputs,
        _: &Updates,
    ) -> Result<Vec<Output>, Error> {
        let entry = self.snapshot(call.job).await?.entry;
        let Some((index, _)) = self.delivered(&entry) else { return Ok(Vec::new()) };
        let service = self.clone();
        let page = blocking::run(move || service.outputs(&index, &entry.local.out, call.offset));
        // The index is deleted with the job's logs when the history reaches its size limit.
        Ok(page.await.unwrap_or_default())
    }

    pub(crate) async fn save(&self, call: Save, updates: &Updates) -> Result<Saved, Error> {
        let mut entry = self.find(&call.job).await?.entry;
        let (id, to) = (entry.job.id, PathBuf::from(&call.folder));
        let cannot_save = |error: transfer::Error| ErrorKind::Output.caused_by(error);
        let unfinished = !entry.job.status().is_final();
        if unfinished {
            refuse_item(&entry.job, &entry.local, Action::Save)?;
            let destination = to.clone();
            blocking::run(move || transfer::check_destination(&destination))
                .await
                .map_err(cannot_save)?;
            if !self.daemon.get().submitting.redirect(id, Out::Folder(call.folder), call.overwrite)
            {
                return Err(ErrorKind::Conflict
                    .because(format_args!("job {id} is {}", entry.job.status()))
                    .with_hint(hint![
                        "wait for it with ",
                        Action::Wait.on(id),
                        ", then save its outputs"
                    ]));
            }
            entry = self.watch(id, None, true, updates).await?.entry;
        }
        let Some((index, mut delivered)) = self.delivered(&entry) else {
            let why = "left no outputs; a job's outputs are what it writes in /work/out";
            return Err(ErrorKind::NotFound.because(format_args!("job {id} {why}")));
        };
        if !unfinished {
            let service = self.clone();
            let copying = blocking::run(move || {
                let (from, _links) = service.outputs_folder(&entry)?;
                transfer::save(&index, &from, &to, call.overwrite).map_err(cannot_save)
            });
            delivered = copying.await?.into();
        }
        Ok(Saved {
            job_id: id,
            output_path: delivered.path.to_string_lossy().into(),
            output_count: delivered.files,
            output_bytes: delivered.size.0,
        })
    }

    pub(crate) async fn remove(&self, call: Remove, updates: &Updates) -> Result<Removed, Error> {
        let Entry { job, local } = self.find(&call.job).await?.entry;
        refuse_item(&job, &local, Action::Remove)?;
        self.discard_unsaved(job.id, updates).await?;
        let entry = self.snapshot(job.id).await?.entry;
        let Entry { job, local } = &entry;
        if let status
        @ (Status::Queued | Status::Preparing | Status::Running | Status::Collecting) =
            job.status()
        {
            return Err(ErrorKind::Conflict
                .because(format_args!("job {0} is {status}", job.id))
                .with_hint(hint!["stop it first with ", Action::Cancel.on(job.id)]));
        }
        let folder = JobFolder::of(&self.home, job.id);
        blocking::run(move || std::fs::remove_dir_all(folder.path()).ok()).await;
        self.store.remove(&entry).await;
        self.prune_cached_results().await;
        Ok(Removed { job_id: job.id, output_path: local.output_path() })
    }

    /// Deletes the cached outputs of the jobs whose folders are gone.
    pub(crate) async fn prune_cached_results(&self) {
        let (home, results) = (self.home.clone(), self.results.clone());
        let has_folder = move |job| JobFolder::of(&home, job).path().exists();
        if let Err(error) = blocking::run(move || results.retain(has_folder)).await {
            tracing::warn!(kind = ?error.kind(), "the cached outputs of forgotten jobs remain");
        }
    }

    /// The folder that holds a job's outputs. Outputs that have moved to the file store get a
    /// temporary folder of links, which is deleted when the second value is dropped. Blocks.
    pub(crate) fn outputs_folder(
        &self,
        entry: &Entry,
    ) -> Result<(PathBuf, Option<TempDir>), Error> {
        let Some((index, Delivered { path, .. })) = self.delivered(entry) else {
            return Err(ErrorKind::NotFound.because("the job left no outputs"));
        };
        if !matches!(entry.local.out, Out::Store(_)) || Path::new(&path).exists() {
            return Ok((path.into(), None));
        }
        let links = tempfile::tempdir_in(self.home.spool()).map_err(FileError::Io)?;
        self.files.lay_out(&index, links.path())?;
        Ok((links.path().into(), Some(links)))
    }

    /// The folder that holds the index of a job's outputs, and where those went.
    pub(crate) fn delivered(&self, Entry { job, local }: &Entry) -> Option<(PathBuf, Delivered)> {
        let attempt = job.verdict.as_ref()?.source.as_ref()?.attempt;
        Some((JobFolder::of(&self.home, job.id).attempt(attempt), local.delivered.clone()?))
    }
}

/// Fails for the job of a batch's item, which can be retried or removed only with its batch.
pub(crate) fn refuse_item(job: &Job, local: &Local, action: Action) -> Result<(), Error> {
    local.batch.map_or(Ok(()), |batch| {
        let why = format!("job {} is an item of batch {batch}", job.id);
        Err(ErrorKind::Conflict.because(why).with_hint(hint!["use ", action.on(batch)]))
    })
}

fn unknown(name: &str) -> Error {
    ErrorKind::NotFound
        .because(format_args!("there is no job {name:?}"))
        .with_hint(hint![Action::ListJobs, " lists them"])
}
