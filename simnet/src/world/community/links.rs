//! Links between members: to a few neighbours for gossip, and to whoever a job needs.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::codec::{self, Message};
use protocol::community::Entry;
use protocol::community::wire::{Credentials, Word};
use protocol::ids::CommunityId;
use protocol::time::Instant;

use super::Then;
use crate::check::Checked;
use crate::model::NodeId;
use crate::model::network::Connection;
use crate::world::daemon::Daemon;
use crate::world::node::Input;

const NEIGHBOURS: usize = 8;
/// How many it has in mind, for when the first do not answer.
const CANDIDATES: usize = 24;
/// The trips one way before a caller's greeting arrives: TCP, Noise, and agreeing on protocols.
const TRIPS_TO_GREET: u32 = 9;
const AWAIT_WELCOME: Duration = Duration::from_secs(2);
const WANTED_FOR: Duration = Duration::from_secs(30);
/// Up to this many links all hear each listing at once. Beyond, only those that are in use do.
const FEW: usize = 16;
const IN_USE_FOR: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Links {
    /// Each linked computer, and the communities that it was last greeted for.
    linked: BTreeMap<NodeId, Vec<CommunityId>>,
    /// When each was last called in vain, and how often in a row.
    calls: BTreeMap<NodeId, (Instant, u32)>,
    /// When a job last concerned each.
    used: BTreeMap<NodeId, Instant>,
    /// Whom it would have as neighbours in each community, the first for choice.
    candidates: BTreeMap<CommunityId, Vec<NodeId>>,
}

/// The first words on a connection between members.
#[derive(Debug)]
pub enum Greeting {
    Call(Credentials),
    Welcome(Connection, Credentials),
    Dismissal(Credentials),
}

impl Links {
    pub fn peers(&self) -> impl Iterator<Item = (NodeId, &[CommunityId])> {
        self.linked.iter().map(|(peer, shared)| (*peer, shared.as_slice()))
    }

    /// The computers that hear each listing at once.
    pub fn audience(&self, now: Instant) -> Vec<NodeId> {
        let hears =
            |peer: &NodeId| self.linked.len() <= FEW || self.is_used(now, *peer, IN_USE_FOR);
        self.linked.keys().copied().filter(hears).collect()
    }

    fn is_used(&self, now: Instant, peer: NodeId, span: Duration) -> bool {
        self.used.get(&peer).is_some_and(|when| now - *when < span)
    }
}

impl Daemon<'_, '_> {
    /// Takes note that a job concerns `peer`, and calls it if there is no link.
    pub fn want(&mut self, peer: NodeId) {
        if !self.world.scenario.are_one_account(self.node, peer) {
            self.process.member.links.used.insert(peer, self.now);
            self.call(peer);
        }
    }

    pub fn greeted(&mut self, peer: NodeId, greeting: Greeting) -> Checked {
        let (Greeting::Call(shown) | Greeting::Welcome(_, shown) | Greeting::Dismissal(shown)) =
            &greeting;
        self.examine(shown.clone());
        let (is_welcome, latency) = (!self.shared(peer).is_empty(), self.world.scenario.latency);
        let open = self.world.network.connection(self.node, peer);
        match greeting {
            Greeting::Call(_) if open.is_some() || self.world.nodes[peer].process.is_none() => {}
            Greeting::Call(_) if is_welcome => {
                // Unlike the node's, this answer does not wait for the disk: the frames that follow
                // it would overtake it.
                let connection = self.world.network.open(self.node, peer);
                let welcome = Greeting::Welcome(connection, self.introduction(peer));
                self.world.post(latency, peer, Input::Greeting(self.node, welcome));
                return self.link(peer, connection);
            }
            Greeting::Call(_) => self.greet(peer, latency, Greeting::Dismissal),
            Greeting::Welcome(connection, _) if open == Some(connection) => {
                if is_welcome {
                    return self.link(peer, connection);
                }
                self.world.hang_up(self.node, peer);
            }
            Greeting::Welcome(..) | Greeting::Dismissal(_) => {}
        }
        Ok(())
    }

    pub(super) fn examine(&mut self, credentials: Credentials) {
        for (id, frames) in &credentials {
            self.take_in_common(*id, frames.iter().filter_map(|it| Entry::from_frame(it).ok()?));
        }
        self.write_books(|books| books.examine(credentials));
    }

    /// Takes note of a new connection to a sibling or a member's computer.
    pub fn start_afresh(&mut self, peer: NodeId) {
        self.process.member.told.retain(|(other, _), _| *other != peer);
        self.list_to(&[peer]);
        self.pay_again(Some(peer));
    }

