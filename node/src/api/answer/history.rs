//! Finds, lists, saves and forgets jobs.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use protocol::ids::JobId;
use protocol::job::Status;
use protocol::submitter::Job;
use tempfile::TempDir;

use super::Api;
use super::describe::outline;
use super::problems::warn;
use crate::api::jobs::{Jobs, List, ListOutputs, Out, Remove, Removed, Save, Saved, Show};
use crate::api::record::{JobRecord, Output};
use crate::api::{Error, ErrorKind, Updates};
use crate::daemon::{JobFolder, Sight};
use crate::files::FileError;
use crate::store::{Delivered, Entry, Local};
use crate::{blocking, transfer};

/// The most jobs in one reply.
const JOBS_PAGE: usize = 500;

impl Api {
    pub(super) async fn find(&self, name: &str) -> Result<Sight, Error> {
        self.sight(self.resolve(name).await?).await
    }

    /// The job or the batch that an id, a unique prefix of one, or `last` names.
    pub(super) async fn resolve(&self, name: &str) -> Result<JobId, Error> {
        let name = name.trim();
        let ids = if name.eq_ignore_ascii_case("last") {
            let latest = self.read(|store| store.latest()).await?;
            let none =
                || ErrorKind::NotFound.because("there is no job yet; start one with `pitchin run`");
            vec![latest.ok_or_else(none)?.id]
        } else if let Some((first, last)) = JobId::starting_with(name) {
            self.read(move |store| store.ids_between(first, last, 2)).await?
        } else {
            Vec::new()
        };
        match ids[..] {
            [id] => Ok(id),
            [a, b, ..] => Err(ErrorKind::Usage.because(format_args!(
                "{name} starts more than one job's id, such as {a} and {b}; give more of it"
            ))),
            [] => Err(unknown(name)),
        }
    }

    pub(super) async fn sight(&self, id: JobId) -> Result<Sight, Error> {
        if let Some(sight) = self.daemon().submitting.sight(id) {
            return Ok(sight);
        }
        let entry = self.read(move |store| store.entry(id)).await?;
        Ok(Sight { entry: entry.ok_or_else(|| unknown(&id.to_string()))?, progress: None })
    }

    pub(super) async fn show(&self, call: Show, _: &Updates) -> Result<JobRecord, Error> {
        self.describe(self.find(&call.job).await?).await
    }

