//! The holder gives results to their origin, and deletes each when that has it on disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use protocol::batch::State as ItemState;
use protocol::ids::{ComputerId, JobId};
use protocol::job::Status;

use super::cannot_record;
use crate::api::answer::Api;
use crate::api::record::JobRecord;
use crate::api::via::{State, Via};
use crate::api::{Error, ErrorKind};
use crate::blocking;
use crate::daemon::JobFolder;
use crate::frames::Stream;
use crate::store::Entry;
use crate::transfer::{self, Meter};
use crate::via::Holding;
use crate::via::wire::{Due, Parcel, Visit};

/// The most results in one reply.
const PAGE: usize = 64;

impl Api {
    pub(super) async fn visit(&self, from: ComputerId, call: Visit) -> Result<Due, Error> {
        let holding = self.holding_from(from, call.id)?;
        let _turn = holding.turn.lock().await;
        if !holding.record.read().confirmed {
            holding.record.change(|held| held.confirmed = true).await.map_err(cannot_record)?;
        }
        let mut copies = Vec::new();
        for (job, problem) in call.collected {
            if let Some(problem) = problem.filter(|_| holding.result(job).exists()) {
                self.misplace(job, problem).await?;
            }
            copies.push(holding.result(job));
        }
        if !copies.is_empty() {
            // An item that a crash made this computer finish again would miss its outputs.
            self.base.store.flush().await;
            holding.record.clear(copies).await;
        }
        // Taken first, so that what has ended has all its results among those that are found.
        let jobs = self.outlines(&holding).await?;
        let parcels = self.parcels(&holding).await?;
        let state = state_of(&holding, &jobs);
        let mut mended = Vec::new();
        if state == State::Collected {
            mended = self.mended(&holding).await?;
            self.review(&holding, Duration::ZERO).await?;
        }
        let closed = state != State::Held && holding.record.read().released;
        Ok(Due { state, closed, jobs, parcels, mended })
    }

    async fn mended(&self, holding: &Holding) -> Result<Vec<JobId>, Error> {
        let Some(live) = self.base.batches.open(&self.base, holding.id).await? else {
            return Ok(Vec::new());
        };
        let standing = live.lock();
        let runs = standing.runs.values().filter(|run| run.state == Some(ItemState::Succeeded));
        let earlier =
            runs.flat_map(|run| run.jobs.iter().filter(|job| run.execution != Some(**job)));
        Ok(earlier.copied().collect())
    }

    /// The results that are ready. What a job that brought nothing has left is cleared away.
    async fn parcels(&self, holding: &Arc<Holding>) -> Result<Vec<Parcel>, Error> {
        if !holding.has_results() {
            return Ok(Vec::new());
        }
        let batch = self.base.batches.open(&self.base, holding.id).await?;
        let positions: Option<BTreeMap<JobId, usize>> = batch.map(|live| {
            let standing = live.lock();
            let ended = standing.runs.iter().flat_map(|(&position, run)| {
                let has_ended = run.state.is_some_and(ItemState::is_final);
                let jobs =
                    run.jobs.iter().filter(move |job| has_ended || run.execution != Some(**job));
                jobs.map(move |job| (*job, position))
            });
            ended.collect()
        });
        let (holding, submitting) = (Arc::clone(holding), self.daemon().submitting);
        self.read(move |store| {
            let mut parcels = Vec::new();
            for id in holding.uncollected() {
                let position = positions.as_ref().map(|all| all.get(&id).copied());
                if position == Some(None) || submitting.sight(id).is_some() {
                    continue;
                }
                let entry = store.entry(id)?.filter(|entry| entry.job.status().is_final());
                let Some(Entry { job, local }) = entry else { continue };
                let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
                match outcome.filter(|_| local.delivered.is_some()) {
                    Some(outcome) => parcels.push(Parcel {
                        job: id,
                        position: position.flatten(),
                        succeeded: job.status() == Status::Succeeded,
                        overwrite: local.overwrite,
                        entries: outcome.output_entries,
                        size: outcome.output_size,
                    }),
                    None => std::fs::remove_dir_all(holding.result(id))?,
                }
                if parcels.len() == PAGE {
                    break;
                }
            }
            Ok(parcels)
        })
        .await
    }

    pub(super) async fn send_parcel(&self, to: ComputerId, job: JobId, stream: Stream) {
        let holding = self.holding_of(job).await.ok().flatten();
        let Some(holding) = holding.filter(|it| it.record.read().origin == to) else { return };
        let Ok(scratch) = tempfile::tempdir_in(self.base.home.spool()) else { return };
        let (folder, manifest) = (holding.result(job), scratch.path().join("manifest"));
        let listed = manifest.clone();
        if blocking::run(move || transfer::list_outputs(&folder, &listed)).await.is_ok() {
            transfer::send(stream, &manifest, &Meter::default()).await.ok();
        }
    }

    /// Ends a job or its item as it would have ended on the origin, where its outputs met a name
    /// that was taken.
    async fn misplace(&self, id: JobId, problem: String) -> Result<(), Error> {
        let Entry { mut job, local } = self.sight(id).await?.entry;
        if let Some(batch) = local.batch {
            return self.misplace_item(batch, id, problem).await;
        }
        let verdict = job.verdict.as_ref();
        let misplaced =
            verdict.and_then(|it| it.repeated(it.source.as_ref()?.attempt, Some(problem)));
        job.verdict = misplaced.or(job.verdict);
        let kept = JobFolder::of(&self.base.home, id).kept_size() + local.cached_size();
        self.base.store.save(&job, &local, kept).await;
        Ok(())
    }

    /// The hand-over that a batch, a job or an item's job belongs to.
    pub(super) async fn holding_of(&self, id: JobId) -> Result<Option<Arc<Holding>>, Error> {
        let held = &self.base.handovers.held;
        Ok(match held.get(id) {
            None if !held.is_empty() => {
                let entry = self.read(move |store| store.entry(id)).await?;
                entry.and_then(|entry| held.get(entry.local.out.held()?))
            }
            found => found,
        })
    }

    /// What `name` names among the things that are held here.
    pub(super) async fn held_as(&self, name: &str) -> Result<(JobId, Arc<Holding>), Error> {
        let unknown = || ErrorKind::NotFound.because(format_args!("{name:?} is not held there"));
        JobId::starting_with(name).ok_or_else(unknown)?;
        let id = self.resolve(name).await?;
        Ok((id, self.holding_of(id).await?.ok_or_else(unknown)?))
    }

    /// How a hand-over stands, given its `outlines`.
    pub(super) fn via_of(&self, holding: &Holding, outlines: &[JobRecord]) -> Via {
        let (holder, origin) = (self.own_name(), self.origin_of(holding));
        Via { holder, origin, state: state_of(holding, outlines), problem: None }.explained()
    }
}

fn state_of(holding: &Holding, outlines: &[JobRecord]) -> State {
    if holding.record.read().expired {
        State::Expired
    } else if outlines.iter().any(|job| !job.status.is_final()) {
        State::Held
    } else if holding.has_results() {
        State::Uncollected
    } else {
        State::Collected
    }
}
