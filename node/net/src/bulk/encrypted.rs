//! The encrypted stream of a bulk connection: Noise messages, each prefixed by a big-endian `u16`
//! length.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use os::frames::Stream;
use snow::TransportState;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::Lease;

const LENGTH_BYTES: usize = 2;
const TAG_BYTES: usize = 16;
const MAX_MESSAGE_BYTES: usize = u16::MAX as usize;
/// The most that one read or write of the socket carries.
const BUFFER_BYTES: usize = 8 * (LENGTH_BYTES + MAX_MESSAGE_BYTES);
/// Each direction is rekeyed after this many messages, which carry at most 4 GiB.
const MESSAGES_PER_KEY: u64 = 1 << 16;
/// A bulk connection that is silent this long while its link is alive has been cut by a middlebox.
const STALL: Duration = Duration::from_secs(90);

/// A byte buffer, and the range in it that has not been consumed.
struct Buffer {
    bytes: Box<[u8]>,
    live: Range<usize>,
}

impl Buffer {
    fn new(size: usize) -> Self {
        Self { bytes: vec![0; size].into(), live: 0..0 }
    }

    /// The range of the first message, if it has arrived completely.
    fn whole_message(&self) -> Option<Range<usize>> {
        let (length, rest) = self.bytes[self.live.clone()].split_first_chunk()?;
        let (start, length) = (self.live.start + LENGTH_BYTES, u16::from_be_bytes(*length).into());
        (rest.len() >= length).then_some(start..start + length)
    }
}

pub struct EncryptedStream<T> {
    socket: T,
    noise: TransportState,
    arrived: Buffer,
    opened: Buffer,
    leaving: Buffer,
    heard: Instant,
    link_closed: Pin<Box<WaitForCancellationFutureOwned>>,
    lease: Lease,
    /// The original stream, kept open so that it still counts against the link's quota.
    _stream: Stream,
}

impl<T> EncryptedStream<T> {
    pub(super) fn new(socket: T, noise: TransportState, lease: Lease, stream: Stream) -> Self {
        Self {
            socket,
            noise,
            arrived: Buffer::new(BUFFER_BYTES),
            opened: Buffer::new(MAX_MESSAGE_BYTES),
            leaving: Buffer::new(BUFFER_BYTES),
            heard: Instant::now(),
            link_closed: Box::pin(lease.link.closed.clone().cancelled_owned()),
            lease,
            _stream: stream,
        }
    }

    fn check_link(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.lease.link.closed.is_cancelled() || self.link_closed.as_mut().poll(cx).is_ready() {
            let lost = "the link to the other computer was lost";
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, lost));
        }
        Ok(())
    }

    /// Decrypts the message at `place`, directly into `into` if it fits.
    fn open(&mut self, place: Range<usize>, into: &mut ReadBuf<'_>) -> io::Result<()> {
        let message = &self.arrived.bytes[place.clone()];
        let opened = if into.remaining() >= message.len() {
            let read = self.noise.read_message(message, into.initialize_unfilled_to(message.len()));
            read.map(|length| into.advance(length))
        } else {
            let read = self.noise.read_message(message, &mut self.opened.bytes);
            read.map(|length| self.opened.live = 0..length)
        };
        if opened.is_err() {
            self.lease.back_off("bytes arrived damaged");
            return Err(io::Error::other("bytes were changed on their way"));
        }
        self.arrived.live.start = place.end;
        if self.noise.receiving_nonce().is_multiple_of(MESSAGES_PER_KEY) {
            self.noise.rekey_incoming();
        }
        Ok(())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for EncryptedStream<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (this, before) = (self.get_mut(), into.filled().len());
        this.check_link(cx)?;
        while into.filled().len() == before && into.remaining() > 0 {
            if !this.opened.live.is_empty() {
                let Buffer { bytes, live } = &mut this.opened;
                let length = live.len().min(into.remaining());
                into.put_slice(&bytes[live.start..][..length]);
                live.start += length;
            } else if let Some(place) = this.arrived.whole_message() {
                this.open(place, into)?;
            } else {
                let Buffer { bytes, live } = &mut this.arrived;
                if live.start > 0 {
                    bytes.copy_within(live.clone(), 0);
                    *live = 0..live.len();
                }
                let mut room = ReadBuf::new(&mut bytes[live.end..]);
                ready!(Pin::new(&mut this.socket).poll_read(cx, &mut room))?;
                match room.filled().len() {
                    0 if live.end == 0 => break,
                    0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                    length => live.end += length,
                }
                this.heard = Instant::now();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for EncryptedStream<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = &bytes[..bytes.len().min(MAX_MESSAGE_BYTES - TAG_BYTES)];
        if self.leaving.live.end + LENGTH_BYTES + bytes.len() + TAG_BYTES > BUFFER_BYTES {
            ready!(self.as_mut().poll_flush(cx))?;
        }
        let Self { noise, leaving, .. } = self.get_mut();
        let (length, message) = leaving.bytes[leaving.live.end..].split_at_mut(LENGTH_BYTES);
        let sealed = noise.write_message(bytes, message).map_err(io::Error::other)?;
        length.copy_from_slice(&(sealed as u16).to_be_bytes());
        leaving.live.end += LENGTH_BYTES + sealed;
        if noise.sending_nonce().is_multiple_of(MESSAGES_PER_KEY) {
            noise.rekey_outgoing();
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_link(cx)?;
        let Self { socket, leaving: Buffer { bytes, live }, .. } = self.get_mut();
        while live.start < live.end {
            match ready!(Pin::new(&mut *socket).poll_write(cx, &bytes[live.clone()]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => live.start += written,
            }
        }
        *live = 0..0;
        Pin::new(socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl<T> Drop for EncryptedStream<T> {
    fn drop(&mut self) {
        if self.heard.elapsed() > STALL && !self.lease.link.closed.is_cancelled() {
            self.lease.back_off("it stalled");
        }
    }
}
