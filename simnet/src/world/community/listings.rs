//! What lenders have free: this computer's word on that, and the others'.

use protocol::advert::Advert;
use protocol::community::gossip::{Cadence, Listing, Notice};
use protocol::ids::{CommunityId, ComputerId};
use protocol::signed::Signed;
use protocol::submitter::Event;

use crate::check::Checked;
use crate::model::NodeId;
use crate::scenario::{Lie, Spending};
use crate::world::World;
use crate::world::daemon::Daemon;

impl Daemon<'_, '_> {
    /// Takes what this computer now has free for members, and tells those that are linked.
    pub fn list(&mut self, mut listing: Option<Advert>) {
        if let Some(advert) = listing.as_mut().filter(|_| self.lies(Lie::Boasts)) {
            advert.free = advert.profile.capacity;
        }
        self.process.member.listing = listing;
        self.list_to(&self.process.member.links.audience(self.now));
    }

    pub fn look_at_market(&mut self) -> Checked {
        // An extra hires nobody.
        if self.is_extra(self.node) {
            return Ok(());
        }
        let market = self.process.member.books.market(0, Spending::SHARED);
        self.tell_submitter(Event::Market(Box::new(market)))?;
        let early = std::mem::take(&mut self.process.member.early);
        early.into_iter().try_for_each(|(from, advert)| self.keep_listing(from, advert))
    }

    pub(super) fn list_to(&mut self, peers: &[NodeId]) {
        let mut signed: Option<(CommunityId, Notice)> = None;
        for &peer in peers {
            let shared = if self.talks_to(peer) { self.shared(peer) } else { Vec::new() };
            let Some(&id) = shared.first() else { continue };
            signed = signed.filter(|(of, _)| *of == id).or_else(|| Some((id, self.notice(id)?)));
            signed.iter().for_each(|(_, notice)| self.send_if_linked(peer, notice));
        }
    }

    pub(super) fn gossip_listings(&mut self) {
        let Some(own) = self.process.member.listing.clone() else { return };
        for id in self.process.member.topics.keys().copied().collect::<Vec<_>>() {
            let Cadence { soonest, latest, .. } = Cadence::among(self.world.founded(id).lenders);
            let Some(topic) = self.process.member.topics.get_mut(&id) else { continue };
            let (world, now) = (&mut *self.world, self.now);
            let is_warm = world.scenario.acquainted.is_some() && world.nodes[self.node].life == 0;
            if topic.gossiped.is_none() && is_warm {
                // It has long been running, and is anywhere in its period.
                let due = now + world.dice.within(soonest);
                topic.gossiped = Some((own.clone(), due, due + (latest - soonest)));
            }
            let is_due = topic.gossiped.as_ref().is_none_or(|(told, if_changed, in_any_case)| {
                now >= *if *told == own { in_any_case } else { if_changed }
            });
            if is_due {
                topic.gossiped = Some((own.clone(), now + soonest, now + latest));
                self.notice(id).iter().for_each(|notice| self.publish(id, notice));
            }
        }
    }

    pub(super) fn hear_listing(&mut self, from: NodeId, signed: &Signed<Listing>) -> Checked {
        let from = self.id(from);
        let mut shared = self.process.member.books.shared_with(from);
        let read = shared.find_map(|(community, _)| community.read_listing(signed).ok());
        drop(shared);
        match read.filter(|(_, signer, _)| *signer == from) {
            Some((_, _, advert)) => self.keep_listing(from, advert),
            None => Ok(()),
        }
    }

    pub(super) fn keep_listing(&mut self, from: ComputerId, advert: Advert) -> Checked {
        if self.process.submitter.fleet().get(&from).is_some_and(|it| it.lender.is_some()) {
            return self.tell_submitter(Event::Advert(from, Box::new(advert)));
        }
        self.process.member.early.insert(from, advert);
        Ok(())
    }

    fn notice(&mut self, community: CommunityId) -> Option<Notice> {
        self.process.member.sequence += 1;
        let advert = self.world.listing(&self.process.member, community)?;
        Some(Notice::Listing(
            self.world.nodes[self.node].signer.key.sign(&Listing { community, advert }),
        ))
    }
}

impl World<'_> {
    /// Hands every node each lender's present listing, as the hours of gossip before the run would
    /// have.
    pub fn acquaint(&mut self) -> Checked {
        for place in 0..self.communities.len() {
            let (id, all) = (self.communities[place].id, self.communities[place].computers.clone());
            let listings = all.iter().filter_map(|node| {
                let node = &self.nodes[*node];
                Some((node.id, self.listing(&node.awake()?.member, id)?))
            });
            let listings: Vec<_> = listings.collect();
            for node in all.into_iter().filter(|node| !self.scenario.computers[*node].is_extra) {
                self.drive(node, |daemon| {
                    let mut listings = listings.iter().cloned();
                    listings.try_for_each(|(from, advert)| daemon.keep_listing(from, advert))
                })?;
            }
        }
        Ok(())
    }

    fn listing(&self, of: &super::Member, id: CommunityId) -> Option<Advert> {
        let valid_for = Cadence::among(self.founded(id).lenders).valid_for;
        Some(Advert { sequence: of.sequence, valid_for, ..of.listing.clone()? })
    }
}
