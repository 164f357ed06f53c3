//! Which computers belong to an account.
//!
//! A keyring is a grow-only set of signed facts. Membership depends on that set alone, never on a
//! clock or on the order in which the facts arrived. Only the acceptance of a fact depends on
//! timing, because a computer that is known to be removed is ignored.

mod facts;
mod instance;
mod members;
mod merge;
mod name;
mod phrase;
mod placements;
mod roles;
#[cfg(test)]
mod tests;
pub mod wire;

use std::collections::BTreeMap;

pub use facts::Facts;
use facts::{Certificate, Generation, Removal, Renaming, WithRole};
pub use instance::{Instance, Refusals};
pub use name::{Name, NameError};
pub use phrase::{Phrase, PhraseError};
pub use placements::Placements;

use crate::codec;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{AccountId, Blake3, ComputerId};
use crate::role::Role;
use crate::signed::{SecretKey, Signed};

/// The most computers that one generation can add, those since removed included.
pub const MAX_CERTIFICATES: usize = 256;

/// The size limit of one generation's removals and lowerings.
const MAX_REMOVAL_BYTES: usize = 96 << 10;

/// The verified facts of one account's newest known generation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keyring {
    root: Signed<Generation>,
    generation: Generation,
    certificates: BTreeMap<Signed<Certificate>, WithRole<Certificate>>,
    removals: BTreeMap<Signed<Removal>, Removal>,
    lowerings: BTreeMap<Signed<Removal>, WithRole<Removal>>,
    renamings: BTreeMap<ComputerId, (Renaming, Signed<Renaming>)>,
    // The rest is derived from the facts.
    members: BTreeMap<ComputerId, Name>,
    /// The roles other than `full`.
    limited: BTreeMap<ComputerId, Role>,
}

/// A computer's status in a keyring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ComputerState {
    Member,
    /// It was removed, directly or along with the computer that added it. Its key can never rejoin.
    Removed,
    /// This generation never added it.
    Unknown,
}

/// Why a keyring cannot be changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The signer is no member.
    #[error("this computer is no longer in its keyring")]
    Outside,
    /// The computer to add was removed, or the one to change is no member.
    #[error("that computer is no longer in the keyring")]
    Gone,
    /// A computer tried to remove itself.
    #[error("a computer cannot remove itself")]
    Oneself,
    /// The signer has this limited role.
    #[error("this computer has the role `{0}`, so it cannot act for the account")]
    Limited(Role),
    #[error("a computer cannot lower its own role")]
    OwnRole,
    #[error("a role can only be lowered")]
    Raise,
    /// Another member has the name.
    #[error("another computer is already called {0}")]
    NameTaken(Name),
    /// A bound was reached.
    #[error("the keyring holds all the changes that it can")]
    Full,
}

impl Advice for ChangeError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Outside => hint![
                "run ",
                Action::Pair,
                " on one that is and ",
                Action::Join,
                " here, or ",
                Action::RecoverKeyring,
                " if you did not remove it"
            ],
            Self::Oneself | Self::OwnRole => hint!["run this on another computer of the keyring"],
            Self::Limited(_) => hint!["run this on a computer that has the role `full`"],
            Self::Raise => hint!["remove that computer, and add it again with ", Action::Pair],
            Self::NameTaken(..) => hint!["choose another name"],
            Self::Full => hint![Action::RecoverKeyring, " renews it"],
            _ => return None,
        })
    }
}

impl Keyring {
    /// A new account's keyring, with one computer.
    pub fn found(phrase: &Phrase, founder: ComputerId, name: Name) -> Self {
        Self::signed_by(phrase, Generation { number: 0, founder, name })
    }

    /// A new generation of `phrase`'s account, which shuts out all computers but `founder`.
    ///
    /// Its number exceeds the Unix time, to outrank generations that this computer never saw. It
    /// also exceeds this keyring's number, in case the clock is wrong.
    pub fn recover(
        &self,
        phrase: &Phrase,
        founder: ComputerId,
        name: Name,
        unix_time: u64,
    ) -> Self {
        let seen = if phrase.account() == self.account() { self.generation.number } else { 0 };
        let number = seen.max(unix_time).saturating_add(1);
        Self::signed_by(phrase, Generation { number, founder, name })
    }

    fn signed_by(phrase: &Phrase, generation: Generation) -> Self {
        Self::starting(phrase.key().sign(&generation), generation)
    }

    fn starting(root: Signed<Generation>, generation: Generation) -> Self {
        Self {
            members: BTreeMap::from([(generation.founder, generation.name.clone())]),
            root,
            generation,
            certificates: BTreeMap::new(),
            removals: BTreeMap::new(),
            lowerings: BTreeMap::new(),
            limited: BTreeMap::new(),
            renamings: BTreeMap::new(),
        }
    }

    /// Whose keyring this is.
    pub fn account(&self) -> AccountId {
        AccountId(self.root.signer())
    }

    /// 0 until the account is first recovered.
    pub fn generation(&self) -> u64 {
        self.generation.number
    }

    /// The id that binds a fact to this generation of this account.
    pub fn generation_id(&self) -> Blake3 {
        Blake3::of(&codec::encode(&self.root))
    }

