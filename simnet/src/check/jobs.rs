//! What a person is told about a job, and whether it is so.

use std::time::Duration;

use protocol::ids::{AttemptId, JobId};
use protocol::job::{Ending, ErrorCode, Status};
use protocol::submitter::{Job, Verdict};

use super::{Checked, Referee, Rule, fits};
use crate::model::NodeId;
use crate::model::disk::Stored;
use crate::scenario::Lie;

/// How many attempts must be lost before a job fails for it.
const ATTEMPTS: usize = 3;

#[derive(Debug, Default)]
pub(super) struct History {
    shown: bool,
    pub begun: bool,
    pub cancelled: bool,
    /// The first that reached the disk.
    pub verdict: Option<Verdict>,
    told: bool,
    /// Whether its command has started anywhere.
    started: bool,
}

impl Referee<'_> {
    pub fn shown(&mut self, job: JobId) {
        self.jobs.entry(job).or_default().shown = true;
    }

    pub fn cancelled(&mut self, job: JobId) {
        self.jobs.entry(job).or_default().cancelled = true;
    }

    /// The command of `job` starts.
    pub fn command_started(&mut self, job: JobId) -> Checked {
        let again = std::mem::replace(&mut self.jobs.entry(job).or_default().started, true);
        Rule::AtMostOnce.demand(
            !again || !self.scenario.runs_at_most_once(job),
            format_args!("the command of {job} started twice"),
        )
    }

    /// `node` has started again with `stored`.
    pub fn restarted(&mut self, node: NodeId, stored: &Stored) -> Checked {
        self.batches_restarted(stored);
        let mut shown = self.jobs.iter().filter(|(_, history)| history.shown).map(|(id, _)| id);
        let lost = |id| self.scenario.plan(id).submitter == node && !stored.jobs.contains_key(&id);
        shown.try_for_each(|id| Rule::NoJobLost.demand(!lost(*id), format_args!("{id} is gone")))
    }

    /// `job` has reached its submitter's disk, which now holds `stored`.
    pub fn stored(&mut self, job: &Job, stored: &Stored) -> Checked {
        let history = self.jobs.entry(job.id).or_default();
        match (&history.verdict, &job.verdict) {
            (None, None) => Ok(()),
            (None, Some(verdict)) => {
                history.verdict = Some(verdict.clone());
                let error = verdict.error.as_ref().map(|(code, _)| code.as_str());
                self.tally.count(error.unwrap_or(verdict.status.as_str()));
                if verdict.verified {
                    self.tally.count("verified");
                }
                self.check_result(job.id, verdict, stored)?;
                self.check_healthy_worker_was_used(job.id, verdict)?;
                self.check_cause(job, verdict)
            }
            (first, later) => Rule::OneVerdict.demand(
                first == later,
                format_args!("{} went from {first:?} to {later:?}", job.id),
            ),
        }
    }

    /// The person is told that `job` is over.
    pub fn told(&mut self, job: &Job) -> Checked {
        let history = self.jobs.entry(job.id).or_default();
        let again = std::mem::replace(&mut history.told, true);
        Rule::OneVerdict.demand(
            !again && job.verdict.is_some() && job.verdict == history.verdict,
            format_args!("{} ended twice, or not as its disk says", job.id),
        )
    }

    pub fn check_starving(&self, now: Duration) -> Checked {
        self.jobs.iter().try_for_each(|(id, history)| {
            let overdue = self.scenario.plan(*id).begins_by.is_some_and(|limit| now > limit);
            Rule::NoStarving.demand(history.begun || !overdue, format_args!("{id} still waits"))
        })
    }

    pub fn check_all_ended(&self) -> Checked {
        self.jobs.iter().try_for_each(|(id, history)| {
            let ended = !history.shown || history.verdict.is_some();
            Rule::AllJobsEnd.demand(ended, format_args!("{id} has no verdict"))
        })
    }

    fn check_result(&self, job: JobId, verdict: &Verdict, stored: &Stored) -> Checked {
        let succeeded = verdict.status == Status::Succeeded;
        let (Some(source), Some(outcome)) = (&verdict.source, verdict.outcome()) else {
            return Rule::TrueResult.demand(!succeeded, format_args!("{job} has no result"));
        };
        let attempt = source.attempt;
        Rule::TrueResult.demand(
            !verdict.verified || !self.is_made_up(attempt),
            format_args!("the result of {attempt} is made up, and is called verified"),
        )?;
        Rule::TrueResult.demand(
            self.attempts_of(job).any(|(id, it)| *id == attempt && it.produced.contains(outcome))
                && succeeded == (outcome.ending == Ending::Exited(0)),
            format_args!("{job} ended with {verdict:?}, which {attempt} did not produce"),
        )?;
        Rule::TrueResult.demand(
            stored.outputs.get(&attempt).is_some_and(|files| **files == *outcome),
            format_args!("the files of {attempt} are not on its submitter's disk"),
        )
    }

    fn is_made_up(&self, attempt: AttemptId) -> bool {
        let submitter = self.scenario.plan(attempt.job).submitter;
        self.attempts.get(&attempt).and_then(|it| it.worker).is_some_and(|worker| {
            self.scenario.account_of(worker).lie == Some(Lie::WrongResults)
                && !self.scenario.are_one_account(submitter, worker)
        })
    }

    fn check_healthy_worker_was_used(&self, job: JobId, verdict: &Verdict) -> Checked {
        let (plan, breakages) = (self.scenario.plan(job), &self.scenario.breakages);
        let could_run = |node: &NodeId| {
            !breakages.contains_key(node)
                && plan.on.is_none_or(|on| on == *node)
                && fits(plan.needs, self.capacity(*node))
        };
        let healthy = (0..self.scenario.computers.len()).find(could_run);
        let ended_as_planned = verdict.outcome().is_some_and(|it| it.ending == plan.ending);
        Rule::HealthyWorkerIsUsed.demand(
            breakages.is_empty() || healthy.is_none() || ended_as_planned,
            format_args!("{job} ended with {verdict:?}, and node {healthy:?} could have run it"),
        )
    }

    fn check_cause(&self, job: &Job, verdict: &Verdict) -> Checked {
        let plan = self.scenario.plan(job.id);
        let own = self.scenario.account_of(plan.submitter).computers.iter().copied();
        let fits_at_home = own
            .filter(|node| plan.on.is_none_or(|on| on == *node) && self.may_use(job.id, *node))
            .any(|node| fits(plan.needs, self.capacity(node)));
        let fair = match verdict.error {
            // Even an offer that was never answered may have been taken.
            Some((ErrorCode::WorkerLost, _)) if self.scenario.runs_at_most_once(job.id) => {
                job.offers > 0
            }
            Some((ErrorCode::WorkerLost, _)) => {
                self.attempts_of(job.id).filter(|(_, it)| it.excused).count() >= ATTEMPTS
            }
            Some((ErrorCode::NoComputer, _)) => {
                !fits_at_home || plan.queue_timeout.is_some_and(|t| job.timings.queued >= t)
            }
            Some((ErrorCode::OverBudget, _)) => !fits_at_home,
            Some((ErrorCode::Mismatch, _)) => {
                self.attempts_of(job.id).any(|(attempt, _)| self.is_made_up(*attempt))
            }
            Some(_) => verdict.outcome().is_some(),
            None if verdict.status == Status::Cancelled => self.jobs[&job.id].cancelled,
            None => true,
        };
        Rule::FairVerdict.demand(fair, format_args!("{} ended with {verdict:?}", job.id))
    }
}
