//! All that one node keeps about its communities: their entries, what it owes, and what it is owed.
//!
//! Every change is also a [`Record`]. Whoever drives the accounting records saves
//! [`Accounts::take_changes`] as one unit before it sends anything that they gave it, and
//! [`Accounts::restore`] reads those back.

#![deny(clippy::indexing_slicing)]
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

mod admitting;
mod paying;
mod record;
mod reputation;
#[cfg(test)]
mod tests;
mod unpaid;

use std::collections::{BTreeMap, BTreeSet};

pub use self::admitting::TooManyInvitations;
pub use self::paying::{BudgetScope, Due, GiftError, Lender, Market};
pub use self::record::{Filed, Record};
pub use self::reputation::{Reputation, ReputationEvent};
pub use self::unpaid::{FORGIVE_EVERY, NO_LINE_ALLOWANCE, UnpaidWork, Work};
use crate::codec::Message;
use crate::community::invitation::Invitation;
use crate::community::wire::{Credentials, Payment};
use crate::community::{Community, Entry, Signer, Source};
use crate::credits::Credits;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId, JobId};
use crate::ledger::Party;
use crate::recent::Recent;

/// The most communities that a node holds, those that it has left included.
pub const MAX_COMMUNITIES: usize = 32;

/// The state.
pub struct Accounts {
    me: Signer,
    communities: BTreeMap<CommunityId, Community>,
    invitations: BTreeMap<Blake3, Invitation>,
    /// This computer's latest payments, each with its worker and itself until it is acknowledged.
    payments: Recent<Blake3, Option<(ComputerId, Payment)>, 4096>,
    /// Apart from the batches, so that no number of those makes an assistant's day forgotten.
    spent_on_day: Recent<i64, Credits, 32>,
    spent_by_batch: Recent<JobId, Credits, 256>,
    reputations: BTreeMap<AccountId, Reputation>,
    unpaid_work: BTreeMap<(CommunityId, AccountId), UnpaidWork>,
    /// The receipts that this computer has signed as a worker, and whether each is paid.
    bills: Recent<Blake3, bool, 10_000>,
    /// The communities whose entries it has compared with another computer's since it started.
    compared: BTreeSet<CommunityId>,
    changes: Vec<Record>,
}

impl Accounts {
    /// The accounting records that these records make.
    pub fn restore(me: Signer, records: impl IntoIterator<Item = Record>) -> Self {
        let mut accounts = Self {
            me,
            communities: BTreeMap::new(),
            invitations: BTreeMap::new(),
            payments: Recent::default(),
            spent_on_day: Recent::default(),
            spent_by_batch: Recent::default(),
            reputations: BTreeMap::new(),
            unpaid_work: BTreeMap::new(),
            bills: Recent::default(),
            compared: BTreeSet::new(),
            changes: Vec::new(),
        };
        records.into_iter().for_each(|record| accounts.apply(record));
        accounts.take_changes();
        accounts
    }

    /// This computer.
    pub fn me(&self) -> &Signer {
        &self.me
    }

    /// This computer's account.
    pub fn account(&self) -> AccountId {
        self.me.keyring.account()
    }

    /// Takes note of what this computer now is, and signs what has fallen due.
    pub fn keep_up(&mut self, me: Signer, random: [u8; 32]) {
        self.me = me;
        self.communities.values_mut().for_each(|community| community.keep_up(&self.me, random));
    }

    /// The communities that this account has ever joined.
    pub fn communities(&self) -> impl Iterator<Item = &Community> {
        self.communities.values().filter(|it| it.standing(self.account()).is_some())
    }

    /// Those in which this computer acts for a member now.
    pub fn active(&self) -> impl Iterator<Item = &Community> {
        let me = self.me.party();
        let acts =
            move |it: &&Community| it.card(me.computer).is_some_and(|(id, _)| id == me.account);
        self.communities.values().filter(acts)
    }

    /// Those that it shares with `computer`, which is another account's.
    pub fn shared_with(&self, computer: ComputerId) -> impl Iterator<Item = (&Community, Party)> {
        self.active().filter_map(move |community| {
            let (account, _) = community.card(computer).filter(|(id, _)| *id != self.account())?;
            Some((community, Party { account, computer }))
        })
    }

    /// What shows where this computer and `computer` stand, in each community that both have ever
    /// been in. A stranger is shown nothing.
    pub fn introduction(&self, computer: ComputerId) -> Credentials {
        let known = self.communities().filter_map(|it| Some((it, it.parties(computer).next()?)));
        let shown = known.map(|(community, party)| {
            let entries =
                [party, self.me.party()].into_iter().flat_map(|it| community.credentials(it));
            (community.id(), entries.map(|entry| entry.to_frame()).collect())
        });
        shown.collect()
    }

