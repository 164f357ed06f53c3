//! The signed statements that make up a keyring.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::ids::{Blake3, ComputerId};
use crate::role::Role;
use crate::signed::{SecretKey, Signed, Statement};

/// Starts the keyring afresh with one computer. It is signed with the recovery phrase.
///
/// The greater of two generations wins. The founder breaks a tie, so the order of the fields
/// matters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Generation {
    pub number: u64,
    pub founder: ComputerId,
    pub name: Name,
}

/// The signer adds a computer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Certificate {
    pub generation: Blake3,
    pub computer: ComputerId,
    pub name: Name,
}

/// The signer removes a computer, and with it all that it added except those in `keeps`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Removal {
    pub generation: Blake3,
    pub computer: ComputerId,
    pub keeps: BTreeSet<ComputerId>,
}

/// The signer renames a computer. The highest version wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Renaming {
    pub generation: Blake3,
    pub computer: ComputerId,
    pub version: u64,
    pub name: Name,
}

/// A certificate for a limited role, or a removal from all that is above one. Each travels in the
/// list of the plain fact, and is told from that by its domain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct WithRole<T> {
    pub fact: T,
    pub role: Role,
}

impl Statement for WithRole<Certificate> {
    const DOMAIN: &'static str = "pitchin/keyring/limited-certificate/1";
}

impl Statement for WithRole<Removal> {
    const DOMAIN: &'static str = "pitchin/keyring/lowering/1";
}

impl WithRole<Certificate> {
    /// A full computer gets the plain certificate.
    pub fn sign(&self, key: &SecretKey) -> Signed<Certificate> {
        if self.role == Role::Full { key.sign(&self.fact) } else { key.sign(self).cast() }
    }

    pub fn verify(signed: &Signed<Certificate>) -> Option<Self> {
        match signed.verify() {
            Ok(fact) => Some(Self { fact, role: Role::Full }),
            Err(_) => signed.clone().cast::<Self>().verify().ok(),
        }
    }
}

impl Statement for Generation {
    const DOMAIN: &'static str = "pitchin/keyring/generation/1";
}

impl Statement for Certificate {
    const DOMAIN: &'static str = "pitchin/keyring/certificate/1";
}

impl Statement for Removal {
    const DOMAIN: &'static str = "pitchin/keyring/removal/1";
}

impl Statement for Renaming {
    const DOMAIN: &'static str = "pitchin/keyring/renaming/1";
}

/// A keyring, or a part of one, as it is sent and stored. It has not been verified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    pub(super) generation: Signed<Generation>,
    pub(super) certificates: Vec<Signed<Certificate>>,
    pub(super) removals: Vec<Signed<Removal>>,
    pub(super) renamings: Vec<Signed<Renaming>>,
}

impl Facts {
    /// An upper bound on an encoded keyring, with room for the message around it.
    pub const MAX_BYTES: usize = 256 << 10;
}
