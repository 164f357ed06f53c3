//! What jobs turn out to need from a worker, and what the rest of their batch learns from that.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Computer;
use super::prefetch::Pace;
use crate::ids::ComputerId;
use crate::job::{Ending, JobSpec, Outcome, Program};
use crate::placement::{Obstacle, Shortfall};
use crate::time::Instant;
use crate::units::Bytes;

/// The most needs that one batch remembers.
const MAX_BATCH_NEEDS: usize = 16;
/// How long what was learned about a batch outlives its last job.
const KEEP_IDLE_BATCH: Duration = Duration::from_secs(30);

/// Something that a job did not state, and that an attempt showed it to need.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    /// This program in the `host` image.
    Program(Program),
    /// A worker that gives at least this much memory to jobs.
    Memory(Bytes),
    /// A worker that has at least this much disk for jobs.
    Disk(Bytes),
}

impl Need {
    /// What `outcome` shows that its worker lacked. A limit that the job stated is its own.
    pub(super) fn shown_by(spec: &JobSpec, outcome: &Outcome) -> Option<Self> {
        match outcome.ending {
            Ending::OutOfMemory if spec.wants.memory.is_none() => {
                Some(Self::Memory(with_margin(outcome.limits.memory)))
            }
            Ending::DiskLimit if spec.wants.disk.is_none() => {
                Some(Self::Disk(with_margin(outcome.limits.disk + spec.work_size())))
            }
            Ending::CommandNotFound(_) | Ending::Exited(127) => {
                let name =
                    outcome.missing_program.clone().filter(|it| Program::is_valid_name(it))?;
                Some(Self::Program(Program { name, search_path: spec.env.get("PATH").cloned() }))
            }
            _ => None,
        }
    }

    pub(super) fn is_same_kind(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
    }

    /// Why the own computer `computer` does not meet it, or is not yet known to.
    pub(super) fn check(&self, computer: &Computer) -> Result<(), Obstacle> {
        let capacity = computer.profile.as_ref().ok_or(Obstacle::Offline)?.capacity;
        match *self {
            Self::Program(ref program) => match computer.programs.get(program) {
                Some(lookup) if lookup.found => Ok(()),
                Some(_) => Err(Obstacle::NoProgram(program.name.clone())),
                None => Err(Obstacle::Asked),
            },
            Self::Memory(needs) if needs > capacity.memory => {
                Err(Obstacle::TooSmall(Shortfall::Memory { needs, has: capacity.memory }))
            }
            Self::Disk(needs) if needs > capacity.disk => {
                Err(Obstacle::TooSmall(Shortfall::Disk { needs, has: capacity.disk }))
            }
            Self::Memory(_) | Self::Disk(_) => Ok(()),
        }
    }
}

/// An eighth more. Two computers of nearly one size are not worth a second attempt.
fn with_margin(size: Bytes) -> Bytes {
    size + Bytes(size.0 / 8)
}

/// What the finished attempts of one batch say about its other items. Items differ, so this steers
/// placement but never fails a job. A restart forgets it, and it is learned again.
#[derive(Debug, Default)]
pub(super) struct BatchHistory {
    needs: Vec<Need>,
    /// For each worker, the items that succeeded there minus those that had to move.
    scores: BTreeMap<ComputerId, i64>,
    paces: BTreeMap<ComputerId, Pace>,
    memory_estimate: Option<Bytes>,
    /// The most memory that any successful item used.
    peak_memory: Bytes,
    /// When the batch last had an unfinished job.
    pub last_active: Instant,
}

impl BatchHistory {
    pub fn is_expired(&self, now: Instant) -> bool {
        now - self.last_active > KEEP_IDLE_BATCH
    }

    pub fn needs(&self) -> &[Need] {
        &self.needs
    }

    /// The memory that each item reserves, once any has been evicted.
    pub fn memory_estimate(&self) -> Option<Bytes> {
        self.memory_estimate
    }

    /// Above zero if more items have succeeded on `worker` than have had to leave it.
    pub fn score(&self, worker: ComputerId) -> i64 {
        self.scores.get(&worker).copied().unwrap_or_default()
    }

    pub fn succeeded(&mut self, worker: ComputerId, peak_memory: Bytes) {
        *self.scores.entry(worker).or_default() += 1;
        self.peak_memory = self.peak_memory.max(peak_memory);
        // A measurement is better than the guess that followed an eviction.
        if self.memory_estimate.is_some() && peak_memory > Bytes::ZERO {
            self.memory_estimate = Some(with_margin(self.peak_memory));
        }
    }

    /// An item has ended on the own computer `worker`, where it held its reservation this long.
    pub fn finished(&mut self, now: Instant, worker: ComputerId, took: Duration) {
        self.paces.entry(worker).or_default().finished(now, took);
    }

    /// Stops the prefetching on `worker`, until it has shown its pace again.
    pub fn forget_pace(&mut self, worker: ComputerId) {
        self.paces.remove(&worker);
    }

    /// How many items may wait on `worker`.
    pub fn prefetch_limit(&self, now: Instant, worker: ComputerId) -> usize {
        self.paces.get(&worker).map_or(0, |pace| pace.limit(now))
    }

    /// Whether any may wait on some worker.
    pub fn is_quick(&self, now: Instant) -> bool {
        self.paces.values().any(|pace| pace.limit(now) > 0)
    }

    pub fn evicted(&mut self, estimate: Bytes) {
        self.memory_estimate = self.memory_estimate.max(Some(estimate));
    }

    /// An item could not run on `worker`, and an own computer is better suited to it.
    pub fn misplaced(&mut self, worker: ComputerId, need: Option<&Need>) {
        *self.scores.entry(worker).or_default() -= 1;
        let is_new = |need: &&Need| !self.needs.contains(need);
        if let Some(need) = need.filter(is_new).filter(|_| self.needs.len() < MAX_BATCH_NEEDS) {
            self.needs.push(need.clone());
        }
    }

    /// An item with these needs failed in the same way where they were met, so the fault was its own.
    pub fn retract(&mut self, needs: &[Need]) {
        self.needs.retain(|need| !needs.contains(need));
    }

    /// Why the batch's items should stay away from `computer`, if they should.
    pub fn objection(&self, id: ComputerId, computer: &Computer) -> Option<Obstacle> {
        let why = if computer.lender.is_some() {
            (self.score(id) < 0).then(|| "they failed on this member's computer".into())?
        } else if self.score(id) > 0 {
            return None;
        } else {
            self.needs.iter().find_map(|need| match need.check(computer) {
                Err(obstacle) if obstacle.is_lasting() => Some(obstacle.to_string()),
                _ => None,
            })?
        };
        Some(Obstacle::Avoided(format!("unsuited to earlier items of this batch: {why}")))
    }
}
