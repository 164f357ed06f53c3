//! The worker's side of accounting.
//!
//! A worker is paid only after it has worked, so it limits each account's unpaid work. The limit is
//! the account's line, or the owner's `lend.trust` if that is lower, plus half of what the account
//! has paid.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Accounts, Filed, Record};
use crate::community::wire::Payment;
use crate::community::{Entry, Rejection, Source};
use crate::credits::Credits;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId};
use crate::ledger::Route;
use crate::placement::Refusal;
use crate::receipt::Terms;

/// The limit that all accounts without a line share, so that creating more accounts gains nothing.
/// The same amount is forgiven each day.
pub const NO_LINE_ALLOWANCE: Credits = Credits::whole(120);
/// What an account with a line is forgiven each day.
const FORGIVEN_DAILY: Credits = Credits::whole(10);
/// How often to call [`Accounts::forgive`], counting only the time that the worker is awake.
pub const FORGIVE_EVERY: Duration = Duration::from_mins(10);
const FORGIVINGS_A_DAY: u64 = 24 * 6;

type Debtor = (CommunityId, AccountId);

/// What one account owes this computer, and what it has paid.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnpaidWork {
    /// The value of the work that has not been paid.
    owed: Credits,
    /// The total charge of the receipts that each of the account's computers has signed.
    paid: BTreeMap<ComputerId, Credits>,
    forgiven: Credits,
}

/// The value of an attempt that ran for a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// It was billed at this charge.
    Billed(Credits),
    /// It was worth this much, but failed at no charge or was abandoned by its submitter.
    Unbilled(Credits),
}

/// The base limit on an account's unpaid work, at a worker with this `trust`.
pub(super) fn allowance(line: Credits, trust: Credits) -> Credits {
    if line == Credits::ZERO { NO_LINE_ALLOWANCE } else { line }.min(trust)
}

impl Accounts {
    /// Checks whether this computer may work on `terms`, in addition to its `open` attempts.
    pub fn vet(&self, terms: &Terms, open: &[Terms]) -> Result<(), Refusal> {
        let (account, quote) = (terms.payer.account, terms.price.quote());
        let mut shared = self.shared_with(terms.payer.computer);
        let community =
            shared.find(|(it, party)| it.id() == terms.community && *party == terms.payer);
        let Some((community, _)) = community.filter(|_| terms.payee == self.me.party()) else {
            return Err(Refusal::NotAMember);
        };
        if community.frozen().contains(&terms.payer) {
            return Err(Refusal::Frozen);
        }
        let mut quoted = BTreeMap::new();
        for terms in open.iter().chain([terms]) {
            let sum: &mut Credits =
                quoted.entry((terms.community, terms.payer.account)).or_default();
            *sum = *sum + terms.price.quote();
        }
        let quoted_to = |id: Debtor| quoted.get(&id).copied().unwrap_or_default();
        let id = (terms.community, account);
        let available = community.available(account);
        if quoted_to(id) > available {
            let available = available - (quoted_to(id) - quote);
            return Err(Refusal::NoCredit { quote, available });
        }
        let trust = self.me.lends.unwrap_or_default();
        let limit = allowance(community.line(account), trust) + self.counted_here(id).share(2);
        let unpaid = self.unpaid(id) + quoted_to(id);
        if unpaid > limit {
            return Err(Refusal::UnpaidLimit { quote, unpaid: unpaid - quote, limit });
        }
        if self.has_line(id) {
            return Ok(());
        }
        let new_debtors = quoted.keys().filter(|id| !self.unpaid_work.contains_key(id));
        let lineless = self.unpaid_work.keys().chain(new_debtors).filter(|id| !self.has_line(**id));
        let draws = |quoted: Credits, id| self.unpaid(id) + quoted - self.counted_here(id).share(2);
        let drawn: Credits = lineless.map(|&id| draws(quoted_to(id), id)).sum();
        if drawn > NO_LINE_ALLOWANCE && draws(quoted_to(id), id) > Credits::ZERO {
            let left = NO_LINE_ALLOWANCE - (drawn - quote);
            return Err(Refusal::NoLineLimit { quote, limit: NO_LINE_ALLOWANCE, left });
        }
        Ok(())
    }

    /// Records work that was done on `terms`.
    pub fn worked(&mut self, terms: &Terms, work: Work) {
        let (Work::Billed(worth) | Work::Unbilled(worth)) = work;
        if worth == Credits::ZERO {
            return;
        }
        self.amend_unpaid((terms.community, terms.payer.account), |debt| {
            debt.owed = debt.owed + worth
        });
        if let Work::Billed(_) = work {
            self.write(Record::Bill((terms.id(), false)));
        }
    }

