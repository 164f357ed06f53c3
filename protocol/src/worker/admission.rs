//! Admission control: a worker's reservations, and whether another job fits.
//!
//! Small jobs may overtake a large one that waits, as long as the large one could not have started
//! anyway (backfilling). Once only those small jobs block it, its claim takes effect, and no more
//! are admitted. So no job starves, and no cores lie idle behind a job that has hours still to run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Key;
use crate::advert::Profile;
use crate::deal::Deal;
use crate::ids::{ComputerId, JobId};
use crate::job::{JobSpec, Limits, Wants};
use crate::placement::{self, Obstacle, Refusal, Shortfall};
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::Bytes;
use crate::wire::Claim;

/// How long a claim lasts. Submitters renew theirs each second.
const CLAIM_LASTS: Duration = Duration::from_secs(5);
/// Enough for a wide parallel build, and far too few to hurt the host.
pub(super) const MAX_PROCESSES: u32 = 4096;

/// What an admitted attempt may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub limits: Limits,
    /// The indexes of its GPUs.
    pub gpus: Vec<u32>,
    /// Set for a member's attempt.
    pub deal: Option<Box<Deal>>,
}

#[derive(Debug, Default)]
pub(super) struct Reservation {
    amount: Resources,
    gpus: Vec<u32>,
    caches: Vec<String>,
    since: Instant,
    inputs: Bytes,
    /// Whether its inputs have been written, and so no longer count as free space on the disk.
    landed: bool,
    lent: bool,
}

impl Reservation {
    pub fn lent(amount: Resources, gpus: Vec<u32>, since: Instant, spec: &JobSpec) -> Self {
        Self {
            amount,
            gpus,
            caches: Vec::new(),
            since,
            inputs: spec.work_size(),
            landed: false,
            lent: true,
        }
    }
}

#[derive(Debug)]
pub(super) struct Admission {
    profile: Profile,
    reservations: BTreeMap<Key, Reservation>,
    workspaces: BTreeMap<JobId, Reservation>,
    /// Each submitter's claim, and when it came.
    claims: BTreeMap<ComputerId, (Claim, Instant)>,
}

impl Admission {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            reservations: BTreeMap::new(),
            workspaces: BTreeMap::new(),
            claims: BTreeMap::new(),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn measured(&mut self, mut profile: Profile, room: Bytes) {
        let landed = self.reservations.values().filter(|held| held.landed).map(|held| held.inputs);
        profile.capacity.disk = profile.capacity.disk.min(room + landed.sum());
        self.profile = profile;
    }

    /// The resources that own jobs could get. Members' jobs would be preempted for them.
    pub fn free(&self) -> Resources {
        self.profile.capacity - self.own().map(|held| held.amount).sum()
    }

    pub fn busy_caches(&self) -> BTreeSet<String> {
        self.own().flat_map(|held| held.caches.iter().cloned()).collect()
    }

    pub fn lent(&self) -> Resources {
        self.reservations.values().filter(|held| held.lent).map(|held| held.amount).sum()
    }

    pub fn newest_lent(&self) -> Option<Key> {
        let lent = self.reservations.iter().filter(|(_, held)| held.lent);
        lent.max_by_key(|(_, held)| held.since).map(|(key, _)| *key)
    }

    /// A member's attempt whose GPU own work has been given, or has reserved.
    pub fn lent_on_needed_gpu(&self) -> Option<Key> {
        let holders = || self.reservations.iter().filter(|(_, it)| it.lent && !it.gpus.is_empty());
        let is_given = |gpu: &u32| self.own().any(|own| own.gpus.contains(gpu));
        let displaced = holders().find(|(_, held)| held.gpus.iter().any(is_given));
        let newest = holders().max_by_key(|(_, held)| held.since);
        let surplus = newest.filter(|_| self.lent().gpus > self.free().gpus);
        displaced.or(surplus).map(|(key, _)| *key)
    }

    /// Whether an own job is waiting for this computer.
    pub fn is_claimed(&self, now: Instant) -> bool {
        self.claims.values().any(|(_, came)| now - *came < CLAIM_LASTS)
    }

    fn own(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().filter(|held| !held.lent).chain(self.workspaces.values())
    }

