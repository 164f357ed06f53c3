//! The signed entries that a node holds, and the digest by which two nodes find their differences.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Entry;
use super::roster::{Fingerprint, Term};
use super::ruling::Subject;
use crate::codec::{self, Message};
use crate::ids::{AccountId, Blake3, ComputerId};
use crate::ledger::{Party, Route};

const BUCKETS: usize = 256;

/// The start of the hash of a tally's entry.
pub(crate) type TallyId = [u8; 8];
/// The route of each tally that is held.
pub(crate) type TallyIndex = BTreeMap<TallyId, Route>;

/// The subject of an entry. A slot holds one entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Slot {
    StewardsCard(ComputerId),
    Membership(AccountId),
    Card(Party),
    Departure(AccountId),
    Tally(Route),
    Contradiction(Party),
    Secret,
    Mandate(Fingerprint),
    /// Any ruling but the founder's on a member or the key, which have the slots above.
    Ruling(Subject, Term),
}

/// Of two entries for one slot, the one with the higher rank wins. Their hashes break a tie.
pub(super) type Rank = [u64; 4];

/// One short hash for each bucket of entries: the XOR of their hashes.
///
/// Every repair request carries one, and in a small community most buckets are empty. So it is sent
/// as one byte string, with the index and the hash of each bucket that is not. A last byte on
/// its own says that the tallies are left out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "ByteBuf", from = "ByteBuf")]
pub struct Digest {
    buckets: Vec<[u8; 16]>,
    has_tallies: bool,
}

#[derive(Debug, Clone)]
pub(super) struct EntrySet {
    slots: BTreeMap<Slot, StoredEntry>,
    digest: Digest,
    without_tallies: Digest,
    tallies: TallyIndex,
}

#[derive(Debug, Clone)]
pub(super) struct StoredEntry {
    pub entry: Entry,
    precedence: (Rank, Blake3),
    bucket: usize,
}

impl StoredEntry {
    pub fn new(slot: Slot, rank: Rank, entry: Entry) -> Self {
        let precedence = (rank, hash_of(&entry));
        Self { entry, precedence, bucket: Blake3::of(&codec::encode(&slot)).0[0].into() }
    }
}

impl EntrySet {
    pub fn new() -> Self {
        let empty = |has_tallies| Digest { buckets: vec![[0; 16]; BUCKETS], has_tallies };
        Self {
            slots: BTreeMap::new(),
            digest: empty(true),
            without_tallies: empty(false),
            tallies: TallyIndex::new(),
        }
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
        if let Slot::Tally(route) = slot {
            if let Some(old) = old {
                self.tallies.remove(&shorten(old));
            }
            self.tallies.insert(shorten(hash), route);
        }
        for hash in old.into_iter().chain([hash]) {
            for digest in [&mut self.digest, &mut self.without_tallies] {
                if digest.covers(slot) {
                    digest.buckets[bucket]
                        .iter_mut()
                        .zip(hash.0)
                        .for_each(|(sum, byte)| *sum ^= byte);
                }
            }
        }
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    pub fn digest_without_tallies(&self) -> &Digest {
        &self.without_tallies
    }

    pub fn tallies(&self) -> &TallyIndex {
        &self.tallies
    }

    /// The entries in the buckets that differ from `theirs`, or all of them, in the slots' order.
    pub fn beyond(&self, theirs: Option<&Digest>) -> Vec<(Slot, &Entry)> {
        let may_lack = |slot: Slot, bucket: usize| {
            theirs.is_none_or(|theirs| {
                let ours = if theirs.has_tallies { &self.digest } else { &self.without_tallies };
                theirs.covers(slot) && theirs.buckets[bucket] != ours.buckets[bucket]
            })
        };
        let held = self.slots.iter().filter(|(slot, held)| may_lack(**slot, held.bucket));
        held.map(|(slot, held)| (*slot, &held.entry)).collect()
    }
}

pub(crate) fn tally_id(entry: &Entry) -> TallyId {
    shorten(hash_of(entry))
}

fn hash_of(entry: &Entry) -> Blake3 {
    Blake3::of(&entry.to_frame().to_bytes())
}

fn shorten(Blake3(hash): Blake3) -> TallyId {
    std::array::from_fn(|at| hash[at])
}

impl Digest {
    /// A hash of the whole digest. Two nodes have the same one only if they hold the same entries.
    pub fn root(&self) -> Blake3 {
        Blake3::of(self.buckets.as_flattened())
    }

    fn covers(&self, slot: Slot) -> bool {
        self.has_tallies || !matches!(slot, Slot::Tally(_))
    }
}

impl From<Digest> for ByteBuf {
    fn from(Digest { buckets, has_tallies }: Digest) -> Self {
        let used = (0..=u8::MAX).zip(buckets).filter(|(_, hash)| *hash != [0; 16]);
        let bytes = used.flat_map(|(index, hash)| [index].into_iter().chain(hash));
        Self::from(Vec::from_iter(bytes.chain((!has_tallies).then_some(0))))
    }
}

impl From<ByteBuf> for Digest {
    fn from(bytes: ByteBuf) -> Self {
        let mut buckets = vec![[0; 16]; BUCKETS];
        let (used, rest) = bytes.as_chunks::<17>();
        for &[index, hash @ ..] in used {
            buckets[usize::from(index)] = hash;
        }
        Self { buckets, has_tallies: rest.is_empty() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::cbor;

    #[test]
    fn a_digest_is_sent_without_its_empty_buckets() {
        let mut digest = EntrySet::new().digest;
        digest.buckets[0] = [0xff; 16];
        digest.buckets[BUCKETS - 1] = [7; 16];
        let bytes = cbor::encode(&digest);
        assert_eq!((bytes.len(), cbor::decode(&bytes)), (2 + 2 * 17, Ok(digest)));
    }
}
