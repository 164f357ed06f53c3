//! Which computers are trusted, and which are exempt from the limits on strangers.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::RwLock;
use protocol::ids::ComputerId;

/// Says whether a computer is trusted right now. Any other is a stranger, and is rate limited.
pub type Trust = Arc<dyn Fn(ComputerId) -> bool + Send + Sync>;

/// Which computers are trusted.
#[derive(Clone)]
pub struct Access {
    /// The other computers of this keyring.
    pub own_peers: Trust,
    /// The proven members of this account's communities.
    pub guests: Trust,
    /// Whether to relay for guests too. Own peers are always relayed for.
    pub relay_for_guests: bool,
}

impl Access {
    pub fn nobody() -> Self {
        let nobody: Trust = Arc::new(|_| false);
        Self { own_peers: nobody.clone(), guests: nobody, relay_for_guests: false }
    }

    pub(super) fn trusts(&self, peer: ComputerId) -> bool {
        (self.own_peers)(peer) || (self.guests)(peer)
    }

    pub(super) fn relays_for(&self, peer: ComputerId) -> bool {
        (self.own_peers)(peer) || (self.relay_for_guests && (self.guests)(peer))
    }
}

/// The computers that are exempt from the limits on strangers.
///
/// Besides the trusted ones, these are the strangers that carry a trusted computer's circuit: a
/// relay on the way to that computer and, at a relay, a caller for whom the called computer
/// vouches. The exemption gives them no other right.
#[derive(Clone)]
pub(super) struct Exemptions {
    pub access: Access,
    pub carriers: Arc<RwLock<BTreeSet<ComputerId>>>,
}

impl Exemptions {
    pub fn has(&self, peer: ComputerId) -> bool {
        self.access.trusts(peer) || self.carriers.read().contains(&peer)
    }
}
