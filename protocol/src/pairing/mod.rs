//! How a new computer proves that the owner of a keyring invited it.
//!
//! An invitation has two forms: a [`Ticket`], which holds the issuer's id, its addresses and 128
//! secret bits, and a [`Code`] that is short enough to type. Either is proved by SPAKE2, bound to
//! the two ids that the connection has authenticated. That rules out a man in the middle and
//! offline guessing. The messages are in [`wire`].

mod code;
mod exchange;
mod invitations;
#[cfg(test)]
mod tests;
mod ticket;
pub(crate) mod ticket_text;
pub mod wire;

use std::str::FromStr;

use crate::hint;
use crate::hint::{Action, Advice, Hint};

pub use code::Code;
pub use exchange::{PendingJoin, Proof};
pub use invitations::{Invitations, LIFETIME, Pending};
pub use ticket::Ticket;

/// The argument of `join`.
#[derive(Clone, PartialEq, Eq)]
pub enum Pass {
    /// Works on one LAN.
    Code(Code),
    /// Works wherever one of its addresses does.
    Ticket(Ticket),
}

/// Why text is neither a code nor a ticket. No variant quotes the text, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PassError {
    /// It looks like neither.
    #[error(
        "that is neither a code (nine letters and digits, like 4kq-7xm-p2d) nor a ticket \
         (which starts with {})",
        ticket::PREFIX
    )]
    Unrecognised,
    /// The end of a ticket is missing.
    #[error("the ticket is cut short")]
    Truncated,
    /// A ticket's checksum does not match.
    #[error("the ticket was changed on its way here")]
    Damaged,
    /// A ticket is in a later format.
    #[error("the ticket was made by a newer pitchin")]
    Newer,
}

impl Advice for PassError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unrecognised => hint!["run ", Action::Pair, " on the other computer to get both"],
            Self::Truncated => hint!["copy all of it, over every line that it takes"],
            Self::Damaged => hint!["copy it again"],
            Self::Newer => hint!["upgrade this computer"],
        })
    }
}

/// Ignores case, spaces, line breaks, quotes and dashes, and any words around a ticket.
impl FromStr for Pass {
    type Err = PassError;

    fn from_str(text: &str) -> Result<Self, PassError> {
        let plain = letters_and_digits(text);
        match Ticket::find(&plain) {
            Err(PassError::Unrecognised) => {
                let code = plain.strip_prefix("pitchinjoin").unwrap_or(&plain);
                Code::read(code).map(Self::Code).ok_or(PassError::Unrecognised)
            }
            found => found.map(Self::Ticket),
        }
    }
}

fn letters_and_digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}
