//! Anti-entropy, which makes up for lost gossip, and who may read a community's entries.
//!
//! Linked computers send each other summaries: the root hash of their entries. One whose own root
//! differs asks for a repair, and is sent the entries in the buckets that differ.
//!
//! While tallies are being [relayed](super::tallies), no two nodes hold the same ones, and a repair
//! would send nearly the whole ledger. Summaries and repairs then leave the tallies out, except for
//! the first repair after a start or after a time with no link to a member. The
//! [sweep](super::sweep) finds those that the relay misses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Effect, Step};
use crate::community::invitation::Refusal;
use crate::community::wire::{Redeem, Request, Word};
use crate::community::{Charter, Community, Digest, Entry, Source};
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::time::Instant;

/// With more members than this, two computers rarely hold the same entries at the same moment. News
/// is then left to gossip, and summaries are sent less often.
pub const LARGE_COMMUNITY: usize = 32;
/// The minimum time between two repairs from one peer.
pub const REPAIR_PAUSE: Duration = Duration::from_millis(200);
/// The minimum time between two summaries to one peer.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
const MIN_INTERVAL_IF_LARGE: Duration = Duration::from_secs(30);
/// An unchanged summary is repeated this often, in case the peer's last repair failed.
const MAX_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct AntiEntropy {
    /// The root that each peer was last sent, and when.
    summaries: BTreeMap<(ComputerId, CommunityId), (Blake3, Instant)>,
    /// The repairs that are under way, and whether another is to follow each.
    repairs: BTreeMap<(ComputerId, CommunityId), bool>,
    /// The communities in which this computer has caught up, and has been linked to a member since.
    in_step: BTreeSet<CommunityId>,
}

/// The answer to a request for entries. It may be sent only once the accounting records are saved.
#[derive(Debug)]
pub struct Snapshot {
    /// The community that the entries belong to.
    pub charter: Charter,
    /// In an order in which each can be checked against those before it.
    pub entries: Vec<Entry>,
}

/// The peer may not read the community, or this computer does not hold it. The peer must not learn
/// which.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the computer may not read this community")]
pub struct ReadDenied;

impl AntiEntropy {
    pub fn forget_summaries(&mut self) {
        self.summaries.clear();
    }

    pub fn forget_summaries_to(&mut self, peer: ComputerId) {
        self.summaries.retain(|(to, _), _| *to != peer);
    }
}

impl Snapshot {
    /// The entries that a computer with the digest `theirs` may lack, or all of them.
    pub fn of(community: &Community, theirs: Option<&Digest>) -> Self {
        let entries = theirs.map_or_else(|| community.everything(), |it| community.beyond(it));
        Self { charter: community.charter().clone(), entries }
    }
}

