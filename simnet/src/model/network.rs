//! Links between pairs of nodes, and what they do to a frame.
//!
//! Only the pairs that are connected or cut take any room. A frame never outlives its connection, but within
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
struct Path {
    connection: Option<Connection>,
    /// How many partitions cut it.
    cuts: u32,
}

#[derive(Debug)]
pub struct Network {
    /// Those that lead from each node.
    paths: Vec<BTreeMap<NodeId, Path>>,
    connections: Connection,
    latency: Duration,
    pub noise: Noise,
}

impl Network {
    pub fn new(nodes: usize, latency: Duration) -> Self {
        let paths = (0..nodes).map(|_| BTreeMap::new()).collect();
        Self { paths, connections: 0, latency, noise: Noise::default() }
    }

    /// The nodes to which `node` is connected.
    pub fn peers(&self, node: NodeId) -> Vec<NodeId> {
        let open = self.paths[node].iter().filter(|(_, path)| path.connection.is_some());
        open.map(|(peer, _)| *peer).collect()
    }

    pub fn connection(&self, a: NodeId, b: NodeId) -> Option<Connection> {
        self.paths[a].get(&b)?.connection
    }

    /// Whether neither direction is cut.
    pub fn is_clear(&self, a: NodeId, b: NodeId) -> bool {
        [(a, b), (b, a)].iter().all(|(a, b)| self.paths[*a].get(b).is_none_or(|it| it.cuts == 0))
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

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        self.paths[from].entry(to).or_default().cuts += 1;
    }

    pub fn fix(&mut self, from: NodeId, to: NodeId) {
        self.paths[from].entry(to).or_default().cuts -= 1;
    }

    /// How long each copy of a frame takes to arrive. There may be none.
    pub fn carry(&self, dice: &mut Dice, from: NodeId, to: NodeId) -> Vec<Duration> {
        if from == to {
            return vec![Duration::ZERO];
        }
        let open = |path: &Path| path.connection.is_some() && path.cuts == 0;
        if !self.paths[from].get(&to).is_some_and(open) || dice.chance(self.noise.lost) {
            return Vec::new();
        }
        let copies = 1 + usize::from(dice.chance(self.noise.repeated));
        let held = |dice: &mut Dice| dice.chance(self.noise.late).then(|| dice.millis(0..4000));
        (0..copies).map(|_| self.latency + held(dice).unwrap_or_default()).collect()
    }

    fn set_connection(&mut self, a: NodeId, b: NodeId, connection: Option<Connection>) {
        for (from, to) in [(a, b), (b, a)] {
            self.paths[from].entry(to).or_default().connection = connection;
        }
    }
}

/// The frame that `bytes` hold, if they hold exactly one.
pub fn read_frame(bytes: &[u8]) -> Option<Frame> {
    let (header, body) = bytes.split_first_chunk()?;
    let (kind, length) = Frame::parse_header(*header, MAX_BODY_BYTES).ok()?;
    (length == body.len()).then(|| Frame { kind, body: body.to_vec() })
}
