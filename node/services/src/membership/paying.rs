//! Paying for jobs, and settling the ledger.

use os::blocking;
use protocol::accounting::{Accounts, BudgetScope, Due, Market};

use super::{Communities, unix_time};

impl Communities {
    /// The members' computers that this one could hire now, and the credits that it has.
    pub fn market(&self) -> Market {
        let daily = self.0.settings.read().daily_credits;
        let jobs = self.0.settings.read().jobs.clone();
        self.read(|accounts| Market {
            placement: jobs.placement,
            chosen: jobs.lenders.as_ref().map(|members| accounts.resolve(members)),
            ..accounts.market(unix_time(), daily)
        })
    }

    /// Signs the payment for `due`, and returns once that is on disk. It is then sent until it is
    /// acknowledged.
    pub async fn pay(&self, due: &Due, scopes: &[BudgetScope], tag: Option<String>) {
        let mut changes = self.changes();
        while !self.step(|sync| sync.pay(due, scopes, tag.clone())) {
            changes.changed().await.ok();
        }
        self.saved().await;
    }

    /// Counts the known payments that their payers can cover. The solver runs on a blocking thread.
    pub async fn settle(&self) {
        let _guard = self.0.settling.lock().await;
        let unsettled = |accounts: &Accounts| {
            let all = accounts.communities().map(|it| (it.id(), it.ledger().settlement()));
            all.filter(|(_, settlement)| !settlement.is_empty()).collect::<Vec<_>>()
        };
        for (id, settlement) in self.read(unsettled) {
            let totals = blocking::run(move || settlement.solve()).await;
            self.step(|sync| sync.apply_settlement(id, totals));
        }
    }
}
