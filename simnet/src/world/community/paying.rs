//! Bills and payments, and what the referee is shown of them.

use protocol::accounting::{Due, Record};
use protocol::codec::{self, Message};
use protocol::community::{Community, Entry};
use protocol::credits::Balance;
use protocol::deal::Deal;
use protocol::ids::{AttemptId, Blake3};
use protocol::job::Outcome;
use protocol::ledger::{Counted, Route};
use protocol::submitter::Event;

use super::Deferred;
use crate::bug::Bug;
use crate::check::Checked;
use crate::model::NodeId;
use crate::scenario::Lie;
use crate::world::World;
use crate::world::daemon::Daemon;

/// The hash of a result, whose first note stands for its output.
pub fn digest(outcome: &Outcome) -> Blake3 {
    Blake3::of(&codec::encode(&(&outcome.ending, outcome.notes.first())))
}

impl Daemon<'_, '_> {
    pub fn bill(&mut self, deal: &Deal, outcome: &mut Outcome) {
        let surcharge = self.falsify(deal, outcome);
        let mut receipt = deal.receipt(outcome, digest(outcome), 0);
        receipt.charge = receipt.charge + surcharge;
        outcome.bill = Some(self.world.nodes[self.node].signer.key.sign(&receipt));
    }

    pub fn pay(&mut self, due: Due) -> Checked {
        if self.lies(Lie::NeverPays) {
            return self.tell_submitter(Event::Paid(due.attempt));
        }
        self.process.member.dues.push(due);
        self.pay_dues();
        Ok(())
    }

    pub(super) fn pay_dues(&mut self) {
        for due in std::mem::take(&mut self.process.member.dues) {
            let (terms, job) = (due.deal.terms, self.process.submitter.job(due.attempt.job));
            let scopes = job.map(|job| job.request.scopes(0)).unwrap_or_default();
            if !self.step(|sync| sync.pay(&due, &scopes, None)) {
                self.process.member.dues.push(due);
                continue;
            }
            self.once_saved(Deferred::Paid(due.attempt));
            if self.has(Bug::TallyTwice) {
                let (payee, worker) = (terms.payee.account, Some(terms.payee.computer));
                let route = Route { payer: terms.payer, payee, worker };
                self.write_accounts(|accounts| {
                    accounts.change(terms.community, |it, me| it.pay(&me.key, route, due.charge))
                });
            }
        }
    }

    pub(super) fn paid(&mut self, attempt: AttemptId) -> Checked {
        self.look_at_market()?;
        self.tell_submitter(Event::Paid(attempt))
    }

    /// Counts what can be counted, and shows the referee the balances.
    pub(super) fn settle(&mut self) -> Checked {
        let communities = self.process.member.accounts.communities();
        let solutions: Vec<_> = communities.map(|it| (it.id(), self.solve(it))).collect();
        for (id, totals) in solutions {
            if self.step(|sync| sync.apply_settlement(id, totals))
                && let Some(community) = self.process.member.accounts.community(id)
            {
                self.show_balances(community)?;
            }
        }
        Ok(())
    }

    fn solve(&self, community: &Community) -> Vec<Counted> {
        let ledger = community.ledger();
        let mut totals = ledger.settlement().solve();
        if self.has(Bug::CountEverything) {
            let signed = |it: Counted| ledger.between(it.payer, it.payee).signed;
            totals.extend(ledger.counted().map(|it| Counted { total: signed(it), ..it }));
        }
        totals
    }

    fn show_balances(&self, community: &Community) -> Checked {
        let is_shown = |id: &&_| !self.has(Bug::ForgetLeavers) || community.has(**id);
        let balances = community.members().keys().filter(is_shown).filter_map(|id| {
            let balance =
                Some(community.ledger().balance(*id)).filter(|it| *it != Balance::ZERO)?;
            Some((balance, self.world.scenario.accounts[self.world.accounts[id]].line))
        });
        self.world.referee.counted(self.node, &balances.collect::<Vec<_>>())
    }
}

impl World<'_> {
    /// Shows the referee what `node` has signed in `records`, which have reached its disk.
    pub fn audit(&mut self, node: NodeId, records: &[Record]) -> Checked {
        for record in records {
            match record {
                Record::Receipt(filed) => {
                    if let Some(((job, _), receipt)) = filed.job.zip(filed.signed.consent.peek()) {
                        self.referee.paid(job, &receipt)?;
                    }
                }
                Record::Entry((_, frame)) => match Entry::from_frame(frame) {
                    Ok(Some(Entry::Tally(signed))) if signed.signer() == self.nodes[node].id.0 => {
                        signed.peek().map_or(Ok(()), |it| self.referee.tallied(node, &it))?;
                    }
                    Ok(Some(Entry::Contradiction(_))) => self.referee.tally.count("contradictions"),
                    _ => {}
                },
                _ => {}
            }
        }
        Ok(())
    }
}