    pub fn unlink(&mut self, peer: NodeId) {
        let member = &mut self.process.member;
        member.links.linked.remove(&peer);
        member.topics.values_mut().for_each(|topic| topic.mesh.set_peer(peer, false));
    }

    pub(super) fn dial(&mut self) {
        let links = &self.process.member.links;
        let wanted = links.used.keys().filter(|peer| links.is_used(self.now, **peer, WANTED_FOR));
        for peer in wanted.copied().collect::<Vec<_>>() {
            self.call(peer);
        }
        for id in self.process.member.topics.keys().copied().collect::<Vec<_>>() {
            let known = self.process.member.links.candidates.remove(&id);
            let candidates = known.unwrap_or_else(|| self.draw_candidates(id));
            candidates.iter().filter(|peer| self.call(**peer)).take(NEIGHBOURS).count();
            self.process.member.links.candidates.insert(id, candidates);
        }
    }

    /// Keeps each link in step with the communities that its two ends share.
    pub(super) fn greet_again(&mut self) {
        for (peer, before) in self.process.member.links.linked.clone() {
            let shared = self.shared(peer);
            if shared == before {
                continue;
            }
            let credentials = self.introduction(peer);
            if shared.is_empty() {
                self.unlink(peer);
                self.once_saved(Then::Say(peer, Word::Dismissed(credentials)));
            } else {
                self.share(peer, shared);
                self.once_saved(Then::Say(peer, Word::Hello(credentials)));
            }
        }
    }

    /// The communities that this node believes it shares with `peer`, which is another account's.
    pub(super) fn shared(&self, peer: NodeId) -> Vec<CommunityId> {
        let (books, peer) = (&self.process.member.books, self.id(peer));
        if self.is_extra(self.node) {
            let has_peer =
                |id: &CommunityId| self.view(*id).is_some_and(|it| it.card(peer).is_some());
            return books.active().map(|it| it.id()).filter(has_peer).collect();
        }
        books.shared_with(peer).map(|(community, _)| community.id()).collect()
    }

    fn draw_candidates(&mut self, id: CommunityId) -> Vec<NodeId> {
        let (world, mut drawn) = (&mut *self.world, Vec::new());
        let all = &world.communities[world.place_of(id)].computers;
        while drawn.len() < CANDIDATES.min(all.len()) {
            let peer = world.dice.pick(all);
            drawn.extend((!drawn.contains(&peer)).then_some(peer));
        }
        drawn.retain(|peer| !world.scenario.are_one_account(self.node, *peer));
        drawn
    }

    /// Returns whether `peer` is linked or being called.
    fn call(&mut self, peer: NodeId) -> bool {
        let links = &self.process.member.links;
        if links.linked.contains_key(&peer) {
            return true;
        }
        let last = links.calls.get(&peer).copied();
        if let Some((when, failures)) = last {
            let longest = if links.is_used(self.now, peer, WANTED_FOR) { 3 } else { 60 };
            let pause = Duration::from_millis(500 << failures.min(8));
            if self.now - when < AWAIT_WELCOME + pause.min(Duration::from_secs(longest)) {
                return self.now - when < AWAIT_WELCOME;
            }
        }
        if self.shared(peer).is_empty() {
            return false;
        }
        let failures = last.map_or(0, |(_, failures)| failures + 1);
        self.process.member.links.calls.insert(peer, (self.now, failures));
        self.greet(peer, self.world.scenario.latency * TRIPS_TO_GREET, Greeting::Call);
        true
    }

    fn greet(&mut self, peer: NodeId, delay: Duration, greeting: fn(Credentials) -> Greeting) {
        let credentials = self.introduction(peer);
        let bytes = codec::encode(&credentials).len();
        let input = Input::Greeting(self.node, greeting(credentials));
        self.once_saved(Then::Post(peer, delay, bytes, input));
    }

    fn introduction(&self, peer: NodeId) -> Credentials {
        if !self.talks_to(peer) {
            return Vec::new();
        }
        self.process.member.books.introduction(self.id(peer))
    }

    fn link(&mut self, peer: NodeId, connection: Connection) -> Checked {
        self.process.member.links.calls.remove(&peer);
        self.unlink(peer);
        self.share(peer, self.shared(peer));
        self.opened(peer, connection)
    }

    fn share(&mut self, peer: NodeId, shared: Vec<CommunityId>) {
        self.join_topics();
        let member = &mut self.process.member;
        for (id, topic) in &mut member.topics {
            topic.mesh.set_peer(peer, shared.contains(id));
        }
        member.links.linked.insert(peer, shared);
    }
}
