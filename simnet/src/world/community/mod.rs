//! The simulator's driver for [`protocol::sync`], which stands in for `node/services/src/membership`.
//!
//! It makes no decisions of its own. It models the network and the disk, and plays the cheats.

mod agreement;
mod founding;
mod gossip;
mod lies;
mod links;
mod listings;
mod paying;
mod repair;
mod stewards;
mod traffic;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use protocol::accounting::{Accounts, Due};
use protocol::codec::{Frame, Message};
use protocol::community::gossip::Notice;
use protocol::community::wire::Word;
use protocol::community::{Community, Entry, Source};
use protocol::ids::{AccountId, AttemptId, CommunityId, ComputerId};
use protocol::sync::{Context, Effect, LARGE_COMMUNITY, MemberSync, Output, Step};

pub(super) use self::founding::Founded;
pub(super) use self::links::Greeting;
pub(super) use self::paying::digest;
pub(super) use self::repair::Stream;
pub use self::traffic::{TradeTraffic, measure_trade};
use super::World;
use super::daemon::Daemon;
use super::node::Input;
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::disk::Write;
use crate::model::mesh::Mesh;
use crate::recorder::Traffic;

/// How many ticks pass between a newcomer's tries to join, and between a cheat's lies.
const RETRY_TICKS: u64 = 3;

/// What a process holds for its communities.
pub struct Member {
    pub accounts: Accounts,
    sync: MemberSync,
    /// How many changes have been written, and how many of those have landed.
    written: u64,
    landed: u64,
    /// What waits for the disk, each with the number of changes that must have landed.
    deferred: VecDeque<(u64, Deferred)>,
    /// Whether there has been an [`Effect::Changed`] since the last review.
    changed: bool,
    ticks: u64,
    meshes: BTreeMap<CommunityId, Mesh>,
    has_listed: bool,
    /// The dues that the accounting records cannot sign yet.
    dues: Vec<Due>,
}

/// Something that must not happen before the accounting records are on disk.
enum Deferred {
    Send(NodeId, Word),
    SendListing(NodeId, Notice),
    Deliver(NodeId, Duration, usize, Input),
    Publish(CommunityId, Entry),
    Paid(AttemptId),
    RemovedSteward(CommunityId, AccountId),
}

/// The world as one node's state machine sees it.
struct Viewpoint<'w, 'a>(&'w World<'a>, NodeId);

impl Context for Viewpoint<'_, '_> {
    fn is_own_peer(&self, peer: ComputerId) -> bool {
        let Self(world, node) = self;
        world.own_peers(*node).any(|own_peer| world.nodes[own_peer].id == peer)
    }

    fn pooled_copy(&self, id: CommunityId) -> Option<&Community> {
        self.0.pooled_copy(self.1, id)
    }
}

impl Member {
    /// A process that starts at this true time, with these accounting records.
    pub fn new(accounts: Accounts, now: Duration) -> Self {
        Self {
            accounts,
            sync: MemberSync::new(now.as_micros() as u64),
            written: 0,
            landed: 0,
            deferred: VecDeque::new(),
            changed: true,
            ticks: 0,
            meshes: BTreeMap::new(),
            has_listed: false,
            dues: Vec::new(),
        }
    }

    pub fn note_landed(&mut self) {
        self.landed += 1;
    }
}

impl Daemon<'_, '_> {
    pub fn write_accounts<T>(&mut self, change: impl FnOnce(&mut Accounts) -> T) -> T {
        self.step(|sync| change(sync.accounts()))
    }

    /// Follows every input: acts on changes to the accounting records, and on their having been
    /// saved.
    pub fn catch_up(&mut self) -> Checked {
        // A review of a large community is slow, so it waits for a tick.
        let is_small = |it: &Community| self.size(it.id()) <= LARGE_COMMUNITY;
        let member = &self.process.member;
        if member.changed && member.accounts.communities().all(is_small) {
            self.review()?;
        }
        loop {
            let Member { deferred, landed, .. } = &mut self.process.member;
            match deferred.pop_front_if(|(written, _)| written <= landed) {
                Some((_, action)) => self.proceed(action)?,
                None => return Ok(()),
            }
        }
    }

