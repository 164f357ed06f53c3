//! One connection to one computer, and its streams.
//!
//! yamux lets a peer send 256 KiB on each stream before anybody reads it. So memory is bounded by
//! limiting the number of streams: the opener sends nothing until the other side has accepted.
//! It waits for that only when it has run out of [spares](super::spares).

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{fmt, io};

use libp2p::swarm::ConnectionId;
use os::frames;
use os::frames::Stream;
use protocol::ids::ComputerId;
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::handle::{ConnectionHandle, MAX_EARLY_STREAMS, Path, lost};
use super::handler::{Handler, Inboxes};
use super::protocols::{Purpose, VERSIONS};
use super::spares::{self, Spares};

/// The limit on a node's outgoing data streams, and separately on its incoming ones, over all
/// peers.
pub(super) const MAX_DATA_STREAMS: usize = 200;

/// How a connection reaches its peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    /// Through a third computer, which cannot read the traffic.
    Relayed,
}

/// Why a stream was not opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The peer speaks only older versions.
    #[error("it runs a pitchin that is too old for this one; upgrade that computer")]
    PeerIsOlder,
    /// The peer speaks only newer versions.
    #[error("it runs a pitchin that is too new for this one; upgrade this computer")]
    PeerIsNewer,
    /// The connection failed, or the peer is no pitchin.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The permits for a node's data streams.
#[derive(Clone)]
pub(super) struct Quota {
    opened: Arc<Semaphore>,
    accepted: Arc<Semaphore>,
}

impl Default for Quota {
    fn default() -> Self {
        let full = || Arc::new(Semaphore::new(MAX_DATA_STREAMS));
        Self { opened: full(), accepted: full() }
    }
}

/// An encrypted connection. It closes, and its streams fail, when the last clone is dropped.
#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    handle: ConnectionHandle,
    quota: Quota,
    spares: Spares,
    incoming: Mutex<mpsc::Receiver<(Purpose, libp2p::Stream)>>,
    /// The connection to the relay, kept open for as long as this one.
    carrier: OnceLock<Connection>,
    _closing: DropGuard,
}

pub(super) struct WeakConnection(Weak<Inner>);

impl WeakConnection {
    pub fn upgrade(&self) -> Option<Connection> {
        self.0.upgrade().map(Connection)
    }
}

impl Connection {
    pub(super) fn new(
        id: ConnectionId,
        peer: ComputerId,
        path: Path,
        version: u8,
        quota: Quota,
    ) -> (Self, Handler) {
        let (requests, requests_rx) = mpsc::channel(16);
        let (incoming_tx, incoming) = mpsc::channel(2 * MAX_DATA_STREAMS);
        let (gossip_tx, gossip) = mpsc::channel(MAX_EARLY_STREAMS);
        let (notes_tx, notes) = mpsc::channel(1);
        let closed = CancellationToken::new();
        let inboxes = Inboxes { incoming: incoming_tx, gossip: gossip_tx, notes: notes_tx };
        let handler = Handler::new(version, requests_rx, inboxes, closed.clone());
        let (incoming, _closing) = (Mutex::new(incoming), closed.clone().drop_guard());
        let (gossip, notes) = (Arc::new(gossip.into()), Arc::new(notes.into()));
        let (round_trip, carrier, spares) = Default::default();
        let handle = ConnectionHandle {
            id,
            peer,
            version,
            path,
            round_trip,
            closed,
            gossip,
            notes,
            requests,
        };
        (Self(Arc::new(Inner { handle, quota, spares, incoming, carrier, _closing })), handler)
    }

    pub(super) fn downgrade(&self) -> WeakConnection {
        WeakConnection(Arc::downgrade(&self.0))
    }

    pub(super) fn ride_on(&self, carrier: Self) {
        let _ = self.0.carrier.set(carrier);
    }

    pub(super) fn handle(&self) -> &ConnectionHandle {
        &self.0.handle
    }

    /// The computer at the other end, as the handshake proved it.
    pub fn peer(&self) -> ComputerId {
        self.0.handle.peer
    }

    /// Whether it is direct or relayed. That never changes: a better route is a new connection.
    pub fn route(&self) -> Route {
        match self.0.handle.path {
            Path::Direct(_) => Route::Direct,
            Path::Through(_) => Route::Relayed,
        }
    }

