//! The table of links to own peers, and the events that report its changes to the daemon.
//!
//! A slot in the event queue is reserved first, and the event is then sent under the table's lock.
//! So the events are in the order of the changes, and nothing waits while it holds the lock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use os::random;
use protocol::codec::Frame;
use protocol::ids::ComputerId;
use protocol::keyring::Instance;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::{Event, MAX_FRAME_BYTES, Member, lock};
use crate::{Connection, Route};

/// The limits of one link's send queue.
const QUEUED_FRAMES: usize = 4096;
const QUEUED_BYTES: usize = 4 << 20;

/// The most links to one peer over each route. Two computers that dial each other at once get two
/// links. Both stay open, and the first is used.
const MAX_LINKS: usize = 3;

/// The frames to send on one link, each with a permit for its part of [`QUEUED_BYTES`].
pub(super) type Outbox = mpsc::Receiver<(Frame, OwnedSemaphorePermit)>;

pub(super) struct Links {
    events: mpsc::Sender<Event>,
    table: Mutex<Table>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Table {
    /// The members that the daemon was last told about.
    members: Vec<Member>,
    peers: BTreeMap<ComputerId, Peer>,
}

impl Table {
    fn route(&self, peer: ComputerId) -> Option<Route> {
        let peer = self.peers.get(&peer)?;
        [Route::Direct, Route::Relayed].into_iter().find(|&route| peer.links_by(route) > 0)
    }
}

struct Peer {
    sessions: Sessions,
    links: Vec<Link>,
    problem: Option<String>,
}

/// The session numbers from the two sides' `Hello`s.
#[derive(Clone, Copy)]
pub(super) struct Sessions {
    pub ours: u64,
    pub theirs: u64,
    /// The run of the other side's node.
    pub instance: Instance,
}

struct Link {
    connection: Connection,
    outbox: mpsc::Sender<(Frame, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Peer {
    fn new() -> Self {
        let ours = u64::from_le_bytes(random::bytes());
        let sessions = Sessions { ours, theirs: 0, instance: Instance::default() };
        Self { sessions, links: Vec::new(), problem: None }
    }

    fn links_by(&self, route: Route) -> usize {
        self.links.iter().filter(|link| link.connection.route() == route).count()
    }

    fn close_links(&mut self) {
        self.links.drain(..).for_each(|link| link.connection.close());
    }
}

impl Links {
    pub fn new(events: mpsc::Sender<Event>) -> Self {
        Self { events, table: Mutex::default(), changed: watch::Sender::new(()) }
    }

    /// Closes the links to computers that are not in `members`, then tells the daemon the new list.
    pub async fn set_members(&self, members: Vec<Member>) {
        while let Ok(permit) = self.events.reserve().await {
            let mut table = lock(&self.table);
            let stays = |id: &ComputerId| members.iter().any(|member| member.id == *id);
            table.peers.retain(|id, peer| stays(id) || !peer.links.is_empty());
            if let Some((&id, peer)) = table.peers.iter_mut().find(|(id, _)| !stays(id)) {
                peer.close_links();
                permit.send(Event::Disconnected(id));
                continue;
            }
            for member in &members {
                table.peers.entry(member.id).or_insert_with(Peer::new);
            }
            if table.members != members {
                table.members.clone_from(&members);
                permit.send(Event::Members(members));
            }
            break;
        }
        self.changed.send_replace(());
    }

    /// This side's session number for `peer`. Waits until the daemon knows that `peer` is a member.
    pub async fn session(&self, peer: ComputerId) -> u64 {
        self.wait_for(|table| table.peers.get(&peer).map(|peer| peer.sessions.ours)).await
    }

    /// Adds a link after its greeting, unless the session has changed since then.
    pub async fn add(&self, connection: &Connection, sessions: Sessions) -> Option<Outbox> {
        let permit = self.events.reserve().await.ok()?;
        let mut table = lock(&self.table);
        let peer = table.peers.get_mut(&connection.peer())?;
        if peer.sessions.ours != sessions.ours {
            return None;
        }
        if peer.links.is_empty() || peer.sessions.theirs != sessions.theirs {
            peer.close_links();
            (peer.sessions, peer.problem) = (sessions, None);
            permit.send(Event::Connected(connection.peer()));
        } else if peer.links_by(connection.route()) == MAX_LINKS
            || (connection.route() == Route::Relayed && peer.links_by(Route::Direct) > 0)
        {
            return None;
        }
        let (outbox, receiver) = mpsc::channel(QUEUED_FRAMES);
        let room = Arc::new(Semaphore::new(QUEUED_BYTES));
        peer.links.push(Link { connection: connection.clone(), outbox, room });
        self.changed.send_replace(());
        Some(receiver)
    }

    /// Closes the relayed links to `id`, since a direct one has taken over.
    pub async fn retire_relayed(&self, id: ComputerId) {
        let Ok(permit) = self.events.reserve().await else { return };
        if let Some(peer) = lock(&self.table).peers.get_mut(&id)
            && peer.links_by(Route::Direct) > 0
            && peer.links_by(Route::Relayed) > 0
        {
            let relayed = |link: &mut Link| link.connection.route() == Route::Relayed;
            peer.links.extract_if(.., relayed).for_each(|link| link.connection.close());
            permit.send(Event::Connected(id));
        }
        self.changed.send_replace(());
    }

    /// Removes a link that has closed. Frames may have been lost with it, so the session ends too,
    /// unless the link was relayed and another remains.
    pub async fn remove(&self, connection: &Connection) {
        let Ok(permit) = self.events.reserve().await else { return };
        if let Some(peer) = lock(&self.table).peers.get_mut(&connection.peer())
            && peer.links.iter().any(|link| link.connection == *connection)
        {
            peer.links.retain(|link| link.connection != *connection);
            if connection.route() == Route::Relayed && !peer.links.is_empty() {
                permit.send(Event::Connected(connection.peer()));
            } else {
                peer.close_links();
                *peer = Peer::new();
                permit.send(Event::Disconnected(connection.peer()));
            }
        }
        self.changed.send_replace(());
    }

    /// Passes on an event from `connection`, unless that has been closed meanwhile.
    pub async fn deliver(&self, connection: &Connection, event: Event) {
        let Ok(permit) = self.events.reserve().await else { return };
        let table = lock(&self.table);
        let peer = table.peers.get(&connection.peer());
        if peer.is_some_and(|peer| peer.links.iter().any(|link| link.connection == *connection)) {
            permit.send(event);
        }
    }

    pub async fn announce_key_change(&self) {
        let _ = self.events.send(Event::KeyChanged).await;
    }

    pub fn send(&self, to: ComputerId, frame: Frame) {
        let table = lock(&self.table);
        let Some(link) = table.peers.get(&to).and_then(|peer| peer.links.first()) else { return };
        let (kind, bytes) = (frame.kind, frame.body.len());
        let share = u32::try_from(bytes).ok().filter(|_| bytes <= MAX_FRAME_BYTES);
        let share = share.and_then(|share| link.room.clone().try_acquire_many_owned(share).ok());
        if share.and_then(|share| link.outbox.try_send((frame, share)).ok()).is_none() {
            tracing::debug!(peer = ?to, kind, bytes, "dropped a frame");
        }
    }

    pub fn connection(&self, peer: ComputerId) -> Option<Connection> {
        Some(lock(&self.table).peers.get(&peer)?.links.first()?.connection.clone())
    }

    /// The run of `peer`'s node that is linked, and its connection.
    pub fn instance(&self, peer: ComputerId) -> Option<(Instance, Connection)> {
        let table = lock(&self.table);
        let peer = table.peers.get(&peer)?;
        Some((peer.sessions.instance, peer.links.first()?.connection.clone()))
    }

    /// The best route among the links to `peer`.
    pub fn route(&self, peer: ComputerId) -> Option<Route> {
        lock(&self.table).route(peer)
    }

    /// Waits until [`Self::route`] is no longer `was`.
    pub async fn until_other_than(&self, peer: ComputerId, was: Option<Route>) {
        self.wait_for(|table| (table.route(peer) != was).then_some(())).await;
    }

    pub fn problem(&self, peer: ComputerId) -> Option<String> {
        lock(&self.table).peers.get(&peer)?.problem.clone()
    }

    pub fn set_problem(&self, id: ComputerId, problem: String) {
        if let Some(peer) = lock(&self.table).peers.get_mut(&id)
            && peer.links.is_empty()
            && peer.problem.as_ref() != Some(&problem)
        {
            tracing::warn!(peer = ?id, "cannot link: {problem}");
            peer.problem = Some(problem);
        }
    }

    /// Forgets why `id` cannot link, if the reason is still `problem`.
    pub fn clear_problem(&self, id: ComputerId, problem: &str) {
        if let Some(peer) = lock(&self.table).peers.get_mut(&id) {
            peer.problem.take_if(|it| it.as_str() == problem);
        }
    }

    async fn wait_for<T>(&self, look: impl Fn(&Table) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(found) = look(&lock(&self.table)) {
                return found;
            }
            // The sender lives as long as `self`.
            let _ = changed.changed().await;
        }
    }
}
