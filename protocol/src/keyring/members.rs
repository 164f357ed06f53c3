//! Derives a keyring's members and their names from its facts.

use std::collections::{BTreeMap, BTreeSet};

use super::{ComputerState, Keyring, Name};
use crate::ids::ComputerId;

impl Keyring {
    /// The members, with unique names. Every computer with the same facts derives the same map.
    pub fn members(&self) -> &BTreeMap<ComputerId, Name> {
        &self.members
    }

    /// The first computer of this generation, which has seen the phrase.
    pub fn founder(&self) -> ComputerId {
        self.generation.founder
    }

    pub fn has(&self, computer: ComputerId) -> bool {
        self.members.contains_key(&computer)
    }

    pub fn state_of(&self, computer: ComputerId) -> ComputerState {
        if self.has(computer) {
            ComputerState::Member
        } else if self.ever_added(computer) {
            ComputerState::Removed
        } else {
            ComputerState::Unknown
        }
    }

    /// Whether `me` would lose something by moving to another account: its own peers, or an account
    /// that was once recovered.
    ///
    /// That also applies to a removed computer while it holds the phrase, since the phrase can undo
    /// a thief's removal.
    pub fn is_worth_keeping(&self, me: ComputerId, holds_phrase: bool) -> bool {
        let has_others = self.members.keys().any(|&member| member != me);
        (self.has(me) || holds_phrase) && (has_others || self.generation() > 0)
    }

    /// The member whose name matches `name`.
    pub fn find(&self, name: &str) -> Option<ComputerId> {
        self.members.iter().find(|(_, known)| known.matches(name)).map(|(&id, _)| id)
    }

    /// `name`, with a number appended if a member other than `computer` has it.
    pub fn free_name(&self, computer: ComputerId, name: &Name) -> Name {
        name.apart_from(
            self.members.iter().filter(|(id, _)| **id != computer).map(|(_, name)| name),
        )
    }

    /// The computers that `signer` added, whether or not they are still members.
    pub fn added_by(&self, signer: ComputerId) -> impl Iterator<Item = ComputerId> {
        let signed = self.certificates.iter().filter(move |(fact, _)| fact.signer() == signer.0);
        signed.map(|(_, certificate)| certificate.fact.computer)
    }

    pub(super) fn ever_added(&self, computer: ComputerId) -> bool {
        computer == self.generation.founder
            || self.certificates.values().any(|certificate| certificate.fact.computer == computer)
    }

    pub(super) fn count_members(&mut self) {
        self.count_roles();
        let removed: BTreeSet<_> = self.removals.values().map(|removal| removal.computer).collect();
        let mut wishes = self.certified();
        wishes.retain(|(computer, _)| !removed.contains(computer));
        for (computer, name) in &mut wishes {
            if let Some((renaming, _)) = self.renamings.get(computer) {
                name.clone_from(&renaming.name);
            }
        }
        // Computers that were out of touch can have assigned one name twice. The later one gets a
        // number that does not clash with any other computer's name.
        self.members.clear();
        for (computer, wish) in &wishes {
            let name = if self.find(wish.as_str()).is_some() {
                wish.apart_from(self.members.values().chain(wishes.iter().map(|(_, name)| name)))
            } else {
                wish.clone()
            };
            self.members.insert(*computer, name);
        }
    }

    /// The computers with a valid chain of certificates, in breadth-first order from the founder.
    fn certified(&self) -> Vec<(ComputerId, Name)> {
        let mut certified = vec![(self.generation.founder, self.generation.name.clone())];
        let mut next = 0;
        while let Some(&(signer, _)) = certified.get(next) {
            next += 1;
            for (_, added) in self.certificates.iter().filter(|(fact, _)| fact.signer() == signer.0)
            {
                let added = &added.fact;
                let mut removals = self.revocations().filter(|(_, fact)| fact.computer == signer);
                if removals.all(|(_, removal)| removal.keeps.contains(&added.computer))
                    && certified.iter().all(|(known, _)| *known != added.computer)
                {
                    certified.push((added.computer, added.name.clone()));
                }
            }
        }
        certified
    }
}
