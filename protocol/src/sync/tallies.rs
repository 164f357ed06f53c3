//! How tallies travel in a community that is too large to gossip them.
//!
//! Gossip brings each node about four copies of a message, each in a packet of its own. Here a node
//! collects the new tallies of a round, keeps the latest of each route, and offers their ids to its
//! links. A peer asks for those that it lacks, so it receives each tally once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::{Effect, Step};
use crate::codec::{self, Frame, Message};
use crate::community::gossip::CROWD;
use crate::community::wire::Word;
use crate::community::{Entry, Rejection, Source};
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::ledger::{Route, Tally};
use crate::signed::Signed;
use crate::time::Instant;

/// How long a node collects tallies before it offers them.
pub const TALLY_ROUND: Duration = Duration::from_secs(30);
/// How long a tally is remembered, so that it is not fetched twice and can be asked for.
const REMEMBERED: Duration = Duration::from_mins(3);
/// How long a peer has to send a tally before another may be asked.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// The most tallies that are remembered, or asked for. Any more are left to anti-entropy.
const MAX_REMEMBERED: usize = 8192;
const IDS_PER_MESSAGE: usize = 1024;
const TALLIES_PER_MESSAGE: usize = 128;

type TallyId = [u8; 8];

/// The recent tallies of one community.
#[derive(Default)]
pub(super) struct Relay {
    recent: BTreeMap<TallyId, (Signed<Tally>, Instant)>,
    /// The tallies of this round: the latest of each route.
    unoffered: BTreeMap<Route, TallyId>,
    /// The peers that have offered each of those.
    holders: BTreeMap<TallyId, BTreeSet<ComputerId>>,
    /// The time before which each tally is not asked for again.
    asked: BTreeMap<TallyId, Instant>,
    next_round: Instant,
}

impl Relay {
    /// Whether tallies are on their way, so that no two nodes can be expected to hold the same.
    pub fn is_busy(&self) -> bool {
        !self.recent.is_empty()
    }

    /// Queues a tally that this node has accepted.
    pub fn add(&mut self, now: Instant, signed: Signed<Tally>) {
        if let Some(tally) = signed.peek().filter(|_| self.recent.len() < MAX_REMEMBERED) {
            let id = id_of(&signed);
            self.unoffered.insert(tally.route, id);
            self.recent.insert(id, (signed, now));
        }
    }

    /// Ends the round if it is due, and returns the ids to offer to each of `peers`.
    fn offers(&mut self, now: Instant, peers: &[ComputerId]) -> Vec<(ComputerId, Vec<TallyId>)> {
        if now < self.next_round {
            return Vec::new();
        }
        self.next_round = now + TALLY_ROUND;
        self.recent.retain(|_, (_, since)| now - *since < REMEMBERED);
        self.asked.retain(|_, until| now < *until);
        let (ids, holders) =
            (std::mem::take(&mut self.unoffered), std::mem::take(&mut self.holders));
        let news_to = |peer: ComputerId| {
            let is_news = |id: &TallyId| holders.get(id).is_none_or(|it| !it.contains(&peer));
            (peer, ids.values().copied().filter(is_news).collect::<Vec<_>>())
        };
        peers.iter().copied().map(news_to).collect()
    }

    /// Returns the offered ids to ask `peer` for.
    fn wanted(&mut self, now: Instant, peer: ComputerId, offered: &[TallyId]) -> Vec<TallyId> {
        let mut wanted = Vec::new();
        for &id in offered.iter().take(IDS_PER_MESSAGE) {
            if self.holders.len() < MAX_REMEMBERED {
                self.holders.entry(id).or_default().insert(peer);
            }
            let is_awaited = self.asked.get(&id).is_some_and(|until| now < *until);
            if !is_awaited && !self.recent.contains_key(&id) {
                self.postpone(id, now + ASK_AGAIN);
                wanted.push(id);
            }
        }
        wanted
    }

