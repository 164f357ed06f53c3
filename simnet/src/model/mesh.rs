//! One node's part in gossipsub's mesh for one topic, with the node's [`FANOUT`].
//!
//! A message is pushed along the mesh once it has been judged. Each heartbeat repairs the mesh, and
//! tells some other peers the ids of recent messages, which they may ask for.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use protocol::community::gossip::FANOUT;

use super::NodeId;
use crate::dice::Dice;

/// For so many heartbeats after a prune, neither end grafts the other.
const BACKOFF_BEATS: u64 = 60;
/// For so many heartbeats a message is offered to peers, and for so many its id is remembered.
const OFFERED_BEATS: u64 = 3;
const SEEN_BEATS: u64 = 60;
/// The topic and the protobuf fields around a message or a list of ids.
const ENVELOPE_BYTES: usize = 20;
const ID_BYTES: usize = 22;

/// A published message. Its copies share one allocation.
#[derive(Debug)]
pub struct GossipMessage {
    /// Stands for the hash of its bytes.
    pub id: u64,
    pub sealed: Vec<u8>,
    /// Whether extras pass it on, once the first of them has judged it.
    pub is_sound: OnceCell<bool>,
}

/// What two peers say about a topic.
#[derive(Debug, Clone)]
pub enum Talk {
    Push(Rc<GossipMessage>),
    Graft,
    Prune,
    /// Only the ids travel, here and in the next.
    Have(Vec<Rc<GossipMessage>>),
    Want(Vec<Rc<GossipMessage>>),
}

#[derive(Debug, Default)]
pub struct Mesh {
    /// The linked peers that share the topic.
    peers: BTreeSet<NodeId>,
    grafted: BTreeSet<NodeId>,
    /// The heartbeat until which each is kept out of the mesh.
    backoffs: BTreeMap<NodeId, u64>,
    beats: u64,
    seen: BTreeMap<u64, u64>,
    recent: VecDeque<(u64, Rc<GossipMessage>)>,
}

/// What to send, and to whom.
pub type Sends = Vec<(NodeId, Talk)>;

impl Talk {
    pub fn size_bytes(&self) -> usize {
        ENVELOPE_BYTES
            + match self {
                Self::Push(rumour) => rumour.sealed.len(),
                Self::Graft | Self::Prune => 0,
                Self::Have(rumours) | Self::Want(rumours) => rumours.len() * ID_BYTES,
            }
    }
}

impl Mesh {
    pub fn set_peer(&mut self, peer: NodeId, is_in: bool) {
        if is_in {
            self.peers.insert(peer);
        } else {
            self.peers.remove(&peer);
            self.grafted.remove(&peer);
            self.backoffs.remove(&peer);
        }
    }

    /// Whether `talk` would change nothing here, since it only repeats what has been seen.
    pub fn knows(&self, talk: &Talk) -> bool {
        match talk {
            Talk::Push(rumour) => self.seen.contains_key(&rumour.id),
            Talk::Have(rumours) => rumours.iter().all(|it| self.seen.contains_key(&it.id)),
            Talk::Graft | Talk::Prune | Talk::Want(_) => false,
        }
    }

    /// A node's own message goes to all its peers.
    pub fn publish(&mut self, rumour: &Rc<GossipMessage>) -> Sends {
        self.seen.insert(rumour.id, self.beats);
        self.recent.push_back((self.beats, Rc::clone(rumour)));
        self.peers.iter().map(|peer| (*peer, Talk::Push(Rc::clone(rumour)))).collect()
    }

    /// Gives the answers to `talk`, or a new message to judge.
    pub fn hear(&mut self, from: NodeId, talk: Talk) -> (Sends, Option<Rc<GossipMessage>>) {
        let mut answers = Vec::new();
        match talk {
            _ if !self.peers.contains(&from) || self.knows(&talk) => {}
            Talk::Push(rumour) => {
                self.seen.insert(rumour.id, self.beats);
                return (answers, Some(rumour));
            }
            Talk::Graft if self.grafted.contains(&from) => {}
            Talk::Graft
                if self.grafted.len() < FANOUT.most && !self.backoffs.contains_key(&from) =>
            {
                self.grafted.insert(from);
            }
            Talk::Graft => {
                self.prune(from);
                answers.push((from, Talk::Prune));
            }
            Talk::Prune => self.prune(from),
            Talk::Have(mut rumours) => {
                rumours.retain(|rumour| !self.seen.contains_key(&rumour.id));
                answers.push((from, Talk::Want(rumours)));
            }
            Talk::Want(rumours) => {
                answers.extend(rumours.into_iter().map(|rumour| (from, Talk::Push(rumour))));
            }
        }
        (answers, None)
    }

    /// Passes on a message that was judged sound.
    pub fn forward(&mut self, from: NodeId, rumour: &Rc<GossipMessage>) -> Sends {
        self.recent.push_back((self.beats, Rc::clone(rumour)));
        let others = self.grafted.iter().filter(|peer| **peer != from);
        others.map(|peer| (*peer, Talk::Push(Rc::clone(rumour)))).collect()
    }

    pub fn beat(&mut self, dice: &mut Dice) -> Sends {
        let mut sends = Vec::new();
        self.backoffs.retain(|_, until| self.beats < *until);
        let size = self.grafted.len();
        if size < FANOUT.fewest {
            let mut willing = self.outside();
            willing.retain(|peer| !self.backoffs.contains_key(peer));
            for peer in dice.draw(&mut willing, FANOUT.usual - size) {
                self.grafted.insert(peer);
                sends.push((peer, Talk::Graft));
            }
        } else if size >= FANOUT.most {
            let mut inside = self.grafted.iter().copied().collect();
            for peer in dice.draw(&mut inside, size - FANOUT.usual) {
                self.prune(peer);
                sends.push((peer, Talk::Prune));
            }
        }
        if !self.recent.is_empty() {
            let recent: Vec<_> = self.recent.iter().map(|(_, it)| Rc::clone(it)).collect();
            let mut outside = self.outside();
            let count = FANOUT.offered.max(outside.len() / 4);
            let told = dice.draw(&mut outside, count).into_iter();
            sends.extend(told.map(|peer| (peer, Talk::Have(recent.clone()))));
        }
        self.beats += 1;
        self.recent.retain(|(beat, _)| self.beats - beat < OFFERED_BEATS);
        while self.seen.first_key_value().is_some_and(|(_, beat)| self.beats - beat > SEEN_BEATS) {
            self.seen.pop_first();
        }
        sends
    }

    fn outside(&self) -> Vec<NodeId> {
        self.peers.difference(&self.grafted).copied().collect()
    }

    fn prune(&mut self, peer: NodeId) {
        self.grafted.remove(&peer);
        self.backoffs.insert(peer, self.beats + BACKOFF_BEATS);
    }
}
