//! What stewards do, and what the referee is shown of it.

use std::collections::BTreeSet;

use protocol::community::{Decision, Entry, Forgiveness, Ruling, Source, Version};
use protocol::credits::{Balance, Credits};
use protocol::ids::{AccountId, CommunityId};

use super::Deferred;
use crate::bug::Bug;
use crate::scenario::StewardAct;
use crate::world::daemon::Daemon;

impl Daemon<'_, '_> {
    /// An act that this node refuses, as when it has not heard of its appointment, is dropped.
    pub fn act_as_steward(&mut self, community: usize, act: StewardAct) {
        let id = self.world.communities[community].id;
        let (StewardAct::Appoint(place)
        | StewardAct::Remove(place)
        | StewardAct::SetLine(place, _)
        | StewardAct::Forgive(place)) = act;
        let node = self.world.scenario.accounts[place].computers[0];
        let account = self.world.nodes[node].signer.party().account;
        let resigns = account == self.process.member.accounts.account();
        let (what, done) = match act {
            StewardAct::Appoint(_) => (
                "appointments",
                self.write_accounts(|all| all.change(id, |it, me| it.appoint(me, account))),
            ),
            StewardAct::Remove(_) => (
                if resigns { "resignations" } else { "removed stewards" },
                self.write_accounts(|all| all.change(id, |it, me| it.remove_steward(me, account))),
            ),
            StewardAct::SetLine(_, line) => (
                "changed lines",
                self.write_accounts(|all| all.change(id, |it, me| it.set_line(me, account, line))),
            ),
            StewardAct::Forgive(_) => return self.forgive(id, account),
        };
        if done == Some(Ok(())) {
            self.world.referee.tally.count(what);
            if matches!(act, StewardAct::Remove(_)) && !resigns {
                self.once_saved(Deferred::RemovedSteward(id, account));
            }
        }
    }

    fn forgive(&mut self, id: CommunityId, account: AccountId) {
        let Some(ledger) = self.view(id).map(|community| community.ledger()) else { return };
        let owed = (Balance::from(ledger.forgiven(account)) - ledger.balance(account)).credits();
        let doubles = self.has(Bug::ForgiveTwice);
        let forgiven = self.write_accounts(|accounts| {
            accounts.change(id, |it, me| {
                if !doubles {
                    return it.forgive(me, account, Credits::ZERO).ok();
                }
                let (version, total) = (Version::default(), owed + owed);
                let decision =
                    Decision::Forgiveness(Forgiveness { account, version, total, share: total });
                let (term, overrides) = (it.term_of(me).ok()?, BTreeSet::new());
                let ruling = me.key.sign(&Ruling { community: id, term, overrides, decision });
                it.take(Entry::Ruling(ruling), Source::Peer).ok().map(|()| total)
            })
        });
        if forgiven.flatten() > Some(Credits::ZERO) {
            self.world.referee.forgave(id, account, owed);
        }
    }
}
