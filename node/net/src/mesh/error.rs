//! The mesh's errors.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use api::ErrorKind;
use protocol::hint;
use protocol::hint::{Action, Advice, Hint, Param};
use protocol::keyring::ChangeError;
use protocol::pairing::wire::Refusal;
use protocol::text::printable;

use crate::OpenError;

/// Why the keyring could not be used or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error(
        "{} is damaged",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot start the network: {0}")]
    Network(io::Error),
    #[error("the node is stopping")]
    Stopping,
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error("no computer is called `{}`; the keyring has {known}", printable(name))]
    NoSuchComputer { name: String, known: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this computer made that invitation")]
    OwnInvitation,
    #[error(
        "a code needs mDNS, which is off here (`network.mdns`, or `network.listen` on loopback)"
    )]
    NoLan,
    #[error("no computer on this LAN answers to that code")]
    NobodyFound,
    #[error("the other computer does not answer at {0}")]
    Unreachable(String),
    #[error("cannot pair with the other computer: {0}")]
    Version(OpenError),
    #[error("pairing was cut short ({0})")]
    Interrupted(#[from] io::Error),
    #[error("this computer {0}")]
    WouldLeave(String),
    #[error("this computer {0}")]
    WouldReplace(String),
    #[error("the other computer was removed from this keyring, or shut out when it was recovered")]
    IssuerIsOut,
    #[error(
        "the recovery phrase is not on this computer: it stays on the keyring's first computer, \
         and only until its backup is confirmed"
    )]
    NoPhrase,
    #[error("that is another account's phrase")]
    OtherPhrase,
    #[error(
        "another computer is running with a copy of this home, and {own_peer} is linked \
         to that one"
    )]
    Copied { own_peer: String },
    #[error("cannot set jobs.placement to mine, as your other computers have it: {0}")]
    Settings(#[from] api::Error),
}

impl Advice for Error {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Damaged(..) => hint![
                "restore it from a backup, or move it away and then run ",
                Action::Join,
                " or ",
                Action::RecoverKeyring
            ],
            Self::Listen { .. } => {
                hint!["choose another address with ", Action::Set.on("network.listen IP:PORT")]
            }
            Self::Stopping => hint!["try again"],
            Self::OwnInvitation => hint!["run ", Action::Join, " on the other computer"],
            Self::NoLan => hint!["use the ticket instead"],
            Self::NobodyFound => hint![
                "check the code and that both computers are on one network, or use the ticket \
            instead"
            ],
            Self::Unreachable(..) => hint![
                "check that it is awake, that this computer can reach its network, and that no \
            firewall blocks that port"
            ],
            Self::Interrupted(..) => hint!["run ", Action::Pair, " on the other computer again"],
            Self::WouldLeave(..) => hint![
                "to bring the other computer into that keyring, run ",
                Action::Pair,
                " on one of its computers and ",
                Action::Join,
                " on the newcomer. To give it up, add ",
                Param::Leave
            ],
            Self::WouldReplace(..) => {
                hint!["to give that up for the recovered one, add ", Param::Leave]
            }
            Self::IssuerIsOut => {
                hint!["to bring it back, run ", Action::Pair, " here and ", Action::Join, " there"]
            }
            Self::OtherPhrase => hint![Action::BackUpKeyring, " shows this one's"],
            Self::Copied { own_peer } => hint![
                "to make this a computer of its own, run ",
                Action::Pair,
                format!(" on {own_peer} and "),
                Action::Join,
                " here. If you are moving the home here, run ",
                Action::Down,
                " on the old computer instead"
            ],
            Self::Change(error) => return error.hint(),
            Self::Refused(error) => return error.hint(),
            Self::Settings(error) => return error.hint.clone(),
            _ => return None,
        })
    }
}

impl From<Error> for api::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Disk { .. }
            | Error::Damaged(_)
            | Error::Listen { .. }
            | Error::Network(_)
            | Error::Stopping => ErrorKind::Node,
            Error::NoSuchComputer { .. } => ErrorKind::NotFound,
            Error::Change(_) | Error::WouldLeave(_) | Error::WouldReplace(_) => ErrorKind::Conflict,
            Error::Settings(_) => ErrorKind::Settings,
            _ => ErrorKind::Keyring,
        };
        kind.caused_by(error)
    }
}
