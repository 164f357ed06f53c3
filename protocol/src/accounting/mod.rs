//! All that one node records about its communities: their entries, what it owes, and what it is
//! owed.
//!
//! Every change also produces a [`Record`]. The driver must save [`Accounts::take_changes`]
//! atomically before it sends anything that depends on them. [`Accounts::restore`] replays the
//! saved records.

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

/// The most communities that a node keeps, including those that it has left.
pub const MAX_COMMUNITIES: usize = 32;

/// One node's accounting records.
pub struct Accounts {
    me: Signer,
    communities: BTreeMap<CommunityId, Community>,
    invitations: BTreeMap<Blake3, Invitation>,
    /// This computer's latest payments, by receipt id. The worker and the payment are kept until it
    /// is acknowledged.
    payments: Recent<Blake3, Option<(ComputerId, Payment)>, 4096>,
    /// What assistants spent on each day. It is separate so that no number of batches can evict a
    /// day.
    spent_on_day: Recent<i64, Credits, 32>,
    spent_by_batch: Recent<JobId, Credits, 256>,
    reputations: BTreeMap<AccountId, Reputation>,
    unpaid_work: BTreeMap<(CommunityId, AccountId), UnpaidWork>,
    /// The receipts that this computer has signed as a worker, and whether each is paid.
    bills: Recent<Blake3, bool, 10_000>,
    /// The communities whose entries have been compared with another computer's since start-up.
    compared: BTreeSet<CommunityId>,
    changes: Vec<Record>,
}

impl Accounts {
    /// Rebuilds the state from saved records.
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

    pub fn me(&self) -> &Signer {
        &self.me
    }

    pub fn account(&self) -> AccountId {
        self.me.keyring.account()
    }

    /// Updates this computer's key, keyring and settings, and signs any entries that are out of
    /// date.
    pub fn refresh(&mut self, me: Signer, random: [u8; 32]) {
        self.me = me;
        self.communities.values_mut().for_each(|community| community.refresh(&self.me, random));
    }

    /// The communities that this account has ever joined.
    pub fn communities(&self) -> impl Iterator<Item = &Community> {
        self.communities.values().filter(|it| it.standing(self.account()).is_some())
    }

    /// The communities in which this computer currently acts for a member.
    pub fn active(&self) -> impl Iterator<Item = &Community> {
        let me = self.me.party();
        let acts =
            move |it: &&Community| it.card(me.computer).is_some_and(|(id, _)| id == me.account);
        self.communities.values().filter(acts)
    }

    /// The active communities in which `computer` acts for another account.
    pub fn shared_with(&self, computer: ComputerId) -> impl Iterator<Item = (&Community, Party)> {
        self.active().filter_map(move |community| {
            let (account, _) = community.card(computer).filter(|(id, _)| *id != self.account())?;
            Some((community, Party { account, computer }))
        })
    }

    /// The entries that prove this computer's and `computer`'s standing, for each community that
    /// both have ever been in. It is empty for a stranger.
    pub fn introduction(&self, computer: ComputerId) -> Credentials {
        let known = self.communities().filter_map(|it| Some((it, it.parties(computer).next()?)));
        let shown = known.map(|(community, party)| {
            let entries =
                [party, self.me.party()].into_iter().flat_map(|it| community.credentials(it));
            (community.id(), entries.map(|entry| entry.to_frame()).collect())
        });
        shown.collect()
    }

    /// Whether `computer`, which acts as if both were in the community `id`, has missed that one of
    /// them left or was banned. A repair would not tell it, so it needs the [`Self::introduction`]
    /// again.
    pub fn has_missed_departure(&self, computer: ComputerId, id: CommunityId) -> bool {
        let was_in = |it: &Community| it.id() == id && it.parties(computer).next().is_some();
        self.communities().any(was_in) && self.shared_with(computer).all(|(it, _)| it.id() != id)
    }

    /// Whether `computer` and this one belong to two members of a community, and one of the two
    /// computers has been removed or lowered.
    pub fn is_parted_by_removal(&self, computer: ComputerId) -> bool {
        let me = self.me.party();
        self.communities.values().filter(|it| it.has(me.account)).any(|community| {
            community.parties(computer).any(|party| {
                party.account != me.account
                    && community.has(party.account)
                    && !(community.is_current(party) && community.is_current(me))
            })
        })
    }

    /// Accepts the valid entries among another computer's credentials. Anybody can show those, a
    /// removed computer included.
    pub fn examine(&mut self, credentials: Credentials) {
        for (id, frames) in credentials {
            for entry in frames.iter().filter_map(|frame| Entry::from_frame(frame).ok()?) {
                self.change(id, |community, _| {
                    if !community.is_revoked_payment(&entry) {
                        community.take(entry, Source::Peer).ok();
                    }
                });
            }
        }
    }

    pub fn community(&self, id: CommunityId) -> Option<&Community> {
        self.communities.get(&id)
    }

    /// Applies `change` to one community, with this computer as the signer.
    pub fn change<T>(
        &mut self,
        id: CommunityId,
        change: impl FnOnce(&mut Community, &Signer) -> T,
    ) -> Option<T> {
        self.communities.get_mut(&id).map(|community| change(community, &self.me))
    }

    /// Adds a community that this account has founded or joined, or merges its new entries. Returns
    /// false if there are [`MAX_COMMUNITIES`] already.
    pub fn adopt(&mut self, community: &Community) -> bool {
        let id = community.id();
        let is_new = !self.communities.contains_key(&id);
        if is_new && self.communities.len() >= MAX_COMMUNITIES {
            return false;
        }
        if is_new {
            self.write(Record::Charter(community.charter().clone()));
        }
        // Only a newcomer has to trust the computer that admits it.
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

    /// Records that another computer has no entry of `id` that this one lacks. Returns true the
    /// first time.
    ///
    /// Until then this computer signs no tally there: if it was restored from a backup, it may have
    /// forgotten some, and would contradict them.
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

    /// A compacted list of records that restores this state. It leaves out the receipts.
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
