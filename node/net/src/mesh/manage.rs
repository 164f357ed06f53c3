//! Keyring commands other than pairing: rename, remove, back up and recover.

use std::time::SystemTime;

use os::random;
use protocol::ids::ComputerId;
use protocol::job::Placement;
use protocol::keyring::{ChangeError, ComputerState, Name, Phrase};
use protocol::pairing::Invitations;
use protocol::signed::SecretKey;

use super::identity::Identity;
use super::{Error, Member, Mesh, finish, lock};

/// The result of a successful recovery.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Recovered {
    /// This computer, now the only member. See [`Joined::id`](super::Joined::id).
    pub id: ComputerId,

    /// The account's other computers, now shut out, as far as this one knew them.
    pub shut_out: Vec<Name>,
}

impl Mesh {
    /// Applies the `name` setting if it has changed. A number is appended if an own peer has that
    /// name.
    pub async fn set_name(&self, name: String) {
        if let Err(error) = self.follow_setting(name).await {
            tracing::warn!(%error, "cannot take up the name setting");
        }
    }

    pub(super) async fn follow_setting(&self, setting: String) -> Result<(), Error> {
        let (key, me, setting) = (self.key().clone(), self.me(), Name::nearest(&setting));
        let change = move |identity: &mut Identity| {
            if identity.setting != setting {
                let name = identity.keyring.free_name(me, &setting);
                // This fails for a computer that is out of its keyring, which then uses the setting
                // as its name.
                let _ = identity.keyring.rename(&key, me, name);
                identity.setting = setting;
            }
            Ok(())
        };
        self.0.identity_file.update(change).await
    }

    /// This computer's name in its keyring.
    pub fn name(&self) -> String {
        self.0.identity_file.read().name(self.me()).to_string()
    }

    /// Finds the keyring's computer that is called `name`.
    pub fn find(&self, name: &str) -> Result<Member, Error> {
        let (identity, me) = (self.0.identity_file.read(), self.me());
        if !identity.keyring.has(me) {
            return Err(ChangeError::Outside.into());
        }
        let unknown = || Error::NoSuchComputer { name: name.to_owned(), known: identity.names(me) };
        let id = identity.keyring.find(name).ok_or_else(unknown)?;
        Ok(Member { id, name: identity.name(id).to_string(), role: identity.role(id) })
    }

    /// Whether this computer is still in its keyring.
    pub fn is_member(&self) -> bool {
        self.0.identity_file.read().keyring.has(self.me())
    }

    /// Renames a computer throughout the keyring.
    pub async fn rename(&self, computer: ComputerId, name: Name) -> Result<(), Error> {
        let key = self.key().clone();
        self.0.identity_file.update(move |it| Ok(it.keyring.rename(&key, computer, name)?)).await
    }

    /// Removes an own peer. Returns the names of the computers that it had added, which stay.
    pub async fn remove(&self, computer: ComputerId) -> Result<Vec<Name>, Error> {
        let (key, me) = (self.key().clone(), self.me());
        let change = move |identity: &mut Identity| {
            identity.keyring.remove(&key, computer)?;
            let kept =
                identity.keyring.added_by(computer).filter(|&id| identity.are_own_peers(me, id));
            Ok(kept.map(|id| identity.name(id).clone()).collect())
        };
        self.0.identity_file.update(change).await
    }

    /// The recovery phrase, while it is on this computer.
    pub fn phrase(&self) -> Result<Phrase, Error> {
        self.0.identity_file.read().phrase.clone().ok_or(Error::NoPhrase)
    }

    /// Erases the phrase from this computer, if `copy` proves that the owner has a backup.
    pub async fn confirm_backup(&self, copy: Phrase) -> Result<(), Error> {
        let change = move |identity: &mut Identity| {
            if copy.account() != identity.keyring.account() {
                return Err(Error::OtherPhrase);
            }
            identity.phrase = None;
            Ok(())
        };
        self.0.identity_file.update(change).await
    }

    /// Makes this the only computer of `phrase`'s account. If it is in another account's keyring
    /// with other computers, it leaves that only if `may_leave`.
    pub async fn recover(&self, phrase: Phrase, may_leave: bool) -> Result<Recovered, Error> {
        let is_same_account = self.view().account == phrase.account();
        if is_same_account && self.strictest_placement() == Placement::Mine {
            // The computers that have the setting are about to be shut out and forgotten.
            self.keep_jobs_home().await?;
        }
        let (mut key, me) = (self.key().clone(), self.me());
        let change = move |identity: &mut Identity| {
            let old = &identity.keyring;
            let same_account = old.account() == phrase.account();
            if let Some(stake) = identity.at_stake(me).filter(|_| !same_account && !may_leave) {
                return Err(Error::WouldReplace(stake));
            }
            if same_account && old.state_of(me) == ComputerState::Removed {
                key = SecretKey::from_seed(&random::bytes());
            }
            let (id, name) = (ComputerId(key.public()), identity.name(me).clone());
            let others = old.members().iter().filter(|(other, _)| same_account && **other != me);
            let shut_out = others.map(|(_, name)| name.clone()).collect();
            let unix_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            identity.adopt(&key, old.recover(&phrase, id, name, unix_time));
            // The owner has just typed the phrase, so it has a backup.
            identity.phrase = None;
            Ok(Recovered { id, shut_out })
        };
        let shared = self.0.clone();
        finish(async move {
            let recovered = shared.identity_file.update(change).await?;
            *lock(&shared.invitations) = Invitations::new(me);
            if recovered.id != me {
                shared.links.announce_key_change().await;
            }
            Ok(recovered)
        })
        .await
    }
}
