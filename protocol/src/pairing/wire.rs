//! The messages of pairing. The issuer can answer any step with a [`Refusal`].
//!
//! | Joiner          | Issuer        | Afterwards                                        |
//! |-----------------|---------------|---------------------------------------------------|
//! | [`JoinRequest`] | [`Challenge`] | The joiner knows whether the secrets agree        |
//! | [`Proof`]       | [`Offer`]     | The joiner can still decline, and use up nothing  |
//! | `Accept`        | `Welcome`     | The invitation is used, and the certificate saved |

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Proof;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{AccountId, ComputerId};
use crate::job::Placement;
use crate::keyring::{ComputerState, Facts, Keyring, Name};

crate::messages! {
    /// One step of pairing.
    #[derive(Debug, Clone, PartialEq)]
    pub enum PairMessage {
        /// From the joiner.
        0x0110 => JoinRequest(JoinRequest),
        /// From the issuer.
        0x0111 => Challenge(Challenge),
        /// From the joiner.
        0x0112 => Proof(Proof),
        /// From the issuer.
        0x0113 => Offer(Offer),
        /// From the joiner, with the name that it would like.
        0x0114 => Accept(Name),
        /// From the issuer: the keyring, with the joiner in it.
        0x0115 => Welcome(Facts),
        /// From the issuer, in place of any answer.
        0x0116 => Refused(Refusal),
        /// From a joiner that a recovery shut out, just before `Accept`: the account's strictest
        /// `jobs.placement` was `mine`, which a computer that had only the phrase cannot know.
        0x0117 => KeepJobsHome(()),
    }
}

/// Which form of an invitation the joiner holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spelling {
    Code,
    Ticket,
}

/// The joiner's half of SPAKE2.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JoinRequest {
    pub(super) spelling: Spelling,
    pub(super) slot: u8,
    pub(super) share: Vec<u8>,
}

/// The issuer's half of SPAKE2, and its proof.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub(super) share: Vec<u8>,
    pub(super) proof: Proof,
}

/// What the joiner is about to join.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The issuer's account.
    pub account: AccountId,
    /// The number of its generation.
    pub generation: u64,
    /// Whether the joiner's key was removed from that generation.
    pub removed: bool,
    /// The strictest `jobs.placement` of its computers, which the joiner starts with.
    #[serde(default)]
    pub placement: Placement,
    /// The names of the communities that the joiner will be in.
    #[serde(default)]
    pub communities: Vec<Name>,
}

/// What a joiner does about an [`Offer`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Accept,
    /// It asks again with a new key.
    NewKey,
    /// Joining would leave its own peers, and the owner has not allowed that.
    WouldLeave,
    /// The issuer has missed its own removal or a recovery, so it should join instead.
    IssuerIsOut,
}

impl Offer {
    /// What `keyring` offers to `joiner`, with the strictest placement and no community.
    pub fn new(keyring: &Keyring, joiner: ComputerId) -> Self {
        let removed = keyring.state_of(joiner) == ComputerState::Removed;
        Self {
            account: keyring.account(),
            generation: keyring.generation(),
            removed,
            placement: Placement::Mine,
            communities: Vec::new(),
        }
    }

    /// Whether the account was recovered since the joiner, which has `keyring`, last heard of it.
    pub fn follows_recovery_of(&self, keyring: &Keyring) -> bool {
        self.account == keyring.account() && self.generation > keyring.generation()
    }

    /// How the computer `me`, which now has `keyring`, replies to this offer from `issuer`.
    /// `must_stay` is set if its account is [worth keeping](Keyring::is_worth_keeping), and the
    /// owner has not allowed leaving it.
    pub fn weigh(
        &self,
        keyring: &Keyring,
        me: ComputerId,
        issuer: ComputerId,
        must_stay: bool,
    ) -> Reply {
        let same_account = self.account == keyring.account();
        let removed =
            |computer| same_account && keyring.state_of(computer) == ComputerState::Removed;
        let issuer_is_out = match self.generation.cmp(&keyring.generation()) {
            Ordering::Less => same_account,
            Ordering::Equal => removed(issuer),
            Ordering::Greater => false,
        };
        if issuer_is_out {
            Reply::IssuerIsOut
        } else if !same_account && must_stay {
            Reply::WouldLeave
        } else if self.removed || removed(me) {
            Reply::NewKey
        } else {
            Reply::Accept
        }
    }
}

/// Why the issuer does not let the joiner in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the other computer does not know this invitation, perhaps because it has restarted")]
    Unknown,
    /// Another join has used it.
    #[error("this invitation has already been used")]
    Used,
    #[error("this invitation has expired")]
    Expired,
    /// The code's one guess has been used.
    #[error("this code was cancelled when somebody tried a wrong one")]
    Guessed,
    /// The secrets differ.
    #[error("the code or ticket is wrong, and a code allows one try")]
    Wrong,
    /// The issuer could not add the joiner.
    #[error("the other computer could not add this one")]
    Unable,
}

impl Advice for Refusal {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unknown => hint!["run ", Action::Pair, " there again"],
            Self::Used => hint!["run ", Action::Pair, " again for each computer"],
            Self::Guessed => {
                hint!["use the ticket, or run ", Action::Pair, " on the other computer again"]
            }
            Self::Expired | Self::Wrong => {
                hint!["run ", Action::Pair, " on the other computer again"]
            }
            Self::Unable => hint![Action::Pair, " there says why"],
        })
    }
}
