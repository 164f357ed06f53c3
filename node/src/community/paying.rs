//! Payments on their way, and counting them.

use protocol::books::{Books, Due, Market, Pocket};
use protocol::codec::Message;
use protocol::community::wire::{Payment, Word};
use protocol::community::{Entry, Source};
use protocol::ids::ComputerId;

use super::{Communities, unix_time};
use crate::blocking;

impl Communities {
    /// Whom this computer could hire now, and with what.
    pub fn market(&self) -> Market {
        let daily = self.0.settings.read().daily_credits;
        self.read(|books| books.market(unix_time(), daily))
    }

    /// Signs for `due`, and returns once that is on disk. It is then sent until it is acknowledged.
    pub async fn pay(&self, due: &Due, pockets: &[Pocket], tag: Option<String>) {
        let (worker, mut changes) = (due.deal.terms.payee.computer, self.changes());
        while !self.write(|books| books.pay(due, pockets, tag.clone())) {
            self.want(worker);
            changes.changed().await.ok();
        }
        self.saved().await;
        self.pay_again(Some(worker));
    }

    /// Sends each payment that is not acknowledged, or only those to `worker`.
    pub(super) fn pay_again(&self, worker: Option<ComputerId>) {
        let chosen = |books: &Books| {
            let all = books.unacknowledged().filter(|(to, _)| worker.is_none_or(|it| it == *to));
            all.filter(|(to, _)| books.shared_with(*to).next().is_some())
                .cloned()
                .collect::<Vec<_>>()
        };
        let payments = self.read(chosen);
        if !payments.is_empty() {
            self.spawn(|it| async move {
                it.saved().await;
                for (to, payment) in payments {
                    it.send(to, Word::Payment(Box::new(payment)).to_frame());
                }
            });
        }
    }

    pub(super) fn receive(&self, from: ComputerId, payment: Payment) {
        match self.write(|books| books.receive(payment)) {
            Ok(id) => self.spawn(|it| async move {
                it.saved().await;
                it.send(from, Word::Acknowledged(id).to_frame());
            }),
            Err(unfit) => tracing::debug!(peer = ?from, ?unfit, "a payment was passed over"),
        }
    }

    /// Counts what can be counted of the payments that are known, off the threads that run tasks.
    pub async fn settle(&self) {
        let _turn = self.0.settling.lock().await;
        let posed = |books: &Books| {
            let all = books.communities().map(|it| (it.id(), it.ledger().settlement()));
            all.filter(|(_, settlement)| !settlement.is_empty()).collect::<Vec<_>>()
        };
        for (id, settlement) in self.read(posed) {
            let totals = blocking::run(move || settlement.solve()).await;
            self.write(|books| {
                for total in totals {
                    books.change(id, |it, _| it.take(Entry::Counted(total), Source::Trusted));
                }
            });
        }
    }
}
