//! The exchange of payments: each is sent until the worker acknowledges that it has saved it.

use super::{Effect, Step};
use crate::accounting::{BudgetScope, Due};
use crate::community::wire::Word;
use crate::community::{Entry, Source};
use crate::ids::{CommunityId, ComputerId};
use crate::ledger::Counted;

impl Step<'_> {
    /// Signs and sends the payment for `due`. Returns false if this computer has not yet
    /// [caught up](Self::caught_up) with the community, and the call must be repeated.
    pub fn pay(&mut self, due: &Due, scopes: &[BudgetScope], tag: Option<String>) -> bool {
        let worker = due.deal.terms.payee.computer;
        let is_paid = self.view.accounts.pay(due, scopes, tag);
        if is_paid {
            self.send_payments(Some(worker));
        } else {
            self.want(worker);
        }
        is_paid
    }

    /// Adds the solution of a settlement to the ledger. Returns whether any balance has changed.
    pub fn apply_settlement(&mut self, id: CommunityId, totals: Vec<Counted>) -> bool {
        let mut changed = false;
        for total in totals {
            let entry = Entry::Counted(total);
            let taken = self.view.accounts.change(id, |it, _| it.take(entry, Source::Trusted));
            changed |= taken == Some(Ok(()));
        }
        changed
    }

    /// Sends each unacknowledged payment, or only those to `worker`. A worker that has no link is
    /// dialled instead, and gets its payments when it connects.
    pub(super) fn send_payments(&mut self, worker: Option<ComputerId>) {
        let mut unlinked = Vec::new();
        for (to, payment) in self.view.accounts.unacknowledged() {
            let is_heard =
                || self.view.shared_with(*to).next().is_some() || self.is_winding_down(*to);
            if worker.is_some_and(|it| it != *to) || !is_heard() {
                continue;
            }
            if self.state.links.linked.contains_key(to) {
                let word = Word::Payment(Box::new(payment.clone()));
                self.effects.push(Effect::SendOnceSaved(*to, word));
            } else {
                unlinked.push(*to);
            }
        }
        for to in unlinked {
            self.want(to);
        }
    }
}
