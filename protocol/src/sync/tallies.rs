//! How tallies travel in a community that is too large to gossip them.
//!
//! Gossip brings each node about four copies of a message, each in a packet of its own. Here a node
//! collects the new tallies of a round, keeps the latest of each route, and offers their ids to its
//! links. A peer asks for those that it lacks, so it receives each tally once. Each round
//! also [sweeps](super::sweep) a slice of the ledger for those that were missed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_bytes::ByteBuf;

use super::sweep::{self, BRANCHES};
use super::{Effect, Step};
use crate::codec::{Frame, Message};
use crate::community::gossip::CROWD;
use crate::community::wire::{Comparison, Word};
use crate::community::{Community, Entry, Rejection, Source, TallyId, TallyIndex, tally_id};
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::ledger::{Route, Tally};
use crate::signed::Signed;
use crate::time::Instant;

/// How long a node collects tallies before it offers them.
pub const TALLY_ROUND: Duration = Duration::from_secs(30);
/// How long a new tally may be on its way, and an outdated one is not fetched again.
const REMEMBERED: Duration = Duration::from_mins(3);
/// How long a peer has to send a tally before another may be asked.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// The most tallies that are queued, or asked for. Any more are left to the sweep.
const MAX_REMEMBERED: usize = 8192;
const IDS_PER_MESSAGE: usize = 1024;
const TALLIES_PER_MESSAGE: usize = 128;

/// The recent tallies of one community.
#[derive(Default)]
pub(super) struct Relay {
    /// When the last one was queued.
    latest: Option<Instant>,
    /// The tallies of this round: the latest of each route.
    unoffered: BTreeMap<Route, TallyId>,
    /// The peers that have offered each of those.
    holders: BTreeMap<TallyId, BTreeSet<ComputerId>>,
    /// The time before which each tally is not asked for again.
    asked: BTreeMap<TallyId, Instant>,
    next_round: Instant,
    rounds: usize,
}

impl Relay {
    /// Whether tallies are on their way, so that no two nodes can be expected to hold the same.
    pub fn is_busy(&self, now: Instant) -> bool {
        self.latest.is_some_and(|latest| now - latest < REMEMBERED)
    }

    /// Queues a tally that this node has accepted.
    fn add(&mut self, now: Instant, signed: Signed<Tally>) {
        self.latest = Some(now);
        if let Some(tally) = signed.peek().filter(|_| self.unoffered.len() < MAX_REMEMBERED) {
            self.unoffered.insert(tally.route, tally_id(&Entry::Tally(signed)));
        }
    }

