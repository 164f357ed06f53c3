//! A ticket as text: a prefix, then `format | length | body | padding | checksum` in base 32.
//!
//! Only letters and digits count, and the ticket includes its length. So it survives whatever a
//! chat program or a mail client puts in or around it.

use data_encoding::BASE32_NOPAD;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{PassError, letters_and_digits};
use crate::codec;
use crate::ids::Blake3;

pub const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 3;
const CHECKSUM_BYTES: usize = 4;

/// The first ticket with this prefix in `text`.
pub fn find<T: DeserializeOwned>(prefix: &str, text: &str) -> Result<T, PassError> {
    let (prefix, plain) = (letters_and_digits(prefix), letters_and_digits(text));
    let mut found = Err(PassError::Unrecognised);
    // The words "pitchin ticket" may also occur in the text before the ticket itself.
    for (at, _) in plain.match_indices(&prefix) {
        found = found.or_else(|_| read(&plain[at + prefix.len()..]));
    }
    found
}

pub fn encode(prefix: &str, format: u8, ticket: &impl Serialize) -> String {
    let body = codec::encode(ticket);
    let length = u16::try_from(body.len()).unwrap_or(u16::MAX).to_be_bytes();
    let mut bytes = [&[format][..], &length, &body].concat();
    bytes.resize(padded(body.len()) - CHECKSUM_BYTES, 0);
    bytes.extend_from_slice(&Blake3::of(&bytes).0[..CHECKSUM_BYTES]);
    format!("{prefix}{}", BASE32_NOPAD.encode(&bytes).to_lowercase())
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, PassError> {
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
    codec::decode(&covered[HEADER_BYTES..][..length]).map_err(|_| PassError::Damaged)
}

/// The size of a ticket with a body of `length`, in whole groups of base 32.
fn padded(length: usize) -> usize {
    (HEADER_BYTES + length + CHECKSUM_BYTES).next_multiple_of(5)
}
