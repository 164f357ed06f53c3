//! The mesh's errors.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use api::ErrorKind;
use protocol::keyring::ChangeError;
use protocol::pairing::wire::Refusal;
use protocol::text::printable;

use crate::OpenError;

/// Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Disk { path: PathBuf, cause: io::Error },
    #[error(
        "{} is damaged; restore it from a backup, or move it away and then run `pitchin join` or \
         `pitchin keyring recover`",
        .0.display()
    )]
    Damaged(PathBuf),
    #[error(
        "cannot listen on {address}: {cause}; choose another address with \
         `pitchin config set network.listen IP:PORT`"
    )]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot start the network: {0}")]
    Network(io::Error),
    #[error("the node is stopping; try again")]
    Stopping,
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error("no computer is called `{}`; the keyring has {known}", printable(name))]
    NoSuchComputer { name: String, known: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this computer made that invitation; run `pitchin join` on the other computer")]
    OwnInvitation,
    #[error(
        "a code needs mDNS, which is off here (`network.mdns`, or `network.listen` on loopback); \
         use the ticket instead"
    )]
    NoLan,
    #[error(
        "no computer on this LAN answers to that code; check the code and that both computers are \
         on one network, or use the ticket instead"
    )]
    NobodyFound,
    #[error(
        "the other computer does not answer at {0}; check that it is awake, that this computer can \
         reach its network, and that no firewall blocks that port"
    )]
    Unreachable(String),
    #[error("cannot pair with the other computer: {0}")]
    Version(OpenError),
    #[error("pairing was cut short ({0}); run `pitchin pair` on the other computer again")]
    Interrupted(#[from] io::Error),
    #[error(
        "this computer {0}. To bring the other computer into that keyring, run `pitchin pair` on \
         one of its computers and `pitchin join` on the newcomer. To give it up, add --leave"
    )]
    WouldLeave(String),
    #[error("this computer {0}; to give that up for the recovered one, add --leave")]
    WouldReplace(String),
    #[error(
        "the other computer was removed from this keyring, or shut out when it was recovered; to \
         bring it back, run `pitchin pair` here and `pitchin join` there"
    )]
    IssuerIsOut,
    #[error(
        "the recovery phrase is not on this computer: it stays on the keyring's first computer, \
         and only until its backup is confirmed"
    )]
    NoPhrase,
    #[error("that is another account's phrase; `pitchin keyring backup` shows this one's")]
    OtherPhrase,
    #[error(
        "another computer is running with a copy of this home, and {own_peer} is linked to that one. \
         To make this a computer of its own, run `pitchin pair` on {own_peer} and `pitchin join` \
         here. If you are moving the home here, run `pitchin down` on the old computer instead"
    )]
    Copied { own_peer: String },
    #[error("cannot set jobs.placement to mine, as your other computers have it: {0}")]
    Settings(#[from] api::Error),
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
        kind.because(error)
    }
}
