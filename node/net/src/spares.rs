//! Data streams that are opened ahead of time, so that taking one costs no round trip.
//!
//! A spare is outside the limit on data streams until it is taken, which its opener announces with
//! one byte. The opener then writes at once, although the other side may be at its limit. That is
//! bounded too: the other side lets a new spare in only when an earlier one has got its permit.

use std::io;

use futures::future::join_all;
use os::frames::Stream;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::handle::{ConnectionHandle, lost};
use super::protocols::Purpose;

/// How many spares each side of a connection has.
pub(super) const SPARES: usize = 4;

/// The byte that accepts a stream, and the one that says that a spare has been taken.
const SIGNAL: u8 = 1;

/// The spares of one connection.
pub(super) struct Spares {
    opened: mpsc::Sender<Stream>,
    ready: Mutex<mpsc::Receiver<Stream>>,
    /// One permit for each of the peer's spares.
    places: Semaphore,
}

impl Default for Spares {
    fn default() -> Self {
        let (opened, ready) = mpsc::channel(SPARES);
        Self { opened, ready: Mutex::new(ready), places: Semaphore::new(SPARES) }
    }
}

impl Spares {
    /// Opens spares, and replaces each that is taken, until the peer refuses them.
    pub async fn replenish(&self, connection: &ConnectionHandle) {
        join_all([(); SPARES].map(|()| self.replenish_one(connection))).await;
    }

    async fn replenish_one(&self, connection: &ConnectionHandle) -> Option<()> {
        loop {
            let place = self.opened.reserve().await.ok()?;
            let id = Purpose::Spare.id(connection.version);
            let mut stream: Stream = Box::new(connection.negotiate(id).await.ok()??.compat());
            stream.read_u8().await.ok()?;
            place.send(stream);
        }
    }

    /// A spare, if one is ready.
    pub async fn take(&self) -> io::Result<Option<Stream>> {
        let spare = self.ready.lock().try_recv();
        let Ok(mut stream) = spare else { return Ok(None) };
        signal(&mut stream).await?;
        Ok(Some(stream))
    }

    /// Accepts the peer's spare once there is a place for it, and waits until the peer takes it.
    pub async fn await_taken(&self, stream: &mut Stream) -> io::Result<SemaphorePermit<'_>> {
        let place = self.places.acquire().await.map_err(|_| lost())?;
        signal(stream).await?;
        stream.read_u8().await?;
        Ok(place)
    }
}

/// Sends the one byte that the other end of a new stream waits for.
pub(super) async fn signal(stream: &mut Stream) -> io::Result<()> {
    stream.write_u8(SIGNAL).await?;
    stream.flush().await
}