    /// A peer that fills the table with made-up ids causes duplicates, and hides nothing.
    fn postpone(&mut self, id: TallyId, until: Instant) {
        if self.asked.len() < MAX_REMEMBERED {
            self.asked.insert(id, until);
        }
    }
}

impl Step<'_> {
    /// Whether the tallies of `id` are relayed in rounds, and not gossiped.
    pub(super) fn relays_tallies(&self, id: CommunityId) -> bool {
        self.view.community(id).is_some_and(|it| it.members().len() > CROWD)
    }

    /// Queues a tally if this computer is its payer or its worker. The worker passes it on too,
    /// because a payer that cheats would not.
    pub(super) fn relay_own_tally(&mut self, id: CommunityId, signed: Signed<Tally>) {
        let me = self.view.me();
        let is_own = |it: Tally| it.route.payer.computer == me || it.route.worker == Some(me);
        if signed.peek().is_some_and(is_own) {
            self.state.relays.entry(id).or_default().add(self.now, signed);
        }
    }

    pub(super) fn offer_tallies(&mut self, id: CommunityId, own_peers: &[ComputerId]) {
        let Some(relay) = self.state.relays.get_mut(&id) else { return };
        let members = self.state.links.linked.iter().filter(|(_, it)| it.shared.contains(&id));
        let peers: Vec<_> = members.map(|(peer, _)| peer).chain(own_peers).copied().collect();
        for (peer, ids) in relay.offers(self.now, &peers) {
            for ids in ids.chunks(IDS_PER_MESSAGE) {
                let word = Word::TalliesOffered((id, ByteBuf::from(ids.as_flattened().to_vec())));
                self.effects.push(Effect::Send(peer, word));
            }
        }
    }

    pub(super) fn receive_offer(&mut self, peer: ComputerId, id: CommunityId, ids: &[u8]) {
        if !self.may_relay(peer, id) {
            return;
        }
        let relay = self.state.relays.entry(id).or_default();
        let wanted = relay.wanted(self.now, peer, ids.as_chunks::<8>().0);
        if !wanted.is_empty() {
            let word = Word::TalliesWanted((id, ByteBuf::from(wanted.into_flattened())));
            self.effects.push(Effect::Send(peer, word));
        }
    }

    pub(super) fn send_tallies(&mut self, peer: ComputerId, id: CommunityId, ids: &[u8]) {
        let Some(relay) = self.state.relays.get(&id).filter(|_| self.may_relay(peer, id)) else {
            return;
        };
        let wanted = ids.as_chunks::<8>().0.iter().take(IDS_PER_MESSAGE);
        let held = wanted.filter_map(|it| relay.recent.get(it));
        let frames: Vec<_> = held.map(|(it, _)| Entry::Tally(it.clone()).to_frame()).collect();
        for frames in frames.chunks(TALLIES_PER_MESSAGE) {
            self.effects.push(Effect::SendOnceSaved(peer, Word::Tallies((id, frames.to_vec()))));
        }
    }

    pub(super) fn receive_tallies(&mut self, peer: ComputerId, id: CommunityId, frames: &[Frame]) {
        if !self.may_relay(peer, id) {
            return;
        }
        for frame in frames.iter().take(TALLIES_PER_MESSAGE) {
            let Ok(Some(Entry::Tally(signed))) = Entry::from_frame(frame) else { continue };
            let entry = Entry::Tally(signed.clone());
            let taken = self.view.accounts.change(id, |it, _| it.take(entry, Source::Peer));
            let relay = self.state.relays.entry(id).or_default();
            match taken {
                Some(Ok(())) => relay.add(self.now, signed),
                Some(Err(Rejection::Stale)) => {
                    relay.postpone(id_of(&signed), self.now + REMEMBERED);
                }
                _ => {}
            }
        }
    }

    fn may_relay(&self, peer: ComputerId, id: CommunityId) -> bool {
        self.relays_tallies(id) && self.may_sync(peer, id)
    }
}

fn id_of(signed: &Signed<Tally>) -> TallyId {
    let Blake3(hash) = Blake3::of(&codec::encode(signed));
    std::array::from_fn(|at| hash[at])
}
