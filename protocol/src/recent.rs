//! A bounded map that evicts its oldest key (FIFO).

use std::collections::{BTreeMap, VecDeque};

#[derive(Debug)]
pub(crate) struct Recent<K, V, const CAPACITY: usize> {
    values: BTreeMap<K, V>,
    oldest_first: VecDeque<K>,
}

impl<K, V, const CAPACITY: usize> Default for Recent<K, V, CAPACITY> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), oldest_first: VecDeque::new() }
    }
}

impl<K: Ord + Copy, V: Clone, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    pub fn get(&self, key: K) -> Option<&V> {
        self.values.get(&key)
    }

    /// Inserts or replaces a value. Replacing does not make the key newer.
    pub fn set(&mut self, (key, value): (K, V)) {
        if self.values.insert(key, value).is_none() {
            self.oldest_first.push_back(key);
        }
        if self.values.len() > CAPACITY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.values.remove(&oldest);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.values.iter()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (K, V)> {
        self.oldest_first.iter().filter_map(|&key| Some((key, self.get(key)?.clone())))
    }
}
