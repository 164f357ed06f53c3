//! Many streams over one byte stream, such as that between a node and an agent, multiplexed with yamux.
//!
//! Each stream has its own window, so one that nobody reads holds up no other.

mod messages;
mod substream;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

pub(crate) use messages::{Exec, Reply, Request};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
pub use yamux::Mode as Side;

use self::substream::Substream;
use crate::Stream;

/// The most streams that each side may have opened at once.
const MAX_STREAMS: usize = 1024;
/// Past its own limit, yamux closes the whole connection. It also counts the streams that are being
/// turned down or have just been dropped, so that limit is far above ours.
const YAMUX_STREAMS: usize = 4 * MAX_STREAMS;
/// How far the windows of all busy streams together may grow.
const WINDOW_GROWTH_BYTES: usize = 16 << 20;
const FRAME_BYTES: usize = 64 << 10;

/// Where a stream that was asked for is to be sent.
type Wanted = oneshot::Sender<yamux::Stream>;

/// One end of the connection. Its streams make progress only while [`Self::accept`] is awaited.
pub struct Tunnel {
    connection: yamux::Connection<Compat<Stream>>,
    wanted: mpsc::Receiver<Wanted>,
    next: Option<Wanted>,
    accepted: Arc<Semaphore>,
}

/// Opens streams to the other end of a [`Tunnel`].
#[derive(Clone)]
pub struct Opener {
    wanted: mpsc::Sender<Wanted>,
    opened: Arc<Semaphore>,
}

impl Tunnel {
    /// The two ends must take different sides.
    pub fn new(socket: Stream, side: Side) -> (Self, Opener) {
        let windows = YAMUX_STREAMS * yamux::DEFAULT_CREDIT as usize + WINDOW_GROWTH_BYTES;
        let mut config = yamux::Config::default();
        config
            .set_max_connection_receive_window(Some(windows))
            .set_max_num_streams(YAMUX_STREAMS)
            .set_split_send_size(FRAME_BYTES);
        let connection = yamux::Connection::new(socket.compat(), config, side);
        let (sender, wanted) = mpsc::channel(MAX_STREAMS);
        let [accepted, opened] = [(); 2].map(|()| Arc::new(Semaphore::new(MAX_STREAMS)));
        (Self { connection, wanted, next: None, accepted }, Opener { wanted: sender, opened })
    }

    /// The next stream that the other end opens, or `None` once the connection has ended. It is
    /// cancel safe.
    pub async fn accept(&mut self) -> Option<Stream> {
        poll_fn(|context| self.poll_accept(context)).await
    }

    /// Sends all that the streams have written, and ends the connection.
    pub async fn close(mut self) {
        poll_fn(|context| self.connection.poll_close(context)).await.ok();
    }

    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<Option<Stream>> {
        loop {
            // This comes first, since a busy connection uses up all of the task's budget.
            if self.next.is_none()
                && let Poll::Ready(next) = self.wanted.poll_recv(context)
            {
                self.next = next;
            }
            if let Poll::Ready(inbound) = self.connection.poll_next_inbound(context) {
                let Some(Ok(stream)) = inbound else { return Poll::Ready(None) };
                match self.accepted.clone().try_acquire_owned() {
                    Ok(permit) => return Poll::Ready(Some(Substream::boxed(stream, permit))),
                    Err(_) => continue,
                }
            }
            if self.next.is_none() {
                return Poll::Pending;
            }
            let opened = ready!(self.connection.poll_new_outbound(context));
            let (Ok(stream), Some(wanted)) = (opened, self.next.take()) else {
                return Poll::Ready(None);
            };
            wanted.send(stream).ok();
        }
    }
}

impl Opener {
    /// The other end learns of the stream when something is first written to it.
    pub async fn open(&self) -> io::Result<Stream> {
        let permit = self.opened.clone().try_acquire_owned().map_err(|_| {
            let cause = format!("{MAX_STREAMS} commands and connections are open there already");
            io::Error::new(io::ErrorKind::QuotaExceeded, cause)
        })?;
        let (wanted, stream) = oneshot::channel();
        self.wanted.send(wanted).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(Substream::boxed(stream.await.map_err(|_| io::ErrorKind::BrokenPipe)?, permit))
    }

    /// Whether its [`Tunnel`] has been dropped.
    pub fn is_closed(&self) -> bool {
        self.wanted.is_closed()
    }
}
