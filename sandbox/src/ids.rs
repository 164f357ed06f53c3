//! How a job's users and groups map to the host's, where the node has a range of ids.
//!
//! The user that a job starts as is always the host's [`Owner`], as it is without a range. So the
//! job's inputs, mounts and caches need no change of owner. Every other id lies in the range.

use serde::{Deserialize, Serialize};

use crate::owner::Owner;

/// The id of `nobody` and `nogroup`, which stands in for one that a range is too short for.
const NOBODY: u32 = 65_534;

/// Host ids that belong to no account, and that this node may give to its jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdRange {
    pub first_uid: u32,
    pub first_gid: u32,
    pub count: u32,
}

/// The users and the groups of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdMap {
    pub users: Ids,
    pub groups: Ids,
}

/// The users, or the groups, of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ids {
    /// The id that the job starts with, which can be any number.
    pub own: u32,
    /// The host's id for `own`.
    pub owner: u32,
    /// The host's id for 0, unless that is `own`.
    pub first: u32,
    /// The job also has every id below this.
    pub count: u32,
}

impl IdMap {
    /// The map for a job that starts with this `uid` and `gid`.
    pub fn new((uid, gid): (u32, u32), owner: Owner, range: IdRange) -> Self {
        let IdRange { first_uid, first_gid, count } = range;
        Self {
            users: Ids { own: uid, owner: owner.uid, first: first_uid, count },
            groups: Ids { own: gid, owner: owner.gid, first: first_gid, count },
        }
    }

    pub fn on_host(&self, (uid, gid): (u32, u32)) -> (u32, u32) {
        (self.users.on_host(uid), self.groups.on_host(gid))
    }

    /// The contents of `uid_map` and `gid_map` for the job's own user namespace.
    pub fn job_maps(&self) -> [String; 2] {
        [self.users, self.groups].map(|Ids { own, owner, first, count }| {
            let after = own.saturating_add(1).min(count);
            lines([
                (0, first, own.min(count)),
                (own, owner, 1),
                (after, first + after, count - after),
            ])
        })
    }

    /// The same for a namespace around the job's, in which these ids keep the host's numbers.
    pub fn identity_maps(&self) -> [String; 2] {
        [self.users, self.groups].map(|Ids { owner, first, count, .. }| {
            lines([(owner, owner, 1), (first, first, count)])
        })
    }
}

impl Ids {
    pub fn has(&self, id: u32) -> bool {
        id == self.own || id < self.count
    }

    pub fn on_host(&self, id: u32) -> u32 {
        match id {
            _ if id == self.own => self.owner,
            _ if id < self.count => self.first + id,
            _ => self.on_host(NOBODY),
        }
    }

    /// The job's number for the host's id `host`, if that lies in the range.
    pub fn in_range(&self, host: u32) -> Option<u32> {
        host.checked_sub(self.first).filter(|id| *id < self.count)
    }
}

/// A map of all the ids that a process with the map `held` has, in which the two of `pair` trade
/// places and the others keep their numbers.
pub(crate) fn swapping(held: &str, pair: [u32; 2]) -> String {
    let [low, high] = [pair[0].min(pair[1]), pair[0].max(pair[1])];
    let mut extents = Vec::new();
    for line in held.lines() {
        let numbers: Vec<u32> = line.split_whitespace().flat_map(str::parse).collect();
        let [mut first, _, count] = numbers[..] else { continue };
        let end = first.saturating_add(count);
        for (id, other) in [(low, high), (high, low)] {
            if (first..end).contains(&id) {
                extents.extend([(first, first, id - first), (id, other, 1)]);
                first = id + 1;
            }
        }
        extents.push((first, first, end - first));
    }
    lines(extents)
}

/// Each line is the first id inside, the first id outside, and a count.
fn lines(extents: impl IntoIterator<Item = (u32, u32, u32)>) -> String {
    let extents = extents.into_iter().filter(|(.., count)| *count > 0);
    extents.map(|(inside, outside, count)| format!("{inside} {outside} {count}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(user: (u32, u32)) -> IdMap {
        let range = IdRange { first_uid: 100_000, first_gid: 200_000, count: 65_536 };
        IdMap::new(user, Owner { uid: 1000, gid: 100 }, range)
    }

    #[test]
    fn the_starting_user_is_the_owner_and_all_others_lie_in_the_range() {
        let [users, groups] = map((0, 70)).job_maps();
        assert_eq!(users, "0 1000 1\n1 100001 65535\n");
        assert_eq!(groups, "0 200000 70\n70 100 1\n71 200071 65465\n");
        let [users, groups] = map((u32::MAX - 1, 65_535)).job_maps();
        assert_eq!(users, "0 100000 65536\n4294967294 1000 1\n");
        assert_eq!(groups, "0 200000 65535\n65535 100 1\n");
    }

    #[test]
    fn two_ids_trade_places_among_those_that_are_held() {
        let all = "0 0 4294967295\n";
        assert_eq!(swapping(all, [9, 0]), "0 9 1\n1 1 8\n9 0 1\n10 10 4294967285\n");
        assert_eq!(swapping("0 1000 1\n1 100000 9\n", [0, 9]), "0 9 1\n1 1 8\n9 0 1\n");
        assert_eq!(swapping("0 0 10\n", [4, 4]), "0 0 4\n4 4 1\n5 5 5\n");
    }

    #[test]
    fn an_id_past_the_range_becomes_nobody() {
        assert_eq!(map((70, 0)).on_host((70, 5)), (1000, 200_005));
        assert_eq!(map((0, NOBODY)).on_host((65_536, 65_536)), (165_534, 100));
        let users = map((0, 0)).users;
        let found = [1000, 99_999, 100_070, 165_536].map(|host| users.in_range(host));
        assert_eq!(found, [None, None, Some(70), None]);
    }
}
