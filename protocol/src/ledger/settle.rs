//! Counts as much of the outstanding payments as the payers' lines allow.
//!
//! All are counted at first, because payments in a cycle can cover each other. For an account that
//! is then below its line, payments are reduced along the shortest path of new payments to an
//! account with room, as in a max-flow algorithm. Using whole paths makes the number of steps
//! independent of the amounts. Reducing one payment at a time could go round a cycle once for each
//! small step.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::{Counted, Pair, Payments};
use crate::credits::Balance;
use crate::ids::AccountId;

/// A snapshot of the payments that wait to be counted.
#[derive(Debug, Clone, Default)]
pub struct Settlement {
    /// For each payer and payee: what was counted before, and what would be counted on top.
    payments: BTreeMap<AccountId, BTreeMap<AccountId, (Balance, Balance)>>,
    /// How far above its line each account would then be.
    room: BTreeMap<AccountId, Balance>,
}

impl Settlement {
    pub(super) fn new(
        outstanding: impl Iterator<Item = (Pair, Payments)>,
        room_now: impl Fn(AccountId) -> Balance,
    ) -> Self {
        let mut settlement = Self::default();
        for ((payer, payee), Payments { signed, counted }) in outstanding {
            for account in [payer, payee] {
                settlement.room.entry(account).or_insert_with(|| room_now(account));
            }
            settlement.payments.entry(payer).or_default().insert(payee, (counted, Balance::ZERO));
            settlement.pay((payer, payee), signed - counted);
        }
        settlement
    }

    /// Whether all is counted already.
    pub fn is_empty(&self) -> bool {
        self.payments.is_empty()
    }

    /// Solves the problem, and returns the totals that have grown.
    pub fn solve(mut self) -> Vec<Counted> {
        for account in self.payments.keys().copied().collect::<Vec<_>>() {
            // Counting no new payment respects every line, so a path exists while an account is
            // short.
            while self.room_of(account) < Balance::ZERO
                && let Some((path, spare)) = self.path_to_room(account)
            {
                let shortfall = Balance::ZERO - self.room_of(account);
                let amounts = path.iter().map(|&pair| self.new_between(pair));
                let cut = amounts.fold(shortfall.min(spare), Balance::min);
                path.into_iter().for_each(|pair| self.pay(pair, Balance::ZERO - cut));
            }
        }
        let totals = self.payments.into_iter().flat_map(|(payer, payees)| {
            let grown = payees.into_iter().filter(|(_, (_, new))| *new > Balance::ZERO);
            grown.map(move |(payee, (before, new))| Counted { payer, payee, total: before + new })
        });
        totals.collect()
    }

    /// The new payments that lead from `start` to the nearest account with room, and that room.
    fn path_to_room(&self, start: AccountId) -> Option<(Vec<Pair>, Balance)> {
        let mut paid_by = BTreeMap::new();
        let mut frontier = VecDeque::from([start]);
        let end = loop {
            let payer = frontier.pop_front()?;
            if self.room_of(payer) > Balance::ZERO {
                break payer;
            }
            for (&payee, (_, new)) in self.payments.get(&payer).into_iter().flatten() {
                if *new > Balance::ZERO
                    && payee != start
                    && let Entry::Vacant(unseen) = paid_by.entry(payee)
                {
                    unseen.insert(payer);
                    frontier.push_back(payee);
                }
            }
        };
        let step_to = |payee: AccountId| paid_by.get(&payee).map(|&payer| (payer, payee));
        let path = std::iter::successors(step_to(end), |&(payer, _)| step_to(payer));
        Some((path.collect(), self.room_of(end)))
    }

    fn pay(&mut self, (payer, payee): Pair, amount: Balance) {
        if let Some((_, new)) = self.payments.get_mut(&payer).and_then(|to| to.get_mut(&payee)) {
            *new = *new + amount;
        }
        self.room.entry(payer).and_modify(|room| *room = *room - amount);
        self.room.entry(payee).and_modify(|room| *room = *room + amount);
    }

    fn new_between(&self, (payer, payee): Pair) -> Balance {
        let payment = self.payments.get(&payer).and_then(|to| to.get(&payee));
        payment.map_or(Balance::ZERO, |(_, new)| *new)
    }

    fn room_of(&self, account: AccountId) -> Balance {
        self.room.get(&account).copied().unwrap_or_default()
    }
}
