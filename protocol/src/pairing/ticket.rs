//! The ticket with which a computer joins a keyring.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{PassError, ticket_text};
use crate::address::{self, Address, Reach};
use crate::ids::ComputerId;

pub(super) const PREFIX: &str = "pitchin-ticket-";

/// All that a joiner needs. It does not implement `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// The computer that invites.
    pub issuer: ComputerId,
    pub(super) slot: u8,
    pub(super) secret: [u8; 16],
    /// Where it listens.
    pub addresses: Vec<Address>,
}

impl Ticket {
    /// The widest scope in which one of the ticket's addresses can work.
    pub fn reach(&self) -> Reach {
        self.addresses.iter().map(Address::reach).max().unwrap_or(Reach::Computer)
    }

    /// The first ticket in `text`.
    pub(super) fn find(text: &str) -> Result<Self, PassError> {
        let ticket: Self = ticket_text::find(PREFIX, text)?;
        Ok(Self { addresses: address::distinct(&ticket.addresses), ..ticket })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ticket_text::encode(PREFIX, ticket_text::FORMAT, self))
    }
}
