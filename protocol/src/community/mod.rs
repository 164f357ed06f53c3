//! One node's view of a community: its members, their addresses, and their payments.
//!
//! The state is a set of signed [entries](Entry) that any member may pass on. It does not depend on
//! clocks, and nodes that hold the same entries agree on the members and the tallies.

mod authority;
mod entry;
mod entry_set;
pub mod gossip;
pub mod invitation;
mod listing;
mod merge;
mod roster;
mod ruling;
mod signing;
mod stewards;
#[cfg(test)]
mod tests;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet};

pub use self::entry::{Card, Charter, Departure, Entry, Membership, Secret, Version};
pub use self::entry_set::Digest;
use self::entry_set::{EntrySet, Slot};
pub(crate) use self::entry_set::{TallyId, TallyIndex, tally_id};
pub use self::listing::Listing;
pub use self::merge::{Rejection, Source};
use self::roster::Roster;
pub use self::roster::{Fingerprint, MAX_TERMS, Mandate, Term};
pub use self::ruling::{Decision, Forgiveness, Ruling};
use self::ruling::{Rulings, Subject};
pub use self::signing::{ChangeError, Signer};
use crate::codec::Message;
use crate::credits::Credits;
use crate::ids::{AccountId, CommunityId, ComputerId};
use crate::keyring::{Facts, Keyring};
use crate::ledger::{Ledger, Party, Route, Tally};
use crate::signed::Signed;

/// The default line of a member, including the founder.
pub const DEFAULT_LINE: Credits = Credits::whole(600);
/// The highest line that a steward can grant.
pub const MAX_LINE: Credits = Credits::whole(1_000_000_000);
/// The most accounts that can ever have joined.
pub const MAX_MEMBERS: usize = 10_000;
/// The most that the roster adds to a greeting. The rest of it comes with the first repair.
const MAX_SHOWN_ROSTER_BYTES: usize = 8 << 10;

/// The verified entries of one community, and the state that follows from them.
#[derive(Debug, Clone)]
pub struct Community {
    id: CommunityId,
    charter: Charter,
    entries: EntrySet,
    /// The entries accepted since [`Self::take_changes`].
    changes: Vec<Entry>,
    keyrings: BTreeMap<AccountId, Keyring>,
    ledger: Ledger,
    /// The tallies of accounts whose admission is void. They count again if the account returns,
    /// and their signer must not contradict them meanwhile.
    suspended: BTreeMap<Route, (Tally, Signed<Tally>)>,
    // The rest is derived from `entries`.
    roster: Roster,
    rulings: Rulings,
    members: BTreeMap<AccountId, Membership>,
    departures: BTreeMap<AccountId, u32>,
    cards: BTreeMap<ComputerId, BTreeMap<AccountId, Card>>,
    tallies: BTreeMap<Route, Tally>,
    frozen: BTreeSet<Party>,
    secret: Option<Secret>,
    /// Whether a computer or a steward has been removed, or a computer lowered, since the gossip
    /// key was made.
    is_key_exposed: bool,
}

/// An account's status in a community.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Member,
    Left,
    Banned,
}

impl Community {
    /// A community with no entries yet.
    pub fn new(charter: Charter) -> Self {
        Self {
            id: charter.id(),
            roster: Roster::new(charter.steward),
            charter,
            suspended: BTreeMap::new(),
            rulings: Rulings::default(),
            entries: EntrySet::new(),
            changes: Vec::new(),
            keyrings: BTreeMap::new(),
            ledger: Ledger::default(),
            members: BTreeMap::new(),
            departures: BTreeMap::new(),
            cards: BTreeMap::new(),
            tallies: BTreeMap::new(),
            frozen: BTreeSet::new(),
            secret: None,
            is_key_exposed: false,
        }
    }

    pub fn id(&self) -> CommunityId {
        self.id
    }

