//! Bounds the unread bytes that yamux buffers, over all connections.
//!
//! yamux accepts a full window on each stream that a peer opens, whether or not anybody reads it,
//! and has no limit across connections. So frames are counted as they pass beneath it, and while
//! too much is buffered, the connections that buffer it are not read (backpressure). A connection
//! resumes when its readers catch up. Otherwise its [monitor](super::monitor) closes it as silent.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite, FutureExt};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

/// Far above the quota of data streams, because yamux closes a connection that reaches this limit.
pub(super) const MAX_STREAMS: usize = 1024;

/// The limit for all own peers together: a window for each data stream, plus room for window
/// growth.
const OWN_PEERS_BYTES: usize = 56 << 20;
/// The limit for all other computers together. It is separate so that they cannot stall an own
/// peer.
pub(super) const OTHERS_BYTES: usize = 24 << 20;
/// A connection that buffers less than this is always read, however much the others buffer.
const FLOOR_BYTES: usize = 128 << 10;
/// The memory overhead of a stream and of a frame. A frame may carry as little as one byte.
const STREAM_BYTES: usize = 2 << 10;
const FRAME_BYTES: usize = 128;
const MAX_BODY_BYTES: u32 = yamux::DEFAULT_CREDIT;
const PAUSE: Duration = Duration::from_millis(10);

/// The size of yamux's header, the frame types that can open a stream, and the flag that opens one.
const HEADER_BYTES: usize = 12;
const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const SYN: u8 = 1;

/// The bytes buffered by all connections of one node: first other computers', then own peers'.
#[derive(Clone, Default)]
pub(super) struct Pools(Arc<[AtomicUsize; 2]>);

/// The bytes buffered by one connection. It lives as long as the connection or any of its streams.
#[derive(Clone)]
pub(super) struct Backlog(Arc<Mutex<Account>>);

struct Account {
    pools: Pools,
    is_own_peer: bool,
    bytes: usize,
    streams: HashMap<u32, Unread>,
    /// The streams that were dropped, oldest first. yamux keeps filling them until it can next
    /// write.
    dropped: VecDeque<u32>,
    is_write_blocked: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Unread {
    /// The length of each frame. yamux frees one when a read goes past its end.
    frames: VecDeque<usize>,
    /// How many bytes of those frames have been read.
    read: usize,
    /// The largest number of frames queued at once. It is charged because yamux's queue never
    /// shrinks.
    peak: usize,
    cost: usize,
    is_in_use: bool,
}

impl Backlog {
    pub fn new(pools: Pools) -> Self {
        let (is_own_peer, bytes, streams, dropped, is_write_blocked, is_closed) =
            Default::default();
        let account =
            Account { pools, is_own_peer, bytes, streams, dropped, is_write_blocked, is_closed };
        Self(Arc::new(account.into()))
    }

    /// Records that `stream` has an owner, which will report its reads and its drop.
    pub fn taken(&self, stream: u32) {
        self.0.lock().open(stream).is_in_use = true;
    }

    /// Records that a read of `stream` into a buffer of `room` bytes returned `got` bytes.
    pub fn read(&self, stream: u32, got: usize, room: usize) {
        let mut account = self.0.lock();
        let Some(unread) = account.streams.get_mut(&stream) else { return };
        unread.read += got;
        let (reach, mut freed) = (unread.read + usize::from(got < room), 0);
        while let Some(length) = unread.frames.front().filter(|length| freed + **length < reach) {
            freed += length;
            unread.frames.pop_front();
        }
        unread.read -= freed;
        unread.cost -= freed;
        account.refund(freed);
    }

    pub fn dropped(&self, stream: u32) {
        let mut account = self.0.lock();
        account.dropped.push_back(stream);
        // yamux holds at most this many streams, so it must have freed the oldest.
        if account.is_closed || account.dropped.len() > MAX_STREAMS {
            account.release(1);
        }
    }

    /// Runs `drive`, which polls the connection, then releases the dropped streams that yamux has
    /// freed.
    pub fn driving<T>(&self, drive: impl FnOnce() -> Poll<T>) -> Poll<T> {
        let dropped = self.0.lock().dropped.len();
        let outcome = drive();
        let mut account = self.0.lock();
        if outcome.is_pending() && !account.is_write_blocked {
            account.release(dropped);
        }
        outcome
    }

