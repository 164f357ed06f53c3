//! Sends a batch's quick items to own workers before those have room for them.
//!
//! Otherwise a core idles after each item, for a round trip and a commit. A worker is sent as many
//! items as it has finished within [`HORIZON`], which is about that much work whatever its speed,
//! its size and its other jobs. A worker that is new, or whose items are slow, is sent none.
//!
//! Such a worker never advertises a free core. So any other job that waits for it claims it at once,
//! and a claim pauses all prefetching there.

use std::collections::VecDeque;
use std::time::Duration;

use super::avoidance::Alternatives;
use super::lifecycle::Lifecycle;
use super::{Choice, Computer, Effect, Job, Submitter};
use crate::advert::Prefetch;
use crate::ids::{ComputerId, JobId};
use crate::job::Status;
use crate::placement::Obstacle;
use crate::resources::Resources;
use crate::time::Instant;
use crate::wire::ToWorker;

/// How much work may wait on a worker.
const HORIZON: Duration = Duration::from_millis(250);
/// An item is quick if it holds its reservation for less than this.
const QUICK: Duration = Duration::from_millis(125);
/// The most items of one batch that wait on one worker.
const MAX_PREFETCHED: usize = 256;

/// An offer that may wait on its worker, and has no answer yet.
#[derive(Debug, Clone, Copy)]
pub(super) struct Prefetched {
    pub batch: JobId,
    pub needs: Resources,
}

/// When one worker finished its latest items of one batch, since the last that was not quick.
#[derive(Debug, Default)]
pub(super) struct Pace(VecDeque<Instant>);

impl Pace {
    pub fn finished(&mut self, now: Instant, took: Duration) {
        if took < QUICK {
            self.0.push_front(now);
            self.0.truncate(MAX_PREFETCHED + 1);
        } else {
            self.0.clear();
        }
    }

    /// How many items may wait. A single quick item justifies none.
    pub fn limit(&self, now: Instant) -> usize {
        self.0.partition_point(|finished| now - *finished < HORIZON).saturating_sub(1)
    }
}

/// How many items of a batch wait on a worker, and how many may.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Backlog {
    waiting: usize,
    limit: usize,
}

impl Submitter {
    /// Whether the job `id` has been sent to a worker, on which it may be waiting.
    pub fn is_prefetched(&self, id: JobId) -> bool {
        self.job(id).and_then(Job::lead).is_some_and(|lead| {
            self.fleet.get(&lead.worker).is_some_and(|it| it.prefetched.contains_key(&lead.id))
        })
    }

    /// Whether an [`Effect::Save`] of `job` may wait some milliseconds to share a commit with others.
    /// That is so for an item of a batch, unless a core could idle meanwhile.
    pub fn save_may_wait(&self, now: Instant, job: &Job) -> bool {
        let Some(attempt) = job.open.last() else {
            return job.batch().is_some() && job.needs_worker();
        };
        let Backlog { waiting, limit } = self.backlog(now, job, attempt.worker);
        limit > 0 && waiting > limit.div_ceil(2)
    }

    /// Whether an offer of this job to `worker` may wait there.
    pub(super) fn may_prefetch(&self, now: Instant, job: &Job, worker: ComputerId) -> bool {
        let Backlog { waiting, limit } = self.backlog(now, job, worker);
        waiting < limit && job.open.is_empty()
    }

    /// Sends the waiting jobs, which no computer could start now, to the busy workers on
    /// which they may wait. The others claim the workers that are prefetching.
    pub(super) fn prefetch(&mut self, now: Instant) {
        let is_active =
            |id: &ComputerId| self.fleet.get(id).is_some_and(|it| it.is(now, Prefetch::Active));
        let is_quick = self.batches.values().any(|batch| batch.is_quick(now));
        if !is_quick && !self.own.iter().any(is_active) {
            return;
        }
        let mut orders = self.waiting.oldest_of_each_group();
        while let Some((id, next)) = orders.pop_first().and_then(|order| self.waiting.get(order)) {
            let Some(lifecycle) = self.jobs.get(&id) else { continue };
            let busy = self.busy_workers(now, lifecycle);
            if let Some(choice) = self.shortest_queue(now, lifecycle, &busy) {
                self.offer(now, id, choice);
                orders.extend(next);
            } else {
                for worker in busy {
                    self.claim_if_prefetching(now, id, worker);
                }
            }
        }
    }

    fn backlog(&self, now: Instant, job: &Job, worker: ComputerId) -> Backlog {
        let (Some(batch), Some(computer)) = (job.batch(), self.fleet.get(&worker)) else {
            return Backlog::default();
        };
        // A worker may be lost before it answers, which would end a job that runs at most once.
        let is_allowed = !job.request.runs_at_most_once()
            && job.request.queue_timeout.is_none()
            && job.request.spec.caches.is_empty()
            && computer.lender.is_none()
            && !computer.health.is_failing()
            && !computer.is(now, Prefetch::Paused);
        let history = self.batches.get(&batch).filter(|_| is_allowed);
        Backlog {
            waiting: computer.prefetched.values().filter(|it| it.batch == batch).count(),
            limit: history.map_or(0, |history| history.prefetch_limit(now, worker)),
        }
    }

    /// The own workers that lack only room for the job.
    fn busy_workers(&self, now: Instant, lifecycle: &Lifecycle) -> Vec<ComputerId> {
        let obstacles = self.survey_own(now, lifecycle, Alternatives::Some).obstacles.into_iter();
        obstacles.filter(|(_, it)| matches!(it, Obstacle::Busy(_))).map(|(id, _)| id).collect()
    }

    fn shortest_queue(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        busy: &[ComputerId],
    ) -> Option<Choice> {
        let job = &lifecycle.job;
        let is_open = |worker: &ComputerId| {
            self.may_prefetch(now, job, *worker) && lifecycle.refusal(now, *worker).is_none()
        };
        let worker = busy.iter().copied().filter(is_open).min_by_key(|worker| {
            let Backlog { waiting, limit } = self.backlog(now, job, *worker);
            (waiting + 1) * MAX_PREFETCHED / limit
        })?;
        let capacity = self.fleet.get(&worker)?.profile.as_ref()?.capacity;
        Some(Choice { worker, needs: job.request.spec.reservation(&capacity), community: None })
    }

    fn claim_if_prefetching(&mut self, now: Instant, id: JobId, worker: ComputerId) {
        let Some(job) = self.job(id) else { return };
        let claimant = self.claims.get(&worker).and_then(|claimant| self.job(*claimant));
        if self.fleet.get(&worker).is_some_and(|it| it.is(now, Prefetch::Active))
            && claimant.is_none_or(|claimant| claimant.status() != Status::Queued)
            && self.backlog(now, job, worker) == Backlog::default()
            && let Some(claim) = self.claim(job, worker)
        {
            self.claims.insert(worker, id);
            self.effects.push(Effect::Send(worker, ToWorker::Claim(Some(claim))));
        }
    }
}

impl Computer {
    fn is(&self, now: Instant, state: Prefetch) -> bool {
        self.advert(now).is_some_and(|advert| advert.prefetch == state)
    }
}
