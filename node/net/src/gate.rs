//! Restricts a libp2p behaviour to trusted peers.
//!
//! The behaviour's handler is not polled until the peer is trusted, so it reads and sends nothing.
//! A stream that arrives earlier waits, because the two sides finish their greeting at different
//! times.

use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::swarm::handler::ConnectionEvent;
use libp2p::swarm::{
    ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
    NetworkBehaviour, SubstreamProtocol, THandlerInEvent, THandlerOutEvent, ToSwarm,
};
use libp2p::{Multiaddr, PeerId};

use super::{Trust, ids};

/// The behaviour `B`, for trusted peers only. It is never asked for addresses, so it cannot dial a
/// peer by id alone.
pub(super) struct Gated<B> {
    pub inner: B,
    trust: Trust,
}

impl<B> Gated<B> {
    pub fn new(inner: B, trust: Trust) -> Self {
        Self { inner, trust }
    }

    fn gate<H>(&self, peer: PeerId, handler: H) -> Gate<H> {
        Gate { handler, shut: Some((peer, self.trust.clone())) }
    }
}

impl<B: NetworkBehaviour> NetworkBehaviour for Gated<B> {
    type ConnectionHandler = Gate<B::ConnectionHandler>;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<Self::ConnectionHandler, ConnectionDenied> {
        let handler = self.inner.handle_established_inbound_connection(id, peer, local, remote)?;
        Ok(self.gate(peer, handler))
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<Self::ConnectionHandler, ConnectionDenied> {
        let handler =
            self.inner.handle_established_outbound_connection(id, peer, address, role, port)?;
        Ok(self.gate(peer, handler))
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        self.inner.on_swarm_event(event);
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        event: THandlerOutEvent<B>,
    ) {
        self.inner.on_connection_handler_event(peer, id, event);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<B::ToSwarm, THandlerInEvent<B>>> {
        self.inner.poll(cx)
    }
}

pub(super) struct Gate<H> {
    handler: H,
    /// `None` once the peer is trusted.
    shut: Option<(PeerId, Trust)>,
}

impl<H: ConnectionHandler> ConnectionHandler for Gate<H> {
    type FromBehaviour = H::FromBehaviour;
    type ToBehaviour = H::ToBehaviour;
    type InboundProtocol = H::InboundProtocol;
    type OutboundProtocol = H::OutboundProtocol;
    type InboundOpenInfo = H::InboundOpenInfo;
    type OutboundOpenInfo = H::OutboundOpenInfo;

    fn listen_protocol(&self) -> SubstreamProtocol<H::InboundProtocol, H::InboundOpenInfo> {
        self.handler.listen_protocol()
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<H::OutboundProtocol, H::OutboundOpenInfo, H::ToBehaviour>>
    {
        // No waker is needed: the connection polls again when a byte arrives, at the latest a ping.
        self.shut.take_if(|(peer, trust)| ids::to_computer(*peer).is_some_and(&**trust));
        if self.shut.is_some() { Poll::Pending } else { self.handler.poll(cx) }
    }

    fn on_behaviour_event(&mut self, event: H::FromBehaviour) {
        self.handler.on_behaviour_event(event);
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<
            H::InboundProtocol,
            H::OutboundProtocol,
            H::InboundOpenInfo,
            H::OutboundOpenInfo,
        >,
    ) {
        self.handler.on_connection_event(event);
    }
}
