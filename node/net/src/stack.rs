//! Builds the swarm, and overrides the libp2p defaults that do not suit large transfers.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::kad::store::MemoryStore;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::NetworkBehaviour;
use libp2p::{
    Multiaddr, PeerId, Swarm, Transport, autonat, dcutr, kad, noise, ping, relay, swarm, tcp,
};
use protocol::signed::SecretKey;

use super::access::{Exemptions, Trust};
use super::backlog::Pools;
use super::behaviour::Streams;
use super::gate::Gated;
use super::{DIAL_TIMEOUT, directory, ids, muxer};

/// The lifetime of a circuit or a reservation, which in practice ends with its connection. A
/// reservation's expiry is sent as an absolute time, so a short one would fail between computers
/// whose clocks disagree.
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

const MAX_RESERVATIONS: usize = 256;
const MAX_CIRCUITS: usize = 1024;
const MAX_CIRCUITS_PER_PEER: usize = 128;

/// The rate limit on circuits for strangers at one IP address: a burst, then one in each period.
const STRANGER_CIRCUITS: (NonZeroU32, Duration) =
    (NonZeroU32::new(8).expect("not 0"), Duration::from_secs(4));

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    /// Comes first, so that no other behaviour sees a connection that it refuses.
    pub streams: Streams,
    /// Keeps an idle link alive, and measures its round trip. The socket's monitor decides when it
    /// is dead.
    pub ping: ping::Behaviour,
    pub relay: relay::Behaviour,
    pub circuits: relay::client::Behaviour,
    pub punch: Gated<dcutr::Behaviour>,
    pub autonat: Gated<autonat::Behaviour>,
    pub directory: Gated<kad::Behaviour<MemoryStore>>,
}

pub(super) fn build(
    key: &SecretKey,
    version: u8,
    exemptions: &Exemptions,
) -> io::Result<Swarm<Behaviour>> {
    let keypair = Keypair::ed25519_from_bytes(key.seed()).map_err(io::Error::other)?;
    let me = keypair.public().to_peer_id();
    let (through_relay, circuits) = relay::client::new(me);
    let (exempt, pools) = (exemptions.clone(), Pools::default());
    let transport = through_relay
        .or_transport(tcp::tokio::Transport::new(tcp::Config::new().nodelay(true)))
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&keypair).map_err(io::Error::other)?)
        .multiplex_ext(move |peer, _| muxer::Upgrade {
            peer: ids::to_computer(*peer),
            exemptions: exempt,
            pools,
        })
        .timeout(DIAL_TIMEOUT)
        .boxed();
    let pace = ping::Config::new()
        .with_interval(Duration::from_secs(2))
        .with_timeout(Duration::from_secs(4));
    let access = exemptions.access.clone();
    let trust: Trust = Arc::new(move |peer| access.trusts(peer));
    let behaviour = Behaviour {
        streams: Streams::new(version, exemptions.clone()),
        ping: ping::Behaviour::new(pace),
        relay: relay(me, exemptions),
        circuits,
        punch: Gated::new(dcutr::Behaviour::new(me), trust.clone()),
        autonat: Gated::new(autonat(me), trust.clone()),
        directory: Gated::new(directory::behaviour(me, version), trust),
    };
    let mut swarm = Swarm::new(transport, behaviour, me, swarm::Config::with_tokio_executor());
    // A reservation must name an address of the relay. This is a placeholder: the real ones are in
    // notes.
    swarm.add_external_address(Protocol::P2p(me).into());
    Ok(swarm)
}

/// The relay server. A circuit leads only to a computer with a reservation. A stranger may open one
/// to present a ticket, and is rate limited at both ends.
fn relay(me: PeerId, exemptions: &Exemptions) -> relay::Behaviour {
    let (burst, period) = STRANGER_CIRCUITS;
    let mut config = relay::Config {
        max_reservations: MAX_RESERVATIONS,
        reservation_duration: FOR_EVER,
        max_circuits: MAX_CIRCUITS,
        max_circuits_per_peer: MAX_CIRCUITS_PER_PEER,
        max_circuit_duration: FOR_EVER,
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    }
    .circuit_src_per_ip(burst, period);
    let mut per_ip = config.circuit_src_rate_limiters.remove(0);
    let (access, exemptions) = (exemptions.access.clone(), exemptions.clone());
    config.circuit_src_rate_limiters = vec![Box::new(move |peer, from: &Multiaddr, now| {
        ids::to_computer(peer).is_some_and(|it| exemptions.has(it))
            || per_ip.try_next(peer, from, now)
    })];
    config.reservation_rate_limiters = vec![Box::new(move |peer, _: &Multiaddr, _| {
        ids::to_computer(peer).is_some_and(|it| access.relays_for(it))
    })];
    let mut relay = relay::Behaviour::new(me, config);
    relay.set_status(Some(relay::Status::Enable));
    relay
}

/// Only neighbours outside this computer's network are asked, and each at most once a minute.
fn autonat(me: PeerId) -> autonat::Behaviour {
    let config = autonat::Config {
        boot_delay: Duration::from_secs(1),
        retry_interval: Duration::from_secs(2),
        throttle_server_period: Duration::from_secs(60),
        confidence_max: 1,
        use_connected: false,
        only_global_ips: false,
        max_peer_addresses: 2,
        ..autonat::Config::default()
    };
    autonat::Behaviour::new(me, config)
}
