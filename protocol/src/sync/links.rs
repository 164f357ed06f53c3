//! Which members' computers are linked or needed by a job, and the backoff between dials.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Effect, Step};
use crate::address::Address;
use crate::ids::{CommunityId, ComputerId};
use crate::time::{Backoff, Instant};

/// Beyond this many, a new link replaces the one that a job has used least recently.
pub(super) const MAX_LINKS: usize = 256;
/// How long a computer is dialled after a job last needed it.
const WANTED_FOR: Duration = Duration::from_secs(30);
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_BACKOFF_IF_WANTED: Duration = Duration::from_secs(3);
/// With up to this many links, all of them are sent each new listing. With more, only those that a
/// job has used within [`IN_USE_FOR`] are.
const MAX_BROADCAST_LINKS: usize = 16;
const IN_USE_FOR: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Links {
    pub linked: BTreeMap<ComputerId, Link>,
    /// When a job last needed each computer.
    last_used: BTreeMap<ComputerId, Instant>,
    /// The addresses of each dial that is under way, or whose link is still open.
    dialling: BTreeMap<ComputerId, Vec<Address>>,
    backoffs: BTreeMap<ComputerId, FailedDial>,
}

pub(super) struct Link {
    /// The communities that the two ends shared at the last greeting.
    pub shared: Vec<CommunityId>,
    pub needs_greeting: bool,
}

struct FailedDial {
    /// It does not apply to a computer that has since moved to other addresses.
    addresses: Vec<Address>,
    since: Instant,
    doublings: u32,
}

impl Links {
    /// The computers that are sent each new listing directly.
    pub fn listing_audience(&self, now: Instant) -> Vec<ComputerId> {
        let is_few = self.linked.len() <= MAX_BROADCAST_LINKS;
        let peers = self.linked.keys().copied();
        peers.filter(|peer| is_few || self.was_used(*peer, now, IN_USE_FOR)).collect()
    }

    /// Drops all that is known of `peer`.
    pub fn forget(&mut self, peer: ComputerId) {
        self.linked.remove(&peer);
        self.last_used.remove(&peer);
        self.dialling.remove(&peer);
        self.backoffs.remove(&peer);
    }

    /// Dials `peer` unless it is linked, being dialled or in backoff. Returns false in backoff.
    pub fn ensure_dialled(
        &mut self,
        now: Instant,
        peer: ComputerId,
        addresses: &[Address],
        effects: &mut Vec<Effect>,
    ) -> bool {
        if self.linked.contains_key(&peer) || self.dialling.contains_key(&peer) {
            return true;
        }
        if self.is_in_backoff(now, peer, addresses) {
            return false;
        }
        self.dialling.insert(peer, addresses.to_vec());
        effects.push(Effect::Dial(peer, addresses.to_vec()));
        true
    }

    fn is_in_backoff(&self, now: Instant, peer: ComputerId, addresses: &[Address]) -> bool {
        let Some(backoff) = self.backoffs.get(&peer) else { return false };
        let is_wanted = self.was_used(peer, now, WANTED_FOR);
        let max = if is_wanted { MAX_BACKOFF_IF_WANTED } else { MAX_BACKOFF };
        let delay = Backoff { first: MIN_BACKOFF, max }.delay(backoff.doublings);
        backoff.addresses == addresses && now - backoff.since < delay
    }

    fn start_backoff(&mut self, now: Instant, peer: ComputerId, doublings: u32) {
        if let Some(addresses) = self.dialling.remove(&peer) {
            self.backoffs.insert(peer, FailedDial { addresses, since: now, doublings });
        }
    }

    fn was_used(&self, peer: ComputerId, now: Instant, within: Duration) -> bool {
        self.last_used.get(&peer).is_some_and(|when| now - *when < within)
    }
}

impl Step<'_> {
    /// A job needs `peer`: it has sent a message about one, or there is no link to send it one.
    pub fn want(&mut self, peer: ComputerId) {
        self.state.links.last_used.insert(peer, self.now);
        self.dial(peer);
    }

    /// A link to a member has passed its greeting, or has taken over from another that ended.
    pub fn linked(&mut self, peer: ComputerId) {
        let Links { linked, last_used, .. } = &mut self.state.links;
        if linked.len() >= MAX_LINKS
            && !linked.contains_key(&peer)
            && let Some(idlest) = linked.keys().min_by_key(|it| last_used.get(*it))
        {
            self.effects.push(Effect::Close(*idlest));
        }
        linked.insert(peer, Link { shared: Vec::new(), needs_greeting: true });
        self.effects.push(Effect::Changed);
    }

    /// The last link to `peer` has ended.
    pub fn unlinked(&mut self, peer: ComputerId) {
        if self.state.links.linked.remove(&peer).is_some() {
            self.state.links.start_backoff(self.now, peer, 0);
        }
        self.state.anti_entropy.forget_summaries_to(peer);
        self.effects.push(Effect::Changed);
    }

    /// An [`Effect::Dial`] has ended without a link.
    pub fn dial_failed(&mut self, peer: ComputerId) {
        let links = &mut self.state.links;
        if !links.linked.contains_key(&peer) {
            let doublings = links.backoffs.get(&peer).map_or(0, |it| it.doublings + 1);
            links.start_backoff(self.now, peer, doublings);
        }
    }

    /// This computer has moved or woken up, so earlier failures to dial mean nothing.
    pub fn network_changed(&mut self) {
        self.state.links.backoffs.clear();
    }

    /// Whether a link stays open, although one of its ends has been removed from its keyring, so
    /// that the jobs under way can end and be paid. No community's entries pass over it.
    pub(super) fn is_winding_down(&self, peer: ComputerId) -> bool {
        self.state.links.was_used(peer, self.now, WANTED_FOR)
            && self.view.accounts.is_parted_by_removal(peer)
    }

    /// Dials the computers that jobs have needed lately.
    pub(super) fn dial_wanted(&mut self) {
        let recent = self.state.links.last_used.iter();
        let recent = recent.filter(|(_, when)| self.now - **when < WANTED_FOR);
        for peer in recent.map(|(peer, _)| *peer).collect::<Vec<_>>() {
            self.dial(peer);
        }
    }

    fn dial(&mut self, peer: ComputerId) {
        if !self.state.links.linked.contains_key(&peer)
            && let Some(card) = self.view.shared_with(peer).find_map(|id| self.view.card(id, peer))
        {
            self.state.links.ensure_dialled(self.now, peer, &card.addresses, &mut self.effects);
        }
    }
}
