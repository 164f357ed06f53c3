//! Each member's role, and the facts that limit one.
//!
//! A role only ever falls. It is the most limited one that any accepted fact gives the computer, so
//! it does not depend on the order in which the facts came.

use super::facts::{Removal, WithRole};
use super::{ChangeError, Facts, Keyring};
use crate::ids::ComputerId;
use crate::role::Role;
use crate::signed::SecretKey;

impl Keyring {
    /// The role of `computer`, if it is a member.
    pub fn role_of(&self, computer: ComputerId) -> Option<Role> {
        self.has(computer).then(|| self.limited.get(&computer).copied().unwrap_or_default())
    }

    /// Whether `computer` acts for the account now.
    pub fn is_full(&self, computer: ComputerId) -> bool {
        self.role_of(computer) == Some(Role::Full)
    }

    /// Whether `computer` has ever acted for the account. No other's signature counts for anything.
    pub fn was_full(&self, computer: ComputerId) -> bool {
        let mut certificates = self.certificates.values();
        computer == self.generation.founder
            || certificates.any(|it| it.fact.computer == computer && it.role == Role::Full)
    }

    /// Gives another member a more limited role. Those that it is known to have added stay.
    pub fn lower(
        &mut self,
        key: &SecretKey,
        computer: ComputerId,
        role: Role,
    ) -> Result<(), ChangeError> {
        self.check_change(key, computer)?;
        match self.role_of(computer) {
            Some(held) if held == role => return Ok(()),
            Some(held) if held > role => return Err(ChangeError::Raise),
            _ if computer.0 == key.public() => return Err(ChangeError::OwnRole),
            _ => {}
        }
        let keeps = self.added_by(computer).collect();
        let fact = Removal { generation: self.generation_id(), computer, keeps };
        let lowering = WithRole { fact, role };
        let signed = key.sign(&lowering).cast();
        self.check_removal_room(&signed)?;
        self.lowerings.insert(signed, lowering);
        self.count_members();
        Ok(())
    }

    /// The part of `facts` that the present full members have signed.
    pub(super) fn signed_by_full_members(&self, facts: &Facts) -> Facts {
        let (mut part, is_full) = (facts.clone(), |signer| self.is_full(ComputerId(signer)));
        part.certificates.retain(|fact| is_full(fact.signer()));
        part.removals.retain(|fact| is_full(fact.signer()));
        part.renamings.retain(|fact| is_full(fact.signer()));
        part
    }

    pub(super) fn count_roles(&mut self) {
        let certified = self.certificates.values().map(|it| (it.fact.computer, it.role));
        let lowered = self.lowerings.values().map(|it| (it.fact.computer, it.role));
        self.limited.clear();
        for (computer, role) in certified.chain(lowered).filter(|(_, role)| *role != Role::Full) {
            let lowest = self.limited.entry(computer).or_default();
            *lowest = role.max(*lowest);
        }
    }
}
