//! Connections to other computers: the only module that knows libp2p.
//!
//! TCP, Noise and yamux give a [`Connection`] to a proven [`ComputerId`], on which either side
//! opens streams. Who is trusted, and what is said, is the caller's business. This module sees to
//! it that a stranger costs little, that a dead link is noticed, and that memory stays bounded.

mod behaviour;
mod connection;
mod driver;
mod gossip;
mod handler;
mod ids;
mod lan;
mod meter;
mod muxer;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use connection::{Connection, Incoming, OpenError, Purpose};
use futures::future::select_ok;
pub use gossip::{Gossip, Judgement, MAX_RUMOUR_BYTES, Rumour};
pub use ids::peer_id;
pub use lan::Found;
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::signed::SecretKey;
use tokio::sync::{Mutex, broadcast, mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The version in this release's protocol ids.
pub const VERSION: u8 = 1;

/// For TCP and the handshakes together.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

/// The head start that an address has over the next, so that the usual dial makes one connection.
const DIAL_STAGGER: Duration = Duration::from_millis(150);

/// Says whether a computer is trusted right now. The others are strangers, and are rationed.
pub type Trust = Arc<dyn Fn(ComputerId) -> bool + Send + Sync>;

/// How to start.
pub struct Options {
    /// This computer's key.
    pub key: SecretKey,
    /// The version to speak.
    pub version: u8,
    /// Who is no stranger.
    pub trust: Trust,
}

/// A running network stack. It has no socket until it listens, searches or dials, and dropping it
/// closes them all.
pub struct Net {
    me: ComputerId,
    dials: mpsc::Sender<driver::Dial>,
    listens: mpsc::Sender<driver::Listen>,
    accepted: Mutex<mpsc::Receiver<Connection>>,
    listening: watch::Receiver<Vec<SocketAddr>>,
    gossip: Gossip,
    stop: DropGuard,
}

impl Net {
    /// Starts the stack on the current runtime.
    pub fn start(options: Options) -> io::Result<Self> {
        let me = ComputerId(options.key.public());
        let (dials, dials_rx) = mpsc::channel(16);
        let (listens, listens_rx) = mpsc::channel(1);
        let (accepted_tx, accepted) = mpsc::channel(behaviour::MAX_STRANGERS);
        let (listening_tx, listening) = watch::channel(Vec::new());
        let stop = CancellationToken::new();
        let driver = driver::Driver::new(options, accepted_tx, listening_tx)?;
        tokio::spawn(driver.run(dials_rx, listens_rx, stop.clone()));
        let (accepted, gossip) = (Mutex::new(accepted), Gossip::new(stop.clone()));
        Ok(Self { me, dials, listens, accepted, listening, gossip, stop: stop.drop_guard() })
    }

    /// Listens on `address`, and gives the port. An unspecified IP follows the interfaces.
    pub async fn listen(&self, mut address: SocketAddr) -> io::Result<u16> {
        // libp2p binds with SO_REUSEPORT, and would share a busy port without a word.
        address.set_port(std::net::TcpListener::bind(address)?.local_addr()?.port());
        let (reply, replied) = oneshot::channel();
        self.listens.send(driver::Listen { address, reply }).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())??;
        Ok(address.port())
    }

    /// The addresses that are listened on, as they change.
    pub fn listening(&self) -> watch::Receiver<Vec<SocketAddr>> {
        self.listening.clone()
    }

    /// Starts mDNS: answers with this computer's addresses, and asks for the others' now, when an
    /// address changes, and every `period`. What is found is a hint, which a dial must prove.
    pub fn search(&self, period: Duration) -> io::Result<broadcast::Receiver<Found>> {
        lan::search(self.me, self.listening(), period, self.stop.token().clone())
    }

    /// The topics that this computer hears.
    pub fn gossip(&self) -> Gossip {
        self.gossip.clone()
    }

    /// The next connection that another computer has made, or `None` once the stack has stopped.
    pub async fn accept(&self) -> Option<Connection> {
        self.accepted.lock().await.recv().await
    }

    /// A new connection to `peer`, and the address that led to it.
    pub async fn dial(
        &self,
        peer: ComputerId,
        addresses: &[Address],
    ) -> io::Result<(Connection, Address)> {
        if addresses.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "no address is known"));
        }
        // One dial each: given several, libp2p gives up on all when one leads to the wrong peer.
        let dials = addresses.iter().zip(0..).map(|(address, place)| {
            Box::pin(async move {
                sleep(DIAL_STAGGER * place).await;
                Ok((self.dial_address(peer, address).await?, address.clone()))
            })
        });
        select_ok(dials).await.map(|(first, _)| first)
    }

    async fn dial_address(&self, peer: ComputerId, address: &Address) -> io::Result<Connection> {
        let sockets: Vec<_> = match address {
            Address::Ip(socket) => vec![*socket],
            Address::Named(name) => {
                timeout(DIAL_TIMEOUT, tokio::net::lookup_host(name)).await??.take(4).collect()
            }
        };
        let (reply, replied) = oneshot::channel();
        self.dials.send(driver::Dial { peer, sockets, reply }).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }

    /// Ends the stack, and returns once its port is free.
    pub async fn stop(&self) {
        self.stop.token().cancel();
        self.dials.closed().await;
    }
}

fn stopped() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the node is stopping")
}
