//! The open connections, and what follows from the neighbours' notes: which of this computer's
//! addresses work from outside, which relays to use, and which strangers are exempt from the rate
//! limit.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use libp2p::Swarm;
use libp2p::swarm::{
    ConnectionId, ExternalAddrExpired, FromSwarm, NetworkBehaviour, NewExternalAddrCandidate,
};
use protocol::address::{Address, Reach};
use protocol::ids::ComputerId;
use protocol::reach::{self, MAX_VOUCHED, Note};
use tokio::sync::watch;

use super::access::Exemptions;
use super::connection::WeakConnection;
use super::handle::{ConnectionHandle, Path};
use super::relays::{Offer, Relays};
use super::stack::Behaviour;
use super::{Connection, directory, ids, notes};

struct Neighbour {
    handle: ConnectionHandle,
    connection: WeakConnection,
    /// Whether this computer dialled it, rather than accepted it or punched a hole.
    dialled: bool,
    /// The note that is sent to the peer. `None` until the peer is trusted.
    ours: Option<watch::Sender<Note>>,
    theirs: Note,
}

impl Neighbour {
    fn remote(&self) -> Option<SocketAddr> {
        match self.handle.path {
            Path::Direct(remote) => Some(remote),
            Path::Through(_) => None,
        }
    }

    fn outside_view(&self, listening: &[SocketAddr]) -> Option<IpAddr> {
        self.theirs.outside_view(self.remote()?.ip(), listening)
    }
}

/// What this computer knows of its addresses without asking a neighbour.
pub(super) struct LocalAddresses<'a> {
    pub listening: &'a [SocketAddr],
    /// The addresses of its point-to-point interfaces.
    pub tunnels: &'a [IpAddr],
    /// Announced by its owner, or forwarded by its router.
    pub public: Vec<Address>,
}

pub(super) struct Neighbours {
    exemptions: Exemptions,
    inbox: notes::Inbox,
    all: BTreeMap<ConnectionId, Neighbour>,
    pub relays: Relays,
    /// The neighbours that AutoNAT may ask to dial back.
    autonat_servers: BTreeSet<ComputerId>,
    /// The external addresses that hole punching has been told about.
    candidates: BTreeSet<SocketAddr>,
}

impl Neighbours {
    pub fn new(exemptions: Exemptions, inbox: notes::Inbox) -> Self {
        let (all, relays, autonat_servers, candidates) = Default::default();
        Self { exemptions, inbox, all, relays, autonat_servers, candidates }
    }

    pub fn add(&mut self, connection: &Connection, dialled: bool) {
        let (handle, connection) = (connection.handle().clone(), connection.downgrade());
        let neighbour =
            Neighbour { handle, connection, dialled, ours: None, theirs: Note::default() };
        self.all.insert(neighbour.handle.id, neighbour);
    }

    pub fn remove(&mut self, id: ConnectionId, behaviour: &mut Behaviour) {
        if let Some(Neighbour { handle, .. }) = self.all.remove(&id)
            && !self.all.values().any(|it| it.handle.peer == handle.peer && it.ours.is_some())
        {
            directory::remove(&mut behaviour.directory.inner, handle.peer);
        }
    }

    pub fn hear(&mut self, id: ConnectionId, note: Note, behaviour: &mut Behaviour) {
        if let Some(neighbour) = self.all.get_mut(&id) {
            directory::insert(
                &mut behaviour.directory.inner,
                neighbour.handle.peer,
                &note.addresses,
            );
            neighbour.theirs = note;
        }
    }

    pub fn handle(&self, id: ConnectionId) -> Option<&ConnectionHandle> {
        Some(&self.all.get(&id)?.handle)
    }

    /// The oldest direct connection to `peer`, which is the one that libp2p puts circuits on.
    pub fn carrier(&self, peer: ComputerId) -> Option<Connection> {
        let direct = self.all.values().filter(|it| it.handle.peer == peer && it.remote().is_some());
        direct.filter(|it| !it.handle.closed.is_cancelled()).find_map(|it| it.connection.upgrade())
    }

    /// Updates AutoNAT, hole punching, the relays and the notes. Returns this computer's addresses.
    pub fn review(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        local: LocalAddresses<'_>,
    ) -> Vec<Address> {
        let LocalAddresses { listening, tunnels, mut public } = local;
        let views =
            self.trusted().filter_map(|it| Some((it.handle.peer, it.outside_view(listening)?)));
        let (autonat_servers, seen): (_, BTreeSet<_>) = views.unzip();
        public.extend(
            self.test_reach(swarm.behaviour_mut(), autonat_servers, &seen).map(Address::Ip),
        );
        self.offer_candidates(swarm.behaviour_mut(), &seen, listening);
        let offers = self.relay_offers(listening);
        let relayed = self.relays.keep(swarm, offers);
        let addresses = reach::own_addresses(&public, listening, tunnels, &relayed);
        *self.exemptions.carriers.write() = self.carriers();
        self.tell(&Note { addresses: addresses.clone(), public, ..Note::default() });
        addresses
    }

