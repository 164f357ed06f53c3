//! The signed statements that make up a community.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::roster::Mandate;
use super::ruling::{Decision, Ruling};
use crate::address::Address;
use crate::codec;
use crate::credits::Credits;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId};
use crate::keyring::{Facts, Name};
use crate::ledger::{Counted, Tally};
use crate::signed::{Signed, Statement};

crate::messages! {
    encoding = fixed;
    /// One piece of a community's state, as it is sent and stored. It has not been verified.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Entry {
        /// Signed by any computer, about itself.
        0x0601 => Card(Signed<Card>),
        /// Signed by the founder.
        0x0602 => Membership(Signed<Membership>),
        /// Signed by a member that leaves.
        0x0603 => Departure(Signed<Departure>),
        /// Signed by a paying computer.
        0x0604 => Tally(Signed<Tally>),
        /// Two conflicting tallies, which freeze the computer that signed both.
        0x0605 => Contradiction(Box<[Signed<Tally>; 2]>),
        /// Signed by the founder. It is sent only over links to members, never by gossip.
        0x0606 => Secret(Signed<Secret>),
        /// One node's merged view of an account's cards. It is not signed.
        0x0607 => Keyring(Facts),
        /// A total that one node has counted. It is not signed.
        0x0608 => Counted(Counted),
        /// Signed by a steward, to appoint or remove one.
        0x060c => Mandate(Signed<Mandate>),
        /// Signed by a steward. One that holds a secret travels as a secret does.
        0x060d => Ruling(Signed<Ruling>),
    }
}

impl Entry {
    /// Whether `computer` should gossip this entry: its signer does, as does whoever finds a
    /// contradiction.
    pub fn is_news_from(&self, computer: ComputerId) -> bool {
        match self {
            Self::Card(signed) => signed.signer() == computer.0,
            Self::Membership(signed) => signed.signer() == computer.0,
            Self::Departure(signed) => signed.signer() == computer.0,
            Self::Tally(signed) => signed.signer() == computer.0,
            Self::Mandate(signed) => signed.signer() == computer.0,
            Self::Ruling(signed) => signed.signer() == computer.0 && !self.is_secret(),
            Self::Contradiction(_) => true,
            Self::Secret(_) | Self::Keyring(_) | Self::Counted(_) => false,
        }
    }

    /// Whether it holds a gossip key.
    pub fn is_secret(&self) -> bool {
        match self {
            Self::Secret(_) => true,
            Self::Ruling(signed) => {
                signed.peek().is_some_and(|it| matches!(it.decision, Decision::Secret(_)))
            }
            _ => false,
        }
    }
}

/// A community's founding data. Its hash is the community's id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    pub name: Name,
    /// The founder's account.
    pub steward: AccountId,
    /// Random, so that no two communities share an id.
    pub nonce: [u8; 16],
}

impl Charter {
    pub fn id(&self) -> CommunityId {
        CommunityId(blake3::derive_key("pitchin/community/id/1", &codec::encode(self)))
    }
}

/// Orders one steward's statements about one subject. A recovered keyring's statements outrank all
/// earlier ones, whatever numbers a thief has used.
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

/// A computer's statement of which account it belongs to, and where to reach it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub community: CommunityId,
    /// The highest version wins.
    pub version: u64,
    /// The computer's keyring, through which the community learns of removals and recoveries.
    pub keyring: Facts,
    /// Where it listens.
    pub addresses: Vec<Address>,
    /// Set if the computer lends: the most unpaid work that it accepts from one account, whatever
    /// its line.
    pub lends: Option<Credits>,
}

/// A steward's statement about one account.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub community: CommunityId,
    pub account: AccountId,
    /// The highest version wins. On a tie, a ban wins, then the lower line.
    pub version: Version,
    /// The member's name in this community.
    pub name: Name,
    /// How far below zero its balance may go now.
    pub line: Credits,
    /// The highest line that it has ever had.
    pub highest_line: Credits,
    /// How many times it has joined.
    pub admissions: u32,
    pub banned: bool,
}

/// An account's statement that it leaves. Its balance stays.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    pub(super) community: CommunityId,
    pub(super) account: AccountId,
    /// The value of [`Membership::admissions`] that this departure ends.
    pub(super) admissions: u32,
}

/// The key that encrypts a community's gossip.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub(super) community: CommunityId,
    pub(super) version: Version,
    pub(super) key: Blake3,
    /// The banned accounts. They are never given the key, even by a node that has not heard of
    /// their ban.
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
