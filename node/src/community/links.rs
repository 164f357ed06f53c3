//! Which members' computers are linked, and when the others may be dialled again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use protocol::address::Address;
use protocol::codec::{Frame, Message};
use protocol::community::wire::Word;
use protocol::ids::{CommunityId, ComputerId};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::mesh::MAX_FRAME_BYTES;
use crate::net::{Connection, Trust};

/// Past this, a new link replaces the one that has longest had no job to talk about.
const MAX_LINKED: usize = 256;
/// Two computers that dial each other at once get two links. Both stay, and the newer is used.
const MAX_LINKS_EACH: usize = 2;
const QUEUED_FRAMES: usize = 256;
/// How long a computer is dialled after a frame found no link to it.
const WANTED_FOR: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE_IF_WANTED: Duration = Duration::from_secs(3);
/// Up to this many links all hear each listing at once. Beyond, only those that are in use do.
const FEW: usize = 16;
const IN_USE_FOR: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct Links {
    peers: Mutex<BTreeMap<ComputerId, Peer>>,
    /// Apart from the rest, since the network asks as bytes arrive.
    trusted: Arc<RwLock<BTreeMap<ComputerId, usize>>>,
}

#[derive(Default)]
struct Peer {
    links: Vec<Link>,
    /// The communities for which it was last greeted.
    greeted_for: BTreeSet<CommunityId>,
    /// When a job was last spoken of.
    used: Option<Instant>,
    is_being_dialled: bool,
    /// Where it was last dialled, when that ended, and how many dials have failed in a row.
    failed: Option<(Vec<Address>, Instant, u32)>,
}

struct Link {
    connection: Connection,
    outbox: mpsc::Sender<Frame>,
}

/// A computer is no stranger to the network while one of these lives.
pub struct Trusted(Arc<RwLock<BTreeMap<ComputerId, usize>>>, ComputerId);

impl Drop for Trusted {
    fn drop(&mut self) {
        self.0.write().retain(|peer, count| {
            *count -= usize::from(*peer == self.1);
            *count > 0
        });
    }
}

impl Peer {
    fn was_used_within(&self, span: Duration) -> bool {
        self.used.is_some_and(|when| when.elapsed() < span)
    }

    fn is_resting(&self, addresses: &[Address]) -> bool {
        let longest =
            if self.was_used_within(WANTED_FOR) { LONGEST_PAUSE_IF_WANTED } else { LONGEST_PAUSE };
        self.failed.as_ref().is_some_and(|(tried, when, failures)| {
            tried == addresses
                && when.elapsed() < (FIRST_PAUSE * (1 << (*failures).min(8))).min(longest)
        })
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

    /// Adds a link that has been greeted, and gives the frames to send on it.
    pub fn add(&self, connection: &Connection) -> mpsc::Receiver<Frame> {
        let mut peers = self.peers.lock();
        let linked = || peers.values().filter(|peer| !peer.links.is_empty());
        if let Some(idle) =
            linked().min_by_key(|peer| peer.used).filter(|_| linked().count() >= MAX_LINKED)
        {
            idle.links.iter().for_each(|link| link.connection.close());
        }
        let peer = peers.entry(connection.peer()).or_default();
        if peer.links.len() >= MAX_LINKS_EACH {
            peer.links.remove(0).connection.close();
        }
        let (outbox, frames) = mpsc::channel(QUEUED_FRAMES);
        peer.links.push(Link { connection: connection.clone(), outbox });
        peer.greeted_for.clear();
        frames
    }

    /// Takes out a link that has ended. Returns whether another remains.
    pub fn remove(&self, connection: &Connection) -> bool {
        let mut peers = self.peers.lock();
        let links = &mut peers.entry(connection.peer()).or_default().links;
        links.retain(|link| link.connection != *connection);
        !links.is_empty()
    }

    /// Says the last word on each link to `peer`, which then ends.
    pub fn dismiss(&self, peer: ComputerId, farewell: &Word) {
        for link in self.peers.lock().remove(&peer).into_iter().flat_map(|peer| peer.links) {
            link.outbox.try_send(farewell.to_frame()).ok();
        }
    }

    /// Returns whether there is a link. The frame is dropped if that has too many waiting.
    pub fn send(&self, to: ComputerId, frame: Frame) -> bool {
        let peers = self.peers.lock();
        let Some(link) = peers.get(&to).and_then(|peer| peer.links.last()) else { return false };
        if frame.body.len() > MAX_FRAME_BYTES || link.outbox.try_send(frame).is_err() {
            tracing::debug!(peer = ?to, "dropped a frame");
        }
        true
    }

    pub fn connection(&self, peer: ComputerId) -> Option<Connection> {
        Some(self.peers.lock().get(&peer)?.links.last()?.connection.clone())
    }

    pub fn linked(&self) -> Vec<ComputerId> {
        self.those(|peer| !peer.links.is_empty())
    }

    /// The computers that hear each listing at once.
    pub fn audience(&self) -> Vec<ComputerId> {
        let all = self.linked();
        if all.len() <= FEW {
            all
        } else {
            self.those(|it| !it.links.is_empty() && it.was_used_within(IN_USE_FOR))
        }
    }

    /// Takes note that a job concerns `peer`. Returns whether that is news.
    pub fn want(&self, peer: ComputerId) -> bool {
        let mut peers = self.peers.lock();
        let peer = peers.entry(peer).or_default();
        let is_news = !peer.was_used_within(WANTED_FOR);
        peer.used = Some(Instant::now());
        is_news
    }

    pub fn wanted(&self) -> Vec<ComputerId> {
        self.those(|peer| peer.links.is_empty() && peer.was_used_within(WANTED_FOR))
    }

    /// Takes note of what is shared with a linked `peer`. Returns whether that has changed.
    pub fn greet_for(&self, peer: ComputerId, shared: &BTreeSet<CommunityId>) -> bool {
        let mut peers = self.peers.lock();
        peers
            .get_mut(&peer)
            .is_some_and(|it| std::mem::replace(&mut it.greeted_for, shared.clone()) != *shared)
    }

    /// `None` if `peer` has failed to answer at these addresses too lately. Else whether the caller
    /// is to dial it, and then call [`Self::dialled`].
    pub fn claim_dial(&self, peer: ComputerId, addresses: &[Address]) -> Option<bool> {
        let mut peers = self.peers.lock();
        let peer = peers.entry(peer).or_default();
        if !peer.links.is_empty() || peer.is_being_dialled {
            return Some(false);
        }
        peer.is_being_dialled = !peer.is_resting(addresses);
        peer.is_being_dialled.then_some(true)
    }

    /// A dial has ended, and so has the link that it made if it `worked`.
    pub fn dialled(&self, peer: ComputerId, addresses: Vec<Address>, worked: bool) {
        let mut peers = self.peers.lock();
        let peer = peers.entry(peer).or_default();
        let before = peer.failed.take().map_or(0, |(_, _, failures)| failures + 1);
        peer.is_being_dialled = false;
        peer.failed = Some((addresses, Instant::now(), if worked { 0 } else { before }));
    }

    /// This computer has moved or woken, so every failure is out of date.
    pub fn forget_failures(&self) {
        self.peers.lock().values_mut().for_each(|peer| peer.failed = None);
    }

    fn those(&self, chosen: impl Fn(&Peer) -> bool) -> Vec<ComputerId> {
        self.peers.lock().iter().filter(|(_, peer)| chosen(peer)).map(|(id, _)| *id).collect()
    }
}
