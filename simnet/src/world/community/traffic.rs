//! The traffic of a large community in which every member lends, and pays for a job an hour.
//!
//! What a node sends and receives depends on its links and on the community's rate of payments and
//! listings, and not on how many nodes there are. So a few nodes, with the usual number of links,
//! run the real state machine and the gossip mesh, and originate the whole community's messages.
//!
//! Some direct messages are lost, and one node hears none at first. Every payment must still reach
//! every node, although the community never falls quiet.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use protocol::accounting::Accounts;
use protocol::advert::Advert;
use protocol::codec::Message;
use protocol::community::gossip::{CROWD, Cadence, Notice};
use protocol::community::wire::{Request, Word};
use protocol::community::{Community, DEFAULT_LINE, Entry, Listing, Signer, Source};
use protocol::credits::Credits;
use protocol::ids::{CommunityId, ComputerId};
use protocol::keyring::Name;
use protocol::ledger::{Party, Route};
use protocol::sync::{Context, Effect, MemberSync, Step};
use protocol::time::Instant;

use crate::check::{Rule, Violation};
use crate::dice::Dice;
use crate::model::NodeId;
use crate::model::mesh::{GossipMessage, Mesh, Sends, Talk};
use crate::recorder::PACKET_BYTES;
use crate::scenario::Scenario;
use crate::world::node::Node;

const PLAYED: usize = 20;
/// A node dials so many of those after it, and so is dialled by as many.
const DIALLED: usize = 8;
/// In seconds.
const MEASURED: Range<u64> = 60..180;
/// The links are greeted before the first payment.
const PAYING: Range<u64> = 5..MEASURED.end;
/// The share of direct messages that are lost meanwhile, in percent.
const LOST: u32 = 2;
/// The last node hears no direct message, and so misses two rounds of offers.
const CUT_OFF: Range<u64> = PAYING.start..MEASURED.start + 1;
/// Enough for three passes of the sweep.
const TIME_TO_SPREAD: u64 = 1500;
/// After the measurement, time passes in steps of so many seconds, with one payment in each.
const STRIDE: usize = 10;

/// What a node of a trading community sends and receives together, in bytes a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TradeTraffic {
    /// Listings, and all else that gossipsub sends.
    pub gossip_rate: f64,
    /// Tallies with their offers and requests, summaries, sweeps and repairs.
    pub direct_rate: f64,
    /// From the end of the measurement until every node held each payment made by then.
    pub spread: Duration,
}

struct Peer {
    accounts: Accounts,
    sync: MemberSync,
    mesh: Mesh,
}

enum Packet {
    Word(Word),
    Gossip(Talk),
    /// Stands for both directions of a repair's stream.
    Repair,
}

struct NoOwnPeers;

struct Trade {
    id: CommunityId,
    peers: Vec<Peer>,
    /// Every member's computer. The first are those of `peers`.
    parties: Vec<Party>,
    in_flight: VecDeque<(NodeId, NodeId, Packet)>,
    /// The total along each route at the end of the measurement.
    paid: BTreeMap<Route, Credits>,
    second: u64,
    gossip_bytes: usize,
    direct_bytes: usize,
}

impl Context for NoOwnPeers {
    fn is_own_peer(&self, _: ComputerId) -> bool {
        false
    }
}

