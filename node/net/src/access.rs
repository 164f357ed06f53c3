//! Who gets what from this computer.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::RwLock;
use protocol::ids::ComputerId;

/// Says whether a computer is trusted right now. The others are strangers, and are rationed.
pub type Trust = Arc<dyn Fn(ComputerId) -> bool + Send + Sync>;

/// Who is no stranger.
#[derive(Clone)]
pub struct Access {
    /// The computers of this one's keyring.
    pub own_peers: Trust,
    /// The proven members of its communities.
    pub guests: Trust,
    /// Whether to relay for guests, as for own peers.
    pub relay_for_guests: bool,
}

impl Access {
    /// Every computer is a stranger.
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

/// Who is not rationed: the trusted, and strangers whose connection carries a trusted circuit.
///
/// Those are a relay on the way to a trusted computer, and, at a relay, a caller for whom the
/// called computer vouches. They get nothing else.
#[derive(Clone)]
pub(super) struct Welcome {
    pub access: Access,
    pub carriers: Arc<RwLock<BTreeSet<ComputerId>>>,
}

impl Welcome {
    pub fn has(&self, peer: ComputerId) -> bool {
        self.access.trusts(peer) || self.carriers.read().contains(&peer)
    }
}
