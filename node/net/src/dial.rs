//! Dialling a computer: directly, through a relay, at an address that a neighbour knows, or by hole
//! punching.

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

/// The delay between dials of successive addresses, so that usually only one connection is made.
const STAGGER: Duration = Duration::from_millis(150);

/// The extra delay before a relayed address is dialled.
const RELAY_DELAY: Duration = Duration::from_millis(400);

/// The delay before neighbours are asked for addresses, unless all known addresses fail sooner.
const LOOKUP_DELAY: Duration = Duration::from_secs(1);

/// The delays between attempts at a direct connection.
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(600) };

/// Long enough for one hole punch to succeed or time out.
const PUNCH_TIME: Duration = Duration::from_secs(10);

/// Shorter than the time for which the other side waits for a connection's first stream.
const DIRECT_ROUTE_LIFETIME: Duration = Duration::from_secs(15);

/// New direct connections that are ready to replace relayed ones.
#[derive(Clone, Default)]
pub(super) struct DirectRoutes(watch::Sender<BTreeMap<ComputerId, (Connection, Instant)>>);

impl DirectRoutes {
    pub fn put(&self, connection: Connection) {
        self.0.send_modify(|all| drop(all.insert(connection.peer(), (connection, Instant::now()))));
    }

    pub fn expire(&self) {
        self.0
            .send_modify(|all| all.retain(|_, (_, since)| since.elapsed() < DIRECT_ROUTE_LIFETIME));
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
        // One dial per address: given several, libp2p gives up on all if one leads to the wrong
        // peer.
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

    /// Like [`Self::dial`], but also asks the neighbours for newer addresses. If
    /// [`Self::find_direct_route`] has a connection ready, returns that one, without an address.
    pub async fn reach(
        &self,
        peer: ComputerId,
        addresses: &[Address],
    ) -> io::Result<(Connection, Option<Address>)> {
        if let Some(connection) = self.shared.direct_routes.take(peer) {
            return Ok((connection, None));
        }
        let mut known = self.dial(peer, addresses).boxed();
        let (connection, address) = match timeout(LOOKUP_DELAY, &mut known).await {
            Ok(Ok(dialled)) => dialled,
            Ok(Err(error)) => self.dial_looked_up(peer, addresses).await.map_err(|_| error)?,
            Err(_) => select_ok([known, self.dial_looked_up(peer, addresses).boxed()]).await?.0,
        };
        Ok((connection, Some(address)))
    }

    /// Tries with exponential backoff to connect directly to the relayed `peer`. Returns once that
    /// has succeeded. A prompt call to [`Self::reach`] then returns the new connection.
    pub async fn find_direct_route(&self, peer: ComputerId, addresses: &[Address]) {
        let trying = async {
            let mut backoff = BACKOFF.first;
            loop {
                // Jitter, because two simultaneous hole punches make each other fail.
                let [share] = random::bytes();
                sleep(backoff + backoff * u32::from(share) / 256).await;
                let mut addresses = addresses.to_vec();
                addresses.extend(self.look_up(peer, &addresses).await);
                let (relayed, direct): (Vec<_>, Vec<_>) =
                    addresses.into_iter().partition(Address::is_relayed);
                let dial = async {
                    if let Ok((connection, _)) = self.dial(peer, &direct).await {
                        self.shared.direct_routes.put(connection);
                    }
                };
                // libp2p tries one hole punch on each new circuit.
                let punch = async {
                    let _circuit = self.dial(peer, &relayed).await;
                    sleep(PUNCH_TIME).await;
                };
                tokio::join!(dial, punch);
                backoff = BACKOFF.after(backoff);
            }
        };
        tokio::select! {
            () = self.shared.direct_routes.wait_for(peer) => {}
            _ = trying => {}
        }
    }

    async fn dial_looked_up(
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
