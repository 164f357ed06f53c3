//! Carries out the effects of a hand-over's holder. The work goes to the node's real submitter.

use std::collections::VecDeque;
use std::time::Duration;

use protocol::handover::holder::{
    Effect, Event, Holder, Record, Refusal, Reply, Request, Work, admit,
};
use protocol::ids::JobId;
use protocol::submitter;

use super::{Answer, Call, Caller, Input, disks};
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::handovers::Change;
use crate::world::SECOND;
use crate::world::daemon::Daemon;

/// Reviews come this often, and each counts as a day, so that a run can reach the end of a lifetime.
const REVIEW_EVERY: Duration = Duration::from_secs(2);
const DAY: Duration = Duration::from_hours(24);

pub struct Holding {
    machine: Holder,
    /// The first is being served. A review has no caller.
    requests: VecDeque<(Option<Caller>, Request)>,
    is_discarded: bool,
    /// Whether this process has submitted the work.
    has_submitted: bool,
}

impl Daemon<'_, '_> {
    pub(super) fn hold(&mut self, id: JobId, record: Record) {
        let (machine, requests) = (Holder::new(record), VecDeque::new());
        let holding = Holding { machine, requests, is_discarded: false, has_submitted: false };
        self.process.handovers.held.insert(id, holding);
        self.schedule(REVIEW_EVERY, id, Input::Review);
    }

    pub(super) fn hear_call(&mut self, id: JobId, caller: Caller, call: Call) -> Checked {
        if !self.is_current(id, caller) {
            return Ok(());
        }
        let Call::Request(request) = call else {
            self.world.referee.cancelled(id);
            self.await_end(id, caller);
            return self.tell_submitter(submitter::Event::Cancel(id));
        };
        if !self.process.handovers.held.contains_key(&id) {
            let unreleased = self.stored().handovers.held.values().filter(|it| !it.released);
            let admitted = match request {
                Request::Take => admit(unreleased.count(), self.stored().jobs.contains_key(&id))
                    .map_err(Reply::Refused),
                Request::Withdraw => Err(Reply::Started(false)),
                _ => Err(Reply::Refused(Refusal::Unknown)),
            };
            if let Err(reply) = admitted {
                self.answer_origin(id, caller, reply);
                return Ok(());
            }
            self.hold(id, Record::default());
        }
        self.enqueue(id, Some(caller), request)
    }

    pub(super) fn await_end(&mut self, id: JobId, caller: Caller) {
        if self.stored().jobs.get(&id).is_some_and(|job| job.verdict.is_some()) {
            self.answer_origin(id, caller, Reply::Done);
        } else {
            self.schedule(SECOND, id, Input::AwaitEnd(caller));
        }
    }

    pub(super) fn review_held(&mut self, id: JobId) -> Checked {
        let Some(holding) = self.process.handovers.held.get(&id) else { return Ok(()) };
        let is_busy = !holding.requests.is_empty();
        self.schedule(REVIEW_EVERY, id, Input::Review);
        if is_busy || self.has(Bug::SkipReviews) {
            return Ok(());
        }
        let passed = if self.has(Bug::ExpireEarly) { 7 * DAY } else { DAY };
        // Every third is forgotten as soon as it may be, as if a thousand newer ones had come.
        let (is_surplus, has_origin) = (id.0[5].is_multiple_of(3), self.has_counterpart(id));
        self.enqueue(id, None, Request::Review { passed, is_surplus, has_origin })
    }

    pub(super) fn inputs_fetched(&mut self, id: JobId) -> Checked {
        let origin = self.counterpart(id);
        let record = self.world.nodes[origin].disk.stored.handovers.handed[&id];
        let is_sent = record.may_send_inputs() || self.has(Bug::SendAfterCancel);
        if !is_sent || self.reach(origin).is_none() {
            return self.tell_holder(id, Event::Interrupted);
        }
        if self.fails() && self.fails() {
            return self.tell_holder(id, Event::Failed);
        }
        self.change(id, Change::InputsFetched);
        Ok(())
    }

