//! Around the submitter: the person's jobs go in, and results are collected.

use std::num::NonZeroU32;
use std::time::Duration;

use protocol::credits::Credits;
use protocol::deal::BadBill;
use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::privacy::Privacy;
use protocol::job::{Outcome, Placement};
use protocol::submitter::{BatchBudget, Collection, Effect, Event, Job, PaidPlacement, Request};
use protocol::wire::ToWorker;
use protocol::worker::Key;

use super::SECOND;
use super::community::digest;
use super::daemon::Daemon;
use super::node::Input;
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::disk::Write;
use crate::scenario::Spending;

impl Daemon<'_, '_> {
    pub fn tell_submitter(&mut self, event: Event) -> Checked {
        if !matches!(event, Event::Tick | Event::Market(_)) {
            self.world.log(format_args!("n{} submitter < {event:?}", self.node));
        }
        let effects = self.process.submitter.handle(self.now, event);
        effects.into_iter().try_for_each(|effect| self.obey_submitter(effect))
    }

    /// `batch` is the budget of the batch that the job is an item of.
    pub fn submit(&mut self, id: JobId, batch: Option<BatchBudget>) -> Checked {
        let plan = self.world.scenario.plan(id);
        let invented = self.has(Bug::InventQueueTimeout).then_some(SECOND);
        let may_leave = plan.spending.may_leave || self.has(Bug::IgnoreMine);
        let runs_at_most_once =
            self.world.scenario.runs_at_most_once(id) && !self.has(Bug::IgnoreAttempts);
        let request = Request {
            away: None,
            maker: None,
            attempts: runs_at_most_once.then_some(NonZeroU32::MIN),
            on: plan.on.filter(|_| !self.has(Bug::IgnoreOn)).map(|node| self.id(node)),
            queue_timeout: plan.queue_timeout.or(invented),
            spec: plan.spec(),
            placement: if may_leave { Placement::Auto } else { Placement::Mine },
            privacy: Privacy::default(),
            paid_placement: self.paid_placement(plan.spending, batch),
        };
        if self.has(Bug::ShowBeforeSaving) {
            self.world.referee.shown(id);
        }
        let stored = self.world.nodes[self.node].disk.stored.jobs.values();
        let last = stored.chain(self.process.submitter.jobs()).map(|job| job.order).max();
        let order = last.map_or(0, |last| last + 1);
        self.tell_submitter(Event::Submit(Box::new(Job::new(id, order, request))))
    }

    pub fn collect(&mut self, worker: NodeId, attempt: AttemptId) -> Checked {
        if !self.process.collecting.contains_key(&attempt) {
            return Ok(());
        }
        let Some(process) = self.reach(worker) else {
            self.want(worker);
            self.later(SECOND, Input::Collect(worker, attempt));
            return Ok(());
        };
        let mut result =
            process.worker.result(Key { submitter: self.id(self.node), attempt }).cloned();
        if result.take_if(|_| self.fails()).is_some() {
            self.world.referee.excuse(attempt);
        }
        let Some(outcome) = result else {
            let lost = Collection::Lost("cannot give the result".into());
            return self.tell_submitter(Event::Collected(attempt, lost));
        };
        if let Err(why) = self.check_bill(attempt, &outcome) {
            self.world.referee.tally.count("refused bills");
            return self
                .tell_submitter(Event::Collected(attempt, Collection::Lost(why.to_string())));
        }
        self.write(Write::Outputs(attempt, Box::new(outcome)));
        if self.has(Bug::ReleaseBeforeVerdict) {
            self.send(self.id(worker), &ToWorker::Release(attempt));
        }
        Ok(())
    }

    /// The result of `attempt` is on disk.
    pub fn collected(&mut self, attempt: AttemptId, outcome: &Outcome) -> Checked {
        let mut collection = Collection::Saved;
        if self.process.collecting.get(&attempt) == Some(&true) {
            self.world.referee.set_aside(attempt);
            collection = Collection::Aside(digest(outcome));
        }
        self.tell_submitter(Event::Collected(attempt, collection))
    }