    pub fn charter(&self) -> &Charter {
        &self.charter
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Every account that has ever joined.
    pub fn members(&self) -> &BTreeMap<AccountId, Membership> {
        &self.members
    }

    /// The standing of `account`, if it has ever joined. A steward is always a member, so that no
    /// ban or departure can take the last one.
    pub fn standing(&self, account: AccountId) -> Option<Standing> {
        let membership = self.members.get(&account)?;
        let withheld = self.secret.iter().any(|secret| secret.withheld_from.contains(&account));
        Some(if self.roster.has(account) {
            Standing::Member
        } else if membership.banned || withheld {
            Standing::Banned
        } else if self.departures.get(&account) >= Some(&membership.admissions) {
            Standing::Left
        } else {
            Standing::Member
        })
    }

    /// Whether `account` is a member now.
    pub fn has(&self, account: AccountId) -> bool {
        self.standing(account) == Some(Standing::Member)
    }

    /// The line that `account` has now.
    pub fn line(&self, account: AccountId) -> Credits {
        self.members.get(&account).map_or(Credits::ZERO, |membership| membership.line)
    }

    /// What `account` may still spend, not counting holds.
    pub fn available(&self, account: AccountId) -> Credits {
        self.ledger.available(account, self.line(account))
    }

    /// The member for which `computer` acts now, and its card.
    pub fn card(&self, computer: ComputerId) -> Option<(AccountId, &Card)> {
        let mut cards = self.cards.get(&computer)?.iter().map(|(account, card)| (*account, card));
        cards
            .find(|&(account, _)| self.has(account) && self.is_current(Party { account, computer }))
    }

    /// The accounts for which `computer` has ever acted.
    pub fn parties(&self, computer: ComputerId) -> impl Iterator<Item = Party> {
        let accounts = self.cards.get(&computer).into_iter().flat_map(BTreeMap::keys);
        accounts.map(move |&account| Party { account, computer })
    }

    /// Every computer that acts for a member now.
    pub fn computers(&self) -> impl Iterator<Item = (Party, &Card)> {
        self.cards.keys().filter_map(|&computer| {
            self.card(computer).map(|(account, card)| (Party { account, computer }, card))
        })
    }

    /// Every computer that has ever acted for a member.
    pub fn known_computers(&self) -> impl ExactSizeIterator<Item = ComputerId> {
        self.cards.keys().copied()
    }

    /// The computer's name, as `member/computer`.
    pub fn name_of(&self, Party { account, computer }: Party) -> String {
        let member = self.members.get(&account).map(|membership| membership.name.as_str());
        let name = self.keyrings.get(&account).and_then(|keyring| keyring.members().get(&computer));
        format!("{}/{}", member.unwrap_or("unknown"), name.map_or("removed", |name| name.as_str()))
    }

    /// The computers that have signed conflicting tallies. No member works for them.
    pub fn frozen(&self) -> &BTreeSet<Party> {
        &self.frozen
    }

    /// The highest total signed along `route`.
    pub fn total(&self, route: Route) -> Credits {
        self.tallies.get(&route).map_or(Credits::ZERO, |tally| tally.total)
    }

    /// The facts that prove that the computer was once added to the account.
    pub fn lineage(&self, party: Party) -> Option<Facts> {
        let keyring = Keyring::from_facts(&self.card_of(party)?.keyring).ok()?;
        Some(keyring.lineage(party.computer))
    }

    /// The digest that shows where another node's entries differ.
    pub fn digest(&self) -> &Digest {
        self.entries.digest()
    }

    /// The same for all entries but the tallies.
    pub fn digest_without_tallies(&self) -> &Digest {
        self.entries.digest_without_tallies()
    }

    pub(crate) fn tally_index(&self) -> &TallyIndex {
        self.entries.tallies()
    }

    /// The tally with this id, unless a later one has replaced it.
    pub(crate) fn tally(&self, id: TallyId) -> Option<&Entry> {
        self.entries.get(Slot::Tally(*self.tally_index().get(&id)?))
    }

    /// The signed entries that a member with this digest may lack.
    pub fn beyond(&self, theirs: &Digest) -> Vec<Entry> {
        self.in_order(Some(theirs))
    }

    /// All entries in dependency order, for the disk or for a newcomer.
    pub fn everything(&self) -> Vec<Entry> {
        let keyrings = self.keyrings.values().map(|keyring| Entry::Keyring(keyring.facts()));
        let suspended = self.suspended.values().map(|(_, signed)| Entry::Tally(signed.clone()));
        let counted = self.ledger.counted().map(Entry::Counted);
        keyrings.chain(self.in_order(None)).chain(suspended).chain(counted).collect()
    }

    /// The fewest entries that prove the standing of `party` to a node that has never heard of it.
    pub fn credentials(&self, party: Party) -> Vec<Entry> {
        let mut room = MAX_SHOWN_ROSTER_BYTES;
        let mut seen = BTreeSet::new();
        let mut slots = self.roster_slots();
        slots.retain(|slot| {
            let size = self.entries.get(*slot).map_or(0, |entry| entry.to_frame().body.len());
            let is_shown = size <= room && seen.insert(*slot);
            if is_shown {
                room -= size;
            }
            is_shown
        });
        let rulings = self.rulings.on(Subject::Member(party.account)).filter_map(|(_, ruling)| {
            Some(self.with_card(self.roster.office(ruling.term)?.account, ruling.slot()))
        });
        let own = [self.card_slot(party), Slot::Departure(party.account)];
        slots.extend(rulings.flatten().chain(own).filter(|slot| seen.insert(*slot)));
        slots.into_iter().filter_map(|slot| self.entries.get(slot).cloned()).collect()
    }

    /// The entries accepted since the last call, to be saved.
    pub fn take_changes(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.changes)
    }

