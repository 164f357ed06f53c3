//! Who the stewards are: a function of the set of appointments and removals.
//!
//! Each appointment begins a [`Term`]. Terms form a tree under the founder's, and its pre-order is
//! their seniority. A term is ended by a senior one, or by its own resignation. If a junior could
//! remove a senior, a removed steward could answer with a removal that it claims to have signed
//! earlier, and nothing but a clock could refute that.
//!
//! A removal lists the statements of the term that stand. All others are void, whenever they were
//! signed. So the statements of a term depend only on its seniors, and one pass decides them all.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Rejection, Version};
use crate::codec;
use crate::ids::{AccountId, Blake3, CommunityId};
use crate::signed::Statement;

/// The most terms that a community can have had. They go to the appointments of the most senior
/// stewards first, so no junior can use up those that a senior needs.
pub const MAX_TERMS: usize = 256;
/// The most removals by one term that count.
const MAX_REMOVALS: usize = 2 * MAX_TERMS;

/// The start of the hash of a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint([u8; 16]);

/// One account's time as a steward, named by its appointment. A steward that is removed and
/// appointed again has a new term.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(pub(super) Fingerprint);

/// A steward's signed change to the roster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mandate {
    pub(super) community: CommunityId,
    /// Rises when another computer of the steward signs the same act again.
    pub(super) version: Version,
    pub(super) act: Act,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Act {
    pub by: Term,
    pub change: Change,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Change {
    /// Of one term's appointments, the one with the lower `number` is senior.
    Appoint { account: AccountId, number: u32 },
    /// Ends `term`, and voids its statements other than those in `keeps`.
    Remove { term: Term, keeps: BTreeSet<Fingerprint> },
}

/// The valid acts, and the terms that follow from them.
#[derive(Debug, Clone)]
pub(super) struct Roster {
    founder: AccountId,
    acts: BTreeMap<Fingerprint, Act>,
    /// The most senior first.
    offices: Vec<Office>,
}

/// The holder and the state of one term.
#[derive(Debug, Clone)]
pub(super) struct Office {
    pub term: Term,
    pub account: AccountId,
    /// Set once the term has ended: its statements that stand.
    keeps: Option<BTreeSet<Fingerprint>>,
    /// Its valid acts, other than its resignation.
    pub acts: Vec<Fingerprint>,
    pub resignation: Option<Fingerprint>,
}

impl Statement for Mandate {
    const DOMAIN: &'static str = "pitchin/community/mandate/1";
}

impl Fingerprint {
    pub(super) fn of(statement: &impl Serialize) -> Self {
        let Blake3(hash) = Blake3::of(&codec::encode(statement));
        Self(std::array::from_fn(|at| hash[at]))
    }
}

impl Term {
    /// The founder's first term, which the charter begins.
    pub const FOUNDER: Self = Self(Fingerprint([0; 16]));
}

impl Act {
    pub fn is_resignation(&self) -> bool {
        matches!(self.change, Change::Remove { term, .. } if term == self.by)
    }
}

impl Office {
    pub fn is_open(&self) -> bool {
        self.keeps.is_none()
    }

    /// Whether this statement of the term stands.
    pub fn allows(&self, statement: Fingerprint) -> bool {
        self.keeps.as_ref().is_none_or(|keeps| keeps.contains(&statement))
    }
}

impl Roster {
    pub fn new(founder: AccountId) -> Self {
        let mut roster = Self { founder, acts: BTreeMap::new(), offices: Vec::new() };
        roster.settle();
        roster
    }

    /// Every term, the most senior first.
    pub fn offices(&self) -> &[Office] {
        &self.offices
    }

    pub fn office(&self, term: Term) -> Option<&Office> {
        self.offices.iter().find(|office| office.term == term)
    }

    /// The terms that `account` holds now, the most senior first.
    pub fn terms_of(&self, account: AccountId) -> impl Iterator<Item = Term> {
        let held = self.offices.iter().filter(move |it| it.account == account && it.is_open());
        held.map(|office| office.term)
    }

    /// The terms that `account` has ended itself, the most senior first.
    pub fn resigned_by(&self, account: AccountId) -> impl Iterator<Item = Term> {
        let own = self.offices.iter().filter(move |it| it.account == account);
        own.filter(|office| office.resignation.is_some()).map(|office| office.term)
    }

    /// Whether `account` is a steward now.
    pub fn has(&self, account: AccountId) -> bool {
        self.terms_of(account).next().is_some()
    }

    /// The place of `term` in the order of seniority. An unknown term comes last.
    pub fn rank(&self, term: Term) -> usize {
        self.offices.iter().take_while(|office| office.term != term).count()
    }

    /// Whether each act of `earlier` is still valid here.
    pub fn includes(&self, earlier: &Self) -> bool {
        earlier.acts.keys().all(|id| self.acts.contains_key(id))
    }

    /// The number for the next appointment by `term`.
    pub fn next_number(&self, term: Term) -> u32 {
        let numbers = self.acts.values().filter_map(|act| match act.change {
            Change::Appoint { number, .. } if act.by == term => Some(number.saturating_add(1)),
            _ => None,
        });
        numbers.max().unwrap_or(0)
    }

    /// The roster with `act` added, and without the acts that it voids.
    pub fn with(&self, act: &Act) -> Result<Self, Rejection> {
        let (id, office) = (Fingerprint::of(act), self.office(act.by).ok_or(Rejection::Unfounded)?);
        if self.acts.contains_key(&id) {
            return Ok(self.clone());
        }
        // The one rule that depends on arrival. Nobody is senior to a founder who has handed over,
        // so nothing else could tell its resignation from a second one that rewrites the past.
        // For any other term, a senior's removal replaces whichever resignation a node holds.
        if act.is_resignation() && office.resignation.is_some() {
            return Err(Rejection::Unfounded);
        }
        let mut roster = self.clone();
        roster.acts.insert(id, act.clone());
        roster.settle();
        if roster.acts.contains_key(&id) { Ok(roster) } else { Err(Rejection::Unfounded) }
    }

    /// Works out the terms, and drops the void acts. If stewards who were apart have all resigned,
    /// the resignation of the most junior one is void.
    fn settle(&mut self) {
        self.offices = self.walk();
        while !self.offices.iter().any(Office::is_open)
            && let Some(last) = self.offices.iter().rev().find_map(|office| office.resignation)
        {
            self.acts.remove(&last);
            self.offices = self.walk();
        }
        let valid = self.offices.iter().flat_map(|it| it.acts.iter().chain(&it.resignation));
        let valid: BTreeSet<_> = valid.copied().collect();
        self.acts.retain(|id, _| valid.contains(id));
    }

    fn walk(&self) -> Vec<Office> {
        let mut offices: Vec<Office> = Vec::new();
        // Where several seniors remove one term, what any of them saw stands.
        let mut removed: BTreeMap<Term, BTreeSet<Fingerprint>> = BTreeMap::new();
        let mut pending = vec![(Term::FOUNDER, self.founder)];
        let mut terms_left = MAX_TERMS - 1;
        while let Some((term, account)) = pending.pop() {
            let keeps = removed.remove(&term);
            let mut office = Office { term, account, keeps, acts: Vec::new(), resignation: None };
            let own = || self.acts.iter().filter(move |(_, act)| act.by == term);
            if office.is_open()
                && let Some((id, act)) = own().find(|(_, act)| act.is_resignation())
                && let Change::Remove { keeps, .. } = &act.change
            {
                office.keeps = Some(keeps.clone());
                office.resignation = Some(*id);
            }
            let mut appointed = BTreeSet::new();
            for (&id, act) in own() {
                if act.is_resignation() || !office.allows(id) {
                    continue;
                }
                match &act.change {
                    Change::Appoint { account, number } => {
                        appointed.insert((*number, Term(id), *account));
                    }
                    Change::Remove { term, keeps } => {
                        let is_senior = offices.iter().any(|it| it.term == *term);
                        if !is_senior && office.acts.len() < MAX_REMOVALS {
                            removed.entry(*term).or_default().extend(keeps.iter().copied());
                            office.acts.push(id);
                        }
                    }
                }
            }
            let appointed: Vec<_> = appointed.into_iter().take(terms_left).collect();
            terms_left -= appointed.len();
            office.acts.extend(appointed.iter().map(|(_, term, _)| term.0));
            pending.extend(appointed.into_iter().rev().map(|(_, term, account)| (term, account)));
            offices.push(office);
        }
        offices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn appoint(by: Term, number: u32) -> Act {
        Act { by, change: Change::Appoint { account: AccountId([1; 32]), number } }
    }

    #[test]
    fn the_last_term_goes_to_the_senior_in_either_order() {
        let first = appoint(Term::FOUNDER, 0);
        let junior = Term(Fingerprint::of(&first));
        let mut roster = Roster::new(AccountId([0; 32])).with(&first).unwrap();
        let flood = (0..).map(|number| appoint(junior, number)).take(MAX_TERMS - 3);
        roster.acts.extend(flood.map(|act| (Fingerprint::of(&act), act)));
        roster.settle();

        let (seniors, juniors) = (appoint(Term::FOUNDER, 1), appoint(junior, 1000));
        let senior_first = roster.with(&seniors).unwrap();
        assert!(senior_first.with(&juniors).is_err());
        let junior_first = roster.with(&juniors).unwrap().with(&seniors).unwrap();
        assert_eq!(junior_first.acts, senior_first.acts);
        assert_eq!(junior_first.offices().len(), MAX_TERMS);
    }
}