    pub fn refresh(&mut self) -> Checked {
        if self.world.communities.is_empty() {
            return Ok(());
        }
        let waiting = self.process.member.deferred.len();
        self.step(|sync| sync.tick());
        if self.has(Bug::PayOnlyOnce) {
            self.process.member.deferred.truncate(waiting);
        }
        let member = &mut self.process.member;
        member.ticks += 1;
        // The node sleeps for ten times as long as a review takes, which grows with its communities.
        let known: usize = member.accounts.communities().map(|it| it.members().len()).sum();
        let ticks = member.ticks;
        if member.changed && ticks.is_multiple_of(1 + known as u64 / 4000) {
            self.review()?;
        } else {
            self.review_links();
        }
        if ticks.is_multiple_of(RETRY_TICKS) {
            self.ask_to_join();
            self.tell_lie();
            self.pry();
        }
        self.beat();
        Ok(())
    }

    /// Takes a frame, and returns whether it was about communities.
    pub fn hear_member(&mut self, from: NodeId, frame: &Frame) -> Result<bool, crate::Violation> {
        let id = self.id(from);
        if let Ok(Some(Notice::Listing(listing))) = Notice::from_frame(frame) {
            self.step(|sync| sync.receive_listing(id, &listing));
            return self.take_listings().map(|()| true);
        }
        let Ok(Some(word)) = Word::from_frame(frame) else { return Ok(false) };
        self.world.log(format_args!("n{} accounts  < n{from} {word:?}", self.node));
        self.pool_credentials(&word);
        self.step(|sync| sync.receive(id, word)).ok();
        Ok(true)
    }

    pub fn leave(&mut self, community: usize) {
        let id = self.world.communities[community].id;
        if self.write_accounts(|accounts| accounts.change(id, Community::leave)) == Some(Ok(())) {
            self.world.referee.tally.count("departures");
        }
    }

    pub fn ban(&mut self, community: usize, account: usize) {
        let id = self.world.communities[community].id;
        let victim = self.world.scenario.accounts[account].computers[0];
        let victim = self.world.nodes[victim].signer.party().account;
        let ban =
            |accounts: &mut Accounts| accounts.change(id, |it, me| it.set_banned(me, victim, true));
        if self.write_accounts(ban) == Some(Ok(())) {
            self.world.referee.tally.count("bans");
        }
    }

    pub fn review(&mut self) -> Checked {
        if !self.is_extra(self.node) {
            let (me, random) = (self.process.member.accounts.me().clone(), self.world.dice.bytes());
            self.write_accounts(|accounts| accounts.refresh(me, random));
        }
        self.review_links();
        self.settle()?;
        self.pay_dues();
        self.process.member.changed = false;
        self.look_at_market()
    }

    /// The part of a review that costs the same in a community of any size.
    fn review_links(&mut self) {
        self.update_topics();
        let own_peers = self.world.own_peers(self.node);
        let connected = own_peers.filter(|it| self.process.connections.contains_key(it));
        let connected: Vec<_> = connected.map(|it| self.id(it)).collect();
        self.step(|sync| sync.review(&connected));
    }

