//! yamux for libp2p, compatible on the wire with `libp2p-yamux`.
//!
//! That crate lets one connection's windows grow to 1 GiB, and shows a lost connection to a reader
//! as a clean end of stream. Here the growth is limited, and a lost connection is an error.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite, future};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerEvent};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade, UpgradeInfo};
use protocol::ids::ComputerId;
use yamux::{ConnectionError, Mode};

use super::access::Exemptions;
use super::backlog::{Backlog, Counted, MAX_STREAMS, Pools};
use super::handle::lost;
use super::monitor::{Lost, MonitoredSocket};

/// The total growth of one connection's windows: enough for 1 Gbit/s at a round trip of 30 ms.
const WINDOW_GROWTH_BYTES: usize = 8 << 20;

/// The largest payload of a frame, which about fills one Noise message.
const FRAME_BYTES: usize = 60 << 10;

#[derive(Clone)]
pub(super) struct Upgrade {
    pub peer: Option<ComputerId>,
    pub exemptions: Exemptions,
    pub pools: Pools,
}

impl Upgrade {
    fn muxer<T: AsyncRead + AsyncWrite + Unpin>(self, socket: T, mode: Mode) -> Muxer<T> {
        let mut config = yamux::Config::default();
        let windows = MAX_STREAMS * yamux::DEFAULT_CREDIT as usize + WINDOW_GROWTH_BYTES;
        config.set_max_num_streams(MAX_STREAMS).set_max_connection_receive_window(Some(windows));
        config.set_split_send_size(FRAME_BYTES);
        let (lost_flag, backlog) = (Lost::default(), Backlog::new(self.pools));
        let own_peers = self.exemptions.access.own_peers.clone();
        let is_own_peer = move || self.peer.is_some_and(&*own_peers);
        let socket = Counted::new(socket, backlog.clone(), is_own_peer);
        let socket = MonitoredSocket::new(socket, lost_flag.clone(), move || {
            self.peer.is_some_and(|peer| self.exemptions.has(peer))
        });
        let connection = yamux::Connection::new(socket, config, mode);
        Muxer { connection, lost_flag, backlog, incoming: VecDeque::new() }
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
    lost_flag: Lost,
    backlog: Backlog,
    /// Bounded by [`MAX_STREAMS`].
    incoming: VecDeque<yamux::Stream>,
}

impl<T: AsyncRead + AsyncWrite + Unpin> Muxer<T> {
    /// Makes progress on all streams, and returns the next incoming one.
    fn drive(&mut self, cx: &mut Context<'_>) -> Poll<Result<yamux::Stream, ConnectionError>> {
        self.backlog
            .driving(|| self.connection.poll_next_inbound(cx))
            .map(|next| next.unwrap_or(Err(ConnectionError::Closed)))
    }

    fn wrap(&self, stream: yamux::Stream) -> Substream {
        self.backlog.taken(stream.id().val());
        Substream { stream, lost_flag: self.lost_flag.clone(), backlog: self.backlog.clone() }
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

    /// Leaves closing to `Drop`, because yamux's graceful close would wait for a peer that may be
    /// gone.
    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), ConnectionError>> {
        Poll::Ready(Ok(()))
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<StreamMuxerEvent, ConnectionError>> {
        // The polling task reads `incoming` next, so it needs no waker.
        loop {
            let stream = ready!(self.drive(cx))?;
            self.incoming.push_back(stream);
        }
    }
}

impl<T> Drop for Muxer<T> {
    fn drop(&mut self) {
        self.lost_flag.set();
        self.backlog.closed();
    }
}

pub(super) struct Substream {
    stream: yamux::Stream,
    lost_flag: Lost,
    backlog: Backlog,
}

impl Drop for Substream {
    fn drop(&mut self) {
        self.backlog.dropped(self.stream.id().val());
    }
}

impl Substream {
    /// Replaces the unhelpful `WriteZero` that yamux reports for any failed write.
    fn write_error(&self) -> io::Error {
        if self.lost_flag.is_set() { lost() } else { io::ErrorKind::BrokenPipe.into() }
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
            Ok(0) | Err(_) if self.lost_flag.is_set() => Err(lost()),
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
