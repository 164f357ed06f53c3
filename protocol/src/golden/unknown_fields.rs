//! Adds the fields of a later release to CBOR. The tests of `node/store` include this file too.

use std::fmt::Debug;

use ciborium::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cbor;

/// The bytes of `value`, which must be read back the same with and without unknown fields.
pub fn checked_record<T: Serialize + DeserializeOwned + Debug + PartialEq>(value: &T) -> Vec<u8> {
    let bytes = cbor::encode(value);
    assert_eq!(&cbor::decode::<T>(&bytes).unwrap(), value);
    let later = with_unknown_fields(&bytes).unwrap();
    assert_eq!(&cbor::decode::<T>(&later).unwrap(), value);
    bytes
}

/// `bytes` with a further field in each struct at any depth, or `None` if they are not CBOR.
pub fn with_unknown_fields(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut value = cbor::decode(bytes).ok()?;
    add_field(&mut value);
    Some(cbor::encode(&value))
}

fn add_field(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_field),
        Value::Map(fields) => {
            // These two are serde's own, and the rest with one entry are enums or the samples' maps.
            let is_duration =
                fields.first().is_some_and(|(name, _)| name.as_text() == Some("secs"));
            fields.iter_mut().for_each(|(_, field)| add_field(field));
            if fields.len() > 1 && !is_duration {
                let nested = Value::Array(vec![Value::Map(vec![("a".into(), 1.into())])]);
                fields.insert(1, ("from_a_later_release".into(), nested));
            }
        }
        _ => {}
    }
}
