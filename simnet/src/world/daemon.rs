//! What the real daemon does: turn inputs into events, and carry out the effects.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::codec::Message;
use protocol::ids::ComputerId;
use protocol::lending::{Rules, Signals};
use protocol::submitter::{self, Collection};
use protocol::time::Instant;
use protocol::wire::{ToSubmitter, ToWorker};
use protocol::worker;

use super::node::{Input, Process};
use super::{Happening, World};
use crate::bug::Bug;
use crate::check::{Checked, Rule, Violation};
use crate::model::disk::{Stored, Write};
use crate::model::network::{Connection, read_frame};
use crate::model::{NodeId, batches};
use crate::recorder::Traffic;
use crate::scenario::Fault;

/// One process, for the length of one input.
pub(super) struct Daemon<'w, 'a> {
    pub world: &'w mut World<'a>,
    pub node: NodeId,
    pub process: &'w mut Process,
    /// By its own clock.
    pub now: Instant,
}

impl Daemon<'_, '_> {
    pub fn start(&mut self) -> Checked {
        self.review()?;
        self.learn_members()?;
        let computer = &self.world.scenario.computers[self.node];
        let rules = Rules {
            enabled: computer.lends.is_some(),
            cpus: computer.lends,
            memory: Some(computer.profile.capacity.memory),
            disk: Some(computer.profile.capacity.disk),
            on_battery: true,
            soft_limits: true,
            host_image: true,
            ..Rules::default()
        };
        self.tell_worker(worker::Event::Lending(Box::new(rules), Signals::default()))?;
        self.later(self.process.clock.second(), Input::Tick);
        self.resume_handovers()?;
        self.load_batches();
        self.opened(self.node, 0)
    }

    pub fn take(&mut self, input: Input) -> Checked {
        match input {
            Input::Tick => {
                self.later(self.process.clock.second(), Input::Tick);
                self.world.referee.ticked(self.node, self.now);
                self.tell_worker(worker::Event::Tick)?;
                self.tell_submitter(submitter::Event::Tick)?;
                self.tick_batches()?;
                self.refresh()
            }
            Input::Members => self.learn_members(),
            Input::Opened(peer, connection) => self.opened(peer, connection),
            Input::Closed(peer, connection) if self.uses(peer, connection) => {
                self.process.connections.remove(&peer);
                self.unlink(peer);
                self.tell_submitter(submitter::Event::Disconnected(self.id(peer)))
            }
            Input::Frame(peer, connection, bytes) if self.uses(peer, connection) => {
                self.receive(peer, &bytes)
            }
            Input::Gossip(peer, connection, id, talk) if self.uses(peer, connection) => {
                self.hear_gossip(peer, id, talk)
            }
            Input::Closed(..) | Input::Frame(..) | Input::Gossip(..) => Ok(()),
            Input::Advert(advert) => {
                self.tell_submitter(submitter::Event::Advert(self.id(self.node), advert))
            }
            Input::Greeting(peer, greeting) => self.greeted(peer, greeting),
            Input::Stream(peer, stream) => self.hear_stream(peer, *stream),
            Input::HangUp(peer) => {
                self.world.hang_up(self.node, peer);
                Ok(())
            }
            Input::Leave { community } => {
                self.leave(community);
                Ok(())
            }
            Input::Ban { account, community } => {
                self.ban(community, account);
                Ok(())
            }
            Input::Steward(community, act) => {
                self.act_as_steward(community, act);
                Ok(())
            }
            Input::Synced => self.synced(),
            Input::Submit(job) if self.is_origin_of(job) => self.hand_over(job),
            Input::Cancel(job) if self.is_origin_of(job) => self.cancel_handover(job),
            Input::Handover(job, input) => self.hear_handover(job, input),
            Input::Batch(batch, input) => self.hear_batch(batch, input),
            Input::Submit(job) => self.submit(job, None),
            Input::Cancel(job) => {
                self.world.referee.cancelled(job);
                self.tell_submitter(submitter::Event::Cancel(job))
            }
            Input::Collect(worker, attempt) => self.collect(worker, attempt),
            Input::Delivered(attempt) => {
                self.tell_submitter(submitter::Event::Collected(attempt, Collection::Saved))
            }
            Input::Fetch(key) => self.fetch(key),
            Input::Exit(key, ending) => self.exit(key, ending),
            Input::Killed(key) => {
                self.killed(key);
                Ok(())
            }
        }
    }

    pub fn id(&self, node: NodeId) -> ComputerId {
        self.world.nodes[node].id
    }

    /// What is safe on its disk.
    pub fn stored(&self) -> &Stored {
        &self.world.nodes[self.node].disk.stored
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.world.bug == Some(bug)
    }

    pub fn later(&mut self, delay: Duration, input: Input) {
        self.world.deliver_after(delay, self.node, input);
    }

    /// Whether the computer lets a job down this time.
    pub fn fails(&mut self) -> bool {
        !self.world.is_healed() && self.world.dice.chance(self.world.scenario.unreliability)
    }

    /// Without a connection the message is dropped, and a member's computer is called.
    pub fn send(&mut self, to: ComputerId, message: &impl Message) {
        let to = self.world.directory[&to];
        if !self.process.connections.contains_key(&to) {
            self.want(to);
        }
        self.send_if_linked(to, message);
    }

