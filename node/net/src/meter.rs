//! Watches the bytes of one connection: ends it when it falls silent, and rations a stranger.
//!
//! Any byte counts as a sign of life, so a slow link is not cut because a ping is stuck behind
//! bulk data. The ration sits below yamux, so it bounds what a stranger can make this node buffer
//! however many streams it opens.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, FutureExt};
use tokio::time::{Instant, Sleep, sleep};

/// A link that brings nothing for this long is dead. A live one is pinged every two seconds.
pub(super) const SILENCE: Duration = Duration::from_secs(10);

/// A stranger has this long to pair, or to show that it is a member.
pub(super) const STRANGER_LIFETIME: Duration = Duration::from_secs(30);

/// Enough for the largest keyring.
pub(super) const STRANGER_BYTES: usize = 384 << 10;

/// A stranger's bytes are released in parts, the first at once.
pub(super) const RATION_BYTES: usize = 32 << 10;
pub(super) const RATION_PERIOD: Duration = Duration::from_millis(500);

/// Set before yamux learns that the connection has ended.
#[derive(Clone, Default)]
pub(super) struct Death(Arc<AtomicBool>);

impl Death {
    pub fn record(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

pub(super) struct MonitoredSocket<T> {
    socket: T,
    death: Death,
    heard: Instant,
    silence: Pin<Box<Sleep>>,
    /// `None` once the peer is trusted.
    stranger: Option<Stranger>,
}

struct Stranger {
    trusted: Box<dyn Fn() -> bool + Send>,
    since: Instant,
    read: usize,
    ration: usize,
    next_ration: Pin<Box<Sleep>>,
}

impl Stranger {
    /// How much may be read now.
    fn poll_allowance(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.read >= STRANGER_BYTES || self.since.elapsed() >= STRANGER_LIFETIME {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        if self.ration == 0 {
            ready!(self.next_ration.poll_unpin(cx));
            self.next_ration.as_mut().reset(Instant::now() + RATION_PERIOD);
            self.ration = RATION_BYTES;
        }
        Poll::Ready(Ok(self.ration))
    }
}

impl<T> MonitoredSocket<T> {
    pub fn new(socket: T, death: Death, trusted: impl Fn() -> bool + Send + 'static) -> Self {
        let stranger = Stranger {
            trusted: Box::new(trusted),
            since: Instant::now(),
            read: 0,
            ration: RATION_BYTES,
            next_ration: Box::pin(sleep(RATION_PERIOD)),
        };
        let silence = Box::pin(sleep(SILENCE));
        Self { socket, death, heard: Instant::now(), silence, stranger: Some(stranger) }
    }

    /// Passes on what the socket said, unless it would wait for a peer that has fallen silent.
    fn judge<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut outcome: Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        while outcome.is_pending() && self.silence.poll_unpin(cx).is_ready() {
            if self.heard.elapsed() >= SILENCE {
                outcome = Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.silence.as_mut().reset(self.heard + SILENCE);
        }
        if matches!(outcome, Poll::Ready(Err(_))) {
            self.death.record();
        }
        outcome
    }
}

impl<T: AsyncRead + Unpin> MonitoredSocket<T> {
    fn poll_rationed(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.stranger.take_if(|stranger| (stranger.trusted)());
        let allowance = match &mut self.stranger {
            Some(stranger) => ready!(stranger.poll_allowance(cx))?.min(buffer.len()),
            None => buffer.len(),
        };
        let read = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer[..allowance]))?;
        if read == 0 && allowance > 0 {
            self.death.record();
        }
        if let Some(stranger) = &mut self.stranger {
            stranger.read += read;
            stranger.ration -= read;
        }
        self.heard = Instant::now();
        Poll::Ready(Ok(read))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for MonitoredSocket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.poll_rationed(cx, buffer);
        self.judge(cx, outcome)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for MonitoredSocket<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.judge(cx, outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.socket).poll_flush(cx);
        self.judge(cx, outcome)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.socket).poll_close(cx);
        self.judge(cx, outcome)
    }
}
