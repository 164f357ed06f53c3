//! What a cheat does besides the protocol. It stops making things up when the faults heal.

use std::time::Duration;

use protocol::community::wire::Request;
use protocol::community::{Entry, MAX_LINE, Membership};
use protocol::credits::Credits;
use protocol::deal::Deal;
use protocol::job::Outcome;
use protocol::ledger::Route;

use crate::scenario::Lie;
use crate::world::daemon::Daemon;

impl Daemon<'_, '_> {
    pub fn lies(&self, lie: Lie) -> bool {
        self.world.scenario.account_of(self.node).lie == Some(lie)
    }

    /// Changes a member's `outcome` before it is billed, and gives what to add to the bill.
    pub(super) fn falsify(&mut self, deal: &Deal, outcome: &mut Outcome) -> Credits {
        let price = deal.terms.price;
        if self.lies(Lie::WrongResults) {
            outcome.notes.insert(0, format!("made up by n{}", self.node));
        } else if self.lies(Lie::Overcharges) {
            if self.world.dice.chance(50) {
                return price.quote();
            }
            outcome.usage.run_time = Duration::from_secs(u64::from(price.most_seconds) * 2);
        }
        Credits::ZERO
    }

    /// Any computer may ask a peer for a community that its own account has never joined.
    pub(super) fn pry(&mut self) {
        if self.world.is_healed() || self.is_extra(self.node) {
            return;
        }
        let place = self.world.dice.index(self.world.communities.len());
        let mut peers: Vec<_> = self.process.connections.keys().copied().collect();
        peers.retain(|peer| *peer != self.node);
        let has_joined = self.world.scenario.account_of(self.node).communities.contains(&place);
        if !has_joined && !peers.is_empty() {
            let peer = self.world.dice.pick(&peers);
            self.request(peer, Request::Repair((self.world.communities[place].id, None)));
        }
    }

    pub(super) fn tell_lie(&mut self) {
        let Some(lie) = self.world.scenario.account_of(self.node).lie else { return };
        if self.world.is_healed() || self.is_extra(self.node) || !self.world.dice.chance(30) {
            return;
        }
        let accounts = &self.process.member.accounts;
        let (me, Some(community)) = (accounts.me(), accounts.active().next()) else { return };
        let (id, accounts) = (community.id(), community.members().keys().copied());
        let payee = self.world.dice.pick(&accounts.collect::<Vec<_>>());
        let route = Route { payer: me.party(), payee, worker: None };
        match lie {
            Lie::Overdraws => {
                let gift = Credits::whole(self.world.dice.pick(&[1, 1000]));
                self.write_accounts(|accounts| {
                    accounts.change(id, |it, me| it.pay(&me.key, route, gift))
                });
            }
            Lie::Forks => {
                let fork = |gift| community.clone().pay(&me.key, route, Credits::whole(gift));
                for tally in [1, 2].map(fork).into_iter().flatten() {
                    self.publish(id, &Entry::Tally(tally));
                }
            }
            Lie::Forges => {
                let own = community.members()[&me.party().account].clone();
                let forged = me.key.sign(&Membership { highest_line: MAX_LINE, ..own });
                self.publish(id, &Entry::Membership(forged));
                let noise = self.world.dice.bytes::<64>();
                self.publish_sealed(id, noise.into());
            }
            Lie::NeverPays | Lie::Overcharges | Lie::WrongResults | Lie::Boasts => return,
        }
        self.world.referee.tally.count("lies");
    }
}
