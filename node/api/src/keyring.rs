//! The calls about the keyring. Those that carry a secret have no `Debug`.

use std::time::Duration;

use protocol::address::Reach;
use protocol::ids::AccountId;
use protocol::job::Placement;
use protocol::keyring::Name;
use protocol::role::Role;
use serde::{Deserialize, Serialize};

use super::calls;
use super::record::Relation;

calls! {
    Pair = "keyring.pair" => Invitation;
    Join = "keyring.join" => Joined;
    List = "keyring.list" => Keyring;
    Rename = "keyring.rename" => Renamed;
    Remove = "keyring.remove" => Removed;
    Lower = "keyring.lower" => Lowered;
    Backup = "keyring.backup" => RecoveryPhrase;
    ConfirmBackup = "keyring.confirm_backup" => Keyring;
    Recover = "keyring.recover" => Recovered;
}

/// Invites one computer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pair {
    /// More than nothing, and at most ten minutes.
    pub expires_in: Duration,
    /// What the new computer may do.
    #[serde(default)]
    pub role: Role,
}

/// What the other computer needs.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    /// For typing.
    pub code: String,
    /// For pasting.
    pub ticket: String,
    /// How long both are good for.
    pub expires_in_sec: f64,
    /// What the new computer may do.
    pub role: Role,
    /// Whether the code can work: it needs mDNS.
    pub code_works: bool,
    /// From how far away the ticket can work.
    pub reach: Reach,
    /// The addresses in the ticket.
    pub addresses: Vec<String>,
    /// What holds the ticket back, and what would fix that.
    pub note: Option<String>,
}

/// Joins a keyring. The reply comes once jobs can go to the computer that invited this one.
#[derive(Serialize, Deserialize)]
pub struct Join {
    /// A code or a ticket, however it was typed or pasted.
    pub invitation: String,
    /// Whether a keyring with other computers may be given up.
    pub leave: bool,
}

/// The keyring that was joined.
#[derive(Debug, Serialize, Deserialize)]
pub struct Joined {
    /// The name of the computer that invited this one.
    pub invited_by: String,
    /// The account's communities, which this computer is now in.
    pub communities: Vec<Name>,
    /// This computer's `jobs.placement`. It is `mine` if any computer of the account has that.
    pub placement: Placement,
    /// The keyring.
    #[serde(flatten)]
    pub keyring: Keyring,
}

/// The keyring, as this computer knows it.
#[derive(Debug, Serialize, Deserialize)]
pub struct List;

/// What `keyring ls` shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Keyring {
    /// This computer's name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// Its account.
    pub account: AccountId,
    /// Whether it was removed, or shut out by a recovery.
    pub removed: bool,
    /// Whether the recovery phrase is still on it.
    pub holds_phrase: bool,
    /// This computer first, then the others by name.
    pub computers: Vec<Member>,
}

/// One computer of the keyring.
#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// Its libp2p peer id.
    pub peer_id: String,
    /// `self` or `own`.
    pub relation: Relation,
    /// Whether there is a link to it.
    pub online: bool,
    /// Why not, where it answered but would not link.
    pub problem: Option<String>,
}

/// Renames a computer, for the whole keyring.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rename {
    /// Its name now; `None` for this computer.
    pub computer: Option<String>,
    /// Its new name.
    pub name: Name,
}

/// A renaming that is done.
#[derive(Debug, Serialize, Deserialize)]
pub struct Renamed {
    /// The new name.
    pub name: Name,
    /// The old one.
    pub was: String,
}

/// Removes another computer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Remove {
    /// Its name.
    pub computer: String,
}

/// A removal that is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct Removed {
    /// The computer's name.
    pub removed: String,
    /// The other computers that it had added, which stay.
    pub kept: Vec<Name>,
    /// The computers that are offline, and so trust it until they hear of this.
    pub not_told: Vec<String>,
}

/// Gives another computer a more limited role.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lower {
    /// Its name.
    pub computer: String,
    pub role: Role,
}

/// A lowering that is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lowered {
    /// The computer's name.
    pub name: String,
    /// Its role now.
    pub role: Role,
    /// Its role before.
    pub was: Role,
    /// Whether the keyring began on it, so that it has seen the recovery phrase.
    pub was_first: bool,
    /// The other computers that it had added, which stay.
    pub kept: Vec<Name>,
    /// The computers that are offline, and so go by its old role until they hear of this.
    pub not_told: Vec<String>,
}

/// The recovery phrase, while it is on this computer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Backup;

/// The key to an account.
#[derive(Serialize, Deserialize)]
pub struct RecoveryPhrase {
    /// Twelve words.
    pub phrase: String,
    /// The account.
    pub account: AccountId,
}

/// Erases the phrase from this computer.
#[derive(Serialize, Deserialize)]
pub struct ConfirmBackup {
    /// The owner's copy, which must be right.
    pub phrase: String,
}

/// Makes this the only computer of a phrase's account.
#[derive(Serialize, Deserialize)]
pub struct Recover {
    /// The twelve words.
    pub phrase: String,
    /// Whether another account's keyring with other computers may be given up.
    pub leave: bool,
}

/// A recovery that is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recovered {
    /// The account's other computers, as far as this one knew them.
    pub shut_out: Vec<Name>,
    /// This computer's `jobs.placement`.
    pub placement: Placement,
    /// The new keyring.
    #[serde(flatten)]
    pub keyring: Keyring,
}