    pub fn send_if_linked(&mut self, to: NodeId, message: &impl Message) {
        let (world, from) = (&mut *self.world, self.node);
        let Some(&connection) = self.process.connections.get(&to) else { return };
        let mut bytes = message.to_frame().to_bytes();
        if world.bug == Some(Bug::TruncateFrames) {
            bytes.pop();
        }
        world.recorder.sent(world.agenda.now(), [from, to], Traffic::Direct, bytes.len());
        for delay in world.network.carry(&mut world.dice, from, to) {
            world.deliver_after(delay, to, Input::Frame(from, connection, bytes.clone()));
        }
    }

    /// The process of `peer`, if a stream of files could pass between the two.
    pub fn reach(&self, peer: NodeId) -> Option<&Process> {
        if peer == self.node {
            return Some(self.process);
        }
        let network = &self.world.network;
        let open = network.connection(self.node, peer).is_some_and(|open| self.uses(peer, open));
        self.world.nodes[peer].awake().filter(|_| open && network.is_clear(self.node, peer))
    }

    pub fn write(&mut self, write: Write) {
        let (world, node) = (&mut *self.world, self.node);
        let computer = &world.scenario.computers[node];
        world.nodes[node].disk.write(write);
        let delay = world.dice.within(computer.disk_delay);
        world.deliver_after(delay, node, Input::Synced);
        // A crash at a moment chosen blindly would seldom fall between a write and its sync.
        if !world.is_healed() && world.dice.chance(computer.fragility) {
            let crash = Fault::Crash { node, lasts: world.dice.millis(100..8000) };
            world.agenda.after(world.dice.within(2 * delay), Happening::Fault(crash));
        }
    }

    fn learn_members(&mut self) -> Checked {
        let members: Vec<_> = self.world.own_peers(self.node).chain([self.node]).collect();
        self.process.connections.retain(|peer, _| members.contains(peer));
        let names = members.into_iter().map(|node| (self.id(node), format!("n{node}")));
        let names: BTreeMap<_, _> = names.collect();
        self.tell_worker(worker::Event::Members(names.keys().copied().collect()))?;
        self.tell_submitter(submitter::Event::Members(names))
    }

    fn uses(&self, peer: NodeId, connection: Connection) -> bool {
        self.process.connections.get(&peer) == Some(&connection)
    }

    pub fn opened(&mut self, peer: NodeId, connection: Connection) -> Checked {
        self.process.connections.insert(peer, connection);
        self.tell_submitter(submitter::Event::Connected(self.id(peer)))?;
        self.start_afresh(peer);
        self.tell_worker(worker::Event::Connected(self.id(peer)))
    }

    fn receive(&mut self, peer: NodeId, bytes: &[u8]) -> Checked {
        self.world.referee.tally.count("frames");
        let unreadable = || Rule::FramesDecode.broken(format_args!("{bytes:02x?}"));
        let frame = read_frame(bytes).ok_or_else(unreadable)?;
        if self.hear_member(peer, &frame)? {
            return Ok(());
        }
        self.want(peer);
        let from = self.id(peer);
        if let Ok(Some(message)) = ToWorker::from_frame(&frame) {
            return self.hear_submitter(from, message);
        }
        match ToSubmitter::from_frame(&frame).ok().flatten().ok_or_else(unreadable)? {
            ToSubmitter::Advert(signed) => {
                let advert = signed.verify().map_err(|error| Rule::FramesDecode.broken(error))?;
                self.tell_submitter(submitter::Event::Advert(from, Box::new(advert)))
            }
            ToSubmitter::Report(report) => {
                self.world.referee.heard(report.attempt, self.now);
                self.tell_submitter(submitter::Event::Report(from, report))
            }
            ToSubmitter::Preparation(_) | ToSubmitter::ShortLogs(_) => Ok(()),
        }
    }

    fn synced(&mut self) -> Checked {
        match self.world.land(self.node)? {
            Some(Write::Job(job)) => {
                self.world.referee.shown(job.id);
                self.tell_submitter(submitter::Event::Saved(job.id, job.revision))
            }
            Some(Write::Outputs(attempt, outcome)) => self.collected(attempt, &outcome),
            Some(Write::Accounts(_)) => {
                self.process.member.note_landed();
                Ok(())
            }
            Some(Write::Result(key, _)) => self.tell_worker(worker::Event::Kept(key)),
            Some(Write::Handover(job, change)) => self.handover_synced(job, change),
            Some(Write::Batch(batch, change)) => self.batch_synced(batch, change),
            Some(Write::Erase(key)) => self.erased(key),
            Some(Write::Profile(..)) | None => Ok(()),
        }
    }
}

impl World<'_> {
    /// Makes the oldest unsynced write of `node` safe, and returns it.
    pub(super) fn land(&mut self, node: NodeId) -> Result<Option<Write>, Violation> {
        self.check_handover_write(node)?;
        let disk = &mut self.nodes[node].disk;
        let write = disk.land();
        match &write {
            Some(Write::Job(job)) => self.referee.stored(job, &disk.stored)?,
            Some(Write::Result(key, outcome)) => {
                self.referee.kept(key.attempt);
                if let Some(bill) = outcome.bill.as_ref().and_then(|bill| bill.peek()) {
                    self.referee.billed(node, self.directory[&key.submitter], &bill)?;
                }
            }
            Some(Write::Batch(batch, batches::Change::Record(..))) => {
                self.referee.batch_stored(*batch, &disk.stored)?;
            }
            Some(Write::Accounts(records)) => self.audit(node, records)?,
            _ => {}
        }
        Ok(write)
    }
}