    fn trusted(&self) -> impl Iterator<Item = &Neighbour> {
        self.all.values().filter(|it| self.exemptions.access.trusts(it.handle.peer))
    }

    /// The address at which an AutoNAT server has dialled back, if this computer is still seen
    /// there.
    fn test_reach(
        &mut self,
        behaviour: &mut Behaviour,
        autonat_servers: BTreeSet<ComputerId>,
        seen: &BTreeSet<IpAddr>,
    ) -> Option<SocketAddr> {
        let autonat = &mut behaviour.autonat.inner;
        for &gone in self.autonat_servers.difference(&autonat_servers) {
            autonat.remove_server(&ids::to_peer(gone));
        }
        for &new in autonat_servers.difference(&self.autonat_servers) {
            autonat.add_server(ids::to_peer(new), None);
        }
        self.autonat_servers = autonat_servers;
        let addr = &autonat.public_address()?.clone();
        let current = |socket: &SocketAddr| seen.is_empty() || seen.contains(&socket.ip());
        let public = ids::to_socket(addr).filter(current);
        if public.is_none() {
            autonat.on_swarm_event(FromSwarm::ExternalAddrExpired(ExternalAddrExpired { addr }));
        }
        public
    }

    /// Tells hole punching the external addresses. It uses the listening port, which most routers
    /// preserve.
    fn offer_candidates(
        &mut self,
        behaviour: &mut Behaviour,
        seen: &BTreeSet<IpAddr>,
        listening: &[SocketAddr],
    ) {
        let Some(port) = listening.first().map(SocketAddr::port) else { return };
        let global = |socket: &SocketAddr| Address::Ip(*socket).reach() == Reach::Internet;
        let own = listening.iter().copied().filter(|it| Address::Ip(*it).can_be_dialled());
        let seen = seen.iter().map(|&ip| SocketAddr::new(ip, port));
        let candidates: BTreeSet<_> = seen.chain(own.filter(global)).collect();
        for &socket in candidates.difference(&self.candidates) {
            let candidate = NewExternalAddrCandidate { addr: &ids::to_multiaddr(socket) };
            behaviour.punch.on_swarm_event(FromSwarm::NewExternalAddrCandidate(candidate));
        }
        self.candidates = candidates;
    }

    fn relay_offers(&self, listening: &[SocketAddr]) -> Vec<Offer> {
        let offer = |neighbour: &Neighbour| {
            let (relay, remote) = (neighbour.handle.peer, neighbour.remote()?);
            let proven = neighbour.dialled && neighbour.outside_view(listening).is_some();
            let at = neighbour.theirs.relay_at(proven.then_some(remote))?;
            Some(Offer { relay, at, own_peer: (self.exemptions.access.own_peers)(relay) })
        };
        self.trusted().filter_map(offer).collect()
    }

    /// Each trusted computer that is reached through a relay, with that relay.
    fn relayed(&self) -> impl Iterator<Item = (ComputerId, ComputerId)> {
        self.trusted().filter_map(|neighbour| match neighbour.handle.path {
            Path::Through(relay) => Some((neighbour.handle.peer, relay?)),
            Path::Direct(_) => None,
        })
    }

    fn carriers(&self) -> BTreeSet<ComputerId> {
        let served =
            self.all.values().filter(|it| self.exemptions.access.relays_for(it.handle.peer));
        let vouched = served.flat_map(|it| it.theirs.vouched.iter().copied());
        vouched.chain(self.relayed().map(|(_, relay)| relay)).collect()
    }

    fn tell(&mut self, common: &Note) {
        let relayed: BTreeSet<_> = self.relayed().collect();
        let access = &self.exemptions.access;
        for neighbour in self.all.values_mut().filter(|it| access.trusts(it.handle.peer)) {
            let peer = neighbour.handle.peer;
            let vouched =
                relayed.iter().filter(|(_, relay)| *relay == peer).map(|(guest, _)| *guest);
            let note = Note {
                seen_at: neighbour.remote().map(|remote| remote.ip()),
                relays: access.relays_for(peer),
                vouched: vouched.take(MAX_VOUCHED).collect(),
                ..common.clone()
            };
            match &neighbour.ours {
                Some(ours) => super::publish(ours, note),
                None => {
                    let (handle, inbox) = (neighbour.handle.clone(), self.inbox.clone());
                    neighbour.ours = Some(notes::exchange(handle, note, inbox));
                }
            }
        }
    }
}
