//! The task that owns the swarm. It never waits for anything but the swarm and its commands.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, NetworkBehaviour, SwarmEvent};
use libp2p::{Swarm, Transport, noise, ping, swarm, tcp};
use protocol::ids::ComputerId;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::behaviour::Streams;
use super::{Connection, DIAL_TIMEOUT, Options, ids, muxer};

pub(super) struct Dial {
    pub peer: ComputerId,
    pub sockets: Vec<SocketAddr>,
    pub reply: oneshot::Sender<io::Result<Connection>>,
}

pub(super) struct Listen {
    pub address: SocketAddr,
    pub reply: oneshot::Sender<io::Result<()>>,
}

#[derive(NetworkBehaviour)]
struct Behaviour {
    streams: Streams,
    /// Only makes an idle link speak. The meter judges it, by any byte that arrives.
    ping: ping::Behaviour,
}

pub(super) struct Driver {
    swarm: Swarm<Behaviour>,
    dialling: HashMap<ConnectionId, oneshot::Sender<io::Result<Connection>>>,
    accepted: mpsc::Sender<Connection>,
    listening: watch::Sender<Vec<SocketAddr>>,
}

impl Driver {
    pub fn new(
        Options { key, version, trust }: Options,
        accepted: mpsc::Sender<Connection>,
        listening: watch::Sender<Vec<SocketAddr>>,
    ) -> io::Result<Self> {
        let keypair = Keypair::ed25519_from_bytes(key.seed()).map_err(io::Error::other)?;
        let streams = Streams::new(version, trust.clone());
        let transport = tcp::tokio::Transport::new(tcp::Config::new().nodelay(true))
            .upgrade(Version::V1Lazy)
            .authenticate(noise::Config::new(&keypair).map_err(io::Error::other)?)
            .multiplex_ext(move |peer, _| muxer::Upgrade { peer: ids::to_computer(*peer), trust })
            .timeout(DIAL_TIMEOUT)
            .boxed();
        let pace = ping::Config::new()
            .with_interval(Duration::from_secs(2))
            .with_timeout(Duration::from_secs(4));
        let behaviour = Behaviour { streams, ping: ping::Behaviour::new(pace) };
        let config = swarm::Config::with_tokio_executor();
        let swarm = Swarm::new(transport, behaviour, keypair.public().to_peer_id(), config);
        Ok(Self { swarm, dialling: HashMap::new(), accepted, listening })
    }

    pub async fn run(
        mut self,
        mut dials: mpsc::Receiver<Dial>,
        mut listens: mpsc::Receiver<Listen>,
        stop: CancellationToken,
    ) {
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(dial) = dials.recv() => self.dial(dial),
                Some(Listen { address, reply }) = listens.recv() => {
                    let listener = self.swarm.listen_on(ids::to_multiaddr(address));
                    let _ = reply.send(listener.map(drop).map_err(io::Error::other));
                }
                event = self.swarm.select_next_some() => self.handle(event),
            }
        }
        // Before `dials`, whose closing tells `Net::stop` that the port is free.
        drop(self);
    }

    fn dial(&mut self, Dial { peer, sockets, reply }: Dial) {
        let options = DialOpts::peer_id(ids::to_peer(peer))
            .condition(PeerCondition::Always)
            .addresses(sockets.into_iter().map(ids::to_multiaddr).collect())
            // From the listening port, two dials that cross would merge into one broken one.
            .allocate_new_port()
            .build();
        let id = options.connection_id();
        match self.swarm.dial(options) {
            Ok(()) => drop(self.dialling.insert(id, reply)),
            Err(error) => drop(reply.send(Err(io::Error::other(error)))),
        }
    }

    /// A connection that nobody takes is dropped, which closes it.
    fn handle(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::Behaviour(BehaviourEvent::Streams((id, connection))) => {
                match self.dialling.remove(&id) {
                    Some(reply) => drop(reply.send(Ok(connection))),
                    None => drop(self.accepted.try_send(connection)),
                }
            }
            SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                if let Some(reply) = self.dialling.remove(&connection_id) {
                    let _ = reply.send(Err(io::Error::other(error)));
                }
            }
            SwarmEvent::NewListenAddr { .. }
            | SwarmEvent::ExpiredListenAddr { .. }
            | SwarmEvent::ListenerClosed { .. } => {
                let mut sockets: Vec<_> =
                    self.swarm.listeners().filter_map(ids::to_socket).collect();
                sockets.sort();
                self.listening.send_replace(sockets);
            }
            _ => {}
        }
    }
}
