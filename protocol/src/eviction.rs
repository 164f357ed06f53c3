//! Decides what to delete when a cache is over its limit.
//!
//! Stored files, kept inputs, cached results, `--cache` folders, images and logs all use [`select`].
//! Each describes what it holds as [`Candidate`]s, and deletes the victims itself.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::units::Bytes;

/// What something takes up, or the most that a cache may hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Its size on disk.
    pub size: Bytes,
    /// In the cache's index, which is in memory.
    pub entries: usize,
}

/// Something that a cache holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidate<K> {
    /// What the cache calls it.
    pub key: K,
    /// What deleting it would free.
    pub usage: Usage,
    /// When it was added or last needed.
    pub last_used: SystemTime,
    /// It counts against the limit, but must not be deleted.
    pub is_leased: bool,
}

/// The result of [`select`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection<K> {
    /// What to delete.
    pub victims: Vec<K>,
    /// Whether the rest is within the limit. If not, all of the rest is leased.
    pub fits: bool,
}

/// Picks what must go to bring `candidates` within `limit`.
///
/// Anything that exceeds the limit by itself goes first, so that it displaces nothing else. Then
/// the least recently used go. Ties go in the order given.
pub fn select<K>(candidates: impl IntoIterator<Item = Candidate<K>>, limit: Usage) -> Selection<K> {
    let mut candidates = Vec::from_iter(candidates);
    let mut total: Usage = candidates.iter().map(|it| it.usage).sum();
    candidates.retain(|it| !it.is_leased);
    candidates.sort_by_key(|it| (it.usage.size <= limit.size, it.last_used));
    let mut victims = Vec::new();
    for candidate in candidates {
        if total.is_within(limit) {
            break;
        }
        total = total - candidate.usage;
        victims.push(candidate.key);
    }
    Selection { victims, fits: total.is_within(limit) }
}

/// The budget for all caches together when none is set: three quarters of the space that they take
/// or could take, so that caches never fill a disk.
pub fn default_budget(cached: Bytes, free: Bytes) -> Bytes {
    Bytes((cached + free).0 / 4 * 3)
}

/// Divides `budget` among several caches, by one [`select`] over all that they hold. Gives the size
/// that each must shrink to, or `None` for one that loses nothing.
pub fn divide(budget: Bytes, caches: &[Vec<Candidate<()>>]) -> Vec<Option<Bytes>> {
    let all = caches.iter().enumerate().flat_map(|(cache, candidates)| {
        candidates.iter().map(move |it| it.with_key((cache, it.usage.size)))
    });
    let mut limits = vec![None; caches.len()];
    for (cache, size) in select(all, Usage::of_size(budget)).victims {
        let whole = || caches[cache].iter().map(|it| it.usage.size).sum();
        limits[cache] = Some(limits[cache].unwrap_or_else(whole) - size);
    }
    limits
}

impl Usage {
    /// What one entry of `size` takes up.
    pub fn one(size: Bytes) -> Self {
        Self { size, entries: 1 }
    }

    /// A limit on the size alone.
    pub fn of_size(size: Bytes) -> Self {
        Self { size, entries: usize::MAX }
    }

    /// Whether neither figure exceeds that of `limit`.
    pub fn is_within(self, limit: Self) -> bool {
        self.size <= limit.size && self.entries <= limit.entries
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { size: self.size + other.size, entries: self.entries.saturating_add(other.entries) }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { size: self.size - other.size, entries: self.entries.saturating_sub(other.entries) }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(usages: I) -> Self {
        usages.fold(Self::default(), Add::add)
    }
}

impl<K> Candidate<K> {
    /// The same under another key.
    pub fn with_key<L>(&self, key: L) -> Candidate<L> {
        Candidate { key, usage: self.usage, last_used: self.last_used, is_leased: self.is_leased }
    }
}

/// Counts the leases on each key. Clones share the counts.
///
/// Leases live in memory, so unfinished work takes its leases again when the node starts.
#[derive(Debug, Clone)]
pub struct Leases<K>(Arc<Mutex<BTreeMap<K, usize>>>);

/// Keeps something from being evicted or deleted, until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Lease<K: Ord + Copy> {
    key: K,
    leases: Leases<K>,
}

impl<K> Default for Leases<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Ord + Copy> Leases<K> {
    /// Leases `key`, which need not be in the cache yet.
    pub fn take(&self, key: K) -> Lease<K> {
        *self.counts().entry(key).or_default() += 1;
        Lease { key, leases: self.clone() }
    }

    /// Whether `key` has a lease.
    pub fn contains(&self, key: K) -> bool {
        self.counts().contains_key(&key)
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<K, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Ord + Copy> Clone for Lease<K> {
    fn clone(&self) -> Self {
        self.leases.take(self.key)
    }
}

impl<K: Ord + Copy> Drop for Lease<K> {
    fn drop(&mut self) {
        let mut counts = self.leases.counts();
        if let Some(count @ 2..) = counts.remove(&self.key) {
            counts.insert(self.key, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The key is also the time of the last use.
    fn candidate(key: u64, size: u64, is_leased: bool) -> Candidate<u64> {
        let last_used = SystemTime::UNIX_EPOCH + Duration::from_secs(key);
        Candidate { key, usage: Usage::one(Bytes(size)), last_used, is_leased }
    }

    #[test]
    fn the_oversized_go_first_then_the_least_recently_used_and_never_the_leased() {
        let all = [(4, 50, false), (1, 10, true), (3, 10, false), (2, 10, false)];
        for (size, entries, victims, fits) in [
            (80, 4, vec![], true),
            (80, 3, vec![2], true),
            (60, 4, vec![2, 3], true),
            (49, 4, vec![4], true),
            (20, 4, vec![4, 2], true),
            (9, 4, vec![2, 3, 4], false),
        ] {
            let candidates = all.map(|(key, size, is_leased)| candidate(key, size, is_leased));
            let limit = Usage { size: Bytes(size), entries };
            assert_eq!(select(candidates, limit), Selection { victims, fits }, "{limit:?}");
        }
    }

    #[test]
    fn one_budget_takes_the_oldest_of_all_caches() {
        let caches = [[1, 4], [2, 3], [5, 6]];
        let caches = caches.map(|keys| keys.map(|key| candidate(key, 10, key == 2).with_key(())));
        let caches = caches.map(Vec::from);
        assert_eq!(divide(Bytes(60), &caches), [None; 3]);
        assert_eq!(divide(Bytes(45), &caches), [Some(Bytes(10)), Some(Bytes(10)), None]);
        assert_eq!(divide(Bytes::ZERO, &caches), [0, 10, 0].map(|size| Some(Bytes(size))));
    }
}
