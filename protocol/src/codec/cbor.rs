//! A self-describing encoding (CBOR, RFC 8949), in which fields and variants go by their names.
//!
//! A reader skips a field that it does not know, so a released type may gain fields that have
//! `#[serde(default)]`. It may not rename one or change its type. Never hash these bytes: two
//! releases can encode one value differently.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::DecodeError;

/// Deeper than any of our types, and shallow enough for any thread's stack.
const MAX_DEPTH: usize = 32;

/// The bytes of `value`.
#[expect(clippy::expect_used, reason = "writing plain data to memory cannot fail")]
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("plain data encodes");
    bytes
}

/// Reads exactly one value from `bytes`.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, DecodeError> {
    match ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH) {
        Ok(value) if bytes.is_empty() => Ok(value),
        Ok(_) => Err(DecodeError::Trailing(bytes.len())),
        Err(error) => Err(DecodeError::Malformed(error.to_string())),
    }
}

/// For `#[serde(deserialize_with)]`: reads a value that this release does not understand, such as
/// an enum's later variant, as the type's default instead of failing the whole message.
pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let value = ciborium::Value::deserialize(deserializer)?;
    Ok(decode(&encode(&value)).unwrap_or_default())
}

/// The body of a message that is read as [`or_default`] reads a field.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent, bound(deserialize = "T: DeserializeOwned + Default"))]
pub struct OrDefault<T>(#[serde(deserialize_with = "or_default")] pub T);
