//! The messages between a keyring's computers about the keyring itself.
//!
//! The dialler opens a link with [`Hello`]. The other side answers with its own, or with a
//! dismissal. After that, each sends its facts, addresses and placement settings whenever they
//! change.

use serde::{Deserialize, Serialize};

use super::{Facts, Instance, Placements};
use crate::address::Address;
use crate::ids::ComputerId;

crate::messages! {
    /// A message on a link. Frames of other families share the same link.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum LinkMessage {
        /// The first message each way.
        0x0101 => Hello(Hello),
        /// The dialler is not a member. If it once was, this carries the proof of its removal.
        0x0102 => Dismissed(Option<Facts>),
        /// The sender's keyring has changed.
        0x0103 => Facts(Facts),
        /// Where computers listen. The sender's own addresses are authoritative, and the rest are
        /// hints.
        0x0104 => Addresses(Vec<(ComputerId, Vec<Address>)>),
        /// The receiver is refused, because the sender is linked to another computer with its key.
        0x0105 => Duplicate(()),
        /// Each computer's `jobs.placement`, as far as the sender knows.
        0x0106 => Placements(Placements),
    }
}

/// Proves that the sender is a member.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// Changes whenever the sender has lost all links to the receiver, so that the receiver can
    /// tell a second link from a new session.
    pub session: u64,
    /// The sender's whole keyring.
    pub facts: Facts,
    /// Which run of the sender's node this is.
    #[serde(default)]
    pub instance: Instance,
}