    /// Accepts a payment, and returns the id to acknowledge. A repeated payment changes nothing.
    pub fn receive(
        &mut self,
        Payment { receipt: signed, tally }: Payment,
    ) -> Result<Blake3, Rejection> {
        let me = self.me.party().computer;
        let receipt =
            signed.verify().filter(|it| it.terms.payee.computer == me).ok_or(Rejection::Invalid)?;
        let Terms { community, payer, payee, .. } = receipt.terms;
        let id = receipt.terms.id();
        if self.bills.get(id) != Some(&false) {
            return Ok(id);
        }
        let route = Route { payer, payee: payee.account, worker: Some(me) };
        let debtor = (community, payer.account);
        let debt = self.unpaid_work.get(&debtor).cloned().unwrap_or_default();
        let before = debt.paid.get(&payer.computer).copied().unwrap_or_default();
        // A removed computer may still pay for the work that was done here, and for nothing else.
        let is_for_work =
            tally.peek().is_some_and(|it| it.route == route && it.total <= before + debt.owed);
        let total = self.change(community, |community, _| {
            let entry = Entry::Tally(tally);
            if is_for_work || !community.is_revoked_payment(&entry) {
                community.take(entry, Source::Peer).ok();
            }
            community.total(route)
        });
        let paid = before + receipt.charge;
        // The tally must cover this receipt too, or one old tally could be replayed for every new
        // one.
        total.filter(|total| *total >= paid).ok_or(Rejection::Unfounded)?;
        self.write(Record::Receipt(Box::new(Filed { signed, job: None, tag: None })));
        self.write(Record::Bill((id, true)));
        self.amend_unpaid(debtor, |debt| {
            debt.owed = debt.owed - receipt.charge;
            debt.paid.insert(payer.computer, paid);
        });
        Ok(id)
    }

    /// Forgives a little unpaid work. Call it once in each [`FORGIVE_EVERY`].
    pub fn forgive(&mut self) {
        let mut shared = NO_LINE_ALLOWANCE.share(FORGIVINGS_A_DAY);
        for id in self.unpaid_work.keys().copied().collect::<Vec<_>>() {
            let has_line = self.has_line(id);
            let most = if has_line { FORGIVEN_DAILY.share(FORGIVINGS_A_DAY) } else { shared };
            let forgiven = self.unpaid(id).min(most);
            if !has_line {
                shared = shared - forgiven;
            }
            if forgiven > Credits::ZERO {
                self.amend_unpaid(id, |debt| debt.forgiven = debt.forgiven + forgiven);
            }
        }
    }

    /// The accounts with unpaid work here, and its value. Open quotes are not included.
    pub fn debtors(&self) -> impl Iterator<Item = (CommunityId, AccountId, Credits)> {
        let all = self.unpaid_work.keys().map(|&id| (id.0, id.1, self.unpaid(id)));
        all.filter(|(_, _, unpaid)| *unpaid > Credits::ZERO)
    }

    fn unpaid(&self, id: Debtor) -> Credits {
        self.unpaid_work
            .get(&id)
            .map_or(Credits::ZERO, |debt| debt.owed + self.parked_here(id) - debt.forgiven)
    }

    /// Payments for work here that the ledger has parked. Gifts are left out, because anybody can
    /// sign one of any size.
    fn parked_here(&self, id: Debtor) -> Credits {
        let to_me = self.community(id.0).map(|it| it.ledger().between(id.1, self.account()));
        self.signed_here(id).min(to_me.unwrap_or_default().parked())
    }

    fn signed_here(&self, id: Debtor) -> Credits {
        self.unpaid_work.get(&id).iter().flat_map(|debt| debt.paid.values().copied()).sum()
    }

    fn counted_here(&self, id: Debtor) -> Credits {
        self.signed_here(id) - self.parked_here(id)
    }

    fn has_line(&self, (community, account): Debtor) -> bool {
        self.community(community).is_some_and(|it| it.line(account) > Credits::ZERO)
    }

    fn amend_unpaid(&mut self, id: Debtor, change: impl FnOnce(&mut UnpaidWork)) {
        let mut debt = self.unpaid_work.get(&id).cloned().unwrap_or_default();
        // Work that was forgiven and then paid after all gives no credit for later work.
        debt.forgiven = debt.forgiven.min(debt.owed + self.parked_here(id));
        change(&mut debt);
        self.write(Record::UnpaidWork((id, debt)));
    }
}
