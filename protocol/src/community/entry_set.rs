//! The signed entries that a node holds, and the digest by which two nodes find their differences.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Entry;
use crate::codec::{self, Message};
use crate::ids::{AccountId, Blake3, ComputerId};
use crate::ledger::{Party, Route};

const BUCKETS: usize = 256;

/// The subject of an entry. A slot holds one entry, and sorts after the slots that it depends on.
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

/// Of two entries for one slot, the one with the higher rank wins. Their hashes break a tie.
pub(super) type Rank = [u64; 4];

/// One short hash for each bucket of entries: the XOR of their hashes.
///
/// Every repair request carries one, and in a small community most buckets are empty. So it is sent
/// as one byte string, with the index and the hash of each bucket that is not.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "ByteBuf", from = "ByteBuf")]
pub struct Digest(Vec<[u8; 16]>);

#[derive(Debug, Clone)]
pub(super) struct EntrySet {
    slots: BTreeMap<Slot, StoredEntry>,
    digest: Digest,
}

#[derive(Debug, Clone)]
pub(super) struct StoredEntry {
    pub entry: Entry,
    precedence: (Rank, Blake3),
    bucket: usize,
}

impl StoredEntry {
    pub fn new(slot: Slot, rank: Rank, entry: Entry) -> Self {
        let precedence = (rank, Blake3::of(&entry.to_frame().to_bytes()));
        Self { entry, precedence, bucket: Blake3::of(&codec::encode(&slot)).0[0].into() }
    }
}

impl EntrySet {
    pub fn new() -> Self {
        Self { slots: BTreeMap::new(), digest: Digest(vec![[0; 16]; BUCKETS]) }
    }

    pub fn get(&self, slot: Slot) -> Option<&Entry> {
        self.slots.get(&slot).map(|held| &held.entry)
    }

    pub fn would_keep(&self, slot: Slot, offered: &StoredEntry) -> bool {
        self.slots.get(&slot).is_none_or(|held| held.precedence < offered.precedence)
    }

    pub fn put(&mut self, slot: Slot, new: StoredEntry) {
        let (bucket, hash) = (new.bucket, new.precedence.1);
        let old = self.slots.insert(slot, new).map(|old| old.precedence.1);
        for hash in old.into_iter().chain([hash]) {
            self.digest.0[bucket].iter_mut().zip(hash.0).for_each(|(sum, byte)| *sum ^= byte);
        }
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The entries in the buckets that differ from `theirs`, or all of them, in dependency order.
    pub fn beyond(&self, theirs: Option<&Digest>) -> impl Iterator<Item = (Slot, &Entry)> {
        let differs = move |at| theirs.and_then(|theirs| theirs.0.get(at)) != self.digest.0.get(at);
        let held = self.slots.iter().filter(move |(_, held)| differs(held.bucket));
        held.map(|(slot, held)| (*slot, &held.entry))
    }
}

impl Digest {
    /// A hash of the whole digest. Two nodes have the same one only if they hold the same entries.
    pub fn root(&self) -> Blake3 {
        Blake3::of(self.0.as_flattened())
    }
}

impl From<Digest> for ByteBuf {
    fn from(Digest(buckets): Digest) -> Self {
        let used = (0..=u8::MAX).zip(buckets).filter(|(_, hash)| *hash != [0; 16]);
        Self::from(Vec::from_iter(used.flat_map(|(index, hash)| [index].into_iter().chain(hash))))
    }
}

impl From<ByteBuf> for Digest {
    fn from(bytes: ByteBuf) -> Self {
        let mut buckets = vec![[0; 16]; BUCKETS];
        for &[index, hash @ ..] in bytes.as_chunks::<17>().0 {
            buckets[usize::from(index)] = hash;
        }
        Self(buckets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::cbor;

    #[test]
    fn a_digest_is_sent_without_its_empty_buckets() {
        let mut digest = EntrySet::new().digest;
        digest.0[0] = [0xff; 16];
        digest.0[BUCKETS - 1] = [7; 16];
        let bytes = cbor::encode(&digest);
        assert_eq!((bytes.len(), cbor::decode(&bytes)), (2 + 2 * 17, Ok(digest)));
    }
}
