//! Links between pairs of nodes, and what they do to a frame.
//!
//! Only the pairs that were given have a link. A frame never outlives its connection, but within
//! one it may be lost, repeated or overtaken, which is more than TCP would do to it.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::codec::{Frame, MAX_BODY_BYTES};

use super::NodeId;
use crate::dice::Dice;

/// Tells one connection between two nodes from the next.
pub type Connection = u64;

/// What happens to frames, each in percent.
#[derive(Debug, Clone, Copy, Default)]
pub struct Noise {
    pub lost: u32,
    pub repeated: u32,
    /// Held back for seconds, so that later ones overtake it.
    pub late: u32,
}

/// One direction of a link.
#[derive(Debug, Default)]
struct Lane {
    connection: Option<Connection>,
    /// How many partitions cut it.
    cuts: u32,
}

#[derive(Debug)]
pub struct Network {
    lanes: BTreeMap<(NodeId, NodeId), Lane>,
    connections: Connection,
    latency: Duration,
    pub noise: Noise,
}

impl Network {
    pub fn new(links: &[(NodeId, NodeId)], latency: Duration) -> Self {
        let lanes = links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        let lanes = lanes.map(|lane| (lane, Lane::default())).collect();
        Self { lanes, connections: 0, latency, noise: Noise::default() }
    }

    /// The nodes to which `node` has a link.
    pub fn peers(&self, node: NodeId) -> Vec<NodeId> {
        self.lanes.range((node, 0)..(node + 1, 0)).map(|((_, peer), _)| *peer).collect()
    }

    pub fn connection(&self, a: NodeId, b: NodeId) -> Option<Connection> {
        self.lanes.get(&(a, b))?.connection
    }

    /// Whether neither direction is cut.
    pub fn is_clear(&self, a: NodeId, b: NodeId) -> bool {
        [(a, b), (b, a)].iter().all(|lane| self.lanes.get(lane).is_some_and(|lane| lane.cuts == 0))
    }

    pub fn open(&mut self, a: NodeId, b: NodeId) -> Connection {
        self.connections += 1;
        self.set_connection(a, b, Some(self.connections));
        self.connections
    }

    /// Returns the connection that was open.
    pub fn close(&mut self, a: NodeId, b: NodeId) -> Option<Connection> {
        let connection = self.connection(a, b);
        self.set_connection(a, b, None);
        connection
    }

    pub fn is_linked(&self, a: NodeId, b: NodeId) -> bool {
        self.lanes.contains_key(&(a, b))
    }

    pub fn unlink(&mut self, a: NodeId, b: NodeId) {
        self.lanes.remove(&(a, b));
        self.lanes.remove(&(b, a));
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        self.lanes.entry((from, to)).and_modify(|lane| lane.cuts += 1);
    }

    pub fn mend(&mut self, from: NodeId, to: NodeId) {
        self.lanes.entry((from, to)).and_modify(|lane| lane.cuts -= 1);
    }

    /// How long each copy of a frame takes to arrive. There may be none.
    pub fn carry(&self, dice: &mut Dice, from: NodeId, to: NodeId) -> Vec<Duration> {
        if from == to {
            return vec![Duration::ZERO];
        }
        let open = |lane: &Lane| lane.connection.is_some() && lane.cuts == 0;
        if !self.lanes.get(&(from, to)).is_some_and(open) || dice.chance(self.noise.lost) {
            return Vec::new();
        }
        let copies = 1 + usize::from(dice.chance(self.noise.repeated));
        let held = |dice: &mut Dice| dice.chance(self.noise.late).then(|| dice.millis(0..4000));
        (0..copies).map(|_| self.latency + held(dice).unwrap_or_default()).collect()
    }

    fn set_connection(&mut self, a: NodeId, b: NodeId, connection: Option<Connection>) {
        for lane in [(a, b), (b, a)] {
            self.lanes.entry(lane).and_modify(|lane| lane.connection = connection);
        }
    }
}

/// The frame that `bytes` hold, if they hold exactly one.
pub fn read_frame(bytes: &[u8]) -> Option<Frame> {
    let (header, body) = bytes.split_first_chunk()?;
    let (kind, length) = Frame::parse_header(*header, MAX_BODY_BYTES).ok()?;
    (length == body.len()).then(|| Frame { kind, body: body.to_vec() })
}