    /// Records that the connection has closed. Streams that are still in use keep their bytes.
    pub fn closed(&self) {
        let mut account = self.0.lock();
        account.is_closed = true;
        account.release(usize::MAX);
        let unused = account.streams.extract_if(|_, unread| !unread.is_in_use);
        let freed = unused.map(|(_, unread)| unread.cost).sum();
        account.refund(freed);
    }
}

impl Account {
    fn pool(&self) -> &AtomicUsize {
        &self.pools.0[usize::from(self.is_own_peer)]
    }

    fn is_over(&self) -> bool {
        let most = if self.is_own_peer { OWN_PEERS_BYTES } else { OTHERS_BYTES };
        self.bytes >= FLOOR_BYTES && self.pool().load(Ordering::Relaxed) >= most
    }

    fn charge(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.pool().fetch_add(bytes, Ordering::Relaxed);
    }

    fn refund(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.pool().fetch_sub(bytes, Ordering::Relaxed);
    }

    fn join_own_peers(&mut self) {
        let bytes = self.bytes;
        self.refund(bytes);
        self.is_own_peer = true;
        self.charge(bytes);
    }

    fn open(&mut self, stream: u32) -> &mut Unread {
        if !self.streams.contains_key(&stream) {
            self.charge(STREAM_BYTES);
        }
        self.streams.entry(stream).or_insert(Unread { cost: STREAM_BYTES, ..Unread::default() })
    }

    fn release(&mut self, count: usize) {
        let oldest = self.dropped.drain(..count.min(self.dropped.len()));
        let freed = oldest.filter_map(|id| self.streams.remove(&id)).map(|it| it.cost).sum();
        self.refund(freed);
    }

    /// Counts the frame that starts with `header`, and returns the length of its body.
    fn note(&mut self, header: [u8; HEADER_BYTES]) -> io::Result<usize> {
        let [_, kind, _, flags, a, b, c, d, length @ ..] = header;
        let stream = u32::from_be_bytes([a, b, c, d]);
        let length = if kind == DATA { u32::from_be_bytes(length) } else { 0 };
        let opens = matches!(kind, DATA | WINDOW_UPDATE) && flags & SYN != 0;
        if length > MAX_BODY_BYTES || (opens && self.streams.contains_key(&stream)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if opens {
            self.open(stream);
        }
        let length = length as usize;
        if let Some(unread) = self.streams.get_mut(&stream).filter(|_| length > 0) {
            unread.frames.push_back(length);
            let is_peak = unread.frames.len() > unread.peak;
            let cost = length + if is_peak { FRAME_BYTES } else { 0 };
            unread.peak += usize::from(is_peak);
            unread.cost += cost;
            self.charge(cost);
        }
        Ok(length)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.refund(self.bytes);
    }
}

/// The socket beneath yamux, whose frames are counted in a [`Backlog`].
pub(super) struct Counted<T> {
    socket: T,
    backlog: Backlog,
    /// `None` once it has returned true.
    is_own_peer: Option<Box<dyn Fn() -> bool + Send>>,
    header: [u8; HEADER_BYTES],
    header_read: usize,
    body_left: usize,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<T> Counted<T> {
    pub fn new(
        socket: T,
        backlog: Backlog,
        is_own_peer: impl Fn() -> bool + Send + 'static,
    ) -> Self {
        let (header, header_read, body_left, pause) = Default::default();
        let is_own_peer = Some(Box::new(is_own_peer) as _);
        Self { socket, backlog, is_own_peer, header, header_read, body_left, pause }
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_own_peer.take_if(|is_own_peer| is_own_peer()).is_some() {
            self.backlog.0.lock().join_own_peers();
        }
        while self.backlog.0.lock().is_over() {
            ready!(self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).poll_unpin(cx));
            self.pause = None;
        }
        Poll::Ready(())
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Counted<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.body_left > 0 {
            let room = this.body_left.min(buffer.len());
            let read = ready!(Pin::new(&mut this.socket).poll_read(cx, &mut buffer[..room]))?;
            this.body_left -= read;
            return Poll::Ready(Ok(read));
        }
        ready!(this.poll_room(cx));
        let room = (HEADER_BYTES - this.header_read).min(buffer.len());
        let read = ready!(Pin::new(&mut this.socket).poll_read(cx, &mut buffer[..room]))?;
        this.header[this.header_read..][..read].copy_from_slice(&buffer[..read]);
        this.header_read += read;
        if this.header_read == HEADER_BYTES {
            this.header_read = 0;
            this.body_left = this.backlog.0.lock().note(this.header)?;
        }
        Poll::Ready(Ok(read))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Counted<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.backlog.0.lock().is_write_blocked = outcome.is_pending();
        outcome
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}
