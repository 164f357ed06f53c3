//! When two items are the same run, and two calls the same batch.
//!
//! An item is known by its *fingerprint*, a hash of all that decides its result, the contents of
//! its files included. Within one [`Scope`], a fingerprint runs once.

use std::collections::BTreeMap;

use crate::codec;
use crate::ids::Blake3;

/// An idempotency key that is not well formed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("an idempotency key is 8 to 200 of A-Z, a-z, 0-9, `.`, `_`, `:` and `-`")]
pub struct KeyError;

/// The calls that share their runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scope(Blake3);

impl Scope {
    /// All calls with this idempotency key, on any day.
    pub fn of_key(key: &str) -> Result<Self, KeyError> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        let is_key = (8..=200).contains(&key.len()) && key.bytes().all(allowed);
        is_key.then(|| Self(hash(&("key", key)))).ok_or(KeyError)
    }

    /// All calls whose text has the hash `call`, on the UTC day of this Unix time.
    pub fn of_day(call: Blake3, unix_seconds: i64) -> Self {
        Self(hash(&("day", call, unix_seconds.div_euclid(24 * 60 * 60))))
    }

    /// Names the run of the item with this fingerprint.
    pub fn run(self, fingerprint: Blake3) -> Blake3 {
        hash(&("run", self.0, fingerprint))
    }

    /// Names the batch of the call whose text has the hash `call` and whose items have these
    /// fingerprints. A refused item has none.
    pub fn batch(self, call: Blake3, fingerprints: &[Option<Blake3>]) -> Blake3 {
        hash(&("batch", self.0, call, fingerprints))
    }
}

/// For each item, the first earlier one with the same fingerprint.
pub fn originals(fingerprints: &[Option<Blake3>]) -> Vec<Option<usize>> {
    let mut first = BTreeMap::new();
    let original = |(position, fingerprint): (usize, &Option<Blake3>)| {
        Some(*first.entry((*fingerprint)?).or_insert(position)).filter(|first| *first != position)
    };
    fingerprints.iter().enumerate().map(original).collect()
}

fn hash(value: &impl serde::Serialize) -> Blake3 {
    Blake3::of(&codec::encode(value))
}
