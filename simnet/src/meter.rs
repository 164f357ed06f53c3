//! What a run costs the nodes that are played in full, and how long their jobs wait.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::ids::JobId;

use crate::model::NodeId;
use crate::scenario::Scenario;

/// yamux, Noise, TCP with timestamps and IPv4, as if each message had a packet to itself.
const PACKET_BYTES: usize = 12 + 18 + 32 + 20;

/// What bytes are sent for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Traffic {
    Gossip,
    /// Greetings, listings, summaries, repairs, jobs and payments.
    Direct,
}

/// What was measured in one run.
#[derive(Debug, Clone, PartialEq)]
pub struct Figures {
    /// The bytes of gossip that a node sends and receives each second, on average.
    pub gossip_rate: f64,
    /// The same for all else on its links.
    pub direct_rate: f64,
    /// For each borrower's job, the time until a worker first took it. The shortest is first, and
    /// one that none took has [`Duration::MAX`].
    pub waits: Vec<Duration>,
    /// The heap that the first node's process held at the end.
    pub heap_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Meter<'a> {
    scenario: &'a Scenario,
    bytes: [usize; 2],
    taken: BTreeMap<JobId, Duration>,
}

impl Figures {
    /// The time within which so many jobs in a hundred were taken.
    pub fn wait(&self, percent: usize) -> Option<Duration> {
        self.waits.get((self.waits.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    }

    /// The share of jobs that were taken within `limit`.
    pub fn share_within(&self, limit: Duration) -> f64 {
        self.waits.partition_point(|wait| *wait <= limit) as f64 / self.waits.len().max(1) as f64
    }
}

impl<'a> Meter<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, bytes: [0; 2], taken: BTreeMap::new() }
    }

    pub fn sent(&mut self, now: Duration, ends: [NodeId; 2], traffic: Traffic, bytes: usize) {
        if self.scenario.measured.contains(&now) && ends[0] != ends[1] {
            let watched = ends.iter().filter(|node| !self.scenario.computers[**node].is_extra);
            self.bytes[traffic as usize] += watched.count() * (bytes + PACKET_BYTES);
        }
    }

    pub fn taken(&mut self, now: Duration, job: JobId) {
        self.taken.entry(job).or_insert(now);
    }

    pub fn figures(&self, heap_bytes: usize) -> Figures {
        let Scenario { computers, jobs, measured, .. } = self.scenario;
        let watched = computers.iter().filter(|computer| !computer.is_extra).count();
        let node_seconds = watched as f64 * (measured.end - measured.start).as_secs_f64();
        let [gossip_rate, direct_rate] = self.bytes.map(|bytes| bytes as f64 / node_seconds);
        let mut waits = Vec::new();
        for (index, plan) in jobs.iter().enumerate() {
            if plan.spending.may_leave && measured.contains(&plan.submitted) {
                let taken = self.taken.get(&Scenario::job_id(index));
                waits.push(taken.map_or(Duration::MAX, |moment| *moment - plan.submitted));
            }
        }
        waits.sort_unstable();
        Figures { gossip_rate, direct_rate, waits, heap_bytes }
    }
}