    /// All facts, to be sent to a member or saved.
    pub fn facts(&self) -> Facts {
        Facts {
            generation: self.root.clone(),
            certificates: self.certificates.keys().cloned().collect(),
            removals: self.removals.keys().chain(self.lowerings.keys()).cloned().collect(),
            renamings: self.renamings.values().map(|(_, signed)| signed.clone()).collect(),
        }
    }

    /// Whether the holder of `key` could add a computer.
    pub fn check_room(&self, key: &SecretKey) -> Result<(), ChangeError> {
        self.check_signer(key)?;
        (self.certificates.len() < MAX_CERTIFICATES).then_some(()).ok_or(ChangeError::Full)
    }

    /// Adds `computer` as a full member. See [`Self::add_as`].
    pub fn add(
        &mut self,
        key: &SecretKey,
        computer: ComputerId,
        name: &Name,
    ) -> Result<(), ChangeError> {
        self.add_as(key, computer, name, Role::Full)
    }

    /// Adds `computer` under `name`, or under `name-2` if that is taken. A member keeps its name,
    /// and the more limited of the two roles.
    pub fn add_as(
        &mut self,
        key: &SecretKey,
        computer: ComputerId,
        name: &Name,
        role: Role,
    ) -> Result<(), ChangeError> {
        self.check_signer(key)?;
        match self.state_of(computer) {
            ComputerState::Member if self.role_of(computer) >= Some(role) => return Ok(()),
            ComputerState::Member => return self.lower(key, computer, role),
            ComputerState::Removed => return Err(ChangeError::Gone),
            ComputerState::Unknown => {}
        }
        let name = self.free_name(computer, name);
        let fact = Certificate { generation: self.generation_id(), computer, name };
        let certificate = WithRole { fact, role };
        self.keep_certificate(certificate.sign(key), certificate)?;
        self.count_members();
        Ok(())
    }

    /// Removes `computer`. Those that it is known to have added stay.
    pub fn remove(&mut self, key: &SecretKey, computer: ComputerId) -> Result<(), ChangeError> {
        self.check_change(key, computer)?;
        if computer.0 == key.public() {
            return Err(ChangeError::Oneself);
        }
        let keeps = self.added_by(computer).collect();
        let removal = Removal { generation: self.generation_id(), computer, keeps };
        self.keep_removal(key.sign(&removal), removal)?;
        self.count_members();
        Ok(())
    }

    pub fn rename(
        &mut self,
        key: &SecretKey,
        computer: ComputerId,
        name: Name,
    ) -> Result<(), ChangeError> {
        self.check_change(key, computer)?;
        if self.free_name(computer, &name) != name {
            return Err(ChangeError::NameTaken(name));
        }
        let last = self.renamings.get(&computer).map_or(0, |(renaming, _)| renaming.version);
        let version = last.checked_add(1).ok_or(ChangeError::Full)?;
        let renaming = Renaming { generation: self.generation_id(), computer, version, name };
        self.keep_renaming(key.sign(&renaming), renaming);
        self.count_members();
        Ok(())
    }

    fn check_signer(&self, key: &SecretKey) -> Result<(), ChangeError> {
        match self.role_of(ComputerId(key.public())) {
            Some(Role::Full) => Ok(()),
            Some(role) => Err(ChangeError::Limited(role)),
            None => Err(ChangeError::Outside),
        }
    }

    fn check_change(&self, key: &SecretKey, computer: ComputerId) -> Result<(), ChangeError> {
        self.check_signer(key)?;
        self.has(computer).then_some(()).ok_or(ChangeError::Gone)
    }

    fn keep_certificate(
        &mut self,
        signed: Signed<Certificate>,
        certificate: WithRole<Certificate>,
    ) -> Result<(), ChangeError> {
        if self.certificates.len() >= MAX_CERTIFICATES {
            return Err(ChangeError::Full);
        }
        self.certificates.insert(signed, certificate);
        Ok(())
    }

    fn keep_removal(
        &mut self,
        signed: Signed<Removal>,
        removal: Removal,
    ) -> Result<(), ChangeError> {
        self.check_removal_room(&signed)?;
        self.removals.insert(signed, removal);
        Ok(())
    }

    fn check_removal_room(&self, signed: &Signed<Removal>) -> Result<(), ChangeError> {
        let all = self.removals.keys().chain(self.lowerings.keys()).chain([signed]);
        let size: usize = all.map(|fact| codec::encode(fact).len()).sum();
        (size <= MAX_REMOVAL_BYTES).then_some(()).ok_or(ChangeError::Full)
    }

    /// The removals and the lowerings, each of which ends a computer's right to add others.
    fn revocations(&self) -> impl Iterator<Item = (&Signed<Removal>, &Removal)> {
        self.removals.iter().chain(self.lowerings.iter().map(|(signed, it)| (signed, &it.fact)))
    }

    fn keep_renaming(&mut self, signed: Signed<Renaming>, renaming: Renaming) {
        let computer = renaming.computer;
        let entry = (renaming, signed);
        if self.renamings.get(&computer).is_none_or(|held| *held < entry) {
            self.renamings.insert(computer, entry);
        }
    }
}
