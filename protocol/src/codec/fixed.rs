//! A positional encoding with no field names (bincode), in which a value has exactly one form.
//!
//! A type that has been released in this encoding never changes. A new need gets a new frame kind.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{DecodeError, MAX_BODY_BYTES};

/// The one encoding of `value`.
#[expect(clippy::expect_used, reason = "only sequences of unknown length fail, and we have none")]
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("plain data encodes")
}

/// Reads exactly one value from `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    // The limit counts decoded sizes, and a one-byte integer can widen to eight.
    let config = bincode::config::standard().with_limit::<{ 8 * MAX_BODY_BYTES }>();
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        Ok((_, read)) => Err(DecodeError::Trailing(bytes.len() - read)),
        Err(error) => Err(DecodeError::Malformed(error.to_string())),
    }
}
