//! The connections that are up, and what this computer makes of its neighbours' notes: which of
//! its addresses work from outside, which relays to use, and whom to spare the ration.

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

use super::access::Welcome;
use super::connection::WeakConnection;
use super::port::{Path, Port};
use super::relays::{Offer, Relays};
use super::stack::Behaviour;
use super::{Connection, directory, ids, notes};

struct Neighbour {
    port: Port,
    connection: WeakConnection,
    /// Whether this computer dialled it at an address that it was given.
    dialled: bool,
    /// `None` until the peer is trusted.
    ours: Option<watch::Sender<Note>>,
    theirs: Note,
}

impl Neighbour {
    fn remote(&self) -> Option<SocketAddr> {
        match self.port.path {
            Path::Direct(remote) => Some(remote),
            Path::Through(_) => None,
        }
    }

    fn outside_view(&self, listening: &[SocketAddr]) -> Option<IpAddr> {
        self.theirs.outside_view(self.remote()?.ip(), listening)
    }
}

/// What this computer knows of its addresses without asking a neighbour.
pub(super) struct Home<'a> {
    pub listening: &'a [SocketAddr],
    /// Announced by its owner, or forwarded by its router.
    pub public: Vec<Address>,
}

pub(super) struct Neighbours {
    welcome: Welcome,
    inbox: notes::Inbox,
    all: BTreeMap<ConnectionId, Neighbour>,
    pub relays: Relays,
    /// Those that AutoNAT may ask.
    witnesses: BTreeSet<ComputerId>,
    /// Where hole punching has been told that this computer is.
    candidates: BTreeSet<SocketAddr>,
}

impl Neighbours {
    pub fn new(welcome: Welcome, inbox: notes::Inbox) -> Self {
        let (all, relays, witnesses, candidates) = Default::default();
        Self { welcome, inbox, all, relays, witnesses, candidates }
    }

    pub fn add(&mut self, connection: &Connection, dialled: bool) {
        let (port, connection) = (connection.port().clone(), connection.downgrade());
        let neighbour =
            Neighbour { port, connection, dialled, ours: None, theirs: Note::default() };
        self.all.insert(neighbour.port.id, neighbour);
    }

    pub fn remove(&mut self, id: ConnectionId, behaviour: &mut Behaviour) {
        if let Some(Neighbour { port, .. }) = self.all.remove(&id)
            && !self.all.values().any(|it| it.port.peer == port.peer && it.ours.is_some())
        {
            directory::strike(&mut behaviour.directory.inner, port.peer);
        }
    }

    pub fn hear(&mut self, id: ConnectionId, note: Note, behaviour: &mut Behaviour) {
        if let Some(neighbour) = self.all.get_mut(&id) {
            directory::enter(&mut behaviour.directory.inner, neighbour.port.peer, &note.addresses);
            neighbour.theirs = note;
        }
    }

    pub fn port(&self, id: ConnectionId) -> Option<&Port> {
        Some(&self.all.get(&id)?.port)
    }

    /// The oldest direct connection to `peer`, which is the one that libp2p puts circuits on.
    pub fn carrier(&self, peer: ComputerId) -> Option<Connection> {
        let direct = self.all.values().filter(|it| it.port.peer == peer && it.remote().is_some());
        direct.filter(|it| !it.port.closed.is_cancelled()).find_map(|it| it.connection.upgrade())
    }

    /// Brings all up to date, and gives this computer's addresses.
    pub fn review(&mut self, swarm: &mut Swarm<Behaviour>, home: Home<'_>) -> Vec<Address> {
        let Home { listening, mut public } = home;
        let views =
            self.trusted().filter_map(|it| Some((it.port.peer, it.outside_view(listening)?)));
        let (witnesses, seen): (_, BTreeSet<_>) = views.unzip();
        public.extend(self.test_reach(swarm.behaviour_mut(), witnesses, &seen).map(Address::Ip));
        self.offer_candidates(swarm.behaviour_mut(), &seen, listening);
        let offers = self.relay_offers(listening);
        let addresses = reach::own_addresses(&public, listening, &self.relays.keep(swarm, offers));
        *self.welcome.carriers.write() = self.carriers();
        self.tell(&Note { addresses: addresses.clone(), public, ..Note::default() });
        addresses
    }

    fn trusted(&self) -> impl Iterator<Item = &Neighbour> {
        self.all.values().filter(|it| self.welcome.access.trusts(it.port.peer))
    }

    /// The address at which a witness has dialled back, while this computer is still seen there.
    fn test_reach(
        &mut self,
        behaviour: &mut Behaviour,
        witnesses: BTreeSet<ComputerId>,
        seen: &BTreeSet<IpAddr>,
    ) -> Option<SocketAddr> {
        let autonat = &mut behaviour.autonat.inner;
        for &gone in self.witnesses.difference(&witnesses) {
            autonat.remove_server(&ids::to_peer(gone));
        }
        for &new in witnesses.difference(&self.witnesses) {
            autonat.add_server(ids::to_peer(new), None);
        }
        self.witnesses = witnesses;
        let addr = &autonat.public_address()?.clone();
        let current = |socket: &SocketAddr| seen.is_empty() || seen.contains(&socket.ip());
        let public = ids::to_socket(addr).filter(current);
        if public.is_none() {
            autonat.on_swarm_event(FromSwarm::ExternalAddrExpired(ExternalAddrExpired { addr }));
        }
        public
    }

    /// A hole is punched from the listening port, which most routers keep.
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
            let (relay, remote) = (neighbour.port.peer, neighbour.remote()?);
            let proven = neighbour.dialled && neighbour.outside_view(listening).is_some();
            let at = neighbour.theirs.relay_at(proven.then_some(remote))?;
            Some(Offer { relay, at, own_peer: (self.welcome.access.own_peers)(relay) })
        };
        self.trusted().filter_map(offer).collect()
    }

    /// Each trusted computer that is reached through a relay, with that relay.
    fn relayed(&self) -> impl Iterator<Item = (ComputerId, ComputerId)> {
        self.trusted().filter_map(|neighbour| match neighbour.port.path {
            Path::Through(relay) => Some((neighbour.port.peer, relay?)),
            Path::Direct(_) => None,
        })
    }

    fn carriers(&self) -> BTreeSet<ComputerId> {
        let served = self.all.values().filter(|it| self.welcome.access.relays_for(it.port.peer));
        let vouched = served.flat_map(|it| it.theirs.vouched.iter().copied());
        vouched.chain(self.relayed().map(|(_, relay)| relay)).collect()
    }

    fn tell(&mut self, common: &Note) {
        let relayed: BTreeSet<_> = self.relayed().collect();
        let access = &self.welcome.access;
        for neighbour in self.all.values_mut().filter(|it| access.trusts(it.port.peer)) {
            let peer = neighbour.port.peer;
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
                    let (port, inbox) = (neighbour.port.clone(), self.inbox.clone());
                    neighbour.ours = Some(notes::exchange(port, note, inbox));
                }
            }
        }
    }
}
