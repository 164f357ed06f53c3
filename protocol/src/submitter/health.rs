//! Backs off a worker whose attempts end in faults, and probes it until it recovers.

use std::time::Duration;

use crate::ids::AttemptId;
use crate::text::counted;
use crate::time::{Backoff, Instant};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_mins(1) };
/// A probe that has run for this long lets other jobs start too, so a long one holds up nothing.
const PROBE_PASSES_AFTER: Duration = Duration::from_secs(5);
/// For this long a failing worker is backed off even if no other can run the job, so that a brief
/// fault does not fail a whole queue. After that the jobs are let through, and fail with the cause.
const LONE_WORKER_PATIENCE: Duration = Duration::from_secs(15);
/// How long a worker may go unprobed before the jobs that it has failed may probe it themselves.
const RETURN_AFTER: Duration = Duration::from_mins(1);
/// How long a worker may go unprobed before its failures are forgotten.
const FORGET_AFTER: Duration = Duration::from_mins(10);

/// How a worker's latest attempts went.
#[derive(Debug, Default)]
pub(super) struct Health(Option<Failures>);

/// The faults since a worker last gave a result.
#[derive(Debug)]
struct Failures {
    count: u64,
    since: Instant,
    latest_cause: String,
    /// Whether the latest came before the command started.
    before_start: bool,
    failed_probes: u32,
    next_probe: Instant,
    probe: Probe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Probe {
    None,
    Open(AttemptId),
    Passed,
}

impl Health {
    /// The attempt `id` ended in a fault.
    pub fn failed(&mut self, now: Instant, id: AttemptId, cause: String, before_start: bool) {
        let failures = self.0.get_or_insert_with(|| Failures {
            count: 0,
            since: now,
            latest_cause: String::new(),
            before_start,
            failed_probes: 0,
            next_probe: now,
            probe: Probe::None,
        });
        failures.count += 1;
        failures.latest_cause = cause;
        failures.before_start = before_start;
        // Attempts that were already there fail together, and do not lengthen the delay.
        if failures.probe == Probe::Open(id) || failures.probe == Probe::Passed {
            failures.probe = Probe::None;
            failures.next_probe = now + BACKOFF.delay(failures.failed_probes);
            failures.failed_probes += 1;
        }
    }

    /// The worker gave a result.
    pub fn reset(&mut self) {
        self.0 = None;
    }

    pub fn offered(&mut self, id: AttemptId) {
        self.advance_probe(Probe::None, Probe::Open(id));
    }

    pub fn running(&mut self, id: AttemptId, run_time: Duration) {
        if run_time >= PROBE_PASSES_AFTER {
            self.advance_probe(Probe::Open(id), Probe::Passed);
        }
    }

    pub fn closed(&mut self, id: AttemptId) {
        self.advance_probe(Probe::Open(id), Probe::None);
    }

    pub fn tick(&mut self, now: Instant) {
        self.0.take_if(|it| it.probe == Probe::None && now - it.next_probe > FORGET_AFTER);
    }

    /// What is wrong with the worker, if it is failing.
    pub fn problem(&self) -> Option<String> {
        self.failing().map(|failures| {
            let attempts = counted(failures.count, "attempt");
            format!("it failed {attempts} in a row, most recently with: {}", failures.latest_cause)
        })
    }

    pub fn is_failing(&self) -> bool {
        self.failing().is_some()
    }

    /// Whether it must get no job now, given that some other worker could run that job or not.
    pub fn is_backed_off(&self, now: Instant, has_alternative: bool) -> bool {
        self.failing().is_some_and(|failures| {
            let is_waiting = now < failures.next_probe || failures.probe != Probe::None;
            is_waiting && (has_alternative || now - failures.since < LONE_WORKER_PATIENCE)
        })
    }

    /// Whether a job that it has failed should wait for another worker.
    pub fn failed_recently(&self, now: Instant) -> bool {
        self.failing().is_some_and(|failures| now - failures.next_probe < RETURN_AFTER)
    }

    /// Whether a job that probes it is likely to be started there and then lost.
    pub fn fails_after_start(&self) -> bool {
        self.failing().is_some_and(|failures| !failures.before_start)
    }

    fn failing(&self) -> Option<&Failures> {
        self.0.as_ref().filter(|failures| failures.probe != Probe::Passed)
    }

    fn advance_probe(&mut self, from: Probe, to: Probe) {
        if let Some(failures) = self.0.as_mut().filter(|failures| failures.probe == from) {
            failures.probe = to;
        }
    }
}