    pub(super) async fn list(&self, call: List, updates: &Updates) -> Result<Jobs, Error> {
        warn(updates, self.lost_history()).await;
        let (daemon, limit) = (self.daemon(), call.limit.min(JOBS_PAGE));
        let listing = self.read(move |store| {
            let (mut ids, mut to_pass) = (Vec::new(), call.offset);
            store.history(|summary| {
                // The store knows how a job ended, but not each step on the way.
                let live =
                    || daemon.submitting.inspect(|m, _| m.job(summary.id).map(|job| job.status()));
                let is_known = |status: &Status| status.is_final() || summary.items > 0;
                let status = || Some(summary.status).filter(is_known).or_else(live);
                if call.tag.as_ref().is_none_or(|tag| summary.tag.as_ref() == Some(tag))
                    && call.status.is_none_or(|wanted| status() == Some(wanted))
                {
                    match to_pass.checked_sub(1) {
                        Some(fewer) => to_pass = fewer,
                        None => ids.push(summary.id),
                    }
                }
                if ids.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            let (mut jobs, mut batches) = (Vec::new(), Vec::new());
            for &id in ids.iter().take(limit) {
                batches.extend(store.batch(id)?.map(|header| (jobs.len() + batches.len(), header)));
                let sight = match daemon.submitting.sight(id) {
                    None => store.entry(id)?.map(|entry| Sight { entry, progress: None }),
                    unfinished => unfinished,
                };
                jobs.extend(sight.map(|sight| outline(daemon.mesh.me(), &sight)));
            }
            Ok((Jobs { jobs, more: ids.len() > limit }, batches))
        });
        let (mut page, batches) = listing.await?;
        for (index, header) in batches {
            page.jobs.insert(index, self.outline_batch(header).await?);
        }
        Ok(page)
    }

    pub(super) async fn list_outputs(
        &self,
        call: ListOutputs,
        _: &Updates,
    ) -> Result<Vec<Output>, Error> {
        let entry = self.sight(call.job).await?.entry;
        let Some((index, _)) = self.delivered(&entry) else { return Ok(Vec::new()) };
        let api = self.clone();
        let page = blocking::run(move || api.outputs(&index, &entry.local.out, call.offset));
        // The index goes with the job's logs, when those make room for newer ones.
        Ok(page.await.unwrap_or_default())
    }

    pub(super) async fn save(&self, call: Save, updates: &Updates) -> Result<Saved, Error> {
        let mut entry = self.find(&call.job).await?.entry;
        let (id, to) = (entry.job.id, PathBuf::from(&call.folder));
        let cannot_save = |error: transfer::Error| ErrorKind::Output.because(error);
        let unfinished = !entry.job.status().is_final();
        if unfinished {
            transfer::check_destination(&to).map_err(cannot_save)?;
            if !self.daemon().submitting.redirect(id, Out::Folder(call.folder), call.overwrite) {
                return Err(ErrorKind::Conflict.because(format_args!(
                    "job {id} is {}; save its outputs after `pitchin wait {id}`",
                    entry.job.status()
                )));
            }
            entry = self.watch(id, None, true, updates).await?.entry;
        }
        let Some((index, mut delivered)) = self.delivered(&entry) else {
            let why = "left no outputs; a job's outputs are what it writes in /work/out";
            return Err(ErrorKind::NotFound.because(format_args!("job {id} {why}")));
        };
        if !unfinished {
            let api = self.clone();
            let copying = blocking::run(move || {
                let (from, _links) = api.outputs_folder(&entry)?;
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

    pub(super) async fn remove(&self, call: Remove, _: &Updates) -> Result<Removed, Error> {
        let entry = self.find(&call.job).await?.entry;
        let Entry { job, local } = &entry;
        refuse_item(job, local, "rm")?;
        if let status
        @ (Status::Queued | Status::Preparing | Status::Running | Status::Collecting) =
            job.status()
        {
            return Err(ErrorKind::Conflict.because(format_args!(
                "job {0} is {status}; stop it first with `pitchin cancel {0}`",
                job.id
            )));
        }
        let folder = JobFolder::of(&self.base.home, job.id);
        blocking::run(move || std::fs::remove_dir_all(folder.path()).ok()).await;
        self.base.store.remove(&entry).await;
        Ok(Removed { job_id: job.id, output_path: local.output_path() })
    }

    /// The folder that holds a job's outputs. For those that have moved to the file store it is a
    /// new one of links, which goes when the second value is dropped. Blocks.
    pub(super) fn outputs_folder(
        &self,
        entry: &Entry,
    ) -> Result<(PathBuf, Option<TempDir>), Error> {
        let Some((index, Delivered { path, .. })) = self.delivered(entry) else {
            return Err(ErrorKind::NotFound.because("the job left no outputs"));
        };
        if !matches!(entry.local.out, Out::Store(_)) || Path::new(&path).exists() {
            return Ok((path.into(), None));
        }
        let links = tempfile::tempdir_in(self.base.home.spool()).map_err(FileError::Io)?;
        self.base.files.lay_out(&index, links.path())?;
        Ok((links.path().into(), Some(links)))
    }

    /// The folder that holds the index of a job's outputs, and where those went.
    pub(super) fn delivered(&self, Entry { job, local }: &Entry) -> Option<(PathBuf, Delivered)> {
        let attempt = job.verdict.as_ref()?.source.as_ref()?.attempt;
        Some((JobFolder::of(&self.base.home, job.id).attempt(attempt), local.delivered.clone()?))
    }
}

/// An item's job is retried and forgotten only with its batch.
pub(super) fn refuse_item(job: &Job, local: &Local, command: &str) -> Result<(), Error> {
    local.batch.map_or(Ok(()), |batch| {
        let why =
            format!("job {} is an item of batch {batch}; use `pitchin {command} {batch}`", job.id);
        Err(ErrorKind::Conflict.because(why))
    })
}

fn unknown(name: &str) -> Error {
    ErrorKind::NotFound.because(format_args!("there is no job {name:?}; `pitchin jobs` lists them"))
}