    /// Runs one step of the state machine, writes its records and carries out its effects.
    fn step<T>(&mut self, act: impl FnOnce(&mut Step<'_>) -> T) -> T {
        let (member, viewpoint) = (&mut self.process.member, Viewpoint(self.world, self.node));
        let mut step = member.sync.step(self.now, &mut member.accounts, &viewpoint);
        let result = act(&mut step);
        let Output { records, effects } = step.finish();
        if !records.is_empty() {
            member.written += 1;
            self.write(Write::Accounts(records));
        }
        for effect in effects {
            self.carry_out_sync(effect);
        }
        result
    }

    fn carry_out_sync(&mut self, effect: Effect) {
        if !matches!(effect, Effect::Changed | Effect::ListingArrived) {
            self.world.log(format_args!("n{} accounts  > {effect:?}", self.node));
        }
        let node = |peer: ComputerId| self.world.directory[&peer];
        match effect {
            Effect::Dial(peer, _) => self.dial(node(peer)),
            Effect::Close(peer) => self.world.hang_up(self.node, node(peer)),
            Effect::AllowGossip(peer, shared) => self.allow_gossip(node(peer), &shared),
            Effect::Greet(peer, hello, listing) => {
                let peer = node(peer);
                self.once_saved(Deferred::Send(peer, hello));
                if let Some(listing) = listing {
                    self.once_saved(Deferred::SendListing(peer, listing));
                }
            }
            Effect::Dismiss(peer, word) | Effect::SendOnceSaved(peer, word) => {
                self.once_saved(Deferred::Send(node(peer), word));
            }
            Effect::Send(peer, word) => self.send_to_member(node(peer), &word),
            Effect::SendListing(peer, listing) => self.send_to_member(node(peer), &listing),
            Effect::GossipListing(id, listing) => self.publish(id, &listing),
            Effect::GossipEntry(id, entry) => self.once_saved(Deferred::Publish(id, entry)),
            Effect::Repair(peer, id) => self.repair(node(peer), id),
            // Whatever delivers a listing takes it straight afterwards.
            Effect::ListingArrived => {}
            Effect::Changed => self.process.member.changed = true,
        }
    }

    /// Nothing but gossip is played between two extras.
    fn send_to_member(&mut self, peer: NodeId, message: &impl Message) {
        if !(self.is_extra(self.node) && self.is_extra(peer)) {
            self.send_if_linked(peer, message);
        }
    }

    fn once_saved(&mut self, action: Deferred) {
        let written = if self.has(Bug::SendBeforeSaving) { 0 } else { self.process.member.written };
        self.process.member.deferred.push_back((written, action));
    }

    fn proceed(&mut self, action: Deferred) -> Checked {
        match action {
            Deferred::Send(peer, word) => {
                if let Word::Payment(payment) = &word
                    && let Some(tally) = payment.tally.peek()
                {
                    self.world.referee.shown_tally(self.node, &tally)?;
                }
                self.send_to_member(peer, &word);
                if let Word::Dismissed(_) = word {
                    self.later(self.world.scenario.latency * 2, Input::HangUp(peer));
                }
            }
            Deferred::SendListing(peer, listing) => self.send_to_member(peer, &listing),
            Deferred::Deliver(peer, delay, bytes, input) => {
                let (world, ends) = (&mut *self.world, [self.node, peer]);
                if world.network.is_clear(self.node, peer) {
                    world.recorder.sent(world.agenda.now(), ends, Traffic::Direct, bytes);
                    world.deliver_after(delay, peer, input);
                }
            }
            Deferred::Publish(_, Entry::Mandate(_)) if self.has(Bug::DropMandates) => {}
            Deferred::Publish(id, entry) => {
                if let Entry::Tally(signed) = &entry
                    && let Some(tally) = signed.peek()
                {
                    self.world.referee.shown_tally(self.node, &tally)?;
                }
                self.publish(id, &entry);
            }
            Deferred::Paid(attempt) => return self.paid(attempt),
            Deferred::RemovedSteward(id, account) => {
                self.world.referee.removed_steward(id, account)
            }
        }
        Ok(())
    }

    /// The whole community as this node holds it.
    fn view(&self, id: CommunityId) -> Option<&Community> {
        self.world.pooled_copy(self.node, id).or_else(|| self.process.member.accounts.community(id))
    }

    /// Adds to the copy that the extras share, if this node is one.
    fn add_to_pool(&mut self, id: CommunityId, entries: impl Iterator<Item = Entry>) {
        let (place, is_extra) = (self.world.place_of(id), self.is_extra(self.node));
        if let Some(common) = self.world.communities[place].common.as_mut().filter(|_| is_extra) {
            for entry in entries {
                common.community.take(entry, Source::Peer).ok();
            }
            common.community.take_changes();
        }
    }

    fn size(&self, id: CommunityId) -> usize {
        self.view(id).map_or(0, |community| community.members().len())
    }

    fn is_extra(&self, node: NodeId) -> bool {
        self.world.scenario.computers[node].is_extra
    }
}
