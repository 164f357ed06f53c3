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
    fn an_id_past_the_range_becomes_nobody() {
        assert_eq!(map((70, 0)).on_host((70, 5)), (1000, 200_005));
        assert_eq!(map((0, NOBODY)).on_host((65_536, 65_536)), (165_534, 100));
        let users = map((0, 0)).users;
        let found = [1000, 99_999, 100_070, 165_536].map(|host| users.in_range(host));
        assert_eq!(found, [None, None, Some(70), None]);
    }
}
