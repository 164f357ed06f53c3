//! Around the submitter: the person's jobs go in, and results are collected.

use std::time::Duration;

use protocol::ids::{AttemptId, JobId};
use protocol::submitter::{Collection, Effect, Event, Job, Request};
use protocol::wire::ToWorker;
use protocol::worker::Key;

use super::SECOND;
use super::daemon::Daemon;
use super::node::Input;
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::disk::Write;

impl Daemon<'_, '_> {
    pub fn tell_submitter(&mut self, event: Event) -> Checked {
        if !matches!(event, Event::Tick) {
            self.world.log(format_args!("n{} submitter < {event:?}", self.node));
        }
        let effects = self.process.submitter.handle(self.now, event);
        effects.into_iter().try_for_each(|effect| self.obey_submitter(effect))
    }

    pub fn submit(&mut self, id: JobId) -> Checked {
        let plan = self.world.scenario.plan(id);
        let invented = self.has(Bug::InventQueueTimeout).then_some(SECOND);
        let request = Request {
            on: plan.on.filter(|_| !self.has(Bug::IgnoreOn)).map(|node| self.id(node)),
            queue_timeout: plan.queue_timeout.or(invented),
            ..Request::at_home(plan.spec())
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
        if !self.process.collecting.contains(&attempt) {
            return Ok(());
        }
        let Some(process) = self.reach(worker) else {
            self.later(SECOND, Input::Collect(worker, attempt));
            return Ok(());
        };
        let mut result =
            process.worker.result(Key { submitter: self.id(self.node), attempt }).cloned();
        if result.take_if(|_| self.fails()).is_some() {
            self.world.referee.unreadable(attempt);
        }
        let Some(outcome) = result else {
            let lost = Collection::Lost("cannot give the result".into());
            return self.tell_submitter(Event::Collected(attempt, lost));
        };
        self.write(Write::Outputs(attempt, Box::new(outcome)));
        if self.has(Bug::ReleaseBeforeVerdict) {
            self.send(self.id(worker), &ToWorker::Release(attempt));
        }
        Ok(())
    }

    fn obey_submitter(&mut self, effect: Effect) -> Checked {
        self.world.log(format_args!("n{} submitter > {effect:?}", self.node));
        match effect {
            Effect::Send(_, ToWorker::Claim(_)) if self.has(Bug::DropClaims) => {}
            Effect::Send(worker, message) => {
                if let ToWorker::Offer(offer) = &message {
                    self.world.referee.offered(offer.attempt, self.now);
                }
                self.send(worker, &message);
            }
            Effect::Save(job) => self.write(Write::Job(job)),
            Effect::Remember(worker, profile) => self.write(Write::Profile(worker, profile)),
            Effect::Collect(_, attempt, _) if self.has(Bug::SkipCollecting) => {
                return self.tell_submitter(Event::Collected(attempt, Collection::Saved));
            }
            Effect::Collect(worker, attempt, _) => {
                self.process.collecting.insert(attempt);
                let delay = self.world.dice.within(Duration::from_secs(2));
                self.later(delay, Input::Collect(self.world.directory[&worker], attempt));
            }
            Effect::Close(attempt) => drop(self.process.collecting.remove(&attempt)),
            Effect::Done(job) => return self.world.referee.told(&job),
            Effect::Follow(..) | Effect::Changed(_) => {}
            // No keyring here is in a community.
            Effect::SetAside(..)
            | Effect::Deliver(..)
            | Effect::Hired(_)
            | Effect::Pay(_)
            | Effect::Judge(..) => {}
        }
        Ok(())
    }
}
