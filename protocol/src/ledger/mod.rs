//! Who has paid whom in one community, and how much of that counts.
//!
//! Anybody can sign a payment of any size. It is *counted* only as far as the payer stays within
//! the highest line that it ever had. The rest is *parked* until the payer earns more. A counted
//! payment is never reversed, or one line could buy unlimited work through sock-puppet accounts.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod settle;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::settle::Settlement;
pub use self::tally::{Party, Route, Tally};
use crate::credits::{Balance, Credits};
use crate::ids::AccountId;

/// A payer, then a payee.
type Pair = (AccountId, AccountId);

/// The sums of a community's tallies. It grows with the number of trading pairs, not of jobs.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pairs: BTreeMap<Pair, Payments>,
    accounts: BTreeMap<AccountId, Account>,
    /// The pairs with payments that are not counted yet.
    outstanding: BTreeSet<Pair>,
    /// For each forgiven account, the stewards that bear its debt.
    bearers: BTreeMap<AccountId, Vec<(AccountId, Credits)>>,
}

/// All that one account has paid to another, or to all others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Payments {
    /// What it has signed.
    pub signed: Balance,
    /// How much of that is counted.
    pub counted: Balance,
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    highest_line: Credits,
    income: Balance,
    payments: Payments,
    /// The debt that stewards have taken over from it.
    forgiven: Balance,
    /// The debt that it has taken over as a steward.
    assumed: Balance,
}

/// The counted total of one account's payments to another, as it is saved and sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counted {
    pub payer: AccountId,
    pub payee: AccountId,
    pub total: Balance,
}

impl Payments {
    /// What is signed and not counted.
    pub fn parked(self) -> Credits {
        (self.signed - self.counted).credits()
    }
}

impl Ledger {
    /// Records that `account` has had `line`.
    pub fn grant(&mut self, account: AccountId, line: Credits) {
        let highest = &mut self.accounts.entry(account).or_default().highest_line;
        *highest = line.max(*highest);
    }

    /// The highest line that `account` has been granted.
    pub fn highest_line(&self, account: AccountId) -> Credits {
        self.account(account).highest_line
    }

    /// Records that `payer` has signed `more` to `payee`. It is counted after a [`Settlement`].
    pub fn sign(&mut self, payer: AccountId, payee: AccountId, more: Credits) {
        let of_payer = &mut self.accounts.entry(payer).or_default().payments;
        for payments in [of_payer, self.pairs.entry((payer, payee)).or_default()] {
            payments.signed = payments.signed + more.into();
        }
        self.outstanding.insert((payer, payee));
    }

    /// Sets who bears the forgiven debt of `debtor`, in place of any earlier division.
    pub fn forgive(&mut self, debtor: AccountId, bearers: Vec<(AccountId, Credits)>) {
        for (steward, share) in self.bearers.remove(&debtor).unwrap_or_default() {
            self.shift_debt(debtor, steward, Balance::ZERO - share.into());
        }
        for &(steward, share) in &bearers {
            self.shift_debt(debtor, steward, share.into());
        }
        self.bearers.insert(debtor, bearers);
    }

    /// How much of the debt of `account` stewards have taken over.
    pub fn forgiven(&self, account: AccountId) -> Credits {
        self.account(account).forgiven.credits()
    }

    /// How much debt `account` has taken over.
    pub fn assumed(&self, account: AccountId) -> Credits {
        self.account(account).assumed.credits()
    }

    /// Counts up to this total, but no more than is signed. Returns whether the counted amount
    /// grew.
    pub fn count(&mut self, Counted { payer, payee, total }: Counted) -> bool {
        let Some(pair) = self.pairs.get_mut(&(payer, payee)) else { return false };
        let more = (total.min(pair.signed) - pair.counted).max(Balance::ZERO);
        pair.counted = pair.counted + more;
        if pair.counted == pair.signed {
            self.outstanding.remove(&(payer, payee));
        }
        let paid = &mut self.accounts.entry(payer).or_default().payments.counted;
        *paid = *paid + more;
        let income = &mut self.accounts.entry(payee).or_default().income;
        *income = *income + more;
        more > Balance::ZERO
    }

    /// A snapshot of the uncounted payments, which can be solved without holding the ledger.
    ///
    /// Pass its result to [`Self::count`] before taking another. Signing and granting meanwhile is
    /// safe.
    pub fn settlement(&self) -> Settlement {
        let pairs = self.outstanding.iter().map(|&pair| (pair, self.between(pair.0, pair.1)));
        Settlement::new(pairs, |id| {
            // A banned account can still sign payments, so forgiveness must not renew its line.
            let Account { highest_line, forgiven, .. } = self.account(id);
            (self.balance(id) - forgiven + highest_line.into()).max(Balance::ZERO)
        })
    }

    /// Counted income less counted payments, with forgiven debts moved to their stewards. The
    /// balances of a community sum to zero.
    pub fn balance(&self, account: AccountId) -> Balance {
        let Account { income, payments, forgiven, assumed, .. } = self.account(account);
        income + forgiven - assumed - payments.counted
    }

    /// What `account` may still spend if its line is `line`.
    pub fn available(&self, account: AccountId, line: Credits) -> Credits {
        let Account { income, payments, forgiven, assumed, .. } = self.account(account);
        (income + forgiven - assumed + line.into() - payments.signed).credits()
    }

    /// What `payer` has paid to `payee`.
    pub fn between(&self, payer: AccountId, payee: AccountId) -> Payments {
        self.pairs.get(&(payer, payee)).copied().unwrap_or_default()
    }

    /// What `payer` has paid to all.
    pub fn paid_by(&self, payer: AccountId) -> Payments {
        self.account(payer).payments
    }

    /// All that is counted.
    pub fn counted(&self) -> impl Iterator<Item = Counted> {
        let pairs = self.pairs.iter();
        pairs.map(|(&(payer, payee), paid)| Counted { payer, payee, total: paid.counted })
    }

    fn shift_debt(&mut self, debtor: AccountId, steward: AccountId, amount: Balance) {
        let forgiven = &mut self.accounts.entry(debtor).or_default().forgiven;
        *forgiven = *forgiven + amount;
        let assumed = &mut self.accounts.entry(steward).or_default().assumed;
        *assumed = *assumed + amount;
    }

    fn account(&self, account: AccountId) -> Account {
        self.accounts.get(&account).copied().unwrap_or_default()
    }
}