/// Measures a community of so many `members`, which must be more than [`CROWD`].
pub fn measure_trade(seed: u64, members: usize) -> Result<TradeTraffic, Violation> {
    let (scenario, mut dice) = (Scenario::steady(seed, CROWD + 1, 0.0), Dice::new(seed));
    let signers: Vec<_> = Node::all(&scenario).into_iter().map(|node| node.signer).collect();
    let mut trade = Trade::new(&signers);
    let (cadence, profile) = (Cadence::among(members), &scenario.computers[CROWD].profile);
    let advert = Advert {
        sequence: u64::MAX,
        valid_for: cadence.valid_for,
        profile: profile.clone(),
        free: profile.capacity,
        busy_caches: Default::default(),
        claimed_by: None,
        prefetch: Default::default(),
        availability: Default::default(),
        used_memory: Default::default(),
    };
    let listing = Notice::Listing(signers[0].key.sign(&Listing::new(trade.id, advert)));
    for second in 0..MEASURED.end {
        trade.second = second;
        // The numbers of the events in this second, if each member has one in each `period`.
        let due =
            |period: u64| second * members as u64 / period..(second + 1) * members as u64 / period;
        if PAYING.contains(&second) {
            due(3600).for_each(|_| trade.pay(&mut dice));
        }
        for number in due(cadence.soonest.as_secs()) {
            trade.gossip(dice.index(PLAYED), number, &listing);
        }
        trade.review(&mut dice);
    }
    for second in (MEASURED.end..MEASURED.end + TIME_TO_SPREAD).step_by(STRIDE) {
        if trade.has_spread() {
            let node_seconds = PLAYED as f64 * (MEASURED.end - MEASURED.start) as f64;
            return Ok(TradeTraffic {
                gossip_rate: trade.gossip_bytes as f64 / node_seconds,
                direct_rate: trade.direct_bytes as f64 / node_seconds,
                spread: Duration::from_secs(second - MEASURED.end),
            });
        }
        trade.second = second;
        trade.pay(&mut dice);
        trade.review(&mut dice);
    }
    Err(Rule::LedgersAgree.broken("a payment has not reached every node"))
}

impl Trade {
    fn new(signers: &[Signer]) -> Self {
        let name = Name::nearest("makers");
        let Ok(mut community) = Community::found(&signers[0], name.clone(), &name, [1; 32]) else {
            unreachable!("a keyring of one computer fits on a card");
        };
        let id = community.id();
        for (number, me) in signers.iter().enumerate().skip(1) {
            let name = Name::nearest(&format!("member-{number}"));
            community.admit(&signers[0], me.party().account, &name, DEFAULT_LINE).ok();
            community.take(Entry::Card(me.key.sign(&me.card(id, 1))), Source::Peer).ok();
        }
        let peer = |me: &Signer| {
            let mut accounts = Accounts::restore(me.clone(), []);
            accounts.adopt(&community);
            accounts.take_changes();
            Peer { accounts, sync: MemberSync::new(0), mesh: Mesh::default() }
        };
        let mut trade = Self {
            id,
            peers: signers[..PLAYED].iter().map(peer).collect(),
            parties: signers.iter().map(Signer::party).collect(),
            in_flight: VecDeque::new(),
            paid: BTreeMap::new(),
            second: 0,
            gossip_bytes: 0,
            direct_bytes: 0,
        };
        for node in 0..PLAYED {
            for other in (1..=DIALLED).map(|ahead| (node + ahead) % PLAYED) {
                for (from, to) in [(node, other), (other, node)] {
                    let computer = trade.parties[to].computer;
                    trade.step(from, |sync| sync.linked(computer));
                    trade.peers[from].mesh.set_peer(to, true);
                }
            }
        }
        trade
    }

    /// Nearly every payment has a route of its own, which is the worst case.
    fn pay(&mut self, dice: &mut Dice) {
        let (id, node, payee) = (self.id, dice.index(PLAYED), dice.pick(&self.parties[PLAYED..]));
        let (payer, worker) = (self.parties[node], Some(payee.computer));
        let (route, amount) = (Route { payer, payee: payee.account, worker }, Credits::whole(5));
        self.step(node, |sync| {
            sync.accounts().change(id, |it, me| it.pay(&me.key, route, amount).ok());
        });
        if PAYING.contains(&self.second) {
            let total = self.paid.entry(route).or_default();
            *total = *total + amount;
        }
    }

    fn review(&mut self, dice: &mut Dice) {
        for node in 0..PLAYED {
            self.step(node, |sync| sync.review(&[]));
            let sends = self.peers[node].mesh.beat(dice);
            self.talk(node, sends);
            self.deliver(dice);
        }
    }

