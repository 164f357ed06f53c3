//! Where a batch's items may run, and where they ran.

use std::collections::BTreeMap;
use std::io;

use api::batches::ItemsOn;
use api::jobs::{Input, Out, Terms};
use api::record::RanOn;
use api::{Error, Updates};
use content::allowed::Allowed;
use os::blocking;
use protocol::batch::Run;
use protocol::hint::Notice;
use protocol::ids::{ComputerId, JobId};
use protocol::submitter::{Request, Source};

use super::BatchService;
use super::loaded::OpenBatch;
use super::spec::BatchSpec;
use crate::daemon::JobSnapshot;
use crate::daemon::secrets::shared_secret;
use crate::health::warn;
use crate::history::describe::{outline, relation};
use crate::jobs::cannot_list;

impl BatchService {
    pub(super) fn batch_placement_note(&self, batch: &OpenBatch) -> Option<Notice> {
        let terms = batch.lock().header.terms.clone();
        self.privacy.placement_note(&self.sample_request(&batch.spec, &terms)?)
    }

    /// Whether `inputs` keep the batch of `spec` on own computers, by `allow --mine`.
    pub(super) async fn has_mine(
        &self,
        spec: &BatchSpec,
        inputs: Vec<Input>,
    ) -> Result<bool, Error> {
        if !spec.is_assistants() || inputs.is_empty() {
            return Ok(false);
        }
        let service = self.clone();
        blocking::run(move || service.jobs.has_mine(&inputs)).await
    }

    /// Keeps every item on own computers if any of `inputs`, which are those of all, must stay.
    pub(super) async fn note_mine(
        &self,
        spec: &mut BatchSpec,
        inputs: Vec<Input>,
    ) -> Result<(), Error> {
        spec.mine = self.has_mine(spec, inputs).await?;
        if !spec.mine {
            return Ok(());
        }
        spec.sample = None;
        // One mark covers all the folders that placeholders make.
        if let Some(Out::Allowed(folder)) = spec.start().map(|start| start.out.clone()) {
            let home = self.home.clone();
            blocking::run(move || Allowed::mark_mine(&home, folder.as_ref())).await?;
        }
        Ok(())
    }

    /// The computer that has the run's job, or had it last. Blocks.
    pub(super) fn ran_on(&self, run: &Run) -> io::Result<Option<RanOn>> {
        let daemon = self.daemon.get();
        let Some(job) = run.execution.filter(|_| run.source.is_none()) else {
            return Ok(run.source.as_ref().map(|source| computer_of(daemon.mesh.me(), source)));
        };
        let snapshot = match daemon.submitting.snapshot(job) {
            None => self.store.entry(job)?.map(|entry| JobSnapshot { entry, progress: None }),
            unfinished => unfinished,
        };
        Ok(snapshot.and_then(|snapshot| outline(daemon.mesh.me(), &snapshot).ran_on))
    }

    /// Gives the spec's sample the secret among the shared inputs `set`, if there is one.
    pub(super) async fn note_shared_secret(
        &self,
        set: JobId,
        spec: &mut BatchSpec,
    ) -> Result<(), Error> {
        if let Some(sample) = spec.sample.as_mut().filter(|_| !spec.shared.files.is_empty()) {
            let home = self.home.clone();
            let found =
                blocking::run(move || shared_secret(&home, set)).await.map_err(cannot_list)?;
            sample.privacy.found = found.or(sample.privacy.found.take());
        }
        Ok(())
    }

    /// Tells the caller, before any item is queued, that items may leave or why they may not.
    pub(super) async fn announce_batch(&self, spec: &BatchSpec, terms: &Terms, updates: &Updates) {
        warn(
            updates,
            self.sample_request(spec, terms).and_then(|it| self.privacy.placement_warning(&it)),
        )
        .await;
    }

    /// The spec's sample, with the `terms` that retries have stated.
    pub(super) fn sample_request(&self, spec: &BatchSpec, terms: &Terms) -> Option<Request> {
        self.jobs.apply_terms(spec.sample.clone()?, terms.clone()).ok()
    }
}

/// How many of the batch's items ended on each computer.
pub(super) fn computers(me: ComputerId, batch: &OpenBatch) -> Vec<ItemsOn> {
    let (batch_state, mut by_name) = (batch.lock(), BTreeMap::new());
    for source in batch_state.machine.runs().values().filter_map(|run| run.source.as_ref()) {
        let none_yet = || ItemsOn { computer: computer_of(me, source), items: 0 };
        by_name.entry(&source.name).or_insert_with(none_yet).items += 1;
    }
    by_name.into_values().collect()
}

fn computer_of(me: ComputerId, source: &Source) -> RanOn {
    RanOn { name: source.name.clone(), relation: relation(me, source.worker, source.hired) }
}
