//! One node's view of a community: its members, their addresses, and their payments.
//!
//! The state is a set of signed [entries](Entry) that any member may pass on. It does not depend on
//! clocks, and nodes that hold the same entries agree on the members and the tallies.

mod entry;
mod entry_set;
pub mod gossip;
pub mod invitation;
mod listing;
mod merge;
mod signing;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet};

pub use self::entry::{Card, Charter, Departure, Entry, Membership, Secret, Version};
pub use self::entry_set::Digest;
use self::entry_set::{EntrySet, Slot};
pub use self::listing::Listing;
pub use self::merge::{Rejection, Source};
pub use self::signing::{ChangeError, Signer};
use crate::credits::Credits;
use crate::ids::{AccountId, CommunityId, ComputerId};
use crate::keyring::{Facts, Keyring};
use crate::ledger::{Ledger, Party, Route, Tally};

/// The default line of a member, including the founder.
pub const DEFAULT_LINE: Credits = Credits::whole(600);
/// The highest line that a steward can grant.
pub const MAX_LINE: Credits = Credits::whole(1_000_000_000);
/// The most accounts that can ever have joined.
pub const MAX_MEMBERS: usize = 10_000;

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
    // The rest is derived from `entries`.
    members: BTreeMap<AccountId, Membership>,
    departures: BTreeMap<AccountId, u32>,
    cards: BTreeMap<ComputerId, BTreeMap<AccountId, Card>>,
    tallies: BTreeMap<Route, Tally>,
    frozen: BTreeSet<Party>,
    secret: Option<Secret>,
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
            charter,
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

    /// The standing of `account`, if it has ever joined.
    pub fn standing(&self, account: AccountId) -> Option<Standing> {
        let membership = self.members.get(&account)?;
        let withheld = self.secret.iter().any(|secret| {
            secret.withheld_from.contains(&account) && account != self.charter.steward
        });
        Some(if membership.banned || withheld {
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

    /// The signed entries that a member with this digest may lack.
    pub fn beyond(&self, theirs: &Digest) -> Vec<Entry> {
        self.entries.beyond(Some(theirs)).map(|(_, entry)| entry.clone()).collect()
    }

    /// All entries in dependency order, for the disk or for a newcomer.
    pub fn everything(&self) -> Vec<Entry> {
        let keyrings = self.keyrings.values().map(|keyring| Entry::Keyring(keyring.facts()));
        let signed = self.entries.beyond(None).map(|(_, entry)| entry.clone());
        keyrings.chain(signed).chain(self.ledger.counted().map(Entry::Counted)).collect()
    }

    /// The fewest entries that prove the standing of `party` to a node that has never heard of it.
    pub fn credentials(&self, party: Party) -> Vec<Entry> {
        let membership = Slot::Membership(party.account);
        let voucher = self.signer_of(membership).map(Slot::StewardsCard);
        let slots = [membership, self.card_slot(party), Slot::Departure(party.account)];
        voucher
            .into_iter()
            .chain(slots)
            .filter_map(|slot| self.entries.get(slot).cloned())
            .collect()
    }

    /// The entries accepted since the last call, to be saved.
    pub fn take_changes(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.changes)
    }

    fn is_current(&self, party: Party) -> bool {
        self.keyrings.get(&party.account).is_some_and(|keyring| keyring.has(party.computer))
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
            _ => None,
        }
    }

    fn tallies_of(&self, payer: Party) -> impl Iterator<Item = &Tally> {
        let from_first = self.tallies.range(Route::first_of(payer)..).map(|(_, tally)| tally);
        from_first.take_while(move |tally| tally.route.payer == payer)
    }
}