    /// The GPUs that no own work has. Those that members' jobs have come last.
    pub fn idle_gpus(&self) -> impl Iterator<Item = u32> {
        let is_idle = |gpu: &u32| !self.own().any(|held| held.gpus.contains(gpu));
        let mut idle: Vec<u32> = (0..self.profile.capacity.gpus).filter(is_idle).collect();
        idle.sort_by_key(|gpu| self.reservations.values().any(|held| held.gpus.contains(gpu)));
        idle.into_iter()
    }

    /// The reservation that `spec` would get, or why it is refused.
    pub fn consider(&self, now: Instant, key: Key, spec: &JobSpec) -> Result<Reservation, Refusal> {
        spec.check()?;
        let amount = placement::admit(spec, &self.profile, &self.free())?;
        placement::caches_are_free(spec, &self.busy_caches())?;
        // A submitter's own claim does not block it: it orders its jobs, and knows when the claim
        // is stale.
        if self.claimed_by(now).is_some_and(|(claimant, _)| claimant != key.submitter) {
            return Err(Obstacle::Claimed.into());
        }
        let gpus = self.idle_gpus().take(amount.gpus as usize);
        let inputs = spec.work_size();
        let caches = spec.caches.iter().map(|cache| cache.name.clone()).collect();
        Ok(Reservation {
            amount,
            gpus: gpus.collect(),
            caches,
            since: now,
            inputs,
            landed: false,
            lent: false,
        })
    }

    pub fn reserve(&mut self, key: Key, spec: &JobSpec, reservation: Reservation) -> Grant {
        let (wants, capacity) = (spec.wants, self.profile.capacity);
        let limits = Limits {
            cpus: wants.cpus.unwrap_or(capacity.cpus),
            memory: wants.memory.unwrap_or(capacity.memory),
            disk: wants.disk.unwrap_or(capacity.disk - spec.work_size()),
            processes: MAX_PROCESSES,
            timeout: wants.timeout.unwrap_or(Wants::DEFAULT_TIMEOUT),
        };
        let grant = Grant { limits, gpus: reservation.gpus.clone(), deal: None };
        self.reservations.insert(key, reservation);
        self.claims.retain(|by, (claim, _)| (*by, claim.job) != (key.submitter, key.attempt.job));
        grant
    }

    /// Sets what a workspace reserves, whether or not that much is free.
    pub fn reserve_workspace(&mut self, now: Instant, id: JobId, amount: Resources) {
        if amount == Resources::default() {
            self.workspaces.remove(&id);
        } else {
            let new = || Reservation { since: now, ..Reservation::default() };
            self.workspaces.entry(id).or_insert_with(new).amount = amount;
        }
    }

    /// Picks the GPUs that a workspace has reserved, in place of those of its last run.
    pub fn assign_gpus(&mut self, id: JobId, count: u32) -> Result<Vec<u32>, Shortfall> {
        self.workspaces.entry(id).and_modify(|held| held.gpus.clear());
        let gpus: Vec<u32> = self.idle_gpus().take(count as usize).collect();
        if gpus.len() < count as usize {
            return Err(Shortfall::Gpus { needs: count, has: gpus.len() as u32 });
        }
        self.workspaces.entry(id).and_modify(|held| held.gpus.clone_from(&gpus));
        Ok(gpus)
    }

    pub fn inputs_landed(&mut self, key: Key) {
        if let Some(held) = self.reservations.get_mut(&key) {
            held.landed = true;
        }
    }

    pub fn release(&mut self, key: Key) {
        self.reservations.remove(&key);
    }

    pub fn claim(&mut self, now: Instant, submitter: ComputerId, claim: Option<Claim>) {
        self.claims.retain(|other, (_, came)| *other != submitter && now - *came < CLAIM_LASTS);
        self.claims.extend(claim.map(|claim| (submitter, (claim, now))));
    }

    /// The longest-waiting job that is blocked only by jobs that overtook it.
    pub fn claimed_by(&self, now: Instant) -> Option<(ComputerId, JobId)> {
        let live = self.claims.iter().filter(|(_, (_, came))| now - *came < CLAIM_LASTS);
        live.map(|(submitter, (claim, came))| {
            (claim.waited.saturating_add(now - *came), *submitter, claim)
        })
        .filter(|(waited, _, claim)| {
            let older = self.own().filter(|held| now - held.since > *waited);
            let room = self.profile.capacity - older.map(|held| held.amount).sum();
            Shortfall::between(&claim.needs, &room).is_none()
        })
        .max_by_key(|(waited, ..)| *waited)
        .map(|(_, submitter, claim)| (submitter, claim.job))
    }
}