    /// Ends the round, and returns the ids to offer to each of `peers`.
    fn offers(&mut self, now: Instant, peers: &[ComputerId]) -> Vec<(ComputerId, Vec<TallyId>)> {
        self.next_round = now + TALLY_ROUND;
        self.rounds += 1;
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
    fn wanted(
        &mut self,
        now: Instant,
        peer: ComputerId,
        offered: &[TallyId],
        held: &TallyIndex,
    ) -> Vec<TallyId> {
        let mut wanted = Vec::new();
        for &id in offered.iter().take(IDS_PER_MESSAGE) {
            if self.holders.len() < MAX_REMEMBERED {
                self.holders.entry(id).or_default().insert(peer);
            }
            let is_awaited = self.asked.get(&id).is_some_and(|until| now < *until);
            if !is_awaited && !held.contains_key(&id) {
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

    /// Ends the round if it is due: offers its tallies, and begins the sweep of the next slice.
    pub(super) fn relay_tallies(&mut self, id: CommunityId, own_peers: &[ComputerId]) {
        if !self.relays_tallies(id) {
            return;
        }
        let relay = self.state.relays.entry(id).or_default();
        if self.now < relay.next_round {
            return;
        }
        let members = self.state.links.linked.iter().filter(|(_, it)| it.shared.contains(&id));
        let peers: Vec<_> = members.map(|(peer, _)| peer).chain(own_peers).copied().collect();
        let (slice, pass) = (relay.rounds % BRANCHES, relay.rounds / BRANCHES);
        for (peer, ids) in relay.offers(self.now, &peers) {
            for ids in ids.chunks(IDS_PER_MESSAGE) {
                self.offer(peer, id, ids);
            }
        }
        // Each pass compares a slice with the next peer, so in time with all of them.
        let Some(&peer) = peers.get((slice + pass) % peers.len().max(1)) else { return };
        let comparison = self.shared_ledger(peer, id).and_then(|community| {
            let Blake3([a, b, c, d, ..]) = community.digest().root();
            sweep::begin(community.tally_index(), id, slice, u32::from_be_bytes([a, b, c, d]))
        });
        self.effects.extend(comparison.map(|it| Effect::Send(peer, Word::Sweep(it))));
    }

    pub(super) fn answer_sweep(&mut self, peer: ComputerId, theirs: &Comparison) {
        let Some(community) = self.shared_ledger(peer, theirs.community) else { return };
        let (ids, reply) = sweep::answer(community.tally_index(), theirs);
        let in_return = sweep::reverse(community.tally_index(), theirs);
        // The rest wait for the next pass, so that a node that is far behind is not flooded.
        if let Some(ids) = ids.chunks(IDS_PER_MESSAGE).next() {
            self.offer(peer, theirs.community, ids);
        }
        self.effects.extend(reply.map(|it| Effect::Send(peer, Word::SweepReply(it))));
        self.effects.extend(in_return.map(|it| Effect::Send(peer, Word::Sweep(it))));
    }

    pub(super) fn continue_sweep(&mut self, peer: ComputerId, theirs: &Comparison) {
        let community = self.shared_ledger(peer, theirs.community);
        let next = community.and_then(|it| sweep::narrow(it.tally_index(), theirs));
        self.effects.extend(next.map(|it| Effect::Send(peer, Word::Sweep(it))));
    }

    pub(super) fn receive_offer(&mut self, peer: ComputerId, id: CommunityId, ids: &[u8]) {
        let community = self.view.accounts.community(id).filter(|_| self.may_relay(peer, id));
        let Some(held) = community.map(Community::tally_index) else { return };
        let relay = self.state.relays.entry(id).or_default();
        let wanted = relay.wanted(self.now, peer, ids.as_chunks::<8>().0, held);
        if !wanted.is_empty() {
            let word = Word::TalliesWanted((id, ByteBuf::from(wanted.into_flattened())));
            self.effects.push(Effect::Send(peer, word));
        }
    }

    pub(super) fn send_tallies(&mut self, peer: ComputerId, id: CommunityId, ids: &[u8]) {
        let Some(community) = self.shared_ledger(peer, id) else { return };
        let wanted = ids.as_chunks::<8>().0.iter().take(IDS_PER_MESSAGE);
        let frames: Vec<_> =
            wanted.filter_map(|it| community.tally(*it)).map(Entry::to_frame).collect();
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
                    relay.postpone(tally_id(&Entry::Tally(signed)), self.now + REMEMBERED);
                }
                _ => {}
            }
        }
    }

    fn offer(&mut self, peer: ComputerId, id: CommunityId, ids: &[TallyId]) {
        let word = Word::TalliesOffered((id, ByteBuf::from(ids.as_flattened().to_vec())));
        self.effects.push(Effect::Send(peer, word));
    }

    /// This computer's own copy of the community, if its tallies are relayed to and from `peer`.
    fn shared_ledger(&self, peer: ComputerId, id: CommunityId) -> Option<&Community> {
        self.view.accounts.community(id).filter(|_| self.may_relay(peer, id))
    }

    fn may_relay(&self, peer: ComputerId, id: CommunityId) -> bool {
        self.relays_tallies(id) && self.may_sync(peer, id)
    }
}