    /// Whether `computer`, which speaks of `id` as if the two shared it, has missed that one of them
    /// is out. No repair would tell it, so it is to be shown the [`Self::introduction`] again.
    pub fn has_missed_parting(&self, computer: ComputerId, id: CommunityId) -> bool {
        let was_in = |it: &Community| it.id() == id && it.parties(computer).next().is_some();
        self.communities().any(was_in) && self.shared_with(computer).all(|(it, _)| it.id() != id)
    }

    /// Takes what may be believed of another computer's credentials.
    pub fn examine(&mut self, credentials: Credentials) {
        for (id, frames) in credentials {
            for entry in frames.iter().filter_map(|frame| Entry::from_frame(frame).ok()?) {
                self.change(id, |community, _| community.take(entry, Source::Peer));
            }
        }
    }

    /// One community.
    pub fn community(&self, id: CommunityId) -> Option<&Community> {
        self.communities.get(&id)
    }

    /// Changes one community as this computer.
    pub fn change<T>(
        &mut self,
        id: CommunityId,
        change: impl FnOnce(&mut Community, &Signer) -> T,
    ) -> Option<T> {
        self.communities.get_mut(&id).map(|community| change(community, &self.me))
    }

    /// Adds a community that this account has founded or joined, or what is new in it. Returns
    /// whether there was room.
    pub fn adopt(&mut self, community: &Community) -> bool {
        let id = community.id();
        let is_new = !self.communities.contains_key(&id);
        if is_new && self.communities.len() >= MAX_COMMUNITIES {
            return false;
        }
        if is_new {
            self.write(Record::Charter(community.charter().clone()));
        }
        // Only a newcomer has nothing better than the word of the computer that admits it.
        let source = if is_new { Source::Trusted } else { Source::Peer };
        self.change(id, |held, _| {
            community
                .everything()
                .into_iter()
                .filter_map(|entry| held.take(entry, source).ok())
                .count()
        });
        self.compared.insert(id);
        true
    }

    /// Takes note that another computer has nothing of `id` that this one lacks. Until then this one
    /// signs no tally there: it may have been restored from a backup, and have forgotten some.
    /// Returns whether that is news.
    pub fn note_compared(&mut self, id: CommunityId) -> bool {
        self.compared.insert(id)
    }

    /// What has changed since the last call.
    pub fn take_changes(&mut self) -> Vec<Record> {
        let mut changes = std::mem::take(&mut self.changes);
        for (id, community) in &mut self.communities {
            changes.extend(
                community.take_changes().iter().map(|entry| Record::Entry((*id, entry.to_frame()))),
            );
        }
        changes
    }

    /// The fewest records that make these accounting records. Receipts are not among them.
    pub fn records(&self) -> Vec<Record> {
        let mut records = Vec::new();
        for (id, community) in &self.communities {
            records.push(Record::Charter(community.charter().clone()));
            records.extend(
                community.everything().iter().map(|entry| Record::Entry((*id, entry.to_frame()))),
            );
        }
        records.extend(
            self.invitations.iter().map(|(id, it)| Record::Invitation((*id, Some(it.clone())))),
        );
        records.extend(self.payments.oldest_first().map(|it| Record::Payment(Box::new(it))));
        let days =
            self.spent_on_day.oldest_first().map(|(day, sum)| (BudgetScope::Assistant(day), sum));
        let batches =
            self.spent_by_batch.oldest_first().map(|(id, sum)| (BudgetScope::Batch(id), sum));
        records.extend(days.chain(batches).map(Record::Spent));
        records.extend(self.reputations.clone().into_iter().map(Record::Reputation));
        records.extend(self.unpaid_work.clone().into_iter().map(Record::UnpaidWork));
        records.extend(self.bills.oldest_first().map(Record::Bill));
        records
    }

    fn write(&mut self, record: Record) {
        self.apply(record.clone());
        self.changes.push(record);
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Charter(charter) => {
                self.communities.entry(charter.id()).or_insert_with(|| Community::new(charter));
            }
            Record::Entry((id, frame)) => {
                if let Ok(Some(entry)) = Entry::from_frame(&frame) {
                    self.change(id, |community, _| community.take(entry, Source::Trusted));
                }
            }
            Record::Invitation((id, Some(invitation))) => {
                self.invitations.insert(id, invitation);
            }
            Record::Invitation((id, None)) => {
                self.invitations.remove(&id);
            }
            Record::Payment(payment) => self.payments.set(*payment),
            Record::Spent((BudgetScope::Assistant(day), sum)) => self.spent_on_day.set((day, sum)),
            Record::Spent((BudgetScope::Batch(id), sum)) => self.spent_by_batch.set((id, sum)),
            Record::Reputation((id, reputation)) => self.reputations.extend([(id, reputation)]),
            Record::UnpaidWork((id, debt)) => drop(self.unpaid_work.insert(id, debt)),
            Record::Bill(bill) => self.bills.set(bill),
            Record::Receipt(_) => {}
        }
    }
}
