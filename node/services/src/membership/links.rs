//! The open connections to members' computers.

use std::collections::BTreeMap;
use std::sync::Arc;

use net::mesh::MAX_FRAME_BYTES;
use net::{Connection, Trust};
use parking_lot::{Mutex, RwLock};
use protocol::codec::Frame;
use protocol::ids::ComputerId;
use tokio::sync::mpsc;

/// Two computers that dial each other at once get two links. Both stay, and the newer is used.
const MAX_LINKS_EACH: usize = 2;
const QUEUED_FRAMES: usize = 256;

#[derive(Default)]
pub struct Links {
    /// Each linked computer has at least one link, and the newest is last.
    peers: Mutex<BTreeMap<ComputerId, Vec<Link>>>,
    /// Reference counts of the trusted computers. This has its own lock, because the network reads
    /// it as bytes arrive.
    trusted: Arc<RwLock<BTreeMap<ComputerId, usize>>>,
}

struct Link {
    connection: Connection,
    outbox: mpsc::Sender<Frame>,
}

/// While one of these guards lives, the network does not treat the computer as a stranger.
pub struct Trusted(Arc<RwLock<BTreeMap<ComputerId, usize>>>, ComputerId);

impl Drop for Trusted {
    fn drop(&mut self) {
        self.0.write().retain(|peer, count| {
            *count -= usize::from(*peer == self.1);
            *count > 0
        });
    }
}

impl Links {
    pub fn trust(&self) -> Trust {
        let trusted = Arc::clone(&self.trusted);
        Arc::new(move |peer| trusted.read().contains_key(&peer))
    }

    pub fn vouch_for(&self, peer: ComputerId) -> Trusted {
        *self.trusted.write().entry(peer).or_default() += 1;
        Trusted(Arc::clone(&self.trusted), peer)
    }

    /// Adds a link after its greeting, and returns the queue of frames to send on it.
    pub fn add(&self, connection: &Connection) -> mpsc::Receiver<Frame> {
        let mut peers = self.peers.lock();
        let links = peers.entry(connection.peer()).or_default();
        if links.len() >= MAX_LINKS_EACH {
            links.remove(0).connection.close();
        }
        let (outbox, frames) = mpsc::channel(QUEUED_FRAMES);
        links.push(Link { connection: connection.clone(), outbox });
        frames
    }

    /// Removes a link that has ended. Returns whether another to the same computer remains.
    pub fn remove(&self, connection: &Connection) -> bool {
        let (mut peers, peer) = (self.peers.lock(), connection.peer());
        let mut links = peers.remove(&peer).unwrap_or_default();
        links.retain(|link| link.connection != *connection);
        if links.is_empty() {
            return false;
        }
        peers.insert(peer, links);
        true
    }

    pub fn close(&self, peer: ComputerId) {
        for link in self.peers.lock().get(&peer).into_iter().flatten() {
            link.connection.close();
        }
    }

    /// Sends a last frame on each link to `peer`, which then ends.
    pub fn dismiss(&self, peer: ComputerId, last: &Frame) {
        for link in self.peers.lock().remove(&peer).into_iter().flatten() {
            link.outbox.try_send(last.clone()).ok();
        }
    }

    /// Returns whether there is a link. The frame is dropped if that link's queue is full.
    pub fn send(&self, to: ComputerId, frame: Frame) -> bool {
        let peers = self.peers.lock();
        let Some(link) = peers.get(&to).and_then(|links| links.last()) else { return false };
        if frame.body.len() > MAX_FRAME_BYTES || link.outbox.try_send(frame).is_err() {
            tracing::debug!(peer = ?to, "dropped a frame");
        }
        true
    }

    pub fn connection(&self, peer: ComputerId) -> Option<Connection> {
        Some(self.peers.lock().get(&peer)?.last()?.connection.clone())
    }

    /// How many computers are linked.
    pub fn count(&self) -> usize {
        self.peers.lock().len()
    }
}