    fn gossip(&mut self, node: NodeId, number: u64, message: &impl Message) {
        let Peer { accounts, mesh, .. } = &mut self.peers[node];
        let sealed = accounts.community(self.id).and_then(|it| it.seal(message, [0; 24]));
        let (sealed, is_sound) = (sealed.unwrap_or_default(), OnceCell::new());
        let sends = mesh.publish(&Rc::new(GossipMessage { id: number, sealed, is_sound }));
        self.talk(node, sends);
    }

    fn has_spread(&self) -> bool {
        let mut communities = self.peers.iter().filter_map(|peer| peer.accounts.community(self.id));
        communities.all(|it| self.paid.iter().all(|(route, total)| it.total(*route) >= *total))
    }

    /// Dials go unanswered and greetings are over before the measurement, so both are left out.
    fn step<T>(&mut self, node: NodeId, act: impl FnOnce(&mut Step<'_>) -> T) -> T {
        let Peer { accounts, sync, .. } = &mut self.peers[node];
        let now = Instant::START + Duration::from_secs(self.second);
        let mut step = sync.step(now, accounts, &NoOwnPeers);
        let result = act(&mut step);
        for effect in step.finish().effects {
            let (peer, packet) = match effect {
                Effect::Send(peer, word) | Effect::SendOnceSaved(peer, word) => {
                    (peer, Packet::Word(word))
                }
                Effect::Repair(peer, _) => (peer, Packet::Repair),
                _ => continue,
            };
            let to = self.parties.iter().take_while(|it| it.computer != peer).count();
            self.in_flight.push_back((node, to, packet));
        }
        result
    }

    fn talk(&mut self, from: NodeId, sends: Sends) {
        self.in_flight.extend(sends.into_iter().map(|(to, talk)| (from, to, Packet::Gossip(talk))));
    }

    fn deliver(&mut self, dice: &mut Dice) {
        // Each message counts for its sender and for its receiver.
        let weight = if MEASURED.contains(&self.second) { 2 } else { 0 };
        while let Some((from, to, packet)) = self.in_flight.pop_front() {
            match packet {
                Packet::Word(word) => {
                    self.direct_bytes += weight * wire_bytes(&word);
                    let is_cut_off = to == PLAYED - 1 && CUT_OFF.contains(&self.second);
                    if is_cut_off || (PAYING.contains(&self.second) && dice.chance(LOST)) {
                        continue;
                    }
                    let sender = self.parties[from].computer;
                    self.step(to, |sync| sync.receive(sender, word)).ok();
                }
                Packet::Gossip(talk) => {
                    self.gossip_bytes += weight * (talk.size_bytes() + PACKET_BYTES);
                    let mesh = &mut self.peers[to].mesh;
                    let (mut sends, news) = mesh.hear(from, talk);
                    sends.extend(news.map(|it| mesh.forward(from, &it)).unwrap_or_default());
                    self.talk(to, sends);
                }
                Packet::Repair => {
                    let bytes = self.repair(from, to);
                    self.direct_bytes += weight * bytes;
                }
            }
        }
    }

    /// Returns the bytes of the request and its answer.
    fn repair(&mut self, node: NodeId, from: NodeId) -> usize {
        let (id, me, peer) = (self.id, self.parties[node].computer, self.parties[from].computer);
        let request = self.step(node, |sync| sync.repair_request(id));
        let digest =
            if let Request::Repair((_, digest)) = &request { digest.as_ref() } else { None };
        let answer = self.step(from, |sync| sync.answer_repair(me, id, digest));
        let entries = answer.map(|snapshot| snapshot.entries).unwrap_or_default();
        let bytes = wire_bytes(&request) + entries.iter().map(wire_bytes).sum::<usize>();
        self.step(node, |sync| {
            entries.into_iter().for_each(|entry| sync.merge(peer, id, entry));
            sync.caught_up(id);
            sync.repair_ended(peer, id);
        });
        bytes
    }
}

/// A large message fills several packets.
fn wire_bytes(message: &impl Message) -> usize {
    let bytes = message.to_frame().to_bytes().len();
    bytes + bytes.div_ceil(1400) * PACKET_BYTES
}
