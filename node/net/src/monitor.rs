//! Monitors the socket of one connection: an idle timeout, and a rate limit for strangers.
//!
//! Any byte counts as a sign of life, so a slow link is not closed because a ping is queued behind
//! bulk data. The rate limit sits below yamux, so it bounds what a stranger can make this node
//! buffer, however many streams it opens.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, FutureExt};
use tokio::time::{Instant, Sleep, sleep};

/// A link that receives nothing for this long is dead. A live one is pinged every two seconds.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a stranger has to pair, or to prove that it is a member.
pub(super) const STRANGER_LIFETIME: Duration = Duration::from_secs(30);

/// The most bytes that a stranger may send, which is enough for the largest keyring.
pub(super) const STRANGER_BYTES: usize = 384 << 10;

/// The rate limit: a stranger may send this much in each [`RATE_PERIOD`].
pub(super) const RATE_BYTES: usize = 32 << 10;
pub(super) const RATE_PERIOD: Duration = Duration::from_millis(500);

/// A flag that is set before yamux learns that the connection has ended.
#[derive(Clone, Default)]
pub(super) struct Lost(Arc<AtomicBool>);

impl Lost {
    pub fn set(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

pub(super) struct MonitoredSocket<T> {
    socket: T,
    lost_flag: Lost,
    heard: Instant,
    silence: Pin<Box<Sleep>>,
    /// `None` once the peer is trusted.
    stranger: Option<Stranger>,
}

struct Stranger {
    trusted: Box<dyn Fn() -> bool + Send>,
    since: Instant,
    read: usize,
    allowance_left: usize,
    next_refill: Pin<Box<Sleep>>,
}

impl Stranger {
    /// How much may be read now.
    fn poll_allowance(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.read >= STRANGER_BYTES || self.since.elapsed() >= STRANGER_LIFETIME {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        if self.allowance_left == 0 {
            ready!(self.next_refill.poll_unpin(cx));
            self.next_refill.as_mut().reset(Instant::now() + RATE_PERIOD);
            self.allowance_left = RATE_BYTES;
        }
        Poll::Ready(Ok(self.allowance_left))
    }
}

impl<T> MonitoredSocket<T> {
    pub fn new(socket: T, lost_flag: Lost, trusted: impl Fn() -> bool + Send + 'static) -> Self {
        let stranger = Stranger {
            trusted: Box::new(trusted),
            since: Instant::now(),
            read: 0,
            allowance_left: RATE_BYTES,
            next_refill: Box::pin(sleep(RATE_PERIOD)),
        };
        let silence = Box::pin(sleep(IDLE_TIMEOUT));
        Self { socket, lost_flag, heard: Instant::now(), silence, stranger: Some(stranger) }
    }

    /// Returns the socket's result, but turns `Pending` into a timeout if the peer has been silent
    /// too long.
    fn judge<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut outcome: Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        while outcome.is_pending() && self.silence.poll_unpin(cx).is_ready() {
            if self.heard.elapsed() >= IDLE_TIMEOUT {
                outcome = Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            self.silence.as_mut().reset(self.heard + IDLE_TIMEOUT);
        }
        if matches!(outcome, Poll::Ready(Err(_))) {
            self.lost_flag.set();
        }
        outcome
    }
}

impl<T: AsyncRead + Unpin> MonitoredSocket<T> {
    fn poll_limited(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.stranger.take_if(|stranger| (stranger.trusted)());
        let allowance = match &mut self.stranger {
            Some(stranger) => ready!(stranger.poll_allowance(cx))?.min(buffer.len()),
            None => buffer.len(),
        };
        let read = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer[..allowance]))?;
        if read == 0 && allowance > 0 {
            self.lost_flag.set();
        }
        if let Some(stranger) = &mut self.stranger {
            stranger.read += read;
            stranger.allowance_left -= read;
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
        let outcome = self.poll_limited(cx, buffer);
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