    /// The peer's address, unless the connection is relayed.
    pub fn remote(&self) -> Option<std::net::SocketAddr> {
        if let Path::Direct(socket) = self.0.handle.path { Some(socket) } else { None }
    }

    /// How long the last ping took, which includes any wait behind bulk data.
    pub fn round_trip(&self) -> Option<Duration> {
        *self.0.handle.round_trip.lock()
    }

    /// Opens a stream. A data stream waits while either side is at its limit.
    pub async fn open(&self, purpose: Purpose) -> Result<Stream, OpenError> {
        let permit = self.permit(purpose, &self.0.quota.opened).await?;
        if purpose == Purpose::Data
            && let Some(spare) = self.0.spares.take().await?
        {
            return Ok(frames::holding(spare, permit));
        }
        let Some(mut stream) = self.negotiate(purpose.id(self.0.handle.version)).await? else {
            let [oldest, _] = self.versions().await?;
            let newer = oldest > self.0.handle.version;
            return Err(if newer { OpenError::PeerIsNewer } else { OpenError::PeerIsOlder });
        };
        if purpose == Purpose::Data {
            stream.read_u8().await?;
        }
        Ok(frames::holding(stream, permit))
    }

    /// Keeps a few data streams open for [`Self::open`] to take. It never returns.
    pub(super) async fn keep_spares(&self) {
        self.0.spares.replenish(&self.0.handle).await;
        std::future::pending::<()>().await;
    }

    /// The next stream that the peer asks for, or `None` once the connection has closed.
    pub async fn incoming(&self) -> Option<Incoming<'_>> {
        let (purpose, stream) = self.0.incoming.lock().await.recv().await?;
        Some(Incoming { purpose, stream: Box::new(stream.compat()), connection: self })
    }

    /// Asks for the oldest and newest version that the peer speaks. This also serves as a liveness
    /// probe.
    pub async fn versions(&self) -> io::Result<[u8; 2]> {
        let mut stream =
            self.negotiate(VERSIONS.into()).await?.ok_or(io::ErrorKind::Unsupported)?;
        let mut versions = [0; 2];
        stream.read_exact(&mut versions).await?;
        Ok(versions)
    }

    /// Closes at once. What the peer has not yet received may be lost.
    pub fn close(&self) {
        self.0.handle.closed.cancel();
    }

    /// A token that is cancelled when the connection closes, and that closes it when cancelled.
    /// Holding it does not keep the connection open.
    pub fn closing(&self) -> CancellationToken {
        self.0.handle.closed.clone()
    }

    /// Whether either side has closed, or the link has died.
    pub fn is_closed(&self) -> bool {
        self.0.handle.closed.is_cancelled()
    }

    /// Waits for [`Self::is_closed`].
    pub async fn closed(&self) {
        self.0.handle.closed.cancelled().await;
    }

    async fn negotiate(&self, id: String) -> io::Result<Option<Compat<libp2p::Stream>>> {
        Ok(self.0.handle.negotiate(id).await?.map(FuturesAsyncReadCompatExt::compat))
    }

    async fn permit(
        &self,
        purpose: Purpose,
        quota: &Arc<Semaphore>,
    ) -> io::Result<Option<OwnedSemaphorePermit>> {
        if !purpose.is_data() {
            return Ok(None);
        }
        let permit = self.0.handle.closed.run_until_cancelled(quota.clone().acquire_owned()).await;
        permit.and_then(Result::ok).map(Some).ok_or_else(lost)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Connection").field(&self.0.handle.peer).finish()
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// A stream that the peer has requested. Dropping it refuses the stream.
pub struct Incoming<'a> {
    /// What the peer claims that the stream is for.
    pub purpose: Purpose,
    stream: Stream,
    connection: &'a Connection,
}

impl Incoming<'_> {
    /// Accepts the stream. A data stream waits while this node is at its limit, and a spare until
    /// the peer takes it.
    pub async fn accept(self) -> io::Result<Stream> {
        let Self { purpose, mut stream, connection } = self;
        let _place = match purpose {
            Purpose::Spare => Some(connection.0.spares.await_taken(&mut stream).await?),
            _ => None,
        };
        let permit = connection.permit(purpose, &connection.0.quota.accepted).await?;
        if purpose == Purpose::Data {
            spares::signal(&mut stream).await?;
        }
        Ok(frames::holding(stream, permit))
    }
}
