//! Discovery on the LAN by mDNS.
//!
//! libp2p's mDNS cannot be told to query again, remembers all that it hears, and leaves its sockets
//! open when dropped. So each round uses a new instance, on a runtime that ends with the round.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use libp2p::core::transport::ListenerId;
use libp2p::mdns;
use libp2p::swarm::{FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm};
use protocol::ids::ComputerId;
use tokio::sync::{broadcast, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ids;

/// A computer and the address that it announced. Any libp2p program on the LAN is found, not only
/// pitchin.
pub type Found = (ComputerId, SocketAddr);

/// A round ends early once it has found this many addresses.
const MAX_FOUND: usize = 1024;

/// Debounces a burst of address changes.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) fn search(
    me: ComputerId,
    mut listening: watch::Receiver<Vec<SocketAddr>>,
    period: Duration,
    stop: CancellationToken,
) -> io::Result<broadcast::Receiver<Found>> {
    let (found, receiver) = broadcast::channel(256);
    std::thread::Builder::new().name("mdns".into()).spawn(move || {
        while !stop.is_cancelled() {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let sockets = listening.borrow_and_update().clone();
            let outcome = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    tokio::select! {
                        outcome = round(me, &sockets, &found) => outcome,
                        () = sleep(period) => Ok(()),
                        () = stop.cancelled() => Ok(()),
                        _ = listening.changed() => Ok(()),
                    }
                })
            });
            if let Err(error) = &outcome {
                tracing::warn!(%error, "mDNS is not available");
            }
            std::thread::sleep(if outcome.is_ok() { PAUSE } else { period });
        }
    })?;
    Ok(receiver)
}

async fn round(
    me: ComputerId,
    sockets: &[SocketAddr],
    found: &broadcast::Sender<Found>,
) -> io::Result<()> {
    let mut mdns = mdns::tokio::Behaviour::new(mdns::Config::default(), ids::to_peer(me))?;
    for &socket in sockets {
        let (listener_id, addr) = (ListenerId::next(), &ids::to_multiaddr(socket));
        mdns.on_swarm_event(FromSwarm::NewListenAddr(NewListenAddr { listener_id, addr }));
    }
    while mdns.discovered_nodes().len() < MAX_FOUND {
        let event = poll_fn(|cx| mdns.poll(cx)).await;
        let ToSwarm::GenerateEvent(mdns::Event::Discovered(peers)) = event else { continue };
        for (peer, address) in peers {
            if let Some(computer) = ids::to_computer(peer).zip(ids::to_socket(&address)) {
                let _ = found.send(computer);
            }
        }
    }
    Ok(())
}
