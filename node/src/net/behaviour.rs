//! Hands out each connection as a [`Connection`], and caps the number that strangers hold.
//!
//! `libp2p-stream` would drop streams that come in a burst, and choose the connection by itself.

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
use protocol::ids::ComputerId;

use super::connection::Quota;
use super::handler::{Close, Handler};
use super::{Connection, Trust, ids};

/// Incoming connections that are not known to be trusted, those in their handshake included.
pub(super) const MAX_STRANGERS: usize = 32;

/// Of those, from one IP address, so that one stranger cannot shut out the siblings.
pub(super) const MAX_STRANGERS_PER_IP: usize = 12;

pub(super) struct Streams {
    version: u8,
    trust: Trust,
    quota: Quota,
    incoming: HashMap<ConnectionId, Caller>,
    events: VecDeque<ToSwarm<(ConnectionId, Connection), Infallible>>,
}

struct Caller {
    ip: Option<IpAddr>,
    /// Known once the handshake is done.
    computer: Option<ComputerId>,
}

impl Streams {
    pub fn new(version: u8, trust: Trust) -> Self {
        let (incoming, events) = Default::default();
        Self { version, trust, quota: Quota::default(), incoming, events }
    }

    fn establish(&mut self, id: ConnectionId, peer: PeerId) -> Result<Handler, ConnectionDenied> {
        let computer =
            ids::to_computer(peer).ok_or_else(|| ConnectionDenied::new("not Ed25519"))?;
        if let Some(caller) = self.incoming.get_mut(&id) {
            caller.computer = Some(computer);
        }
        let (connection, handler) = Connection::new(id, computer, self.version, self.quota.clone());
        self.events.push_back(ToSwarm::GenerateEvent((id, connection)));
        Ok(handler)
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = (ConnectionId, Connection);

    fn handle_pending_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        let ip = ids::to_socket(remote).map(|socket| socket.ip());
        let callers = self.incoming.values();
        let strangers = callers.filter(|caller| !caller.computer.is_some_and(&*self.trust));
        let neighbours = strangers.clone().filter(|stranger| stranger.ip == ip);
        if strangers.count() >= MAX_STRANGERS || neighbours.count() >= MAX_STRANGERS_PER_IP {
            return Err(ConnectionDenied::new("too many strangers"));
        }
        self.incoming.insert(id, Caller { ip, computer: None });
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.establish(id, peer)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        self.establish(id, peer)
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
