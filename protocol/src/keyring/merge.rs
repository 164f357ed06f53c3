//! Merges facts from other computers, and builds the proofs of membership and removal.

use std::collections::BTreeSet;

use super::facts::{Certificate, Generation, Removal, WithRole};
use super::{ComputerState, Facts, Keyring, MAX_CERTIFICATES};
use crate::ids::ComputerId;
use crate::signed::{Signed, VerifyError};

impl Keyring {
    /// The keyring in `facts` from a trusted source: the disk, or the computer that this one joins.
    pub fn from_facts(facts: &Facts) -> Result<Self, VerifyError> {
        let mut keyring = Self::starting(facts.generation.clone(), facts.generation.verify()?);
        keyring.take_certificates(&facts.certificates);
        keyring.take_changes(facts);
        Ok(keyring)
    }

    /// Merges the acceptable part of `facts`, which the computer `from` has sent.
    ///
    /// A newer generation is accepted from anybody, because the phrase signed it. The rest is
    /// accepted only if `from` is a member, counting its new certificates and every removal known
    /// here. A limited member is not trusted to have checked anything, so only what a present full
    /// member has signed is accepted from it.
    pub fn merge(&mut self, from: ComputerId, facts: &Facts) {
        if let Some(newer) = self.generation_in(facts).filter(|other| *other > self.generation) {
            *self = Self::starting(facts.generation.clone(), newer);
        }
        if facts.generation != self.root {
            return;
        }
        let mut merged = self.clone();
        merged.take_certificates(&facts.certificates);
        if merged.is_full(from) {
            merged.take_changes(facts);
            *self = merged;
        } else if merged.has(from) {
            let facts = merged.signed_by_full_members(facts);
            self.take_certificates(&facts.certificates);
            self.take_changes(&facts);
        }
    }

    /// The keyring of `joiner` after `issuer` has sent it `facts`, if both are members of it.
    /// Within one account the old facts are kept, so a removed issuer cannot undo its removal.
    pub fn joined(&self, joiner: ComputerId, issuer: ComputerId, facts: &Facts) -> Option<Self> {
        let mut keyring = self.clone();
        if facts.generation.signer() == self.root.signer() {
            keyring.merge(issuer, facts);
        } else {
            keyring = Self::from_facts(facts).ok()?;
        }
        (keyring.has(joiner) && keyring.is_full(issuer)).then_some(keyring)
    }

    /// The fewest facts that prove to `computer`, which has presented `facts`, that it was removed.
    /// Returns `None` for a computer that was never a member.
    pub fn notice(&self, computer: ComputerId, facts: &Facts) -> Option<Facts> {
        let mut notice = Self::starting(self.root.clone(), self.generation.clone()).facts();
        if self.generation_in(facts)? < self.generation {
            return Some(notice);
        }
        // It may have been added by a removed computer, with a certificate that was never accepted
        // here.
        let mut its_view = self.clone();
        its_view.take_certificates(&facts.certificates);
        if its_view.state_of(computer) != ComputerState::Removed {
            return None;
        }
        let line = its_view.with_sponsors(BTreeSet::from([computer]));
        let removals = self.revocations().filter(|(_, removal)| line.contains(&removal.computer));
        notice.removals = removals.map(|(fact, _)| fact.clone()).collect();
        let signers = notice.removals.iter().map(|fact| ComputerId(fact.signer())).collect();
        let signers = self.with_sponsors(signers);
        let chains =
            self.certificates.iter().filter(|(_, added)| signers.contains(&added.fact.computer));
        notice.certificates = chains.map(|(fact, _)| fact.clone()).collect();
        Some(notice)
    }

    /// The fewest facts that prove that `computer` was once added to this account.
    pub fn lineage(&self, computer: ComputerId) -> Facts {
        let mut lineage = Self::starting(self.root.clone(), self.generation.clone()).facts();
        let line = self.with_sponsors(BTreeSet::from([computer]));
        let chain =
            self.certificates.iter().filter(|(_, added)| line.contains(&added.fact.computer));
        lineage.certificates = chain.map(|(fact, _)| fact.clone()).collect();
        lineage
    }

    /// The generation of `facts`, if this account's phrase signed it.
    fn generation_in(&self, facts: &Facts) -> Option<Generation> {
        (facts.generation.signer() == self.root.signer()).then(|| facts.generation.verify().ok())?
    }

    /// `computers`, those that added them, and so on up to the founder.
    fn with_sponsors(&self, mut computers: BTreeSet<ComputerId>) -> BTreeSet<ComputerId> {
        let mut unvisited: Vec<_> = computers.iter().copied().collect();
        while let Some(computer) = unvisited.pop() {
            let its = self.certificates.iter().filter(|(_, added)| added.fact.computer == computer);
            let sponsors = its.map(|(fact, _)| ComputerId(fact.signer()));
            unvisited.extend(sponsors.filter(|&sponsor| computers.insert(sponsor)));
        }
        computers
    }

    /// Accepts each certificate that has a chain to the founder, up to the limit.
    fn take_certificates(&mut self, offered: &[Signed<Certificate>]) {
        let generation = self.generation_id();
        let mut waiting: Vec<_> = offered.iter().take(MAX_CERTIFICATES).collect();
        waiting.retain(|fact| !self.certificates.contains_key(fact));
        while let Some(next) = waiting.iter().position(|fact| self.knows_signer(fact.signer())) {
            let fact = waiting.swap_remove(next);
            if let Some(added) = WithRole::<Certificate>::verify(fact)
                .filter(|added| added.fact.generation == generation)
                && self.keep_certificate(fact.clone(), added).is_err()
            {
                break;
            }
        }
        self.count_members();
    }

    /// Accepts removals, lowerings and renamings, even if their signer has been removed since. The
    /// member that sent them has accepted them, and all members must converge on the same set.
    fn take_changes(&mut self, facts: &Facts) {
        let generation = self.generation_id();
        for fact in &facts.removals {
            let is_held = self.removals.contains_key(fact) || self.lowerings.contains_key(fact);
            if is_held || !self.knows_signer(fact.signer()) {
                continue;
            }
            if self.check_removal_room(fact).is_err() {
                break;
            }
            if let Some(removal) = fact.verify().ok().filter(|it| it.generation == generation) {
                self.removals.insert(fact.clone(), removal);
            } else if let Ok(lowering) = fact.clone().cast::<WithRole<Removal>>().verify()
                && lowering.fact.generation == generation
            {
                self.lowerings.insert(fact.clone(), lowering);
            }
        }
        for fact in &facts.renamings {
            if self.renamings.values().all(|(_, held)| held != fact)
                && self.knows_signer(fact.signer())
                && let Some(renaming) = fact.verify().ok().filter(|it| it.generation == generation)
                && self.ever_added(renaming.computer)
            {
                self.keep_renaming(fact.clone(), renaming);
            }
        }
        self.count_members();
    }

    fn knows_signer(&self, signer: [u8; 32]) -> bool {
        self.was_full(ComputerId(signer))
    }
}
