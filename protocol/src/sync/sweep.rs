//! Finds the tallies that the [relay](super::tallies) has missed, however busy the community is.
//!
//! Tally ids form a tree with one level for each hex digit. In each round a node sends one peer the
//! hashes of the branches of one of the 16 slices at the top. The two then take turns to split the
//! branches that differ, until the peer holds so few ids in one that it offers them. The peer
//! sweeps the same branches in return, so a tally that only one node holds gets out in one pass.
//!
//! Tallies that are still on their way differ too. But each difference costs only one path down
//! the tree, and only a sixteenth of them are in the slice.

use serde_bytes::ByteBuf;

use crate::community::wire::Comparison;
use crate::community::{TallyId, TallyIndex};
use crate::ids::CommunityId;

/// How many branches a range has. There are as many slices.
pub(super) const BRANCHES: usize = 16;
/// A branch with up to this many ids is offered, and not split.
const FEW: usize = 16;
/// The most ranges in a message. Any more wait for the next sweep of their slice.
const MAX_RANGES: usize = 256;
const HASH_BYTES: usize = 4;
const RANGE_BYTES: usize = size_of::<TallyId>() + BRANCHES * HASH_BYTES;
/// How many hex digits an id has.
const DIGITS: u8 = 16;

/// The ids that begin with the `digits` hex digits of `prefix`.
#[derive(Clone, Copy)]
struct Range {
    prefix: u64,
    digits: u8,
}

impl Range {
    fn branches(self) -> impl Iterator<Item = Self> {
        let digits = self.digits + 1;
        (0..BRANCHES as u64).map(move |digit| Self { prefix: (self.prefix << 4) | digit, digits })
    }

    fn ids(self, index: &TallyIndex) -> impl Iterator<Item = TallyId> {
        let free_bits = 4 * (DIGITS - self.digits);
        let first = self.prefix << free_bits;
        let last = first | ((1 << free_bits) - 1);
        index.range(first.to_be_bytes()..=last.to_be_bytes()).map(|(id, _)| *id)
    }