    /// The entries beyond `theirs`, each after those that it depends on.
    fn in_order(&self, theirs: Option<&Digest>) -> Vec<Entry> {
        let mut places = BTreeMap::new();
        for (place, slot) in self.roster_slots().into_iter().enumerate() {
            places.entry(slot).or_insert(place);
        }
        let stewards: BTreeSet<_> = self.roster.offices().iter().map(|it| it.account).collect();
        let mut entries = self.entries.beyond(theirs);
        entries.sort_by_cached_key(|(slot, _)| match (places.get(slot), slot) {
            (Some(place), _) => (0, *place),
            (None, Slot::StewardsCard(_)) => (1, 0),
            (None, Slot::Card(party)) if stewards.contains(&party.account) => (1, 0),
            (None, Slot::Membership(_) | Slot::Ruling(Subject::Member(_), _)) => (2, 0),
            (None, _) => (3, 0),
        });
        entries.into_iter().map(|(_, entry)| entry.clone()).collect()
    }

    /// Whether the computer is a full one of the account's keyring, as far as is known here.
    pub fn is_current(&self, party: Party) -> bool {
        self.keyrings.get(&party.account).is_some_and(|keyring| keyring.is_full(party.computer))
    }

    /// Whether `entry` is a payment by a computer that no longer acts for its account. One counts
    /// only if a member's computer passes it on, having accepted it before it knew that.
    pub fn is_revoked_payment(&self, entry: &Entry) -> bool {
        let Entry::Tally(signed) = entry else { return false };
        signed.peek().is_none_or(|tally| !self.is_current(tally.route.payer))
    }

    fn card_of(&self, party: Party) -> Option<&Card> {
        self.cards.get(&party.computer)?.get(&party.account)
    }

    fn card_slot(&self, party: Party) -> Slot {
        if party.account == self.charter.steward {
            Slot::StewardsCard(party.computer)
        } else {
            Slot::Card(party)
        }
    }

    /// The steward's computer that signed the entry in `slot`.
    fn signer_of(&self, slot: Slot) -> Option<ComputerId> {
        match self.entries.get(slot)? {
            Entry::Membership(signed) => Some(ComputerId(signed.signer())),
            Entry::Secret(signed) => Some(ComputerId(signed.signer())),
            Entry::Ruling(signed) => Some(ComputerId(signed.signer())),
            Entry::Mandate(signed) => Some(ComputerId(signed.signer())),
            _ => None,
        }
    }

    fn tallies_of(&self, payer: Party) -> impl Iterator<Item = &Tally> {
        let from_first = self.tallies.range(Route::first_of(payer)..).map(|(_, tally)| tally);
        from_first.take_while(move |tally| tally.route.payer == payer)
    }
}
