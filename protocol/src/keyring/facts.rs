//! The signed statements that make up a keyring.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::ids::{Blake3, ComputerId};
use crate::signed::{Signed, Statement};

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
