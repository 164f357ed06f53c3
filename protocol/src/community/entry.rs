//! The signed statements of which a community is made.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::codec;
use crate::credits::Credits;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId};
use crate::keyring::{Facts, Name};
use crate::ledger::{Counted, Tally};
use crate::signed::{Signed, Statement};

crate::messages! {
    encoding = fixed;
    /// One piece of a community, as it is sent and stored. Nothing in it has been checked.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Entry {
        /// From any computer, about itself.
        0x0601 => Card(Signed<Card>),
        /// From the steward.
        0x0602 => Membership(Signed<Membership>),
        /// From a member.
        0x0603 => Departure(Signed<Departure>),
        /// From a paying computer.
        0x0604 => Tally(Signed<Tally>),
        /// Two tallies that freeze the computer that signed both.
        0x0605 => Contradiction(Box<[Signed<Tally>; 2]>),
        /// From the steward. It travels only on links to members, never by gossip.
        0x0606 => Secret(Signed<Secret>),
        /// What one node has made of an account's cards. Nobody signed it.
        0x0607 => Keyring(Facts),
        /// What one node has counted. Nobody signed it.
        0x0608 => Counted(Counted),
    }
}

impl Entry {
    /// Whether `computer` is the one to gossip it: its signer, or whoever finds a contradiction.
    pub fn is_news_from(&self, computer: ComputerId) -> bool {
        match self {
            Self::Card(signed) => signed.signer() == computer.0,
            Self::Membership(signed) => signed.signer() == computer.0,
            Self::Departure(signed) => signed.signer() == computer.0,
            Self::Tally(signed) => signed.signer() == computer.0,
            Self::Contradiction(_) => true,
            Self::Secret(_) | Self::Keyring(_) | Self::Counted(_) => false,
        }
    }
}

/// What a community is founded with. Its hash is the community's id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// What it is called.
    pub name: Name,
    /// The founder's account.
    pub steward: AccountId,
    /// Random, so that no two communities share an id.
    pub nonce: [u8; 16],
}

impl Charter {
    /// The community's id.
    pub fn id(&self) -> CommunityId {
        CommunityId(blake3::derive_key("pitchin/community/id/1", &codec::encode(self)))
    }
}

/// Orders the steward's statements about one thing. A recovered keyring outranks all before it,
/// whatever numbers a thief has used up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub(super) generation: u64,
    pub(super) number: u64,
}

impl Version {
    pub(super) fn next(self, generation: u64) -> Self {
        let number = if generation > self.generation { 0 } else { self.number.saturating_add(1) };
        Self { generation, number }
    }
}

/// Whose a computer is, and where to find it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// For whom it is meant.
    pub community: CommunityId,
    /// The highest holds.
    pub version: u64,
    /// Its keyring, which brings removals and generations to the community.
    pub keyring: Facts,
    /// Where it listens.
    pub addresses: Vec<Address>,
    /// If it lends: the most unpaid work that it bears from one account, whatever their line.
    pub lends: Option<Credits>,
}

/// An account's place in a community.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// Which community.
    pub community: CommunityId,
    /// Whose.
    pub account: AccountId,
    /// The highest holds. On a tie a ban does, then the lower line.
    pub version: Version,
    /// What the others call it.
    pub name: Name,
    /// How far below zero it may spend now.
    pub line: Credits,
    /// How far it ever might.
    pub highest_line: Credits,
    /// How many times it has joined.
    pub admissions: u32,
    /// Whether it is shut out.
    pub banned: bool,
}

/// An account leaves. Its debts and its credit stay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub(super) community: CommunityId,
    pub(super) account: AccountId,
    /// The admission that it ends.
    pub(super) admissions: u32,
}

/// The key that seals a community's gossip.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub(super) community: CommunityId,
    pub(super) version: Version,
    pub(super) key: Blake3,
    /// The banned, who are never given it, even by a node that has not heard of their ban.
    pub(super) withheld_from: BTreeSet<AccountId>,
}

/// Leaves out the key.
impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secret").field(&self.version).finish()
    }
}

impl Statement for Card {
    const DOMAIN: &'static str = "pitchin/community/card/1";
}

impl Statement for Membership {
    const DOMAIN: &'static str = "pitchin/community/membership/1";
}

impl Statement for Departure {
    const DOMAIN: &'static str = "pitchin/community/departure/1";
}

impl Statement for Secret {
    const DOMAIN: &'static str = "pitchin/community/secret/1";
}
