//! Invitations to a community.
//!
//! An invitation is stored on the steward's computer that made it, and only that computer's clock
//! decides its expiry. The ticket names that computer, so the secret is shown to no other.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::address::{self, Address};
use crate::credits::Credits;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::pairing::{PassError, ticket_text};

const PREFIX: &str = "pitchin-invite-";

/// What a newcomer is given. It does not implement `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub community: CommunityId,
    /// The computer that redeems it.
    pub issuer: ComputerId,
    /// Not checked for an account that is already a member.
    pub secret: [u8; 16],
    /// Where the issuer listens.
    pub addresses: Vec<Address>,
}

/// What the steward's computer keeps of a ticket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    pub community: CommunityId,
    /// The hash of its secret.
    pub id: Blake3,
    /// The line that each new member gets.
    pub line: Credits,
    /// In Unix time.
    pub expires_at: i64,
    /// How many more accounts it admits.
    pub uses: u32,
}

/// Why the issuer does not let the newcomer in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The invitation does not exist.
    #[error("this invitation was revoked, or is for members only")]
    Unknown,
    /// The invitation has no uses left.
    #[error("this invitation has been used up")]
    Used,
    #[error("this invitation has expired")]
    Expired,
    #[error("the steward has banned this account from the community")]
    Banned,
    /// The newcomer's card is invalid, or the issuer cannot sign for the steward.
    #[error("the other computer could not admit this one")]
    Unable,
}

impl Advice for Refusal {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unknown | Self::Used | Self::Expired => hint!["ask the steward for another"],
            Self::Unable => hint![Action::ListKeyring, " on each may say why"],
            _ => return None,
        })
    }
}

impl Ticket {
    /// The ticket in `text`, or `None` if `text` lacks a ticket's prefix.
    pub fn find(text: &str) -> Option<Result<Self, PassError>> {
        match ticket_text::find::<Self>(PREFIX, text) {
            Err(PassError::Unrecognised) => None,
            found => {
                Some(found.map(|it| Self { addresses: address::distinct(&it.addresses), ..it }))
            }
        }
    }

    /// The id of its invitation.
    pub fn id(&self) -> Blake3 {
        Blake3::of(&self.secret)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ticket_text::encode(PREFIX, ticket_text::FORMAT, self))
    }
}

impl Invitation {
    /// Whether it admits one more account now.
    pub fn check(&self, unix_time: i64) -> Result<(), Refusal> {
        match self.uses {
            0 => Err(Refusal::Used),
            _ if unix_time >= self.expires_at => Err(Refusal::Expired),
            _ => Ok(()),
        }
    }
}
