//! Tombstones for the attempts that a worker has finished with, so that a repeated offer runs
//! nothing.

use super::Key;
use crate::recent::Recent;

/// The latest [`Tombstones::CAPACITY`] keys. A message does not outlive its connection, so offers
/// for older ones can no longer arrive.
#[derive(Debug, Default)]
pub struct Tombstones(Recent<Key, (), { Tombstones::CAPACITY }>);

impl Tombstones {
    pub const CAPACITY: usize = 10_000;

    pub(super) fn contains(&self, key: Key) -> bool {
        self.0.get(key).is_some()
    }

    pub(super) fn insert(&mut self, key: Key) {
        self.0.set((key, ()));
    }
}

impl FromIterator<Key> for Tombstones {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        let mut tombstones = Self::default();
        keys.into_iter().for_each(|key| tombstones.insert(key));
        tombstones
    }
}
