//! Carries out the effects of a hand-over's origin.

use std::time::Duration;

use protocol::handover::State;
use protocol::handover::holder::{Refusal, Reply, Request};
use protocol::handover::origin::{Effect, Event, Failure, Origin, Record, Report};
use protocol::ids::JobId;

use super::{Answer, Call, Caller, Input};
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::handovers::Change;
use crate::world::daemon::Daemon;
use crate::world::{Happening, SECOND, node};

/// A call that has no answer by then is taken to be lost.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Handed {
    machine: Origin,
    current: Effect,
    /// Counts effects, so that the outcome of one that was abandoned can be dropped.
    number: u64,
}

impl Daemon<'_, '_> {
    /// The person hands a job over.
    pub fn hand_over(&mut self, id: JobId) -> Checked {
        self.change(id, Change::Created);
        Ok(())
    }

    /// The person cancels a job that was handed over from here.
    pub fn cancel_handover(&mut self, id: JobId) -> Checked {
        let record = self.world.nodes[self.node].disk.stored.handovers.handed.get(&id);
        if record.is_some_and(|record| record.state.is_on_holder()) {
            let cancel = Happening::Person(self.counterpart(id), node::Input::Cancel(id));
            self.world.agenda.after(Duration::ZERO, cancel);
        }
        self.tell_origin(id, Event::Cancel)
    }

    pub(super) fn start_origin(&mut self, id: JobId, record: Record) -> Checked {
        let (machine, first) = Origin::start(record);
        let handed = Handed { machine, current: first.clone(), number: 0 };
        self.process.handovers.handed.insert(id, handed);
        self.obey_origin(id, first, 0)
    }

    pub(super) fn origin_synced(&mut self, id: JobId, change: Change) -> Checked {
        match change {
            Change::Created => self.start_origin(id, Record::NEW),
            Change::ResultCollected if self.has(Bug::AcknowledgeBeforeSaving) => Ok(()),
            Change::ResultCollected => self.tell_origin(id, Event::Collected(vec![(id, None)])),
            _ => self.tell_origin(id, Event::Done),
        }
    }

    pub(super) fn hear_answer(&mut self, id: JobId, caller: Caller, answer: Answer) -> Checked {
        if !self.is_current(id, caller) || self.effect_in_progress(id, caller.effect).is_none() {
            return Ok(());
        }
        let event = match answer.reply {
            Reply::Started(has_started) => Event::Started(has_started),
            Reply::Report { state, closed } => {
                let has_results = answer.has_result;
                Event::Visited(Report { state, closed, has_news: false, has_results })
            }
            Reply::Done => Event::Done,
            Reply::Refused(Refusal::Unknown) => Event::Failed(Failure::NotFound),
            Reply::Refused(_) | Reply::Failed => Event::Failed(Failure::Refused),
        };
        self.tell_origin(id, event)
    }

    pub(super) fn time_is_up(&mut self, id: JobId, number: u64) -> Checked {
        match self.effect_in_progress(id, number) {
            None => Ok(()),
            Some(Effect::Sleep(_)) => self.tell_origin(id, Event::Done),
            Some(Effect::Collect) => self.result_fetched(id),
            Some(_) => self.tell_origin(id, Event::Failed(Failure::Unreachable)),
        }
    }

    fn effect_in_progress(&self, id: JobId, number: u64) -> Option<Effect> {
        let handed = self.process.handovers.handed.get(&id)?;
        (handed.number == number).then(|| handed.current.clone())
    }

    fn result_fetched(&mut self, id: JobId) -> Checked {
        let holder = self.counterpart(id);
        let is_there = self.world.nodes[holder].disk.stored.has_held_result(id);
        if !is_there || self.reach(holder).is_none() || self.fails() {
            return self.tell_origin(id, Event::Collected(Vec::new()));
        }
        self.change(id, Change::ResultCollected);
        if self.has(Bug::AcknowledgeBeforeSaving) {
            return self.tell_origin(id, Event::Collected(vec![(id, None)]));
        }
        Ok(())
    }

    fn tell_origin(&mut self, id: JobId, event: Event) -> Checked {
        let Some(handed) = self.process.handovers.handed.get_mut(&id) else { return Ok(()) };
        self.world.log(format_args!("n{} origin {id} < {event:?}", self.node));
        let Some(effect) = handed.machine.handle(event) else { return Ok(()) };
        handed.current = effect.clone();
        handed.number += 1;
        let number = handed.number;
        self.obey_origin(id, effect, number)
    }

    fn obey_origin(&mut self, id: JobId, effect: Effect, number: u64) -> Checked {
        self.world.log(format_args!("n{} origin {id} > {effect:?}", self.node));
        match effect {
            Effect::Offer => return self.call_holder(id, number, Call::Request(Request::Take)),
            Effect::Withdraw => {
                return self.call_holder(id, number, Call::Request(Request::Withdraw));
            }
            Effect::Visit(acks) => {
                return self.call_holder(id, number, Call::Request(Request::Visit(acks)));
            }
            Effect::CancelWork => return self.call_holder(id, number, Call::CancelWork),
            Effect::CaughtUp => return self.tell_origin(id, Event::Done),
            Effect::Save(record, _) => self.change(id, Change::OriginRecord(record)),
            Effect::CleanUp => {
                let stored = &self.world.nodes[self.node].disk.stored.handovers;
                assert_ne!(stored.handed[&id].state, State::Sending, "the order is still needed");
                self.change(id, Change::OrderDeleted);
            }
            Effect::Collect => {
                let delay = self.world.dice.within(2 * SECOND);
                self.schedule(delay, id, Input::Timer(number));
            }
            Effect::Sleep(pause) => self.schedule(pause, id, Input::Timer(number)),
            Effect::Finish => drop(self.process.handovers.handed.remove(&id)),
        }
        Ok(())
    }

    fn call_holder(&mut self, id: JobId, effect: u64, call: Call) -> Checked {
        if !self.has_counterpart(id) {
            return self.tell_origin(id, Event::Failed(Failure::HolderRemoved));
        }
        let Some(&connection) = self.process.connections.get(&self.counterpart(id)) else {
            return self.tell_origin(id, Event::Failed(Failure::Unreachable));
        };
        self.send_to_counterpart(id, &Input::Call(Caller { connection, effect }, call));
        self.schedule(CALL_TIMEOUT, id, Input::Timer(effect));
        Ok(())
    }
}
