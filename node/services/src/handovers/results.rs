//! The holder sends results to their origin, and deletes each once the origin has it on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use api::Error;
use content::transfer;
use content::transfer::ByteCounter;
use os::blocking;
use os::frames::Stream;
use protocol::batch::State as ItemState;
use protocol::handover::Ack;
use protocol::ids::{ComputerId, JobId};
use protocol::job::Status;
use store::Entry;

use super::HandoverService;
use super::holder::has_results;
use crate::custody::Holding;
use crate::custody::wire::ReadyResult;
use crate::daemon::JobFolder;

/// The most results in one reply.
const PAGE: usize = 64;

impl HandoverService {
    /// Deletes the results that the origin has acknowledged.
    pub(super) async fn delete_results(
        &self,
        holding: &Holding,
        acks: Vec<Ack>,
    ) -> Result<(), Error> {
        let mut copies = Vec::new();
        for (job, problem) in acks {
            if let Some(problem) = problem.filter(|_| holding.result(job).exists()) {
                self.misplace(job, problem).await?;
            }
            copies.push(holding.result(job));
        }
        // Flush first. After a crash, an item that had to be finished again would find its outputs
        // gone.
        self.store.flush().await;
        holding.record.clear(copies).await;
        Ok(())
    }

    /// The earlier tries of those items of `batch` that a retry has made succeed.
    pub(super) async fn superseded_tries(&self, batch: JobId) -> Result<Vec<JobId>, Error> {
        let Some(open_batch) = self.open_batches.open(&self.home, &self.store, batch).await? else {
            return Ok(Vec::new());
        };
        let batch_state = open_batch.lock();
        let runs = batch_state
            .machine
            .runs()
            .values()
            .filter(|run| run.state == Some(ItemState::Succeeded));
        let earlier =
            runs.flat_map(|run| run.jobs.iter().filter(|job| run.execution != Some(**job)));
        Ok(earlier.copied().collect())
    }

    /// The results that are ready. The folder of a job that produced no outputs is deleted.
    pub(super) async fn ready_results(
        &self,
        holding: &Arc<Holding>,
    ) -> Result<Vec<ReadyResult>, Error> {
        if !has_results(holding).await {
            return Ok(Vec::new());
        }
        let batch = self.open_batches.open(&self.home, &self.store, holding.id).await?;
        let positions: Option<BTreeMap<JobId, usize>> = batch.map(|open_batch| {
            let batch_state = open_batch.lock();
            let ended = batch_state.machine.runs().iter().flat_map(|(&position, run)| {
                let has_ended = run.state.is_some_and(ItemState::is_final);
                let jobs =
                    run.jobs.iter().filter(move |job| has_ended || run.execution != Some(**job));
                jobs.map(move |job| (*job, position))
            });
            ended.collect()
        });
        let (holding, submitting) = (Arc::clone(holding), self.daemon.get().submitting);
        self.store
            .query(move |store| {
                let mut results = Vec::new();
                for id in holding.uncollected() {
                    let position = positions.as_ref().map(|all| all.get(&id).copied());
                    if position == Some(None) || submitting.snapshot(id).is_some() {
                        continue;
                    }
                    let entry = store.entry(id)?.filter(|entry| entry.job.status().is_final());
                    let Some(Entry { job, local }) = entry else { continue };
                    let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
                    match outcome.filter(|_| local.delivered.is_some()) {
                        Some(outcome) => results.push(ReadyResult {
                            job: id,
                            position: position.flatten(),
                            succeeded: job.status() == Status::Succeeded,
                            overwrite: local.overwrite,
                            entries: outcome.output_entries,
                            size: outcome.output_size,
                        }),
                        None => std::fs::remove_dir_all(holding.result(id))?,
                    }
                    if results.len() == PAGE {
                        break;
                    }
                }
                Ok(results)
            })
            .await
    }

    pub(super) async fn send_result(&self, to: ComputerId, job: JobId, stream: Stream) {
        let holding = self.holding_of(job).await.ok().flatten();
        let Some(holding) = holding.filter(|it| it.is_from(to)) else { return };
        let spool = self.home.spool();
        let listing = blocking::run(move || {
            let scratch = tempfile::tempdir_in(spool).ok()?;
            let manifest = scratch.path().join("manifest");
            transfer::list_outputs(&holding.result(job), &manifest).ok()?;
            Some((scratch, manifest))
        });
        if let Some((scratch, manifest)) = listing.await {
            transfer::send(stream, &manifest, &ByteCounter::default()).await.ok();
            blocking::run(move || drop(scratch)).await;
        }
    }

    /// Records that a job's outputs clashed with an existing name on the origin, so that the job or
    /// its item ends as it would have there.
    async fn misplace(&self, id: JobId, problem: String) -> Result<(), Error> {
        let Entry { mut job, local } = self.history.snapshot(id).await?.entry;
        if let Some(batch) = local.batch {
            return self.batches.misplace_item(batch, id, problem).await;
        }
        let verdict = job.verdict.as_ref();
        let misplaced =
            verdict.and_then(|it| it.repeated(it.source.as_ref()?.attempt, Some(problem)));
        job.verdict = misplaced.or(job.verdict);
        let folder = JobFolder::of(&self.home, id);
        let kept =
            blocking::run(move || folder.kept_size()).await + local.size_of_outputs_in_home();
        self.store.save(&job, &local, kept).await;
        Ok(())
    }
}
