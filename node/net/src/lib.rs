//! Connections to other computers. This is the only crate that uses libp2p.
//!
//! TCP, Noise and yamux give a [`Connection`] to an authenticated [`ComputerId`], on which either
//! side opens streams. The caller decides who is trusted and what is sent. This crate rate limits
//! strangers, detects dead links, bounds memory, and traverses NAT.

mod access;
mod backlog;
mod behaviour;
pub mod bulk;
mod connection;
mod dial;
mod directory;
mod driver;
mod gate;
mod gossip;
mod handle;
mod handler;
mod ids;
mod interfaces;
mod lan;
pub mod mesh;
mod monitor;
mod muxer;
mod neighbours;
mod notes;
mod port_mapping;
mod protocols;
mod relays;
mod spares;
mod stack;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

pub use access::{Access, Trust};
pub use connection::{Connection, Incoming, OpenError, Route};
pub use gossip::{Gossip, GossipMessage, Judgement, MAX_GOSSIP_BYTES};
pub use lan::Found;
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::port_mapping::Status;
use protocol::signed::SecretKey;
pub use protocols::Purpose;
use tokio::sync::{Mutex, broadcast, mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::driver::Driver;
use self::port_mapping::Mapper;

/// The version in this release's protocol ids.
pub const VERSION: u8 = 2;

/// The time limit for the TCP connection and the handshakes together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Options {
    pub key: SecretKey,
    /// The version to speak.
    pub version: u8,
    /// Which computers are trusted.
    pub access: Access,
    /// Further addresses, as `HOST:PORT`, at which this computer can be reached.
    pub announce: Vec<String>,
}

impl Options {
    /// Options with this release's version, and no announced address.
    pub fn new(key: SecretKey, access: Access) -> Self {
        Self { key, version: VERSION, access, announce: Vec::new() }
    }
}

/// A running network stack. It has no socket until it listens, searches or dials, and dropping it
/// closes them all.
pub struct Net {
    me: ComputerId,
    commands: mpsc::Sender<driver::Command>,
    shared: driver::Shared,
    accepted: Mutex<mpsc::Receiver<Connection>>,
    gossip: Gossip,
    started: Instant,
    /// The tasks that have work to do after a stop.
    tasks: TaskTracker,
    stop: DropGuard,
}

impl Net {
    /// Starts the stack on the current runtime.
    pub fn start(options: Options) -> io::Result<Self> {
        let me = ComputerId(options.key.public());
        let (commands, commands_rx) = mpsc::channel(16);
        let (accepted_tx, accepted) = mpsc::channel(behaviour::MAX_STRANGERS);
        let (carriers, listening, addresses, mapped, direct_routes) = Default::default();
        let exemptions = access::Exemptions { access: options.access.clone(), carriers };
        let shared = driver::Shared {
            exemptions,
            accepted: accepted_tx,
            listening,
            addresses,
            mapped,
            direct_routes,
        };
        let stop = CancellationToken::new();
        tokio::spawn(Driver::new(options, shared.clone())?.run(commands_rx, stop.clone()));
        let (accepted, gossip) = (Mutex::new(accepted), Gossip::new(stop.clone()));
        Ok(Self {
            me,
            commands,
            shared,
            accepted,
            gossip,
            started: Instant::now(),
            tasks: TaskTracker::new(),
            stop: stop.drop_guard(),
        })
    }

    /// When [`Self::start`] was called.
    pub fn started(&self) -> Instant {
        self.started
    }

    /// Listens on `address`, and returns the port. An unspecified IP means all interfaces, as they
    /// change.
    pub async fn listen(&self, mut address: SocketAddr) -> io::Result<u16> {
        // libp2p binds with SO_REUSEPORT, so it would silently share a port that is in use.
        address.set_port(std::net::TcpListener::bind(address)?.local_addr()?.port());
        self.ask(move |driver| driver.listen(address)).await??;
        Ok(address.port())
    }

    /// Also listens for IPv6 on a `port` that [`Self::listen`] has returned.
    pub async fn listen_on_ipv6(&self, port: u16) -> io::Result<()> {
        self.ask(move |driver| driver.listen((Ipv6Addr::UNSPECIFIED, port).into())).await?
    }

    /// The addresses that are listened on, as they change.
    pub fn listening(&self) -> watch::Receiver<Vec<SocketAddr>> {
        self.shared.listening.subscribe()
    }

    /// Where others should dial this computer, as that changes.
    pub fn addresses(&self) -> watch::Receiver<Vec<Address>> {
        self.shared.addresses.subscribe()
    }

    /// Asks the router to forward the port that is listened on, until the stack stops. `key` is
    /// this computer's.
    pub fn forward_port(&self, key: &SecretKey) {
        let secret = blake3::derive_key("pitchin/port-mapping/nonce/1", &key.seed());
        let mapper = Mapper::new(self.listening(), self.shared.mapped.clone(), secret);
        self.tasks.spawn(mapper.run(self.stop.token().clone()));
    }

    /// What has come of [`Self::forward_port`].
    pub fn port_mapping(&self) -> Status {
        *self.shared.mapped.borrow()
    }

    /// Starts mDNS. It announces this computer's addresses, and queries for others now, when an
    /// address changes, and every `period`. The results are unauthenticated hints.
    pub fn search(&self, period: Duration) -> io::Result<broadcast::Receiver<Found>> {
        lan::search(self.me, self.listening(), period, self.stop.token().clone())
    }

    /// The topics that this computer hears.
    pub fn gossip(&self) -> Gossip {
        self.gossip.clone()
    }

    /// The next connection that another computer has made, or `None` once the stack has stopped.
    pub async fn accept(&self) -> Option<Connection> {
        let next = async { self.accepted.lock().await.recv().await };
        self.stop.token().run_until_cancelled(next).await.flatten()
    }

    /// Whether `peer` may keep a connection without opening a stream, as a relay's callers do.
    pub fn is_exempt(&self, peer: ComputerId) -> bool {
        self.shared.exemptions.has(peer)
    }

    /// Stops the stack, and returns once its port is free, here and in the router.
    pub async fn stop(&self) {
        self.stop.token().cancel();
        self.commands.closed().await;
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> io::Result<T> {
        let (reply, replied) = oneshot::channel();
        let command = Box::new(move |driver: &mut Driver| drop(reply.send(question(driver))));
        self.commands.send(command).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())
    }
}

/// Sets the value, but wakes the receivers only if it has changed.
fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}

fn stopped() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the node is stopping")
}
