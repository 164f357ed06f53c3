//! The jobs that need a worker, in order, and grouped by what they ask of one.
//!
//! If the oldest job of a group cannot start, the others are not tried until the next tick. So the
//! work of placement after an event grows with the number of groups, and not of jobs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Job, Request};
use crate::codec;
use crate::ids::{Blake3, JobId};

#[derive(Debug, Default)]
pub(super) struct Waiting {
    /// By [`Job::order`].
    jobs: BTreeMap<u64, (JobId, Group)>,
    /// The orders of each group's jobs.
    groups: BTreeMap<Group, BTreeSet<u64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// The jobs that were never offered, and whose requirements have this hash.
    Alike(Blake3),
    /// A job that has been offered has its own history with the workers.
    Alone(JobId),
}

impl Group {
    /// It leaves out the size of the inputs, which differs between most jobs and seldom matters.
    fn of(job: &Job) -> Self {
        if job.offers > 0 {
            return Self::Alone(job.id);
        }
        let Request { spec, placement, privacy, on, away, attempts, .. } = &job.request;
        let paid = &job.request.paid_placement;
        let computers = (placement, privacy, on, away, attempts, &paid.lenders);
        let sandbox = (&spec.image, spec.wants, spec.isolation, spec.network, &spec.requires);
        let folders = (&spec.mounts, &spec.caches);
        let budgets = (paid.max_cost, paid.assistant, paid.batch.map(|batch| batch.id));
        Self::Alike(Blake3::of(&codec::encode(&(computers, sandbox, folders, budgets))))
    }
}

impl Waiting {
    /// Adds `job` or takes it out, by whether it needs a worker.
    pub fn update(&mut self, job: &Job) {
        if job.needs_worker() {
            self.jobs.entry(job.order).or_insert_with(|| {
                let group = Group::of(job);
                self.groups.entry(group).or_default().insert(job.order);
                (job.id, group)
            });
        } else {
            self.remove(job);
        }
    }

    pub fn remove(&mut self, job: &Job) {
        if let Some((_, group)) = self.jobs.remove(&job.order)
            && let Some(orders) = self.groups.get_mut(&group)
            && orders.remove(&job.order)
            && orders.is_empty()
        {
            self.groups.remove(&group);
        }
    }

    /// The oldest first.
    pub fn ids(&self) -> impl Iterator<Item = JobId> {
        self.jobs.values().map(|(id, _)| *id)
    }

    /// The order of every job.
    pub fn all(&self) -> BTreeSet<u64> {
        self.jobs.keys().copied().collect()
    }

    /// The order of the oldest job of each group.
    pub fn oldest_of_each_group(&self) -> BTreeSet<u64> {
        self.groups.values().filter_map(|orders| orders.first().copied()).collect()
    }

    /// The job with this order, and the order of the next one in its group.
    pub fn get(&self, order: u64) -> Option<(JobId, Option<u64>)> {
        let (id, group) = self.jobs.get(&order)?;
        let later = self.groups.get(group)?.range(order..).nth(1);
        Some((*id, later.copied()))
    }
}
