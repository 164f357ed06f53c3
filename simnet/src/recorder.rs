//! What a run costs the nodes that are played in full, and how long their jobs wait.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use protocol::ids::JobId;

use crate::model::NodeId;
use crate::scenario::Scenario;

/// yamux, Noise, TCP with timestamps and IPv4, as if each message had a packet to itself.
pub(crate) const PACKET_BYTES: usize = 12 + 18 + 32 + 20;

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
    /// For each borrower's job, the time until a worker first took it.
    pub waits: Waits,
    /// For each, the time until some lender first had a core free. No placing could be sooner.
    pub least_waits: Waits,
    /// For each, the part of its wait during which some lender had a core free.
    pub idle_waits: Waits,
    /// The heap that the first node's process held at the end.
    pub heap_bytes: usize,
}

/// Times, the shortest first. One that never ended is [`Duration::MAX`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waits(Vec<Duration>);

#[derive(Debug)]
pub(crate) struct Recorder<'a> {
    scenario: &'a Scenario,
    bytes: [usize; 2],
    taken: BTreeMap<JobId, Duration>,
    /// The lenders that have a core free now.
    with_room: BTreeSet<NodeId>,
    /// When there was none, in order.
    full: Vec<Range<Duration>>,
}

impl Figures {
    /// Those of several runs together: the mean of their costs, and all their jobs.
    pub fn pooled(runs: &[Self]) -> Self {
        let mean = |of: fn(&Self) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let all = |of: fn(&Self) -> &Waits| runs.iter().flat_map(|run| of(run).0.clone()).collect();
        Self {
            gossip_rate: mean(|run| run.gossip_rate),
            direct_rate: mean(|run| run.direct_rate),
            waits: all(|run| &run.waits),
            least_waits: all(|run| &run.least_waits),
            idle_waits: all(|run| &run.idle_waits),
            heap_bytes: mean(|run| run.heap_bytes as f64) as usize,
        }
    }
}

impl Waits {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The time that so many in a hundred do not pass.
    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.0.get((self.count() * percent).div_ceil(100).checked_sub(1)?).copied()
    }

    /// The share that does not pass `limit`.
    pub fn share_within(&self, limit: Duration) -> f64 {
        self.0.partition_point(|wait| *wait <= limit) as f64 / self.count().max(1) as f64
    }
}

impl FromIterator<Duration> for Waits {
    fn from_iter<I: IntoIterator<Item = Duration>>(waits: I) -> Self {
        let mut waits = Vec::from_iter(waits);
        waits.sort_unstable();
        Self(waits)
    }
}

impl<'a> Recorder<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (with_room, full) = (BTreeSet::new(), Vec::from([Duration::ZERO..Duration::MAX]));
        Self { scenario, bytes: [0; 2], taken: BTreeMap::new(), with_room, full }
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

    /// Takes note of whether `node` truly has a core that it could lend.
    pub fn room(&mut self, now: Duration, node: NodeId, has_some: bool) {
        let was_full = self.with_room.is_empty();
        if has_some {
            self.with_room.insert(node);
        } else {
            self.with_room.remove(&node);
        }
        match (was_full, self.with_room.is_empty(), self.full.last_mut()) {
            (false, true, _) => self.full.push(now..Duration::MAX),
            (true, false, Some(span)) => span.end = now,
            _ => {}
        }
    }

    pub fn figures(&self, heap_bytes: usize) -> Figures {
        let Scenario { computers, jobs, measured, .. } = self.scenario;
        let watched = computers.iter().filter(|computer| !computer.is_extra).count();
        let node_seconds = watched as f64 * (measured.end - measured.start).as_secs_f64();
        let [gossip_rate, direct_rate] = self.bytes.map(|bytes| bytes as f64 / node_seconds);
        let hired = jobs.iter().enumerate();
        let hired =
            hired.filter(|(_, it)| it.spending.may_leave && measured.contains(&it.submitted));
        let times: Vec<_> = hired
            .map(|(index, plan)| self.times(Scenario::job_id(index), plan.submitted))
            .collect();
        let [waits, least_waits, idle_waits] =
            [0, 1, 2].map(|which| times.iter().map(|it| it[which]).collect());
        Figures { gossip_rate, direct_rate, waits, least_waits, idle_waits, heap_bytes }
    }

    /// A job's wait, the least that it could have been, and the part of it with a core free.
    fn times(&self, job: JobId, submitted: Duration) -> [Duration; 3] {
        let spans = &self.full[self.full.partition_point(|span| span.end <= submitted)..];
        let at_first = spans.first().filter(|span| span.start <= submitted);
        let least = at_first.map_or(Duration::ZERO, |span| span.end - submitted);
        let Some(&taken) = self.taken.get(&job) else {
            return [Duration::MAX, least, Duration::MAX];
        };
        let spans = spans.iter().take_while(|span| span.start < taken);
        let full: Duration = spans.map(|it| it.end.min(taken) - it.start.max(submitted)).sum();
        [taken - submitted, least, taken - submitted - full]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_split_by_whether_any_core_was_free() {
        let (scenario, at) = (Scenario::steady(0, 10, 0.0), Duration::from_secs);
        let (mut recorder, job) = (Recorder::new(&scenario), Scenario::job_id(0));
        let changes = [(1, 2, true), (2, 3, true), (3, 2, false), (4, 3, false)];
        let more = [(10, 2, true), (11, 2, false), (20, 3, true)];
        for (second, node, has_some) in changes.into_iter().chain(more) {
            recorder.room(at(second), node, has_some);
        }
        assert_eq!(recorder.times(job, at(6)), [Duration::MAX, at(4), Duration::MAX]);
        recorder.taken(at(22), job);
        assert_eq!(recorder.times(job, at(6)), [16, 4, 3].map(at));
        assert_eq!(recorder.times(job, at(3)), [19, 0, 4].map(at));
    }
}