    fn hash(self, index: &TallyIndex, salt: u32) -> [u8; HASH_BYTES] {
        let bytes: Vec<u8> =
            salt.to_be_bytes().into_iter().chain(self.ids(index).flatten()).collect();
        let hash = blake3::hash(&bytes);
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

/// The comparison that begins the sweep of a slice.
pub(super) fn begin(
    index: &TallyIndex,
    community: CommunityId,
    slice: usize,
    salt: u32,
) -> Option<Comparison> {
    describe(index, community, salt, &[Range { prefix: (slice % BRANCHES) as u64, digits: 1 }])
}

/// The peer's turn: the ids that it offers, and the larger branches that differ.
pub(super) fn answer(
    index: &TallyIndex,
    theirs: &Comparison,
) -> (Vec<TallyId>, Option<Comparison>) {
    let (small, large): (Vec<_>, Vec<_>) =
        differences(index, theirs).into_iter().partition(|it| it.ids(index).nth(FEW).is_none());
    let ids = small.into_iter().flat_map(|range| range.ids(index)).collect();
    (ids, describe(index, theirs.community, theirs.salt, &large))
}

/// The sweeping node's turn: the branches that differ.
pub(super) fn narrow(index: &TallyIndex, theirs: &Comparison) -> Option<Comparison> {
    describe(index, theirs.community, theirs.salt, &differences(index, theirs))
}

/// The peer's sweep in return, if `theirs` begins one. It starts a level lower, so it causes no
/// third.
pub(super) fn reverse(index: &TallyIndex, theirs: &Comparison) -> Option<Comparison> {
    if theirs.digits == 1 { narrow(index, theirs) } else { None }
}

fn describe(
    index: &TallyIndex,
    community: CommunityId,
    salt: u32,
    ranges: &[Range],
) -> Option<Comparison> {
    let digits = ranges.first().map(|range| range.digits).filter(|digits| *digits < DIGITS)?;
    let mut bytes = Vec::new();
    for range in ranges.iter().take(MAX_RANGES) {
        bytes.extend(range.prefix.to_be_bytes());
        bytes.extend(range.branches().flat_map(|branch| branch.hash(index, salt)));
    }
    Some(Comparison { community, salt, digits, ranges: ByteBuf::from(bytes) })
}

/// The branches whose hashes are not those in `theirs`. Its ranges must ascend, so that no message
/// costs more than one pass over the ids.
fn differences(index: &TallyIndex, theirs: &Comparison) -> Vec<Range> {
    let (digits, mut found, mut last) = (theirs.digits, Vec::new(), None);
    if !(1..DIGITS).contains(&digits) {
        return found;
    }
    for bytes in theirs.ranges.as_chunks::<RANGE_BYTES>().0.iter().take(MAX_RANGES) {
        let prefix = u64::from_be_bytes(std::array::from_fn(|at| bytes[at]));
        if prefix >> (4 * digits) != 0 || last >= Some(prefix) {
            break;
        }
        last = Some(prefix);
        let hashes = bytes[size_of::<TallyId>()..].as_chunks::<HASH_BYTES>().0;
        let branches = Range { prefix, digits }.branches().zip(hashes);
        let differing = branches.filter(|(branch, hash)| branch.hash(index, theirs.salt) != **hash);
        found.extend(differing.map(|(branch, _)| branch));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::signer;
    use crate::ledger::Route;

    const ID: CommunityId = CommunityId([1; 32]);

    fn index(numbers: std::ops::Range<u64>) -> TallyIndex {
        let route = Route::first_of(signer(0).party());
        numbers.map(|it| (it.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes(), route)).collect()
    }

    /// Sweeps each slice once, and returns the bytes of the ranges and ids that were sent.
    fn sweep(mine: &mut TallyIndex, theirs: &TallyIndex) -> usize {
        let mut bytes = 0;
        for slice in 0..BRANCHES {
            let mut next = begin(mine, ID, slice, 7);
            while let Some(sent) = next {
                let (ids, reply) = answer(theirs, &sent);
                bytes += sent.ranges.len() + ids.as_flattened().len();
                bytes += reply.as_ref().map_or(0, |it| it.ranges.len());
                mine.extend(ids.into_iter().map(|id| (id, theirs[&id])));
                next = reply.and_then(|reply| narrow(mine, &reply));
            }
        }
        bytes
    }

    #[test]
    fn each_difference_is_found_for_the_cost_of_one_path() {
        let (mut mine, theirs) = (index(0..100_000), index(100..100_100));
        let bytes = sweep(&mut mine, &theirs);
        assert_eq!(mine.len(), 100_100);
        assert!(bytes < 200 * (3 * RANGE_BYTES + FEW * size_of::<TallyId>()), "{bytes}");
    }

    #[test]
    fn a_node_with_nothing_gets_everything_and_then_only_compares() {
        let (mut mine, theirs) = (TallyIndex::new(), index(0..10_000));
        sweep(&mut mine, &theirs);
        assert!(mine == theirs);
        assert_eq!(sweep(&mut mine, &theirs), BRANCHES * RANGE_BYTES);
    }

    #[test]
    fn a_tally_that_only_the_sweeping_node_holds_is_offered_in_return() {
        let (mine, theirs) = (index(0..1001), index(0..1000));
        let begun = (0..BRANCHES).filter_map(|slice| begin(&mine, ID, slice, 7));
        let returned: Vec<_> = begun.filter_map(|it| reverse(&theirs, &it)).collect();
        assert_eq!(returned.len(), 1);
        let (offered, _) = answer(&mine, &returned[0]);
        assert!(offered.iter().any(|id| !theirs.contains_key(id)));
        assert!(reverse(&mine, &returned[0]).is_none());
    }

    #[test]
    fn repeated_and_impossible_ranges_are_ignored() {
        let (held, sound) = (index(0..1000), begin(&TallyIndex::new(), ID, 3, 7).unwrap());
        let with = |bytes| Comparison { ranges: ByteBuf::from(bytes), ..sound.clone() };
        assert_eq!(differences(&held, &with(sound.ranges.repeat(2))).len(), BRANCHES);
        assert!(differences(&held, &with(vec![0xff; RANGE_BYTES])).is_empty());
        for digits in [0, DIGITS, u8::MAX] {
            assert!(differences(&held, &Comparison { digits, ..sound.clone() }).is_empty());
        }
    }
}
