//! A handle through which this crate uses a connection without owning it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use libp2p::swarm::{ConnectionId, StreamUpgradeError};
use protocol::ids::ComputerId;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::handler::Request;

/// How many gossip streams a connection may open for topics to which it is not admitted yet.
pub(super) const MAX_EARLY_STREAMS: usize = 32;

#[derive(Clone, Copy)]
pub(super) enum Path {
    Direct(SocketAddr),
    /// Through this relay, where libp2p says which.
    Through(Option<ComputerId>),
}

/// A handle to a connection that does not keep it open.
#[derive(Clone)]
pub(super) struct ConnectionHandle {
    pub id: ConnectionId,
    pub peer: ComputerId,
    pub version: u8,
    pub path: Path,
    pub round_trip: Arc<parking_lot::Mutex<Option<Duration>>>,
    pub closed: CancellationToken,
    /// The streams that the peer has opened for gossip.
    pub gossip: Arc<Mutex<mpsc::Receiver<libp2p::Stream>>>,
    /// The stream that the peer has opened for notes.
    pub notes: Arc<Mutex<mpsc::Receiver<libp2p::Stream>>>,
    pub requests: mpsc::Sender<Request>,
}

impl ConnectionHandle {
    /// Opens a stream, or returns `None` if the peer does not speak the protocol.
    pub async fn negotiate(&self, id: String) -> io::Result<Option<libp2p::Stream>> {
        let (reply, replied) = oneshot::channel();
        self.requests.send((id, reply)).await.map_err(|_| lost())?;
        match replied.await.map_err(|_| lost())? {
            Ok(stream) => Ok(Some(stream)),
            Err(StreamUpgradeError::NegotiationFailed) => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

pub(super) fn lost() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the link to the other computer was lost")
}
