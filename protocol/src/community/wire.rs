//! The messages between a community's computers, other than those about jobs.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::invitation::Refusal;
use super::{Card, Charter, Digest};
use crate::codec::Frame;
use crate::ids::{Blake3, CommunityId};
use crate::keyring::Name;
use crate::ledger::Tally;
use crate::receipt::Countersigned;
use crate::signed::Signed;

crate::messages! {
    /// A message on a link between members, or between own peers.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Word {
        /// The first frame each way between members. It is repeated when they share another
        /// community.
        0x0621 => Hello(Credentials),
        /// The root of the sender's digest. A receiver with a different root asks for a repair.
        0x0622 => Summary((CommunityId, Blake3)),
        /// Repeated until it is acknowledged.
        0x0623 => Payment(Box<Payment>),
        /// The receipt with this id is on the worker's disk.
        0x0624 => Acknowledged(Blake3),
        /// The last frame between computers that no longer share a community, with the entries that
        /// prove it.
        0x0625 => Dismissed(Credentials),
        /// From a node that looks for tallies that it has missed.
        0x062a => Sweep(Comparison),
        /// The branches that differ and hold too many ids to offer.
        0x062b => SweepReply(Comparison),
        /// The 8-byte ids of the tallies that the sender has accepted in its last round, or that a
        /// sweep has led to.
        0x062c => TalliesOffered((CommunityId, ByteBuf)),
        /// The offered ids that the sender lacks.
        0x062d => TalliesWanted((CommunityId, ByteBuf)),
        /// The [entries](super::Entry) that were asked for.
        0x062e => Tallies((CommunityId, Vec<Frame>)),
    }
}

/// For each community, the [entries](super::Entry) that prove a computer's standing.
pub type Credentials = Vec<(CommunityId, Vec<Frame>)>;

/// The hashes by which two nodes compare some ranges of tally ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub community: CommunityId,
    /// It goes into each hash, so that a collision hides a tally from only one sweep.
    pub salt: u32,
    /// How many leading hex digits the ids of a range share.
    pub digits: u8,
    /// For each range, in ascending order: those digits as a big-endian number of 8 bytes, and then
    /// a hash of 4 bytes for each value of the next digit.
    pub ranges: ByteBuf,
}

/// A submitter's payment to its worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payment {
    pub receipt: Countersigned,
    /// A tally that includes the receipt's charge.
    pub tally: Signed<Tally>,
}

crate::messages! {
    /// The first frame of a stream that asks for entries.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// From a member with this digest, or from an own peer that does not have the community
        /// yet.
        0x0631 => Repair((CommunityId, Option<Digest>)),
        /// From a stranger.
        0x0632 => Redeem(Box<Redeem>),
    }
}

/// An invitation, presented to the computer that its ticket names.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redeem {
    pub community: CommunityId,
    /// The ticket's secret.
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
    /// The frames before and after the entries that answer a [`Request`].
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Answer {
        /// Entries follow.
        0x0641 => Begin(Charter),
        /// All entries have been sent.
        0x0642 => End(()),
        /// No entries follow.
        0x0643 => Refused(Refusal),
    }
}
