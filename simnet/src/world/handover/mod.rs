//! Around the hand-over machines: the calls between the two computers, and their disks.

mod holder;
mod origin;

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::handover::holder::{Reply, Request};
use protocol::ids::JobId;

use self::holder::Holding;
use self::origin::Handed;
use super::World;
use super::daemon::Daemon;
use crate::check::Checked;
use crate::check::handovers::Disks;
use crate::model::NodeId;
use crate::model::disk::Write;
use crate::model::handovers::Change;
use crate::model::network::Connection;

/// One process's machines.
#[derive(Default)]
pub struct Handovers {
    handed: BTreeMap<JobId, Handed>,
    held: BTreeMap<JobId, Holding>,
}

/// Something about one hand-over that reaches a process.
#[derive(Debug, Clone)]
pub enum Input {
    /// On the holder: a call from the origin.
    Call(Caller, Call),
    /// On the holder: it is time for the next review.
    Review,
    /// On the holder: the transfer of the inputs is over.
    Fetched,
    /// On the holder: a cancel looks again whether the job has ended.
    AwaitEnd(Caller),
    /// On the origin: the holder's answer.
    Answer(Caller, Answer),
    /// On the origin: the time of the effect with this number is up.
    Timer(u64),
}

/// Where an answer goes. It does not outlive the call's connection.
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    connection: Connection,
    /// The number of the origin's effect that made the call.
    effect: u64,
}

#[derive(Debug, Clone)]
pub enum Call {
    Request(Request),
    CancelWork,
}

#[derive(Debug, Clone, Copy)]
pub struct Answer {
    reply: Reply,
    has_result: bool,
}

impl Daemon<'_, '_> {
    /// Takes up the hand-overs that are on disk.
    pub fn resume_handovers(&mut self) -> Checked {
        let folders = &self.world.nodes[self.node].disk.stored.handovers;
        let (handed, held) = (folders.handed.clone(), folders.held.clone());
        for (id, record) in held {
            self.hold(id, record);
        }
        handed.into_iter().try_for_each(|(id, record)| self.start_origin(id, record))
    }

    pub fn hear_handover(&mut self, id: JobId, input: Input) -> Checked {
        match input {
            Input::Call(caller, call) => self.hear_call(id, caller, call),
            Input::Review => self.review_held(id),
            Input::Fetched => self.inputs_fetched(id),
            Input::AwaitEnd(caller) => {
                self.await_end(id, caller);
                Ok(())
            }
            Input::Answer(caller, answer) => self.hear_answer(id, caller, answer),
            Input::Timer(effect) => self.time_is_up(id, effect),
        }
    }

    /// `change` is on disk.
    pub fn handover_synced(&mut self, id: JobId, change: Change) -> Checked {
        if self.is_origin_of(id) {
            self.origin_synced(id, change)
        } else {
            self.holder_synced(id, change)
        }
    }

    pub fn is_origin_of(&self, id: JobId) -> bool {
        self.world.scenario.plan(id).origin == Some(self.node)
    }

    /// The other computer of the hand-over.
    fn counterpart(&self, id: JobId) -> NodeId {
        let plan = self.world.scenario.plan(id);
        plan.origin.filter(|origin| *origin != self.node).unwrap_or(plan.submitter)
    }

    fn has_counterpart(&self, id: JobId) -> bool {
        self.world.own_peers(self.node).any(|node| node == self.counterpart(id))
    }

    fn is_current(&self, id: JobId, caller: Caller) -> bool {
        self.process.connections.get(&self.counterpart(id)) == Some(&caller.connection)
    }

    /// A call or an answer may be lost, repeated or late, like any frame.
    fn send_to_counterpart(&mut self, id: JobId, input: &Input) {
        let to = self.counterpart(id);
        for delay in self.world.network.carry(&mut self.world.dice, self.node, to) {
            self.world.deliver_after(delay, to, super::node::Input::Handover(id, input.clone()));
        }
    }

    fn schedule(&mut self, delay: Duration, id: JobId, input: Input) {
        self.later(delay, super::node::Input::Handover(id, input));
    }

    fn change(&mut self, id: JobId, change: Change) {
        self.write(Write::Handover(id, change));
    }
}

impl World<'_> {
    /// Has the referee judge the oldest unsynced write of `node`, if it is about a hand-over.
    pub(super) fn check_handover_write(&mut self, node: NodeId) -> Checked {
        let Some(&Write::Handover(id, change)) = self.nodes[node].disk.next_to_land() else {
            return Ok(());
        };
        self.referee.handover_changes(id, change, disks(&self.nodes, self.scenario.plan(id)))
    }
}

fn disks<'a>(nodes: &'a [super::node::Node], plan: &crate::scenario::Plan) -> Disks<'a> {
    let origin = plan.origin.unwrap_or(plan.submitter);
    Disks { origin: &nodes[origin].disk.stored, holder: &nodes[plan.submitter].disk.stored }
}
