//! The submitter's side of accounting: what it may spend, and how it pays exactly once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::unpaid::allowance;
use super::{Accounts, Filed, Record, Reputation, ReputationEvent};
use crate::community::wire::Payment;
use crate::credits::Credits;
use crate::deal::Deal;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{AccountId, AttemptId, Blake3, CommunityId, ComputerId, JobId};
use crate::job::Placement;
use crate::ledger::{Party, Route};
use crate::receipt::{Countersigned, Receipt};
use crate::signed::Signed;

/// The members' computers that a submitter could hire now, and the credits that it has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Market {
    /// The members' computers that lend.
    pub lenders: BTreeMap<ComputerId, Lender>,
    /// What this account may still spend in each community, not counting holds.
    pub available: BTreeMap<CommunityId, Credits>,
    /// What an assistant may still spend today, not counting holds.
    pub for_assistant: Credits,
    /// What the latest batches have paid.
    pub batches: BTreeMap<JobId, Credits>,
    /// The current `jobs.placement` setting, which also applies to queued jobs.
    pub placement: Placement,
    /// The accounts that `jobs.lenders` names, if it is set. It too applies to queued jobs.
    pub chosen: Option<BTreeSet<AccountId>>,
    /// The names of each community's stewards, who can raise this account's line.
    pub stewards: BTreeMap<CommunityId, Vec<String>>,
}

impl Market {
    /// Whether `jobs.lenders` lets `lender` have jobs.
    pub fn allows(&self, lender: &Lender) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&lender.account))
    }
}

/// A member's computer that lends.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lender {
    /// Its name, as `member/computer`.
    pub name: String,
    pub account: AccountId,
    /// The submitter, as the paying party.
    pub payer: Party,
    /// For each community in which it can be paid, the largest quote that it would accept.
    pub takes: BTreeMap<CommunityId, Credits>,
    /// This computer's experience of the lender's account.
    pub reputation: Reputation,
}

/// A budget that several jobs share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BudgetScope {
    /// The assistants' budget for one day, counted from the Unix epoch.
    Assistant(i64),
    Batch(JobId),
}

/// A checked bill for a result that the submitter has received.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Due {
    pub attempt: AttemptId,
    pub deal: Deal,
    /// The receipt, signed by the worker.
    pub bill: Signed<Receipt>,
    pub charge: Credits,
}

/// Why credits cannot be given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GiftError {
    /// See [`Accounts::note_compared`].
    #[error(
        "no other member is online, and this computer must check its past payments with one \
         before it signs more"
    )]
    Alone,
    /// The amount is more than these available credits.
    #[error("only {0} credits are available")]
    Short(Credits),
    /// One side is not a member, or both are the same account.
    #[error("credits go from one member to another")]
    Outside,
}

impl Advice for GiftError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Alone => hint!["try again when a member is online"],
            Self::Short(..) => hint!["see ", Action::Credits],
            Self::Outside => hint!["see ", Action::ListMembers],
        })
    }
}

impl BudgetScope {
    /// The assistants' budget for the day of this Unix time.
    pub fn assistant(unix_time: i64) -> Self {
        Self::Assistant(unix_time.div_euclid(86_400))
    }
}

impl Accounts {
    /// The current market. `daily` is what assistants may spend each day.
    pub fn market(&self, unix_time: i64, daily: Credits) -> Market {
        let (payer, mut market) = (self.me.party(), Market::default());
        for community in self.active() {
            market.available.insert(community.id(), community.available(payer.account));
            let name =
                |account: AccountId| Some(community.members().get(&account)?.name.to_string());
            let stewards = community.stewards().into_iter().filter_map(name).collect();
            market.stewards.insert(community.id(), stewards);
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
                // An upper bound: the lender also counts unpaid work, and may refuse a smaller
                // quote.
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

    /// The accounts that `members` stand for, each a name or the start of an id. One that fits
    /// several accounts stands for none, so nobody gains anything by taking another's name.
    pub fn resolve(&self, members: &[String]) -> BTreeSet<AccountId> {
        let only = |member: &String| {
            let found: BTreeSet<_> = self.communities().flat_map(|it| it.find(member)).collect();
            found.first().copied().filter(|_| found.len() == 1)
        };
        members.iter().filter_map(only).collect()
    }

    /// Signs the receipt and a tally. A repeated call does nothing. Returns false if the payment
    /// must wait for [`Self::note_compared`].
    pub fn pay(&mut self, due: &Due, scopes: &[BudgetScope], tag: Option<String>) -> bool {
        let terms = due.deal.terms;
        // A computer that has since taken a new key, or been shut out, can never pay.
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
        for &scope in scopes {
            self.write(Record::Spent((scope, self.spent(scope) + due.charge)));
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

    /// Records that the worker `from` has acknowledged the payment of the receipt `id`.
    pub fn acknowledge(&mut self, from: ComputerId, id: Blake3) {
        if matches!(self.payments.get(id), Some(Some((worker, _))) if *worker == from) {
            self.write(Record::Payment(Box::new((id, None))));
        }
    }

    /// Gives `amount` to a member. The credits that are `held` for jobs cannot be given.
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

    /// Updates the reputation of `account`.
    pub fn judge(&mut self, account: AccountId, event: ReputationEvent) {
        let before = self.reputations.get(&account).copied().unwrap_or_default();
        self.write(Record::Reputation((account, before.after(event))));
    }

    /// What has been paid from the budget `scope`.
    pub fn spent(&self, scope: BudgetScope) -> Credits {
        let spent = match scope {
            BudgetScope::Assistant(day) => self.spent_on_day.get(day),
            BudgetScope::Batch(id) => self.spent_by_batch.get(id),
        };
        spent.copied().unwrap_or_default()
    }
}