impl Step<'_> {
    /// The request that begins a repair. It has no digest if this computer lacks the community,
    /// and the answer is then for [`Accounts::adopt`](crate::accounting::Accounts::adopt).
    pub fn repair_request(&self, id: CommunityId) -> Request {
        let skips_tallies = self.is_busy(id) && self.state.anti_entropy.in_step.contains(&id);
        Request::Repair((id, self.view.community(id).map(|it| digest(it, skips_tallies).clone())))
    }

    /// Answers a [`Request::Repair`].
    pub fn answer_repair(
        &self,
        peer: ComputerId,
        id: CommunityId,
        theirs: Option<&Digest>,
    ) -> Result<Snapshot, ReadDenied> {
        let community = self.view.community(id).filter(|_| self.may_sync(peer, id));
        community.map(|it| Snapshot::of(it, theirs)).ok_or(ReadDenied)
    }

    /// Answers a [`Request::Redeem`], and admits the peer's account if its invitation holds.
    pub fn answer_redeem(
        &mut self,
        peer: ComputerId,
        redeem: Redeem,
        unix_time: i64,
    ) -> Result<Snapshot, Refusal> {
        let id = redeem.community;
        self.view.accounts.redeem(peer, redeem, unix_time)?;
        self.view.community(id).map(|it| Snapshot::of(it, None)).ok_or(Refusal::Unknown)
    }

    /// Takes one entry of the answer to a repair, if it is valid and new. A `peer` that has been
    /// removed since the repair began cannot add a payment.
    pub fn merge(&mut self, peer: ComputerId, id: CommunityId, entry: Entry) {
        let is_revoked = self.view.community(id).is_some_and(|it| it.is_revoked_payment(&entry));
        if is_revoked && !self.may_sync(peer, id) {
            return;
        }
        self.view.accounts.change(id, |community, _| community.take(entry, Source::Peer));
    }

    /// This computer now has all that some peer had of `id`, so it may sign payments there.
    pub fn caught_up(&mut self, id: CommunityId) {
        self.state.anti_entropy.in_step.insert(id);
        if self.view.accounts.note_compared(id) {
            self.effects.push(Effect::Changed);
        }
    }

    /// An [`Effect::Repair`] has succeeded or failed.
    pub fn repair_ended(&mut self, peer: ComputerId, id: CommunityId) {
        if self.state.anti_entropy.repairs.remove(&(peer, id)) == Some(true) {
            self.start_repair(peer, id);
        }
    }

    pub(super) fn send_summaries(&mut self, own_peers: &[ComputerId]) {
        for id in self.view.accounts.communities().map(Community::id) {
            let Some(community) = self.view.community(id) else { continue };
            let is_large = community.members().len() > LARGE_COMMUNITY;
            let for_members = if is_large { MIN_INTERVAL_IF_LARGE } else { MIN_INTERVAL };
            let members = self.state.links.linked.iter().filter(|(_, it)| it.shared.contains(&id));
            let members = members.map(|(peer, _)| (*peer, for_members));
            if members.clone().next().is_none() {
                self.state.anti_entropy.in_step.remove(&id);
            }
            let root = digest(community, self.is_busy(id)).root();
            for (peer, interval) in own_peers.iter().map(|it| (*it, MIN_INTERVAL)).chain(members) {
                let summaries = &mut self.state.anti_entropy.summaries;
                let is_due = summaries.get(&(peer, id)).is_none_or(|(sent, when)| {
                    self.now - *when >= if *sent == root { MAX_INTERVAL } else { interval }
                });
                if is_due {
                    summaries.insert((peer, id), (root, self.now));
                    self.effects.push(Effect::Send(peer, Word::Summary((id, root))));
                }
            }
        }
    }

    pub(super) fn receive_summary(&mut self, peer: ComputerId, id: CommunityId, root: Blake3) {
        if !self.may_sync(peer, id) {
            if self.view.accounts.has_missed_departure(peer, id)
                && let Some(link) = self.state.links.linked.get_mut(&peer)
            {
                link.needs_greeting = true;
            }
        } else if self.view.community(id).is_some_and(|it| it.digest().root() == root) {
            self.caught_up(id);
        } else if self.agrees_but_for_tallies(id, root) {
            // The relay and the sweep bring the rest.
        } else if let Some(again) = self.state.anti_entropy.repairs.get_mut(&(peer, id)) {
            *again = true;
        } else {
            self.start_repair(peer, id);
        }
    }

    fn is_busy(&self, id: CommunityId) -> bool {
        self.state.relays.get(&id).is_some_and(|relay| relay.is_busy(self.now))
    }

    fn agrees_but_for_tallies(&self, id: CommunityId, root: Blake3) -> bool {
        self.relays_tallies(id)
            && self.state.anti_entropy.in_step.contains(&id)
            && self.view.community(id).is_some_and(|it| it.digest_without_tallies().root() == root)
    }

    fn start_repair(&mut self, peer: ComputerId, id: CommunityId) {
        self.state.anti_entropy.repairs.insert((peer, id), false);
        self.effects.push(Effect::Repair(peer, id));
    }

    /// Whether the entries of `id` may pass between this computer and `peer`, in either direction.
    pub(super) fn may_sync(&self, peer: ComputerId, id: CommunityId) -> bool {
        if self.view.context.is_own_peer(peer) {
            // A computer that has moved to another keyring still holds its former account's
            // communities. Those are not for its new own peers.
            let account = self.view.accounts.account();
            self.view.community(id).is_none_or(|it| it.standing(account).is_some())
        } else {
            self.view.shared_with(peer).any(|shared| shared == id)
        }
    }
}

fn digest(community: &Community, skips_tallies: bool) -> &Digest {
    if skips_tallies { community.digest_without_tallies() } else { community.digest() }
}
