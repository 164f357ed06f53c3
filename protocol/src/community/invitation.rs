//! How an account comes to be a member.
//!
//! An invitation lives on the steward's computer that made it, and only that computer's clock
//! judges it. Its ticket names that computer, so the secret is shown to no other.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::address::{self, Address};
use crate::credits::Credits;
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::pairing::{PassError, spelling};

const PREFIX: &str = "pitchin-invite-";

/// What a newcomer is given. It has no `Debug`, so that it reaches no log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// Which community.
    pub community: CommunityId,
    /// The computer that redeems it.
    pub issuer: ComputerId,
    /// An account that is a member already needs none that is right.
    pub secret: [u8; 16],
    /// Where the issuer listens.
    pub addresses: Vec<Address>,
}

/// What the steward's computer keeps of a ticket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    /// Which community.
    pub community: CommunityId,
    /// The hash of its secret.
    pub id: Blake3,
    /// What each who redeems it is granted.
    pub line: Credits,
    /// In Unix time.
    pub expires_at: i64,
    /// How many more accounts it admits.
    pub uses: u32,
}

/// Why the issuer does not let the newcomer in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// There is no such invitation.
    #[error("this invitation was revoked, or is for members only; ask the steward for another")]
    Unknown,
    /// Others have spent it.
    #[error("this invitation has been used up; ask the steward for another")]
    Used,
    /// Its time is up.
    #[error("this invitation has expired; ask the steward for another")]
    Expired,
    /// The account is banned.
    #[error("the steward has banned this account from the community")]
    Banned,
    /// The newcomer's card does not hold, or the issuer cannot sign.
    #[error(
        "the other computer could not admit this one; `pitchin keyring ls` on each may say why"
    )]
    Unable,
}

impl Ticket {
    /// The ticket in `text`, or `None` if `text` does not claim to hold one.
    pub fn find(text: &str) -> Option<Result<Self, PassError>> {
        match spelling::find::<Self>(PREFIX, text) {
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
        f.write_str(&spelling::spell(PREFIX, spelling::FORMAT, self))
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
