//! Asks the router to forward this computer's port, by UPnP.
//!
//! libp2p's UPnP looks for a router only once, misses changes of its address, and offers it every
//! private address, even a container bridge's. So each round uses a new instance, with one address.

use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use libp2p::core::transport::ListenerId;
use libp2p::swarm::{FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm};
use libp2p::upnp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::ids;

/// How often the mapping is renewed. Its lease lasts an hour.
const PERIOD: Duration = Duration::from_secs(600);
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);

/// Debounces a burst of address changes.
const PAUSE: Duration = Duration::from_millis(200);

/// The multicast address at which routers are discovered.
const SSDP: (Ipv4Addr, u16) = (Ipv4Addr::new(239, 255, 255, 250), 1900);

/// Keeps `mapped` at the address that the router forwards to this computer.
pub(super) async fn keep_mapped(
    mut listening: watch::Receiver<Vec<SocketAddr>>,
    mapped: watch::Sender<Option<SocketAddr>>,
) {
    loop {
        sleep(PAUSE).await;
        let inner = facing_router(&listening.borrow_and_update());
        let outer = match inner {
            Some(inner) => timeout(ROUND_TIMEOUT, round(inner)).await.ok().flatten(),
            None => None,
        };
        if mapped.send_replace(outer) != outer {
            tracing::info!(?outer, "the router's forwarded port has changed");
        }
        if let Ok(Err(_)) = timeout(PERIOD, listening.changed()).await {
            return;
        }
    }
}

/// The private address from which discovery would be sent. Connecting a UDP socket sends nothing.
fn facing_router(listening: &[SocketAddr]) -> Option<SocketAddr> {
    let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    probe.connect(SSDP).ok()?;
    let SocketAddr::V4(from) = probe.local_addr().ok()? else { return None };
    listening.iter().copied().find(|socket| socket.ip() == *from.ip() && from.ip().is_private())
}

async fn round(inner: SocketAddr) -> Option<SocketAddr> {
    let mut upnp = upnp::tokio::Behaviour::default();
    let (listener_id, addr) = (ListenerId::next(), &ids::to_multiaddr(inner));
    upnp.on_swarm_event(FromSwarm::NewListenAddr(NewListenAddr { listener_id, addr }));
    match poll_fn(|cx| upnp.poll(cx)).await {
        ToSwarm::ExternalAddrConfirmed(outer) => return ids::to_socket(&outer),
        ToSwarm::GenerateEvent(upnp::Event::NonRoutableGateway) => {
            tracing::warn!("UPnP is of no use: the router is itself behind another");
        }
        _ => tracing::warn!("no router answers UPnP; turn it on there, or forward a port by hand"),
    }
    None
}
