//! This computer's key and keyring, stored in one file so that they change atomically.
//!
//! A change is on disk before it becomes visible, so nothing that depends on it can be sent
//! earlier.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use os::{durable, random};
use protocol::codec;
use protocol::ids::ComputerId;
use protocol::keyring::{Facts, Keyring, Name, Phrase};
use protocol::role::Role;
use protocol::signed::SecretKey;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::{Error, Member};

#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub seed: [u8; 32],
    /// Only on the account's first computer, until its backup is confirmed.
    pub phrase: Option<Phrase>,
    /// The last seen value of the `name` setting. The computer is renamed only when that changes.
    pub setting: Name,
    pub keyring: Keyring,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    seed: [u8; 32],
    phrase: Option<Phrase>,
    setting: Name,
    facts: Facts,
}

impl Identity {
    pub fn new(seed: [u8; 32], phrase: Phrase, name: Name) -> Self {
        let me = ComputerId(SecretKey::from_seed(&seed).public());
        let keyring = Keyring::found(&phrase, me, name.clone());
        Self { seed, phrase: Some(phrase), setting: name, keyring }
    }

    pub fn key(&self) -> SecretKey {
        SecretKey::from_seed(&self.seed)
    }

    /// Switches to `key` and `keyring`. The phrase is dropped if it is another account's.
    pub fn adopt(&mut self, key: &SecretKey, keyring: Keyring) {
        self.phrase.take_if(|phrase| phrase.account() != keyring.account());
        (self.seed, self.keyring) = (key.seed(), keyring);
    }

    pub fn name(&self, me: ComputerId) -> &Name {
        self.keyring.members().get(&me).unwrap_or(&self.setting)
    }

    pub fn role(&self, computer: ComputerId) -> Role {
        self.keyring.role_of(computer).unwrap_or_default()
    }

    /// A computer that was removed from its keyring has no own peers, but still runs its own jobs.
    pub fn are_own_peers(&self, me: ComputerId, peer: ComputerId) -> bool {
        me != peer && self.keyring.has(me) && self.keyring.has(peer)
    }

    pub fn own_peers(&self, me: ComputerId) -> impl Iterator<Item = ComputerId> {
        self.keyring.members().keys().copied().filter(move |&peer| self.are_own_peers(me, peer))
    }

    /// This computer first, then its own peers by name.
    pub fn members(&self, me: ComputerId) -> Vec<Member> {
        let member = |id| Member { id, name: self.name(id).to_string(), role: self.role(id) };
        let mut members: Vec<_> = [me].into_iter().chain(self.own_peers(me)).map(member).collect();
        members[1..].sort_by(|a, b| a.name.cmp(&b.name));
        members
    }

    /// The members' names, for a message.
    pub fn names(&self, me: ComputerId) -> String {
        self.members(me).into_iter().map(|member| member.name).collect::<Vec<_>>().join(", ")
    }

    /// What moving to another account would lose, worded to follow "this computer" in a message.
    pub fn at_stake(&self, me: ComputerId) -> Option<String> {
        const PHRASE: &str = "its recovery phrase (`pitchin keyring backup` shows it)";
        let (holds_phrase, names) = (self.phrase.is_some(), self.names(me));
        self.keyring.is_worth_keeping(me, holds_phrase).then(|| match self.keyring.has(me) {
            true if holds_phrase => format!("is in another keyring ({names}) and holds {PHRASE}"),
            true => format!("is in another keyring ({names})"),
            false => format!("is shut out of another keyring, but holds {PHRASE}"),
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { seed, phrase, setting, keyring } = self.clone();
        codec::encode(&Stored { seed, phrase, setting, facts: keyring.facts() })
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let Stored { seed, phrase, setting, facts } = codec::decode(bytes).ok()?;
        let keyring = Keyring::from_facts(&facts).ok()?;
        // A fact that no longer verifies could be a removal, so it must not be silently dropped.
        (keyring.facts() == facts).then_some(Self { seed, phrase, setting, keyring })
    }
}

/// The identity and its file. All changes go through [`Self::update`].
pub(super) struct IdentityFile {
    /// Locked while the file is written. `None` once the mesh has stopped.
    path: Arc<Mutex<Option<PathBuf>>>,
    current: watch::Sender<Arc<Identity>>,
}

impl IdentityFile {
    /// Reads the identity in `folder`, or makes one with a new account.
    pub async fn open(folder: &Path, name: &str) -> Result<Self, Error> {
        let (path, name) = (folder.join("identity"), Name::nearest(name));
        blocking(move || {
            let identity = match fs::read(&path) {
                Ok(bytes) => Identity::from_bytes(&bytes).ok_or(Error::Damaged(path.clone()))?,
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    let identity = Identity::new(random::bytes(), Phrase(random::bytes()), name);
                    save(&path, &identity)?;
                    identity
                }
                Err(cause) => return Err(Error::Disk { path, cause }),
            };
            let current = watch::Sender::new(Arc::new(identity));
            Ok(Self { path: Arc::new(Mutex::new(Some(path))), current })
        })
        .await
    }

    pub fn read(&self) -> Arc<Identity> {
        self.current.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Identity>> {
        self.current.subscribe()
    }

    /// Applies `change` to a copy, and publishes that once it is on disk. The update completes even
    /// if the caller is cancelled.
    pub async fn update<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Identity) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (path, current) = (self.path.clone().lock_owned().await, self.current.clone());
        blocking(move || {
            let path = path.as_ref().ok_or(Error::Stopping)?;
            let before = current.borrow().clone();
            let mut after = Identity::clone(&before);
            let outcome = change(&mut after)?;
            if after != *before {
                save(path, &after)?;
                current.send_replace(Arc::new(after));
            }
            Ok(outcome)
        })
        .await
    }

    /// Waits for an update in progress, and refuses all later ones.
    pub async fn close(&self) {
        *self.path.lock().await = None;
    }
}

fn save(path: &Path, identity: &Identity) -> Result<(), Error> {
    durable::write(path, &identity.to_bytes())
        .map_err(|cause| Error::Disk { path: path.to_owned(), cause })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Stopping)?
}