    pub(super) fn holder_synced(&mut self, id: JobId, change: Change) -> Checked {
        let has_submitted = self.process.handovers.held[&id].has_submitted;
        let event = match change {
            Change::Flush if self.has(Bug::IgnoreHistory) => Event::Found(has_submitted),
            Change::Flush => Event::Found(self.stored().jobs.contains_key(&id)),
            _ => Event::Done,
        };
        self.tell_holder(id, event)
    }

    fn holding(&mut self, id: JobId) -> &mut Holding {
        self.process.handovers.held.get_mut(&id).expect("it stays until its requests are served")
    }

    fn enqueue(&mut self, id: JobId, caller: Option<Caller>, request: Request) -> Checked {
        let requests = &mut self.holding(id).requests;
        requests.push_back((caller, request));
        if requests.len() == 1 { self.serve_next(id) } else { Ok(()) }
    }

    fn serve_next(&mut self, id: JobId) -> Checked {
        let holding = self.holding(id);
        let Some((_, request)) = holding.requests.front().cloned() else {
            if holding.is_discarded {
                self.process.handovers.held.remove(&id);
            }
            return Ok(());
        };
        let first = holding.machine.begin(request.clone());
        self.world.log(format_args!("n{} holder {id} < {request:?}", self.node));
        self.obey_holder(id, first)
    }

    fn tell_holder(&mut self, id: JobId, event: Event) -> Checked {
        self.world.log(format_args!("n{} holder {id} < {event:?}", self.node));
        let effect = self.holding(id).machine.handle(event);
        self.obey_holder(id, effect)
    }

    fn obey_holder(&mut self, id: JobId, effect: Effect) -> Checked {
        self.world.log(format_args!("n{} holder {id} > {effect:?}", self.node));
        match effect {
            Effect::LookUp => self.change(id, Change::Flush),
            Effect::Save(record) => self.change(id, Change::HolderRecord(record)),
            Effect::Fetch => {
                let delay = self.world.dice.within(SECOND);
                self.schedule(delay, id, Input::Fetched);
            }
            Effect::Start => return self.start_held(id),
            Effect::Inspect => return self.inspect_held(id),
            Effect::DeleteResults(_) => self.change(id, Change::ResultDeleted),
            Effect::DeleteFiles => self.change(id, Change::FilesDeleted),
            Effect::Discard => {
                self.holding(id).is_discarded = true;
                self.change(id, Change::Discarded);
            }
            Effect::Reply(reply) => {
                if let Some((Some(caller), _)) = self.holding(id).requests.pop_front() {
                    self.answer_origin(id, caller, reply);
                }
                return self.serve_next(id);
            }
            Effect::Apply | Effect::Sleep(_) => {
                unreachable!("nobody retries or removes a job here, and no write fails")
            }
        }
        Ok(())
    }

    fn start_held(&mut self, id: JobId) -> Checked {
        let is_unfinished = self.process.submitter.job(id).is_some();
        let disks = disks(&self.world.nodes, self.world.scenario.plan(id));
        self.world.referee.handover_started(id, is_unfinished, disks)?;
        self.holding(id).has_submitted = true;
        self.submit(id, None)?;
        if self.has(Bug::PromiseBeforeSaving)
            && let Some(&(Some(caller), _)) = self.holding(id).requests.front()
        {
            self.answer_origin(id, caller, Reply::Started(true));
        }
        self.tell_holder(id, Event::Done)
    }

    fn inspect_held(&mut self, id: JobId) -> Checked {
        let status = self.stored().jobs[&id].status();
        if status.is_final() && matches!(self.holding(id).requests[0].1, Request::Review { .. }) {
            self.world.referee.handover_aged(id, DAY);
        }
        let work = Work { statuses: vec![status], has_results: self.stored().has_held_result(id) };
        self.tell_holder(id, Event::Inspected(work))
    }

    fn answer_origin(&mut self, id: JobId, caller: Caller, reply: Reply) {
        let answer = Answer { reply, has_result: self.stored().has_held_result(id) };
        self.send_to_counterpart(id, &Input::Answer(caller, answer));
    }
}
