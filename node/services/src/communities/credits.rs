//! Answers the calls about credits and receipts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use api::credits::{
    Account, Credits, Export, Exported, GetHistory, Gift, Give, ListReceipts, ListedReceipt,
    Period, Receipts, Show, TagCost,
};
use api::{Error, ErrorKind, Update, Updates, receipts};
use os::blocking;
use protocol::accounting::{Accounts, Filed, GiftError};
use protocol::credits::{Balance, Credits as Amount};
use protocol::deal::Proof;
use protocol::hint;
use protocol::ids::CommunityId;
use tokio::time::{Instant, sleep};

use super::{CommunityService, choose, choose_member, name_in};
use crate::health::warn;
use crate::membership;

/// The most receipts, tags or periods in one reply.
const PAGE: usize = 1000;
/// How long a gift waits for a node that has just started to reach another member.
const AWAIT_MEMBER: Duration = Duration::from_secs(5);

impl CommunityService {
    pub(crate) async fn credits(&self, call: Show, updates: &Updates) -> Result<Credits, Error> {
        warn(updates, self.health.damaged_accounts()).await;
        let mut communities = self.balances().await;
        if let Some(name) = call.community {
            let id = self.accounts(|accounts| choose(accounts, Some(&name)).map(|it| it.id()))?;
            communities.retain(|account| account.community_id == id);
        }
        let costs =
            self.fold_receipts(BTreeMap::new(), |costs: &mut BTreeMap<_, (Amount, u64)>, filed| {
                if let Some(receipt) = filed.job.and_then(|_| filed.signed.bill.peek()) {
                    let (charged, count) = costs.entry(filed.tag).or_default();
                    (*charged, *count) = (*charged + receipt.charge, *count + 1);
                }
            });
        let mut costs = Vec::from_iter(costs.await?);
        costs.sort_by_key(|(_, (charged, _))| std::cmp::Reverse(*charged));
        let cost = |(tag, (charged, receipts)): (_, (Amount, _))| TagCost {
            tag,
            charged: charged.to_number(),
            receipts,
        };
        Ok(Credits {
            communities,
            tags: costs.into_iter().take(PAGE).map(cost).collect(),
            assistant_left_today: self.daemon.get().communities.market().for_assistant.to_number(),
        })
    }

    pub(crate) async fn credit_history(
        &self,
        GetHistory { starts }: GetHistory,
        _: &Updates,
    ) -> Result<Vec<Period>, Error> {
        if starts.len() > PAGE || !starts.is_sorted() {
            let why = format!("a history has at most {PAGE} periods, the oldest first");
            return Err(ErrorKind::Usage.because(why));
        }
        let empty = Vec::from_iter(starts.into_iter().map(|it| (it, Amount::ZERO, Amount::ZERO)));
        let sums = self.fold_receipts(empty, |periods, filed| {
            let Some(receipt) = filed.signed.bill.peek() else { return };
            let issued = receipts::issued_at(&receipt);
            let begun = periods.partition_point(|(start, ..)| Some(*start) <= issued);
            if let Some((_, earned, paid)) = periods[..begun].last_mut() {
                let sum = if filed.job.is_some() { paid } else { earned };
                *sum = *sum + receipt.charge;
            }
        });
        let period = |(start, earned, paid): (_, Amount, Amount)| Period {
            start,
            earned: earned.to_number(),
            paid: paid.to_number(),
        };
        Ok(sums.await?.into_iter().map(period).collect())
    }