    fn paid_placement(&mut self, spending: Spending, batch: Option<BatchBudget>) -> PaidPlacement {
        let (id, max_cost) = (JobId([0xff; 6]), Some(Spending::SHARED));
        let batch_budget = BatchBudget { id, max_cost, paid: Credits::ZERO, at_once: 5 };
        let has_budgets = !self.has(Bug::IgnoreBudgets);
        PaidPlacement {
            max_cost: spending.max_cost.filter(|_| has_budgets),
            assistant: spending.by_assistant && has_budgets,
            batch: batch.or((spending.in_batch && has_budgets).then_some(batch_budget)),
            deterministic: spending.deterministic,
            ready_image: None,
            secret: self.world.dice.bytes(),
            lenders: None,
        }
    }

    fn check_bill(&mut self, attempt: AttemptId, outcome: &Outcome) -> Result<(), BadBill> {
        let job = self.process.submitter.job(attempt.job).filter(|_| !self.has(Bug::TrustBills));
        let open = job.and_then(|job| job.open.iter().find(|open| open.id == attempt));
        let (Some(job), Some(open)) = (job, open) else { return Ok(()) };
        let Some((hire, spec)) = open.hire.as_ref().zip(job.spec_for(attempt)) else {
            return Ok(());
        };
        let (scenario, now) = (self.world.scenario, self.world.agenda.now());
        let rate = scenario.computers[self.node].clock_rate;
        let seen = self.process.hired.get(&attempt).map(|since| (now - *since).mul_f64(rate));
        let checked = hire.deal.check_bill(&spec, outcome, seen).map(drop);
        // Only a lie, or clocks that differ by over a thousandth, may cost a worker its pay.
        let worker = self.world.directory[&open.worker];
        let is_skewed = scenario.computers[worker].clock_rate > rate * 1.001;
        if checked.is_err() && (is_skewed || scenario.account_of(worker).lie.is_some()) {
            self.world.referee.excuse(attempt);
        }
        checked
    }

    fn fetch_result(&mut self, worker: ComputerId, attempt: AttemptId, aside: bool) {
        self.process.collecting.insert(attempt, aside);
        let delay =
            self.world.dice.within(self.world.scenario.shortened(Duration::from_secs(2), 40));
        self.later(delay, Input::Collect(self.world.directory[&worker], attempt));
    }

    fn obey_submitter(&mut self, effect: Effect) -> Checked {
        self.world.log(format_args!("n{} submitter > {effect:?}", self.node));
        match effect {
            Effect::Send(_, ToWorker::Claim(_)) if self.has(Bug::DropClaims) => {}
            Effect::Send(worker, message) => {
                let job = match &message {
                    ToWorker::Offer(offer) | ToWorker::Prefetch(offer) => {
                        self.world.referee.offered(offer.attempt, self.now);
                        Some(offer.attempt.job)
                    }
                    ToWorker::Ask(id) | ToWorker::Cancel(id) | ToWorker::Release(id) => {
                        Some(id.job)
                    }
                    ToWorker::Claim(claim) => claim.map(|claim| claim.job),
                    ToWorker::Unshare(_) => None,
                };
                if let Some(job) = job {
                    self.world.referee.mentioned(job, self.world.directory[&worker])?;
                }
                self.send(worker, &message);
            }
            Effect::Save(job) => self.write(Write::Job(job)),
            Effect::Remember(worker, profile) => self.write(Write::Profile(worker, profile)),
            Effect::Collect(_, attempt, _) if self.has(Bug::SkipCollecting) => {
                return self.tell_submitter(Event::Collected(attempt, Collection::Saved));
            }
            Effect::Collect(worker, attempt, _) => self.fetch_result(worker, attempt, false),
            Effect::SetAside(worker, attempt, _) => self.fetch_result(worker, attempt, true),
            Effect::Deliver(attempt, _) => {
                let delay = self.world.dice.within(SECOND);
                self.later(delay, Input::Delivered(attempt));
            }
            Effect::Hired(attempt) => {
                self.process.hired.insert(attempt, self.world.agenda.now());
            }
            Effect::Pay(due) => return self.pay(*due),
            Effect::Judge(account, event) => {
                self.write_accounts(|accounts| accounts.judge(account, event))
            }
            Effect::Close(attempt) => {
                self.process.collecting.remove(&attempt);
                self.process.hired.remove(&attempt);
            }
            Effect::Done(job) => return self.world.referee.told(&job),
            // No job here is missing a program, or has inputs.
            Effect::FindProgram(..) | Effect::Search(..) | Effect::StopSearch(_) => {}
            Effect::Follow(..) | Effect::Changed(_) => {}
        }
        Ok(())
    }
}
