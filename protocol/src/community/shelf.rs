//! The signed entries that a node holds, and how two nodes find where theirs differ.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Entry;
use crate::codec::{self, Message};
use crate::ids::{AccountId, Blake3, ComputerId};
use crate::ledger::{Party, Route};

const BUCKETS: usize = 256;

/// What an entry is about. Each holds one entry, and each sorts after those that it rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Slot {
    StewardsCard(ComputerId),
    Membership(AccountId),
    Card(Party),
    Departure(AccountId),
    Tally(Route),
    Contradiction(Party),
    Secret,
}

/// Of two entries for one slot the greater holds, and their hashes settle a tie.
pub(super) type Rank = [u64; 4];

/// A short hash of the entries in each of a fixed number of buckets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(Vec<[u8; 16]>);

#[derive(Debug, Clone)]
pub(super) struct Shelf {
    held: BTreeMap<Slot, Held>,
    digest: Digest,
}

#[derive(Debug, Clone)]
pub(super) struct Held {
    pub entry: Entry,
    standing: (Rank, Blake3),
    bucket: usize,
}

impl Held {
    pub fn new(slot: Slot, rank: Rank, entry: Entry) -> Self {
        let standing = (rank, Blake3::of(&entry.to_frame().to_bytes()));
        Self { entry, standing, bucket: Blake3::of(&codec::encode(&slot)).0[0].into() }
    }
}

impl Shelf {
    pub fn new() -> Self {
        Self { held: BTreeMap::new(), digest: Digest(vec![[0; 16]; BUCKETS]) }
    }

    pub fn get(&self, slot: Slot) -> Option<&Entry> {
        self.held.get(&slot).map(|held| &held.entry)
    }

    pub fn would_keep(&self, slot: Slot, offered: &Held) -> bool {
        self.held.get(&slot).is_none_or(|held| held.standing < offered.standing)
    }

    pub fn put(&mut self, slot: Slot, new: Held) {
        let (bucket, hash) = (new.bucket, new.standing.1);
        let old = self.held.insert(slot, new).map(|old| old.standing.1);
        for hash in old.into_iter().chain([hash]) {
            self.digest.0[bucket].iter_mut().zip(hash.0).for_each(|(sum, byte)| *sum ^= byte);
        }
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The entries in the buckets that differ from `theirs`, or all, in an order fit to take them.
    pub fn beyond(&self, theirs: Option<&Digest>) -> impl Iterator<Item = (Slot, &Entry)> {
        let differs = move |at| theirs.and_then(|theirs| theirs.0.get(at)) != self.digest.0.get(at);
        let held = self.held.iter().filter(move |(_, held)| differs(held.bucket));
        held.map(|(slot, held)| (*slot, &held.entry))
    }
}

impl Digest {
    /// The same for two nodes only if they hold the same entries.
    pub fn root(&self) -> Blake3 {
        Blake3::of(self.0.as_flattened())
    }
}
