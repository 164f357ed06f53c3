//! Converts computer ids and addresses to and from libp2p's types.

use std::net::SocketAddr;

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};
use protocol::ids::{ComputerId, PEER_ID_PREFIX};

pub(super) fn to_peer(computer: ComputerId) -> PeerId {
    let bytes = [&PEER_ID_PREFIX[..], &computer.0].concat();
    PeerId::from_bytes(&bytes).expect("any 36 bytes make an identity multihash")
}

/// `None` for a peer with another kind of key.
pub(super) fn to_computer(peer: PeerId) -> Option<ComputerId> {
    peer.to_bytes().strip_prefix(&PEER_ID_PREFIX)?.try_into().ok().map(ComputerId)
}

pub(super) fn to_multiaddr(socket: SocketAddr) -> Multiaddr {
    Multiaddr::from(socket.ip()).with(Protocol::Tcp(socket.port()))
}

/// `None` for an address that leads through a relay.
pub(super) fn to_socket(address: &Multiaddr) -> Option<SocketAddr> {
    let mut parts = address.iter();
    let socket = match (parts.next()?, parts.next()?) {
        (Protocol::Ip4(ip), Protocol::Tcp(port)) => (ip, port).into(),
        (Protocol::Ip6(ip), Protocol::Tcp(port)) => (ip, port).into(),
        _ => return None,
    };
    parts.all(|part| part != Protocol::P2pCircuit).then_some(socket)
}

/// The first computer that `address` names.
pub(super) fn first_computer(address: &Multiaddr) -> Option<ComputerId> {
    address
        .iter()
        .find_map(|part| if let Protocol::P2p(peer) = part { to_computer(peer) } else { None })
}

/// A placeholder for where libp2p requires an address but must not dial. No transport accepts it.
pub(super) fn nowhere() -> Multiaddr {
    Protocol::Memory(0).into()
}

/// The address of a circuit through `relay`, over an existing connection to it.
pub(super) fn circuit(relay: ComputerId) -> Multiaddr {
    nowhere().with(Protocol::P2p(to_peer(relay))).with(Protocol::P2pCircuit)
}
