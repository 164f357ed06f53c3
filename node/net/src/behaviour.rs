//! Wraps each connection as a [`Connection`], and limits how many strangers may hold.
//!
//! `libp2p-stream` is not used because it drops streams that arrive in a burst, and does not let
//! the caller choose the connection.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::net::IpAddr;
use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::swarm::{
    CloseConnection, ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, ToSwarm,
};
use libp2p::{Multiaddr, PeerId};
use protocol::address;
use protocol::ids::ComputerId;

use super::access::Exemptions;
use super::connection::Quota;
use super::handle::Path;
use super::handler::{Close, Handler};
use super::{Connection, ids};

/// The limit on incoming connections that are not known to be trusted, including unfinished
/// handshakes.
pub(super) const MAX_STRANGERS: usize = 32;

/// The same limit for one IPv4 address or IPv6 network, so that one stranger cannot use up all of
/// it.
pub(super) const MAX_STRANGERS_PER_IP: usize = 12;

/// The limit on incoming connections from one computer, even a trusted one.
const MAX_PER_COMPUTER: usize = 16;

#[derive(Debug)]
pub(super) struct Established {
    pub connection: Connection,
    /// Whether this side opens the first stream. In a hole punch both sides dial, but only one is
    /// the caller.
    pub caller: bool,
}

pub(super) struct Streams {
    version: u8,
    exemptions: Exemptions,
    quota: Quota,
    incoming: HashMap<ConnectionId, Caller>,
    events: VecDeque<ToSwarm<Established, Infallible>>,
}

struct Caller {
    remote: Multiaddr,
    ip: Option<IpAddr>,
    /// SavedAddresses once the handshake is done, or once a relay has named the caller.
    computer: Option<ComputerId>,
}

impl Streams {
    pub fn new(version: u8, exemptions: Exemptions) -> Self {
        let (incoming, events) = Default::default();
        Self { version, exemptions, quota: Quota::default(), incoming, events }
    }

    fn establish(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        path: Path,
        caller: bool,
    ) -> Result<Handler, ConnectionDenied> {
        let computer =
            ids::to_computer(peer).ok_or_else(|| ConnectionDenied::new("not Ed25519"))?;
        if let Some(caller) = self.incoming.get_mut(&id) {
            caller.computer = Some(computer);
            self.check_room(computer)?;
        }
        let quota = self.quota.clone();
        let (connection, handler) = Connection::new(id, computer, path, self.version, quota);
        self.events.push_back(ToSwarm::GenerateEvent(Established { connection, caller }));
        Ok(handler)
    }

    fn check_room(&self, computer: ComputerId) -> Result<(), ConnectionDenied> {
        let held = self.incoming.values().filter(|caller| caller.computer == Some(computer));
        if held.count() > MAX_PER_COMPUTER {
            return Err(ConnectionDenied::new("too many connections"));
        }
        Ok(())
    }

    fn is_stranger(&self, caller: &Caller) -> bool {
        !caller.computer.is_some_and(|computer| self.exemptions.has(computer))
    }

    /// Whether a connection is direct or relayed. A relayed connection's `route` starts with the
    /// relay's address, which includes the relay's id only if this computer dialled the relay.
    fn path(&self, remote: &Multiaddr, route: &Multiaddr) -> Path {
        let caller = || self.incoming.values().find(|it| route.starts_with(&it.remote))?.computer;
        match ids::to_socket(remote) {
            Some(socket) => Path::Direct(socket),
            None => Path::Through(ids::first_computer(route).or_else(caller)),
        }
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Established;

    fn handle_pending_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        let ip = ids::to_socket(remote).map(|socket| address::site(socket.ip()));
        let caller = Caller { remote: remote.clone(), ip, computer: ids::first_computer(remote) };
        let strangers = self.incoming.values().filter(|caller| self.is_stranger(caller));
        let neighbours = strangers.clone().filter(|stranger| stranger.ip == ip);
        let full = strangers.count() >= MAX_STRANGERS || neighbours.count() >= MAX_STRANGERS_PER_IP;
        if full && self.is_stranger(&caller) {
            return Err(ConnectionDenied::new("too many strangers"));
        }
        let computer = caller.computer;
        self.incoming.insert(id, caller);
        computer.map_or(Ok(()), |computer| self.check_room(computer))
    }

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.establish(id, peer, self.path(remote, local), false)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        self.establish(id, peer, self.path(address, address), role == Endpoint::Dialer)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        match event {
            FromSwarm::ConnectionClosed(closed) => self.incoming.remove(&closed.connection_id),
            FromSwarm::ListenFailure(failure) => self.incoming.remove(&failure.connection_id),
            _ => None,
        };
    }

    fn on_connection_handler_event(&mut self, peer_id: PeerId, id: ConnectionId, Close: Close) {
        let connection = CloseConnection::One(id);
        self.events.push_back(ToSwarm::CloseConnection { peer_id, connection });
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Self::ToSwarm, Infallible>> {
        // The swarm polls again after each of the calls above, so no waker is needed.
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
