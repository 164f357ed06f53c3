//! yamux for libp2p, the same on the wire as `libp2p-yamux`.
//!
//! That crate lets one connection's windows grow to 1 GiB, and shows a lost connection to a reader
//! as a clean end of stream. Here growth is capped, and a lost connection is an error.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite, future};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerEvent};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo};
use protocol::ids::ComputerId;
use yamux::{ConnectionError, Mode};

use super::access::Welcome;
use super::backlog::{Backlog, Counted, MAX_STREAMS, Pools};
use super::meter::{Death, MonitoredSocket};
use super::port::lost;

/// What the windows of one connection can gain in all: enough for 1 Gbit/s at a 30 ms round trip.
const WINDOW_GROWTH_BYTES: usize = 8 << 20;

/// The most that one frame carries: about what fills a Noise message.
const FRAME_BYTES: usize = 60 << 10;

#[derive(Clone)]
pub(super) struct Upgrade {
    pub peer: Option<ComputerId>,
    pub welcome: Welcome,
    pub pools: Pools,
}

impl Upgrade {
    fn muxer<T: AsyncRead + AsyncWrite + Unpin>(self, socket: T, mode: Mode) -> Muxer<T> {
        let mut config = yamux::Config::default();
        let windows = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + WINDOW_GROWTH_BYTES;
        config.set_max_num_streams(MAX_STREAMS).set_max_connection_receive_window(Some(windows));
        config.set_split_send_size(FRAME_BYTES);
        let (death, backlog) = (Death::default(), Backlog::new(self.pools));
        let own_peers = self.welcome.access.own_peers.clone();
        let is_own_peer = move || self.peer.is_some_and(&*own_peers);
        let socket = Counted::new(socket, backlog.clone(), is_own_peer);
        let socket = MonitoredSocket::new(socket, death.clone(), move || {
            self.peer.is_some_and(|peer| self.welcome.has(peer))
        });
        let connection = yamux::Connection::new(socket, config, mode);
        Muxer { connection, death, backlog, incoming: VecDeque::new() }
    }
}

impl UpgradeInfo for Upgrade {
    type Info = &'static str;
    type InfoIter = [&'static str; 1];

    fn protocol_info(&self) -> Self::InfoIter {
        ["/yamux/1.0.0"]
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> InboundConnectionUpgrade<T> for Upgrade {
    type Output = Muxer<T>;
    type Error = io::Error;
    type Future = future::Ready<io::Result<Muxer<T>>>;

    fn upgrade_inbound(self, socket: T, _: Self::Info) -> Self::Future {
        future::ok(self.muxer(socket, Mode::Server))
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> OutboundConnectionUpgrade<T> for Upgrade {
    type Output = Muxer<T>;
    type Error = io::Error;
    type Future = future::Ready<io::Result<Muxer<T>>>;

    fn upgrade_outbound(self, socket: T, _: Self::Info) -> Self::Future {
        future::ok(self.muxer(socket, Mode::Client))
    }
}

pub(super) struct Muxer<T> {
    connection: yamux::Connection<MonitoredSocket<Counted<T>>>,
    death: Death,
    backlog: Backlog,
    /// Bounded by [`MAX_STREAMS`].
    incoming: VecDeque<yamux::Stream>,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Muxer<T> {
    /// Moves all streams' bytes, and gives the next new one.
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<Result<yamux::Stream, ConnectionError>> {
        self.backlog
            .driving(|| self.connection.poll_next_inbound(cx))
            .map(|next| next.unwrap_or(Err(ConnectionError::Closed)))
    }

    fn wrap(&self, stream: yamux::Stream) -> Substream {
        self.backlog.taken(stream.id().val());
        Substream { stream, death: self.death.clone(), backlog: self.backlog.clone() }
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> StreamMuxer for Muxer<T> {
    type Substream = Substream;
    type Error = ConnectionError;

    fn poll_inbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Substream, ConnectionError>> {
        let stream = match self.incoming.pop_front() {
            Some(stream) => stream,
            None => ready!(self.drive(cx))?,
        };
        Poll::Ready(Ok(self.wrap(stream)))
    }

    fn poll_outbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Substream, ConnectionError>> {
        self.connection.poll_new_outbound(cx).map_ok(|stream| self.wrap(stream))
    }

    /// Leaves the closing to `Drop`. yamux's own would wait for a peer that may be gone.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        Poll::Ready(Ok(()))
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<StreamMuxerEvent, ConnectionError>> {
        // The task that polls this takes from `incoming` next, so no waker is kept for it.
        loop {
            let stream = ready!(self.drive(cx))?;
            self.incoming.push_back(stream);
        }
    }
}

impl<T> Drop for Muxer<T> {
    fn drop(&mut self) {
        self.death.record();
        self.backlog.closed();
    }
}

pub(super) struct Substream {
    stream: yamux::Stream,
    death: Death,
    backlog: Backlog,
}

impl Drop for Substream {
    fn drop(&mut self) {
        self.backlog.dropped(self.stream.id().val());
    }
}

impl Substream {
    /// yamux reports any failed write as `WriteZero`, which tells a person nothing.
    fn write_error(&self) -> io::Error {
        if self.death.has_come() { lost() } else { io::ErrorKind::BrokenPipe.into() }
    }
}

impl AsyncRead for Substream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        let got = if let Poll::Ready(Ok(got)) = read { got } else { 0 };
        self.backlog.read(self.stream.id().val(), got, buffer.len());
        Poll::Ready(match ready!(read) {
            Ok(0) | Err(_) if self.death.has_come() => Err(lost()),
            read => read,
        })
    }
}

impl AsyncWrite for Substream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes).map_err(|_| self.write_error())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx).map_err(|_| self.write_error())
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx).map_err(|_| self.write_error())
    }
}