    pub(crate) async fn give(&self, call: Give, _: &Updates) -> Result<Gift, Error> {
        let amount = Amount::from_number(call.credits).filter(|amount| *amount > Amount::ZERO);
        let amount = amount.ok_or_else(|| {
            ErrorKind::Usage.because("a gift is a number of credits, more than 0")
        })?;
        let (id, payee) = self.accounts(|accounts| {
            choose_member(accounts, call.community.as_deref(), &call.member)
        })?;
        let (daemon, deadline) = (self.daemon.get(), Instant::now() + AWAIT_MEMBER);
        daemon.communities.settle().await;
        loop {
            let held = daemon.submitting.inspect(|machine, _| machine.held(id));
            match self.update(|accounts| Ok(accounts.give(id, payee, amount, held))).await? {
                Ok(()) => break,
                Err(GiftError::Alone) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(100)).await
                }
                Err(error) => return Err(ErrorKind::Community.caused_by(error)),
            }
        }
        let to = self
            .accounts(|accounts| accounts.community(id).map(|it| name_in(it, payee)))
            .unwrap_or_default();
        let community = self.balances().await.into_iter().find(|it| it.community_id == id);
        let community =
            community.ok_or_else(|| ErrorKind::Community.caused_by(GiftError::Outside))?;
        Ok(Gift { to, credits: amount.to_number(), community })
    }

    pub(crate) async fn list_receipts(
        &self,
        call: ListReceipts,
        updates: &Updates,
    ) -> Result<Receipts, Error> {
        warn(updates, self.health.damaged_accounts()).await;
        let limit = call.limit.min(PAGE);
        let newest = self.fold_receipts(VecDeque::new(), move |newest, filed| {
            newest.push_front(filed);
            newest.truncate(limit + 1);
        });
        let newest = newest.await?;
        let more = newest.len() > limit;
        let receipts = self.accounts(|accounts| {
            newest.into_iter().take(limit).filter_map(|it| listed(accounts, it)).collect()
        });
        Ok(Receipts { receipts, more })
    }

    pub(crate) async fn export_receipts(
        &self,
        _: Export,
        updates: &Updates,
    ) -> Result<Exported, Error> {
        let (service, updates) = (self.clone(), updates.clone());
        let exporting = self.fold_receipts((0, 0_u64), move |(written, lost), filed| match service
            .accounts(|accounts| proof(accounts, filed))
            .as_ref()
            .and_then(receipts::line)
        {
            Some(line) => {
                updates.blocking_send(Update::Stdout(format!("{line}\n").into_bytes())).ok();
                *written += 1;
            }
            None => *lost += 1,
        });
        match exporting.await? {
            (receipts, 0) => Ok(Exported { receipts }),
            (_, lost) => Err(ErrorKind::Community
                .because(format_args!(
                    "{lost} receipts cannot be proved, since this computer lacks their community's \
                 entries"
                ))
                .with_hint(hint!["try again once it has been online beside another member"])),
        }
    }

    /// This account's balance in each community that it belongs to, or has left with a balance.
    pub(crate) async fn balances(&self) -> Vec<Account> {
        let daemon = self.daemon.get();
        daemon.communities.settle().await;
        let market = daemon.communities.market();
        let ids: Vec<CommunityId> =
            self.accounts(|accounts| accounts.communities().map(|it| it.id()).collect());
        let account = |id| {
            let held = daemon.submitting.inspect(|machine, _| machine.held(id));
            let available = market.available.get(&id).map(|all| *all - held);
            let lenders = market.lenders.values().filter(|lender| market.allows(lender));
            let largest = lenders.filter_map(|lender| lender.takes.get(&id)).max();
            self.accounts(|accounts| {
                let (community, me) = (accounts.community(id)?, accounts.account());
                let balance = community.ledger().balance(me);
                (available.is_some() || balance != Balance::ZERO).then(|| Account {
                    name: community.charter().name.to_string(),
                    community_id: id,
                    balance: balance.to_number(),
                    line: community.line(me).to_number(),
                    held: held.to_number(),
                    available: available.unwrap_or_default().to_number(),
                    largest_quote: available
                        .unwrap_or_default()
                        .min(largest.copied().unwrap_or(Amount::MAX))
                        .to_number(),
                })
            })
        };
        let mut accounts: Vec<_> = ids.into_iter().filter_map(account).collect();
        accounts.sort_by(|a, b| a.name.cmp(&b.name));
        accounts
    }

    /// Reads every receipt, the oldest first.
    async fn fold_receipts<T: Send + 'static>(
        &self,
        mut sum: T,
        mut add: impl FnMut(&mut T, Filed) + Send + 'static,
    ) -> Result<T, Error> {
        self.daemon.get().communities.confirm().await.ok();
        let folder = self.home.communities();
        let reading = blocking::run(move || {
            membership::receipts(&folder, |filed| add(&mut sum, filed)).map(|()| sum)
        });
        reading.await.map_err(|error| {
            ErrorKind::Node
                .because(format_args!("cannot read the receipts in pitchin's home: {error}"))
        })
    }
}

fn listed(accounts: &Accounts, Filed { signed, job, tag }: Filed) -> Option<ListedReceipt> {
    let receipt = signed.bill.peek()?;
    let (terms, paid) = (receipt.terms, job.is_some());
    let community = accounts.community(terms.community)?;
    Some(ListedReceipt {
        receipt: receipts::describe(&receipt, community.charter()),
        paid,
        with: community.name_of(if paid { terms.payee } else { terms.payer }),
        job_id: job.map(|(id, _)| id),
        tag,
    })
}

fn proof(accounts: &Accounts, Filed { signed, .. }: Filed) -> Option<Proof> {
    let terms = signed.bill.peek()?.terms;
    let community = accounts.community(terms.community)?;
    let lineages = [community.lineage(terms.payer)?, community.lineage(terms.payee)?];
    Some(Proof { signed, charter: community.charter().clone(), lineages })
}
