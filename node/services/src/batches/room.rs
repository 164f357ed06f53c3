//! A batch whose items wait for room on a disk of this computer, and `save` as the way out.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use api::batches::Save;
use api::jobs::{Out, Saved};
use api::{Error, ErrorKind, Updates};
use content::transfer;
use content::transfer::Merge;
use os::{blocking, direct};
use protocol::batch::State;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::submitter::Job;

use super::loaded::OpenBatch;
use super::open::Redirect;
use super::place::StoredClaims;
use super::{BatchService, Copier, sources};
use crate::health::warn;
use crate::jobs::cannot_record;

const POLL_EVERY: Duration = Duration::from_millis(200);

impl BatchService {
    /// Why some of its items wait for room, and what to do about it.
    pub(super) fn why_without_room(&self, batch: &OpenBatch) -> Option<Notice> {
        let (own, is_running) = {
            let machine = &batch.lock().machine;
            let why = machine.without_room().next();
            let why = why.map(|(_, why)| Notice::new(why, hint!["free some space"]));
            (why, !machine.status().is_final())
        };
        own.or_else(|| {
            self.unsaved_jobs(batch).into_iter().find_map(|(_, job)| self.history.why_unsaved(job))
        })
        .or_else(|| {
            self.health.unsaved().into_iter().next().filter(|_| is_running).map(Notice::from)
        })
    }

    /// The items whose results wait on their workers, with their jobs.
    fn unsaved_jobs(&self, batch: &OpenBatch) -> Vec<(usize, JobId)> {
        let mut jobs: Vec<_> = {
            let machine = &batch.lock().machine;
            let own_job = |position| Some((position, machine.run(position)?.own_execution()?));
            machine.active().filter_map(own_job).collect()
        };
        self.daemon.get().submitting.inspect(|machine, _| {
            jobs.retain(|(_, job)| machine.job(*job).is_some_and(Job::has_unsaved_result));
        });
        jobs
    }

    /// Resolves when all that is left of the batch is finished results that wait for room.
    pub(super) async fn until_only_results_wait(&self, batch: &OpenBatch) {
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let (active, unplaced) = {
                let machine = &batch.lock().machine;
                let states = machine.without_room().map(|(position, _)| machine.state(position));
                (machine.active().len(), states.filter(|it| *it == State::Collecting).count())
            };
            if active > 0
                && active == unplaced + self.unsaved_jobs(batch).len()
                && self.why_without_room(batch).is_some()
            {
                return;
            }
        }
    }

    /// Gives up the results of a cancelled batch, if it waits for nothing else.
    pub(super) async fn discard_unsaved_items(&self, batch: &OpenBatch) {
        let jobs = self.unsaved_jobs(batch);
        let waits_only_for_them = {
            let machine = &batch.lock().machine;
            machine.record().cancelled && machine.active().len() == jobs.len()
        };
        if waits_only_for_them {
            jobs.into_iter().for_each(|(_, job)| self.daemon.get().submitting.discard(job));
            batch.ended().await;
        }
    }

    /// Whether `save` can send its results elsewhere although it has not ended.
    pub(super) fn can_redirect(&self, batch: &OpenBatch) -> bool {
        let is_held = batch.spec.start().is_some_and(|start| start.out.held().is_some());
        !is_held && !self.unsaved_jobs(batch).is_empty()
    }

    /// Makes the folder of `call` the batch's own, waits for its end, and copies there the results
    /// that had found room in the old one.
    pub(super) async fn redirect_batch(
        &self,
        batch: &Arc<OpenBatch>,
        Save { folder, overwrite, .. }: Save,
        updates: &Updates,
    ) -> Result<Saved, Error> {
        let to = PathBuf::from(&folder);
        transfer::check_destination(&to).map_err(|error| ErrorKind::Output.because(error))?;
        let (home, own) = (self.home.clone(), Arc::clone(batch));
        let noting = blocking::run(move || own.redirect(&home, Redirect { folder, overwrite }));
        noting.await.map_err(cannot_record)?;
        self.report_progress(batch, updates).await;
        let failed = batch.lock().totals().failed;
        let warning = Notice::new(
            format!("{failed} of its items failed"),
            hint![Action::ShowJob.on(batch.id), " says why"],
        );
        warn(updates, (failed > 0).then_some(warning)).await;
        let _guard = batch.merging.lock().await;
        let (service, batch) = (self.clone(), Arc::clone(batch));
        blocking::run(move || service.gather(&batch, &to)).await
    }

    /// Copies the results that are not in the batch's new folder yet, and counts all. Blocks.
    fn gather(&self, batch: &OpenBatch, to: &Path) -> Result<Saved, Error> {
        let (mut copier, output_path) =
            (Copier::new(batch.id, to, false), to.to_string_lossy().into());
        let mut saved = Saved { job_id: batch.id, output_path, output_count: 0, output_bytes: 0 };
        for source in sources(self, batch) {
            let source = source?;
            let Some(merge) = redirection(batch, source.position, source.entry.job.id) else {
                continue;
            };
            let Some(delivered) = &source.entry.local.delivered else { continue };
            saved.output_count += delivered.files;
            saved.output_bytes += delivered.size.0;
            let asked = direct::resolve(&source.entry.local.out.folder(merge.job));
            if asked != merge.stage_path() || !Path::new(&delivered.path).starts_with(&merge.out) {
                let (from, _links) = self.history.outputs_folder(&source.entry)?;
                let places = Merge::places(&from, source.made_at);
                copier.copy_from(&places, &source.index, merge, source.succeeded)?;
            }
        }
        copier.merge(&mut StoredClaims(&self.store, batch.id)).map(|()| saved)
    }

    /// Points the jobs whose results wait for room at the batch's new folder, if it has one.
    pub(super) fn follow_redirection(&self, batch: &OpenBatch) {
        if batch.lock().redirect.is_none() {
            return;
        }
        let submitting = self.daemon.get().submitting;
        for (position, job) in self.unsaved_jobs(batch) {
            let Some(merge) = redirection(batch, position, job) else { continue };
            let out = Out::Folder(merge.stage_path().into());
            if submitting.snapshot(job).is_some_and(|snapshot| snapshot.entry.local.out != out) {
                submitting.redirect(job, out, merge.overwrite);
            }
        }
    }
}

/// Where an item's outputs go, if `save` has given the batch another folder.
fn redirection(batch: &OpenBatch, position: usize, job: JobId) -> Option<Merge> {
    let Redirect { folder, overwrite } = batch.lock().redirect.clone()?;
    let below = || {
        let (all, own) = (batch.spec.start()?, batch.spec.out(batch.id, position).ok()??);
        own.strip_prefix(all.out.folder(batch.id)).map(PathBuf::from).ok()
    };
    let mut out = PathBuf::from(folder);
    out.extend(below().iter().flatten());
    Some(Merge { out: direct::resolve(&out), job, stage: Merge::stage(job), position, overwrite })
}
