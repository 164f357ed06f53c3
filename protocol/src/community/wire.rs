//! What the computers of a community say to each other, beside the messages about jobs.

use serde::{Deserialize, Serialize};

use super::invitation::Refusal;
use super::{Card, Charter, Digest};
use crate::codec::Frame;
use crate::deal::Countersigned;
use crate::ids::{Blake3, CommunityId};
use crate::keyring::Name;
use crate::ledger::Tally;
use crate::signed::Signed;

crate::messages! {
    /// On a link between members, or between own peers.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Word {
        /// The first frame each way between members, and again when they share a further community.
        0x0621 => Hello(Credentials),
        /// The root of the sender's digest. Whoever has another asks for a repair.
        0x0622 => Summary((CommunityId, Blake3)),
        /// Repeated until it is acknowledged.
        0x0623 => Payment(Box<Payment>),
        /// The receipt with this id is on the worker's disk.
        0x0624 => Acknowledged(Blake3),
        /// The last frame between two that share no community any more. It shows why.
        0x0625 => Dismissed(Credentials),
    }
}

/// For each community, [entries](super::Entry) that show where a computer stands.
pub type Credentials = Vec<(CommunityId, Vec<Frame>)>;

/// What a submitter owes its worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    /// The receipt.
    pub receipt: Countersigned,
    /// A tally that has its charge in it.
    pub tally: Signed<Tally>,
}

crate::messages! {
    /// The first frame of a stream that asks for entries.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// From a member with this digest, or from an own peer that has not got the community.
        0x0631 => Repair((CommunityId, Option<Digest>)),
        /// From a stranger.
        0x0632 => Redeem(Box<Redeem>),
    }
}

/// An invitation, presented to the computer that its ticket names.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redeem {
    /// Which community.
    pub community: CommunityId,
    /// The ticket's.
    pub secret: [u8; 16],
    /// What the newcomer would like to be called.
    pub name: Name,
    /// The newcomer's computer.
    pub card: Signed<Card>,
}

/// Leaves out the secret.
impl std::fmt::Debug for Redeem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Redeem").field(&self.community).finish()
    }
}

crate::messages! {
    /// Around the entries that answer a [`Request`].
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Answer {
        /// Entries follow.
        0x0641 => Begin(Charter),
        /// That was all.
        0x0642 => End(()),
        /// None will.
        0x0643 => Refused(Refusal),
    }
}
