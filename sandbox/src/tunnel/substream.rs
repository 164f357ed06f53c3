//! One stream of a tunnel, which closes as a socket does.
//!
//! Yamux says nothing when a stream is dropped after its own half-close, and the other end would
//! then wait for ever to write. So that half-close is not used. Each frame starts with a tag, and
//! one tag marks the end of the data. A dropped stream is then always reset.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncWrite as _, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use yamux::Packet;

use super::FRAME_BYTES;
use crate::Stream;

const DATA: u8 = 0;
const END: u8 = 1;

pub(super) struct Substream {
    inner: yamux::Stream,
    /// A frame that has been read in part, and where its rest begins.
    unread: Option<(Packet, usize)>,
    has_read_end: bool,
    has_written_end: bool,
    _permit: OwnedSemaphorePermit,
}

impl Substream {
    pub fn boxed(inner: yamux::Stream, _permit: OwnedSemaphorePermit) -> Stream {
        Box::new(Self { inner, unread: None, has_read_end: false, has_written_end: false, _permit })
    }

    /// Sends as much of `frame` as the window allows, as one frame.
    fn poll_send(&mut self, context: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<usize>> {
        let sent = Pin::new(&mut self.inner).poll_write(context, frame);
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl AsyncRead for Substream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.unread.is_none() && !this.has_read_end {
            let frame = ready!(this.inner.poll_next_unpin(context)).transpose()?;
            let bytes: Option<&[u8]> = frame.as_ref().map(AsRef::as_ref);
            match bytes {
                Some([] | [DATA]) => {}
                Some([DATA, ..]) => this.unread = frame.map(|frame| (frame, 1)),
                _ => this.has_read_end = true,
            }
        }
        if let Some((frame, start)) = this.unread.take() {
            let bytes: &[u8] = frame.as_ref();
            let end = bytes.len().min(start + buffer.remaining());
            buffer.put_slice(&bytes[start..end]);
            this.unread = (end < bytes.len()).then_some((frame, end));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Substream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.has_written_end {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let frame = [[DATA].as_slice(), &bytes[..bytes.len().min(FRAME_BYTES - 1)]].concat();
        loop {
            // The window may have had room for the tag alone.
            let sent = ready!(self.poll_send(context, &frame))?.saturating_sub(1);
            if sent > 0 || bytes.is_empty() {
                return Poll::Ready(Ok(sent));
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_written_end {
            // It fails only if the other end has gone, and needs no telling.
            ready!(self.poll_send(context, &[END])).ok();
            self.has_written_end = true;
        }
        Poll::Ready(Ok(()))
    }
}
