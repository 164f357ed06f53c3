//! Making a connection: directly, through a relay, at an address that a neighbour knows, and at
//! last through a hole that both sides have punched.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use futures::future::{FutureExt, select_ok};
use libp2p::Multiaddr;
use os::random;
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::time::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Connection, DIAL_TIMEOUT, Net, ids, stopped};

/// The head start that an address has over the next, so that the usual dial makes one connection.
const STAGGER: Duration = Duration::from_millis(150);

/// The head start that direct addresses have over relays.
const RELAY_DELAY: Duration = Duration::from_millis(400);

/// The head start that the known addresses have over a lookup, unless they all fail sooner.
const LOOKUP_DELAY: Duration = Duration::from_secs(1);

/// Between two tries for a direct connection.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(600) };

/// Long enough for one punch to succeed or time out.
const PUNCH_TIME: Duration = Duration::from_secs(10);

/// Less than the other side waits for a connection's first stream.
const SHORTCUT_LIFETIME: Duration = Duration::from_secs(15);

/// Direct connections that wait to take over from relayed ones.
#[derive(Clone, Default)]
pub(super) struct Shortcuts(watch::Sender<BTreeMap<ComputerId, (Connection, Instant)>>);

impl Shortcuts {
    pub fn put(&self, connection: Connection) {
        self.0.send_modify(|all| drop(all.insert(connection.peer(), (connection, Instant::now()))));
    }

    pub fn expire(&self) {
        self.0.send_modify(|all| all.retain(|_, (_, since)| since.elapsed() < SHORTCUT_LIFETIME));
    }

    fn take(&self, peer: ComputerId) -> Option<Connection> {
        let mut taken = None;
        self.0.send_modify(|all| taken = all.remove(&peer));
        taken.map(|(connection, _)| connection).filter(|connection| !connection.is_closed())
    }

    async fn wait_for(&self, peer: ComputerId) {
        let mut all = self.0.subscribe();
        let _ = all.wait_for(|all| all.get(&peer).is_some_and(|(it, _)| !it.is_closed())).await;
    }
}

impl Net {
    /// A new connection to `peer`, and the address that led to it.
    pub async fn dial(
        &self,
        peer: ComputerId,
        addresses: &[Address],
    ) -> io::Result<(Connection, Address)> {
        if addresses.is_empty() {
            return Err(io::Error::new(io::ErrorKind::NotFound, "no address is known"));
        }
        let mut addresses: Vec<_> = addresses.iter().collect();
        addresses.sort_by_key(|address| address.is_relayed());
        // One dial each: given several, libp2p gives up on all when one leads to the wrong peer.
        let dials = addresses.into_iter().zip(0..).map(|(address, place)| {
            let behind =
                if address.is_relayed() && place > 0 { RELAY_DELAY } else { Duration::ZERO };
            Box::pin(async move {
                sleep(STAGGER * place + behind).await;
                Ok((self.dial_address(peer, address).await?, address.clone()))
            })
        });
        select_ok(dials).await.map(|(first, _)| first)
    }

    /// As [`Self::dial`], but also asks the neighbours for newer addresses, and first takes what
    /// [`Self::find_shortcut`] has found, which has no address.
    pub async fn reach(
        &self,
        peer: ComputerId,
        addresses: &[Address],
    ) -> io::Result<(Connection, Option<Address>)> {
        if let Some(connection) = self.shared.shortcuts.take(peer) {
            return Ok((connection, None));
        }
        let mut known = self.dial(peer, addresses).boxed();
        let (connection, address) = match timeout(LOOKUP_DELAY, &mut known).await {
            Ok(Ok(dialled)) => dialled,
            Ok(Err(error)) => self.dial_news(peer, addresses).await.map_err(|_| error)?,
            Err(_) => select_ok([known, self.dial_news(peer, addresses).boxed()]).await?.0,
        };
        Ok((connection, Some(address)))
    }

    /// Tries, ever less often, for a direct connection to `peer`, which is reached through a relay.
    /// Returns once there is one, which the next [`Self::reach`] gives if it comes soon.
    pub async fn find_shortcut(&self, peer: ComputerId, addresses: &[Address]) {
        let trying = async {
            let mut pause = BACKOFF.first;
            loop {
                // By chance, since two punches that cross spoil each other.
                let [share] = random::bytes();
                sleep(pause + pause * u32::from(share) / 256).await;
                let mut addresses = addresses.to_vec();
                addresses.extend(self.look_up(peer, &addresses).await);
                let (relayed, direct): (Vec<_>, Vec<_>) =
                    addresses.into_iter().partition(Address::is_relayed);
                let dial = async {
                    if let Ok((connection, _)) = self.dial(peer, &direct).await {
                        self.shared.shortcuts.put(connection);
                    }
                };
                // libp2p punches once on each new circuit.
                let punch = async {
                    let _circuit = self.dial(peer, &relayed).await;
                    sleep(PUNCH_TIME).await;
                };
                tokio::join!(dial, punch);
                pause = BACKOFF.after(pause);
            }
        };
        tokio::select! {
            () = self.shared.shortcuts.wait_for(peer) => {}
            _ = trying => {}
        }
    }

    async fn dial_news(
        &self,
        peer: ComputerId,
        known: &[Address],
    ) -> io::Result<(Connection, Address)> {
        self.dial(peer, &self.look_up(peer, known).await).await
    }

    /// The addresses that a neighbour has for `peer`, other than the `known` ones.
    async fn look_up(&self, peer: ComputerId, known: &[Address]) -> Vec<Address> {
        let Ok(lookup) = self.ask(move |driver| driver.look_up(peer)).await else { return vec![] };
        lookup.await.into_iter().flatten().filter(|address| !known.contains(address)).collect()
    }

    async fn dial_address(&self, peer: ComputerId, address: &Address) -> io::Result<Connection> {
        let Some((relay, at)) = address.relay() else {
            return self.connect(peer, resolve(address).await?).await;
        };
        let carrier = match self.ask(move |driver| driver.neighbours.carrier(relay)).await? {
            Some(carrier) => carrier,
            None => self.connect(relay, resolve(&at).await?).await?,
        };
        let connection = self.connect(peer, vec![ids::circuit(relay)]).await?;
        connection.ride_on(carrier);
        Ok(connection)
    }

    async fn connect(&self, peer: ComputerId, addresses: Vec<Multiaddr>) -> io::Result<Connection> {
        let dial = self.ask(move |driver| driver.dial(peer, addresses)).await??;
        dial.await.map_err(|_| stopped())?
    }
}

async fn resolve(address: &Address) -> io::Result<Vec<Multiaddr>> {
    match address {
        Address::Ip(socket) => Ok(vec![ids::to_multiaddr(*socket)]),
        Address::Named(name) => {
            let sockets = timeout(DIAL_TIMEOUT, tokio::net::lookup_host(name)).await??;
            Ok(sockets.take(4).map(ids::to_multiaddr).collect())
        }
        Address::Relayed { .. } => Err(io::ErrorKind::InvalidInput.into()),
    }
}
