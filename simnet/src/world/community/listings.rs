//! Listings between the state machine and the worker and submitter, and a warm start for gossip.

use protocol::advert::Advert;
use protocol::community::Community;
use protocol::community::gossip::Cadence;
use protocol::submitter::Event;

use crate::check::Checked;
use crate::scenario::{Lie, Spending};
use crate::world::World;
use crate::world::daemon::Daemon;

impl Daemon<'_, '_> {
    /// Sets what this computer has free for members.
    pub fn list(&mut self, mut listing: Option<Advert>) {
        if let Some(advert) = listing.as_mut().filter(|_| self.lies(Lie::Boasts)) {
            advert.free = advert.profile.capacity;
        }
        let is_first =
            listing.is_some() && !std::mem::replace(&mut self.process.member.has_listed, true);
        self.step(|sync| sync.set_listing(listing));
        let (world, member) = (&mut *self.world, &mut self.process.member);
        if is_first
            && world.scenario.acquainted.is_some()
            && world.nodes[self.node].incarnation == 0
        {
            // It has long been running, so it may be anywhere in its period of gossip.
            for id in member.accounts.active().map(Community::id) {
                let cadence = Cadence::among(world.founded(id).lenders);
                let next = self.now + world.dice.within(cadence.soonest);
                member.sync.mark_gossiped(id, cadence, next);
            }
        }
    }

    pub fn look_at_market(&mut self) -> Checked {
        // An extra hires nobody.
        if self.is_extra(self.node) {
            return Ok(());
        }
        let market = self.process.member.accounts.market(0, Spending::SHARED);
        self.tell_submitter(Event::Market(Box::new(market)))?;
        self.take_listings()
    }

    pub(super) fn take_listings(&mut self) -> Checked {
        let fleet = self.process.submitter.fleet();
        let lends = |id| fleet.get(&id).is_some_and(|it| it.lender.is_some());
        for (from, advert) in self.process.member.sync.take_listings(self.now, lends) {
            self.tell_submitter(Event::Advert(from, Box::new(advert)))?;
        }
        Ok(())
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
                Some((node.id, node.awake()?.member.sync.listing(id)?))
            });
            let listings: Vec<_> = listings.collect();
            for node in all.into_iter().filter(|node| !self.scenario.computers[*node].is_extra) {
                self.drive(node, |daemon| {
                    for (from, advert) in listings.iter().cloned() {
                        daemon.step(|sync| sync.keep_listing(from, advert));
                    }
                    daemon.take_listings()
                })?;
            }
        }
        Ok(())
    }
}
