//! The submitter's side of the accounting records: what it may spend, and paying exactly once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::unpaid::allowance;
use super::{Accounts, Filed, Record, Reputation, ReputationEvent};
use crate::community::wire::Payment;
use crate::credits::Credits;
use crate::deal::{Countersigned, Deal, Receipt};
use crate::ids::{AccountId, AttemptId, Blake3, CommunityId, ComputerId, JobId};
use crate::job::Placement;
use crate::ledger::{Party, Route};
use crate::signed::Signed;

/// Whom a submitter could hire now, and with what.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Market {
    /// The members' computers that lend.
    pub lenders: BTreeMap<ComputerId, Lender>,
    /// What this account may still sign in each community, before holds.
    pub available: BTreeMap<CommunityId, Credits>,
    /// What an assistant may still spend today, before holds.
    pub for_assistant: Credits,
    /// What the latest batches have paid.
    pub batches: BTreeMap<JobId, Credits>,
    /// The setting `jobs.placement` as it is now, which holds for queued jobs too.
    pub placement: Placement,
}

/// A member's computer that lends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lender {
    /// `member/computer`.
    pub name: String,
    /// Whose it is.
    pub account: AccountId,
    /// Who would hire it.
    pub payer: Party,
    /// Each community in which it can be paid, and the largest quote that it would take there.
    pub takes: BTreeMap<CommunityId, Credits>,
    /// How its account has served this computer.
    pub reputation: Reputation,
}

/// A budget that several jobs share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BudgetScope {
    /// An assistant's, on this day of Unix time.
    Assistant(i64),
    /// A batch's.
    Batch(JobId),
}

/// A bill that the submitter has checked, for a result that it has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    /// For which attempt.
    pub attempt: AttemptId,
    /// On which terms.
    pub deal: Deal,
    /// As the worker signed it.
    pub bill: Signed<Receipt>,
    /// Its charge.
    pub charge: Credits,
}

/// Why credits cannot be given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GiftError {
    /// See [`Accounts::note_compared`].
    #[error(
        "no other member is online, and this computer checks its own past payments with one before it signs more; try again when one is"
    )]
    Alone,
    /// More than is available.
    #[error("only {0} credits are available; see `pitchin credits`")]
    Short(Credits),
    /// Either side is no member, or they are one account.
    #[error("credits go from one member to another; see `pitchin community members`")]
    Outside,
}

impl BudgetScope {
    /// The assistant's at this Unix time.
    pub fn assistant(unix_time: i64) -> Self {
        Self::Assistant(unix_time.div_euclid(86_400))
    }
}

impl Accounts {
    /// The market now, given what an assistant may spend each day.
    pub fn market(&self, unix_time: i64, daily: Credits) -> Market {
        let (payer, mut market) = (self.me.party(), Market::default());
        for community in self.active() {
            market.available.insert(community.id(), community.available(payer.account));
            for (party, card) in community.computers().filter(|(it, _)| it.account != payer.account)
            {
                let Some(trust) = card.lends else { continue };
                let lender = market.lenders.entry(party.computer).or_insert_with(|| Lender {
                    name: community.name_of(party),
                    account: party.account,
                    payer,
                    takes: BTreeMap::new(),
                    reputation: self.reputations.get(&party.account).copied().unwrap_or_default(),
                });
                // That computer knows better, and may refuse less.
                let paid =
                    community.ledger().between(payer.account, party.account).signed.credits();
                if lender.account == party.account {
                    let largest = allowance(community.line(payer.account), trust) + paid.share(2);
                    lender.takes.insert(community.id(), largest);
                }
            }
        }
        market.for_assistant = daily - self.spent(BudgetScope::assistant(unix_time));
        market.batches = self.spent_by_batch.oldest_first().collect();
        market
    }

    /// Signs the receipt and a tally, unless that was done before. Returns false if it must wait
    /// for [`Self::note_compared`].
    pub fn pay(&mut self, due: &Due, pockets: &[BudgetScope], tag: Option<String>) -> bool {
        let terms = due.deal.terms;
        // A computer that has since taken a new key, or is shut out, has no way left to pay.
        let can_ever = self.me.party().computer == terms.payer.computer;
        if self.payments.get(terms.id()).is_some() || !can_ever {
            return true;
        }
        if self.must_compare(terms.community) {
            return false;
        }
        let route = Route {
            payer: terms.payer,
            payee: terms.payee.account,
            worker: Some(terms.payee.computer),
        };
        let Some(receipt) = Countersigned::new(due.bill.clone(), &self.me.key) else { return true };
        let tally = self.change(terms.community, |it, me| it.pay(&me.key, route, due.charge));
        let Some(Ok(tally)) = tally else { return true };

        let job = Some((due.attempt.job, due.deal.salt));
        self.write(Record::Receipt(Box::new(Filed { signed: receipt.clone(), job, tag })));
        let unacknowledged = Some((terms.payee.computer, Payment { receipt, tally }));
        self.write(Record::Payment(Box::new((terms.id(), unacknowledged))));
        for &pocket in pockets {
            self.write(Record::Spent((pocket, self.spent(pocket) + due.charge)));
        }
        true
    }

    /// Whether payments in `id` wait for [`Self::note_compared`].
    pub fn must_compare(&self, id: CommunityId) -> bool {
        !self.compared.contains(&id) && self.active().any(|community| community.id() == id)
    }

    /// The payments to send again, each with its worker.
    pub fn unacknowledged(&self) -> impl Iterator<Item = &(ComputerId, Payment)> {
        self.payments.iter().filter_map(|(_, payment)| payment.as_ref())
    }

    /// Takes the word of `from` that it has the receipt `id`.
    pub fn acknowledge(&mut self, from: ComputerId, id: Blake3) {
        if matches!(self.payments.get(id), Some(Some((worker, _))) if *worker == from) {
            self.write(Record::Payment(Box::new((id, None))));
        }
    }

    /// Gives `amount` to a member, leaving what is `held` for jobs.
    pub fn give(
        &mut self,
        id: CommunityId,
        payee: AccountId,
        amount: Credits,
        held: Credits,
    ) -> Result<(), GiftError> {
        let payer = self.me.party();
        let community =
            self.active().find(|it| it.id() == id && it.has(payee)).ok_or(GiftError::Outside)?;
        let available = community.available(payer.account) - held;
        if amount > available {
            return Err(GiftError::Short(available));
        }
        if payee != payer.account && !self.compared.contains(&id) {
            return Err(GiftError::Alone);
        }
        let tally =
            self.change(id, |it, me| it.pay(&me.key, Route { payer, payee, worker: None }, amount));
        tally.and_then(Result::ok).map(drop).ok_or(GiftError::Outside)
    }

    /// Adds `deed` to the record of `account`.
    pub fn judge(&mut self, account: AccountId, deed: ReputationEvent) {
        let before = self.reputations.get(&account).copied().unwrap_or_default();
        self.write(Record::Reputation((account, before.after(deed))));
    }

    /// What has been paid from `pocket`.
    pub fn spent(&self, pocket: BudgetScope) -> Credits {
        let spent = match pocket {
            BudgetScope::Assistant(day) => self.spent_on_day.get(day),
            BudgetScope::Batch(id) => self.spent_by_batch.get(id),
        };
        spent.copied().unwrap_or_default()
    }
}
