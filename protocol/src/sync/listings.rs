//! Listings, which say what a lender has free: sending this computer's, and receiving the others'.

use std::collections::BTreeMap;

use super::{Effect, MemberSync, Step};
use crate::advert::Advert;
use crate::community::gossip::{Cadence, Notice, Validator};
use crate::community::{Listing, Rejection};
use crate::ids::{CommunityId, ComputerId};
use crate::signed::Signed;
use crate::time::Instant;

pub(super) struct Listings {
    /// What this computer has free for members, if it lends.
    own: Option<Advert>,
    /// The number of the last listing that it signed.
    sequence: u64,
    gossiped: BTreeMap<CommunityId, Gossiped>,
    validators: BTreeMap<CommunityId, Validator>,
    /// The listings that the submitter has not taken yet, and when each arrived.
    received: BTreeMap<ComputerId, (Advert, Instant)>,
}

/// The last listing that this computer gossiped in one community.
struct Gossiped {
    advert: Advert,
    cadence: Cadence,
    /// When the next one is due, if it differs from this one.
    next: Instant,
}

impl Listings {
    pub fn new(sequence: u64) -> Self {
        Self {
            own: None,
            sequence,
            gossiped: BTreeMap::new(),
            validators: BTreeMap::new(),
            received: BTreeMap::new(),
        }
    }
}

impl Gossiped {
    fn is_due(&self, now: Instant, own: &Advert) -> bool {
        let Cadence { soonest, latest, .. } = self.cadence;
        now >= if self.advert == *own { self.next + (latest - soonest) } else { self.next }
    }
}

impl MemberSync {
    /// Takes the listings of the computers for which `lends` is true. The others wait until they
    /// expire, because a listing can overtake the card which says that its computer lends.
    pub fn take_listings(
        &mut self,
        now: Instant,
        lends: impl Fn(ComputerId) -> bool,
    ) -> Vec<(ComputerId, Advert)> {
        let received = &mut self.listings.received;
        received.retain(|_, (advert, arrived)| now - *arrived < advert.valid_for);
        let taken = received.extract_if(.., |from, _| lends(*from));
        taken.map(|(from, (advert, _))| (from, advert)).collect()
    }

    /// This computer's listing in `id`, if it lends.
    pub fn listing(&self, id: CommunityId) -> Option<Advert> {
        let Listings { own, sequence, gossiped, .. } = &self.listings;
        let Cadence { valid_for, .. } =
            gossiped.get(&id).map_or(Cadence::among(1), |it| it.cadence);
        Some(Advert { sequence: *sequence, valid_for, ..own.clone()? })
    }

    /// Counts the present listing as gossiped in `id`, and a changed one as due at `next`.
    pub fn mark_gossiped(&mut self, id: CommunityId, cadence: Cadence, next: Instant) {
        if let Some(advert) = self.listings.own.clone() {
            self.listings.gossiped.insert(id, Gossiped { advert, cadence, next });
        }
    }
}

impl Step<'_> {
    /// Sets what this computer has free for members, and tells those that are linked.
    pub fn set_listing(&mut self, advert: Option<Advert>) {
        self.state.listings.own = advert;
        self.send_listing(&self.state.links.listing_audience(self.now));
    }

    /// A listing has arrived on a link. A peer may send only its own that way.
    pub fn receive_listing(&mut self, from: ComputerId, signed: &Signed<Listing>) {
        let view = &self.view;
        let read =
            view.shared_with(from).find_map(|id| view.community(id)?.read_listing(signed).ok());
        if let Some((_, _, advert)) = read.filter(|(_, signer, _)| *signer == from) {
            self.keep_listing(from, advert);
        }
    }

    /// A sealed message has arrived by gossip. It is to be forwarded only if this succeeds.
    pub fn receive_gossip(&mut self, id: CommunityId, sealed: &[u8]) -> Result<(), Rejection> {
        let (validator, now) = (self.state.listings.validators.entry(id).or_default(), self.now);
        let opened = self.view.accounts.change(id, |it, _| validator.validate(now, it, sealed));
        if let Some((from, advert)) = opened.ok_or(Rejection::Unfounded)?? {
            self.keep_listing(from, advert);
        }
        Ok(())
    }

    /// Keeps a verified listing for [`MemberSync::take_listings`], unless a later one is waiting.
    pub fn keep_listing(&mut self, from: ComputerId, advert: Advert) {
        let received = &mut self.state.listings.received;
        if received.get(&from).is_none_or(|(held, _)| held.sequence < advert.sequence) {
            received.insert(from, (advert, self.now));
            self.effects.push(Effect::ListingArrived);
        }
    }

    /// Signs once for each community, however many of `peers` are in it.
    pub(super) fn send_listing(&mut self, peers: &[ComputerId]) {
        let mut signed = BTreeMap::new();
        for &peer in peers {
            let Some(id) = self.view.shared_with(peer).next() else { continue };
            if let Some(notice) = signed.entry(id).or_insert_with(|| self.sign_listing(id)) {
                self.effects.push(Effect::SendListing(peer, notice.clone()));
            }
        }
    }

    pub(super) fn gossip_listing(&mut self, id: CommunityId) {
        let Listings { own: Some(own), gossiped, .. } = &self.state.listings else { return };
        if gossiped.get(&id).is_some_and(|last| !last.is_due(self.now, own)) {
            return;
        }
        let Some(community) = self.view.community(id) else { return };
        let lenders = community.computers().filter(|(_, card)| card.lends.is_some()).count();
        let cadence = Cadence::among(lenders);
        self.state.mark_gossiped(id, cadence, self.now + cadence.soonest);
        if let Some(notice) = self.sign_listing(id) {
            self.effects.push(Effect::GossipListing(id, notice));
        }
    }

    pub(super) fn sign_listing(&mut self, community: CommunityId) -> Option<Notice> {
        self.state.listings.sequence += 1;
        let listing = Listing::new(community, self.state.listing(community)?);
        Some(Notice::Listing(self.view.accounts.me().key.sign(&listing)))
    }
}
