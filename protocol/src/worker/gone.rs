//! The attempts that a worker is done with, so that a repeated offer runs nothing.

use std::collections::{BTreeSet, VecDeque};

use super::Key;

/// The latest [`Gone::CAPACITY`] spent keys. A message does not outlive its connection, so the
/// older ones can no longer be repeated.
#[derive(Debug, Default)]
pub struct Gone {
    keys: BTreeSet<Key>,
    oldest_first: VecDeque<Key>,
}

impl Gone {
    /// How many are remembered.
    pub const CAPACITY: usize = 10_000;

    pub(super) fn contains(&self, key: Key) -> bool {
        self.keys.contains(&key)
    }

    pub(super) fn insert(&mut self, key: Key) {
        if self.keys.insert(key) {
            self.oldest_first.push_back(key);
        }
        if self.keys.len() > Self::CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.keys.remove(&oldest);
        }
    }
}

/// From keys with the oldest first.
impl FromIterator<Key> for Gone {
    fn from_iter<I: IntoIterator<Item = Key>>(keys: I) -> Self {
        let mut gone = Self::default();
        keys.into_iter().for_each(|key| gone.insert(key));
        gone
    }
}
