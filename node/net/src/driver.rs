//! The task that owns the swarm. It waits only for the swarm and for commands.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{Multiaddr, Swarm, dcutr, ping};
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::port_mapping::Status;
use protocol::reach::Note;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::access::Exemptions;
use super::behaviour::Established;
use super::dial::DirectRoutes;
use super::directory::Lookups;
use super::interfaces::Interfaces;
use super::neighbours::{LocalAddresses, Neighbours};
use super::stack::{self, Behaviour, BehaviourEvent};
use super::{Connection, Options, ids, publish};

/// Changes of trust are not signalled, so they are polled this often.
const REVIEW_PERIOD: Duration = Duration::from_secs(1);

/// Not every system signals a new tunnel, so the interfaces are also polled.
const INTERFACES_PERIOD: Duration = Duration::from_secs(10);

pub(super) type Command = Box<dyn FnOnce(&mut Driver) + Send>;

#[derive(Clone)]
pub(super) struct Shared {
    pub exemptions: Exemptions,
    pub accepted: mpsc::Sender<Connection>,
    pub listening: watch::Sender<Vec<SocketAddr>>,
    pub addresses: watch::Sender<Vec<Address>>,
    /// Whether the router forwards a port to this computer.
    pub mapped: watch::Sender<Status>,
    pub direct_routes: DirectRoutes,
}

pub(super) struct Driver {
    pub swarm: Swarm<Behaviour>,
    shared: Shared,
    announce: Vec<String>,
    interfaces: Interfaces,
    dialling: HashMap<ConnectionId, oneshot::Sender<io::Result<Connection>>>,
    /// Connections that libp2p dialled by itself. They are kept until it reports a successful hole
    /// punch.
    unclaimed: HashMap<ConnectionId, (Connection, Instant)>,
    lookups: Lookups,
    pub neighbours: Neighbours,
    notes: mpsc::Receiver<(ConnectionId, Note)>,
}

impl Driver {
    pub fn new(options: Options, shared: Shared) -> io::Result<Self> {
        let (inbox, notes) = mpsc::channel(16);
        Ok(Self {
            swarm: stack::build(&options.key, options.version, &shared.exemptions)?,
            neighbours: Neighbours::new(shared.exemptions.clone(), inbox),
            announce: options.announce,
            interfaces: Interfaces::default(),
            dialling: HashMap::new(),
            unclaimed: HashMap::new(),
            lookups: Lookups::default(),
            shared,
            notes,
        })
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>, stop: CancellationToken) {
        let (mut ticks, mut mapped) = (interval(REVIEW_PERIOD), self.shared.mapped.subscribe());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut polls = interval(INTERFACES_PERIOD);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(command) = commands.recv() => command(&mut self),
                event = self.swarm.select_next_some() => self.handle(event),
                Some((id, note)) = self.notes.recv() => {
                    self.neighbours.hear(id, note, self.swarm.behaviour_mut());
                    self.review();
                }
                Ok(()) = mapped.changed() => self.review(),
                _ = polls.tick() => self.review_interfaces(),
                _ = ticks.tick() => {
                    self.unclaimed.retain(|_, (_, since)| since.elapsed() < REVIEW_PERIOD);
                    self.shared.direct_routes.expire();
                    self.review();
                }
            }
        }
        // Drop the swarm before `commands`, whose closing tells `Net::stop` that the port is free.
        drop(self);
    }

    pub fn listen(&mut self, address: SocketAddr) -> io::Result<()> {
        self.swarm.listen_on(ids::to_multiaddr(address)).map_err(io::Error::other)?;
        if address.ip().is_unspecified() {
            self.interfaces.wildcards.push(address);
        }
        Ok(())
    }

    pub fn dial(
        &mut self,
        peer: ComputerId,
        addresses: Vec<Multiaddr>,
    ) -> io::Result<oneshot::Receiver<io::Result<Connection>>> {
        let options = DialOpts::peer_id(ids::to_peer(peer))
            .condition(PeerCondition::Always)
            .addresses(addresses)
            // From the listening port, two simultaneous dials would merge into one broken
            // connection.
            .allocate_new_port()
            .build();
        let (id, (reply, replied)) = (options.connection_id(), oneshot::channel());
        self.swarm.dial(options).map_err(io::Error::other)?;
        self.dialling.insert(id, reply);
        Ok(replied)
    }

    pub fn look_up(&mut self, peer: ComputerId) -> oneshot::Receiver<Vec<Address>> {
        self.lookups.start(&mut self.swarm.behaviour_mut().directory.inner, peer)
    }

    fn handle(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(event) => self.handle_behaviour(event),
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                if let Some(reply) = self.dialling.remove(&connection_id) {
                    let _ = reply.send(Err(io::Error::other(error)));
                }
            }
            SwarmEvent::ConnectionClosed { connection_id, .. } => {
                self.neighbours.remove(connection_id, self.swarm.behaviour_mut());
            }
            SwarmEvent::NewListenAddr { listener_id, .. } => {
                self.neighbours.relays.granted(listener_id);
                self.review_interfaces();
            }
            SwarmEvent::ListenerClosed { listener_id, .. } => {
                self.neighbours.relays.lost(listener_id);
                self.review_interfaces();
            }
            SwarmEvent::ExpiredListenAddr { .. } => self.review_interfaces(),
            _ => {}
        }
    }

    fn handle_behaviour(&mut self, event: BehaviourEvent) {
        match event {
            BehaviourEvent::Streams(established) => self.hand_over(established),
            BehaviourEvent::Ping(ping::Event { connection, result: Ok(time), .. }) => {
                if let Some(handle) = self.neighbours.handle(connection) {
                    *handle.round_trip.lock() = Some(time);
                }
            }
            BehaviourEvent::Punch(dcutr::Event { result: Ok(id), .. }) => {
                if let Some((connection, _)) = self.unclaimed.remove(&id) {
                    self.shared.direct_routes.put(connection);
                }
            }
            BehaviourEvent::Directory(event) => {
                self.lookups.handle(&mut self.swarm.behaviour_mut().directory.inner, event);
            }
            event @ (BehaviourEvent::Punch(_)
            | BehaviourEvent::Relay(_)
            | BehaviourEvent::Circuits(_)) => tracing::debug!(?event),
            _ => {}
        }
    }

    /// Passes a new connection to its owner. If it has none, it is dropped, which closes it.
    fn hand_over(&mut self, Established { connection, caller }: Established) {
        let (id, peer) = (connection.handle().id, connection.peer());
        let reply = self.dialling.remove(&id);
        self.neighbours.add(&connection, reply.is_some());
        match reply {
            Some(reply) => drop(reply.send(Ok(connection))),
            None if caller => drop(self.unclaimed.insert(id, (connection, Instant::now()))),
            None => drop(self.shared.accepted.try_send(connection)),
        }
        if self.shared.exemptions.access.trusts(peer) {
            self.review();
        }
    }

    fn review_interfaces(&mut self) {
        self.interfaces.refresh(self.swarm.listeners().filter_map(ids::to_socket).collect());
        self.review();
    }

    fn review(&mut self) {
        let Interfaces { listening, tunnels, .. } = &self.interfaces;
        let port = listening.first().map_or(0, SocketAddr::port);
        let announced = self.announce.iter().filter_map(|text| Address::parse(text, port));
        let mapped = self.shared.mapped.borrow().external();
        let public = announced.chain(mapped.map(Address::Ip)).collect();
        let local = LocalAddresses { listening, tunnels, public };
        publish(&self.shared.addresses, self.neighbours.review(&mut self.swarm, local));
        publish(&self.shared.listening, listening.clone());
    }
}
