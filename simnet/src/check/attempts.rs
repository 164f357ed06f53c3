//! What may begin, and what may be erased.
//!
//! An attempt is *excused* once something has happened for which its submitter may give it up.

use std::time::Duration;

use protocol::ids::{AttemptId, JobId};
use protocol::job::{Ending, Outcome};
use protocol::resources::Resources;
use protocol::time::Instant;
use protocol::units::Cpus;

use super::{Checked, Referee, Rule, fits};
use crate::model::NodeId;

/// The least silence after which an offer that was never answered may go elsewhere.
const UNANSWERED: Duration = Duration::from_secs(6);
/// The same, once the worker has been heard.
const SILENT: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct History {
    /// Whether it has begun, and no crash has wiped that out.
    begun: bool,
    pub worker: Option<NodeId>,
    kept: bool,
    is_erasing: bool,
    pub excused: bool,
    pub produced: Vec<Outcome>,
    answered: bool,
    /// By its submitter's clock.
    quiet_since: Instant,
}

impl Referee<'_> {
    pub fn offered(&mut self, attempt: AttemptId, now: Instant) {
        self.attempts.entry(attempt).or_insert(History { quiet_since: now, ..History::default() });
        if self.scenario.allows_silence() {
            self.watched[self.scenario.plan(attempt.job).submitter].insert(attempt);
        }
    }

    pub fn heard(&mut self, attempt: AttemptId, now: Instant) {
        let history = self.attempts.entry(attempt).or_default();
        (history.answered, history.quiet_since) = (true, now);
    }

    /// The submitter `node` is about to look at its clock.
    pub fn ticked(&mut self, node: NodeId, now: Instant) {
        self.watched[node].retain(|attempt| {
            let history = self.attempts.entry(*attempt).or_default();
            let patience = if history.answered { SILENT } else { UNANSWERED };
            history.excused |= now - history.quiet_since > patience;
            !history.excused
        });
    }

    pub fn began(&mut self, node: NodeId, attempt: AttemptId, gpus: &[u32]) -> Checked {
        let plan = self.scenario.plan(attempt.job);
        Rule::OnIsObeyed.demand(
            plan.on.is_none_or(|on| on == node),
            format_args!("{attempt} is for node {:?} and began on {node}", plan.on),
        )?;
        let history = self.attempts.entry(attempt).or_default();
        Rule::AttemptRunsOnce.demand(!history.begun, format_args!("{attempt} began again"))?;
        (history.begun, history.worker) = (true, Some(node));
        self.excuse_strangers();
        self.tally.count("attempts");
        if self.attempts_of(attempt.job).any(|(id, other)| *id != attempt && other.begun) {
            self.tally.count("repeated jobs");
        }
        self.check_single(attempt.job)?;
        self.jobs.entry(attempt.job).or_default().begun = true;
        self.occupy(node, attempt, gpus)
    }

    /// Nothing of the attempt runs any more.
    pub fn stopped(&mut self, node: NodeId, attempt: AttemptId) {
        self.running[node].remove(&attempt);
    }

    /// Whether `node` lends, and has a core on which nothing runs.
    pub fn has_core_to_lend(&self, node: NodeId) -> bool {
        let busy: Cpus = self.running[node].values().map(|(needs, _)| needs.cpus).sum();
        self.scenario.computers[node].lends >= Some(busy + Cpus::cores(1))
    }

    /// A member's result is in its submitter's home, where it may wait for another to check it.
    pub fn set_aside(&mut self, attempt: AttemptId) {
        if self.scenario.plan(attempt.job).spending.deterministic {
            self.excuse(attempt);
        }
    }

    pub fn produced(&mut self, attempt: AttemptId, outcome: &Outcome) {
        let history = self.attempts.entry(attempt).or_default();
        history.excused |= matches!(outcome.ending, Ending::Fault(_));
        history.produced.push(outcome.clone());
    }

    pub fn kept(&mut self, attempt: AttemptId) {
        self.attempts.entry(attempt).or_default().kept = true;
    }

    /// The worker could not give the result back, billed unfairly, or needed its cores back.
    pub fn excuse(&mut self, attempt: AttemptId) {
        self.attempts.entry(attempt).or_default().excused = true;
    }

    pub fn erasing(&mut self, attempt: AttemptId) -> Checked {
        self.attempts.entry(attempt).and_modify(|history| history.is_erasing = true);
        let needed = self.attempts.get(&attempt).is_some_and(|it| it.kept && !it.excused);
        let job = self.jobs.entry(attempt.job).or_default();
        Rule::ResultKept.demand(
            !needed || job.verdict.is_some() || job.cancelled,
            format_args!("the result of {attempt} is erased before any verdict is on disk"),
        )
    }

    /// `node` has crashed while it had `held` these attempts as a worker.
    pub fn crashed(&mut self, node: NodeId, held: impl Iterator<Item = AttemptId>) {
        self.tally.count("crashes");
        self.running[node].clear();
        for attempt in held {
            if let Some(history) = self.attempts.get_mut(&attempt).filter(|it| !it.kept) {
                (history.begun, history.excused) = (false, true);
            }
        }
        for attempt in &self.watched[node] {
            self.attempts.entry(*attempt).or_default().quiet_since = Instant::START;
        }
    }

    pub fn removed(&mut self, node: NodeId) {
        self.tally.count("removals");
        self.removed.insert(node);
        self.excuse_strangers();
    }

    fn excuse_strangers(&mut self) {
        if self.removed.is_empty() {
            return;
        }
        let mut attempts = std::mem::take(&mut self.attempts);
        for (attempt, history) in &mut attempts {
            history.excused |= history.worker.is_some_and(|it| !self.may_use(attempt.job, it));
        }
        self.attempts = attempts;
    }

    pub(super) fn attempts_of(&self, job: JobId) -> impl Iterator<Item = (&AttemptId, &History)> {
        self.attempts.range(AttemptId { job, number: 0 }..=AttemptId { job, number: u32::MAX })
    }

    fn check_single(&self, job: JobId) -> Checked {
        let mut unexcused = self.attempts_of(job).filter(|(_, it)| it.begun && !it.excused);
        let (Some((first, earlier)), Some((second, _))) = (unexcused.next(), unexcused.next())
        else {
            return Ok(());
        };
        let failed = earlier.produced.iter().any(|outcome| outcome.ending != Ending::Exited(0));
        let rule = if failed { Rule::OwnFailureStands } else { Rule::JobRunsOnce };
        Err(rule.broken(format_args!("{first} and {second} both began, and no computer failed")))
    }

    fn occupy(&mut self, node: NodeId, attempt: AttemptId, gpus: &[u32]) -> Checked {
        let (needs, capacity) = (self.scenario.plan(attempt.job).needs, self.capacity(node));
        let running = &mut self.running[node];
        let is_free = |gpu| running.values().all(|(_, taken)| !taken.contains(gpu));
        Rule::Capacity.demand(
            gpus.len() == needs.gpus as usize
                && gpus.iter().all(|gpu| *gpu < capacity.gpus && is_free(gpu)),
            format_args!("{attempt} was given the GPUs {gpus:?} beside {running:?}"),
        )?;
        running.insert(attempt, (needs, gpus.to_vec()));
        // Own jobs are admitted as if no member's job were there, and those then make way.
        let scenario = self.scenario;
        let is_own =
            |id: &AttemptId| scenario.are_one_account(scenario.plan(id.job).submitter, node);
        if is_own(&attempt) {
            // One that is already being killed makes way without a `Stop` to say so.
            let is_erasing = |id: &AttemptId| self.attempts.get(id).is_some_and(|it| it.is_erasing);
            running.retain(|id, _| is_own(id) || !is_erasing(id));
        }
        let sum = |own| -> Resources {
            running.iter().filter(|(id, _)| is_own(id) == own).map(|(_, (needs, _))| *needs).sum()
        };
        let (own, lent, lends) = (sum(true), sum(false), scenario.computers[node].lends);
        Rule::Capacity.demand(
            fits(own, capacity)
                && (is_own(&attempt) || fits(own + lent, capacity) && Some(lent.cpus) <= lends),
            format_args!("node {node} runs {own:?} and lends {lent:?} of {capacity:?}"),
        )
    }
}
