//! What the stewards decide about members, debts and the gossip key, and how their decisions merge.
//!
//! Each term has one ruling on each subject, which names the other terms' rulings that its signer
//! had seen. Those that nobody had seen were made while apart, and the more cautious one wins.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::entry_set::{Rank, Slot};
use super::roster::{Fingerprint, Roster, Term};
use super::{Membership, Secret, Version};
use crate::credits::Credits;
use crate::ids::{AccountId, CommunityId};
use crate::signed::Statement;

/// A steward's decision. A bare [`Membership`] or [`Secret`] is a ruling of the founder's term that
/// overrides nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    pub community: CommunityId,
    pub term: Term,
    /// The other terms' rulings on the subject that this one replaces.
    pub overrides: BTreeSet<Fingerprint>,
    pub decision: Decision,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Membership(Membership),
    Secret(Secret),
    Forgiveness(Forgiveness),
}

/// A steward's statement that it takes over the debt of an account.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forgiveness {
    pub account: AccountId,
    pub version: Version,
    /// All that the account has ever been forgiven, by any steward. The highest total wins.
    pub total: Credits,
    /// The most of that total which this term bears.
    pub share: Credits,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Subject {
    Member(AccountId),
    Debt(AccountId),
    Secret,
}

/// The latest ruling of each term on each subject.
#[derive(Debug, Clone, Default)]
pub(super) struct Rulings(BTreeMap<(Subject, Term), (Fingerprint, Ruling)>);

impl Statement for Ruling {
    const DOMAIN: &'static str = "pitchin/community/ruling/1";
}

impl Ruling {
    pub(super) fn of_founder(community: CommunityId, decision: Decision) -> Self {
        Self { community, term: Term::FOUNDER, overrides: BTreeSet::new(), decision }
    }

    pub(super) fn slot(&self) -> Slot {
        match (self.decision.subject(), self.term == Term::FOUNDER) {
            (Subject::Member(account), true) => Slot::Membership(account),
            (Subject::Secret, true) => Slot::Secret,
            (subject, _) => Slot::Ruling(subject, self.term),
        }
    }

    /// Orders the rulings of one term, whose computers may have been apart.
    pub(super) fn rank(&self) -> Rank {
        let Version { generation, number } = self.decision.version();
        match &self.decision {
            Decision::Membership(it) => [generation, number, it.banned.into(), !it.line.parts()],
            Decision::Secret(_) => [generation, number, 0, 0],
            Decision::Forgiveness(it) => [generation, number, it.total.parts(), 0],
        }
    }
}

impl Decision {
    pub(super) fn subject(&self) -> Subject {
        match self {
            Self::Membership(it) => Subject::Member(it.account),
            Self::Secret(_) => Subject::Secret,
            Self::Forgiveness(it) => Subject::Debt(it.account),
        }
    }

    pub(super) fn version(&self) -> Version {
        match self {
            Self::Membership(it) => it.version,
            Self::Secret(it) => it.version,
            Self::Forgiveness(it) => it.version,
        }
    }

    pub(super) fn set_version(&mut self, version: Version) {
        match self {
            Self::Membership(it) => it.version = version,
            Self::Secret(it) => it.version = version,
            Self::Forgiveness(it) => it.version = version,
        }
    }
}

impl Rulings {
    pub fn insert(&mut self, ruling: Ruling) {
        self.0.insert((ruling.decision.subject(), ruling.term), (Fingerprint::of(&ruling), ruling));
    }

    pub fn all(&self) -> impl Iterator<Item = &(Fingerprint, Ruling)> {
        self.0.values()
    }

    pub fn on(&self, subject: Subject) -> impl Iterator<Item = &(Fingerprint, Ruling)> {
        let from_first = self.0.range((subject, Term::FOUNDER)..);
        from_first.take_while(move |((it, _), _)| *it == subject).map(|(_, held)| held)
    }

    /// The membership of `account`. Among rulings that were made while apart, a ban wins, and so
    /// does the lowest line.
    pub fn membership(&self, account: AccountId, roster: &Roster) -> Option<Membership> {
        let latest = self.latest(Subject::Member(account), roster).into_iter();
        let memberships = latest.filter_map(|ruling| match &ruling.decision {
            Decision::Membership(it) => Some(it.clone()),
            _ => None,
        });
        memberships.reduce(|senior, junior| Membership {
            line: senior.line.min(junior.line),
            highest_line: senior.highest_line.max(junior.highest_line),
            admissions: senior.admissions.max(junior.admissions),
            banned: senior.banned || junior.banned,
            ..senior
        })
    }

    /// The gossip key. Among keys that were made while apart, it is the one that is withheld from
    /// the most accounts, and then the most senior steward's.
    pub fn secret(&self, roster: &Roster) -> Option<Secret> {
        let latest = self.latest(Subject::Secret, roster).into_iter();
        let secrets = latest.filter_map(|ruling| match &ruling.decision {
            Decision::Secret(it) => Some(it),
            _ => None,
        });
        secrets.min_by_key(|it| std::cmp::Reverse(it.withheld_from.len())).cloned()
    }

    /// How much of the debt of `account` each term bears. The shares fill the highest total, so a
    /// debt that two stewards forgave while apart is borne once. The higher total comes first, and
    /// then the senior, so a later forgiveness falls on its signer and changes no other share.
    pub fn shares(&self, account: AccountId, roster: &Roster) -> Vec<(Term, Credits)> {
        let stated =
            self.on(Subject::Debt(account)).filter_map(|(_, ruling)| match &ruling.decision {
                Decision::Forgiveness(it) => Some((ruling.term, it)),
                _ => None,
            });
        let mut stated: Vec<_> = stated.collect();
        stated.sort_by_key(|(term, it)| (std::cmp::Reverse(it.total), roster.rank(*term)));
        let mut left = stated.iter().map(|(_, it)| it.total).max().unwrap_or_default();
        let mut shares = Vec::new();
        for (term, forgiveness) in stated {
            let share = forgiveness.share.min(left);
            left = left - share;
            shares.push((term, share));
        }
        shares
    }

    /// The rulings on `subject` that no other overrides, the most senior first. A ruling names
    /// others by their hashes, so they cannot form a cycle, and one is always left.
    fn latest(&self, subject: Subject, roster: &Roster) -> Vec<&Ruling> {
        let stands =
            |id: &Fingerprint| self.on(subject).all(|(_, other)| !other.overrides.contains(id));
        let mut latest: Vec<_> =
            self.on(subject).filter(|(id, _)| stands(id)).map(|(_, ruling)| ruling).collect();
        latest.sort_by_key(|ruling| roster.rank(ruling.term));
        latest
    }
}
