//! The ticket: a prefix, then `format | length | body | padding | checksum` in base 32.
//!
//! Only letters and digits count, and the ticket knows its own length, so it survives whatever a
//! chat program or a mail client puts in and around it.

use std::fmt;

use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};

use super::{PassError, letters_and_digits};
use crate::address::{self, Address, Reach};
use crate::codec;
use crate::ids::{Blake3, ComputerId};

pub(super) const PREFIX: &str = "pitchin-ticket-";
const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 3;
const CHECKSUM_BYTES: usize = 4;

/// All that a newcomer needs. It has no `Debug`, so that it reaches no log.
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
    /// From how far away the ticket can work.
    pub fn reach(&self) -> Reach {
        self.addresses.iter().map(Address::reach).max().unwrap_or(Reach::Computer)
    }

    /// The first ticket among lower-case letters and digits.
    pub(super) fn find(plain: &str) -> Result<Self, PassError> {
        let prefix = letters_and_digits(PREFIX);
        let mut found = Err(PassError::Unrecognised);
        // A message may well say "pitchin ticket" before the ticket itself.
        for (at, _) in plain.match_indices(&prefix) {
            found = found.or_else(|_| Self::read(&plain[at + prefix.len()..]));
        }
        found
    }

    fn read(text: &str) -> Result<Self, PassError> {
        let first = |bytes: usize| {
            let letters = text.get(..bytes / 5 * 8).ok_or(PassError::Truncated)?;
            BASE32_NOPAD.decode(letters.to_uppercase().as_bytes()).map_err(|_| PassError::Damaged)
        };
        let [format, high, low, ..] = first(5)?[..] else { return Err(PassError::Damaged) };
        let length = usize::from(u16::from_be_bytes([high, low]));
        let bytes = first(padded(length))?;
        let (covered, checksum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
        if !Blake3::of(covered).0.starts_with(checksum) {
            return Err(PassError::Damaged);
        }
        if format != FORMAT {
            return Err(PassError::Newer);
        }
        let body = &covered[HEADER_BYTES..][..length];
        let ticket: Self = codec::decode(body).map_err(|_| PassError::Damaged)?;
        Ok(Self { addresses: address::distinct(&ticket.addresses), ..ticket })
    }

    pub(super) fn spell(&self, format: u8) -> String {
        let body = codec::encode(self);
        let length = u16::try_from(body.len()).unwrap_or(u16::MAX).to_be_bytes();
        let mut bytes = [&[format][..], &length, &body].concat();
        bytes.resize(padded(body.len()) - CHECKSUM_BYTES, 0);
        bytes.extend_from_slice(&Blake3::of(&bytes).0[..CHECKSUM_BYTES]);
        format!("{PREFIX}{}", BASE32_NOPAD.encode(&bytes).to_lowercase())
    }
}

/// The size of a ticket with a body of `length`, in whole groups of base 32.
fn padded(length: usize) -> usize {
    (HEADER_BYTES + length + CHECKSUM_BYTES).next_multiple_of(5)
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(FORMAT))
    }
}
