//! The own computers that a worker may ask for kept inputs and layers. See [`protocol::sharing`].

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use os::frames;
use os::frames::Stream;
use protocol::codec::{Frame, Message};
use protocol::files::wire::{DATA_KIND, MAX_REPLY_BYTES, MAX_WINDOW_BYTES, PULSE_KIND};
use protocol::ids::ComputerId;
use protocol::sharing::Sharing;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// An own peer that takes this long over one frame is asked no more.
const SILENCE: Duration = Duration::from_secs(15);

/// The streams of this process to own peers, which leave most of its data streams to jobs.
static STREAMS: Semaphore = Semaphore::const_new(64);

type Dial = dyn Fn(ComputerId, Sharing) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync;

/// Whom to ask, and how. The default is nobody.
#[derive(Clone, Default)]
pub struct OwnPeers {
    ids: Vec<ComputerId>,
    dial: Option<Arc<Dial>>,
}

impl OwnPeers {
    /// `dial` opens a stream that starts with its message, and must refuse all but own computers.
    pub fn new(
        ids: Vec<ComputerId>,
        dial: impl Fn(ComputerId, Sharing) -> BoxFuture<'static, io::Result<Stream>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { ids, dial: Some(Arc::new(dial)) }
    }

    /// Those that are asked first. A submitter may name another.
    pub fn ids(&self) -> &[ComputerId] {
        &self.ids
    }

    /// A stream to `id` that has started with `opening`.
    pub async fn open(&self, id: ComputerId, opening: Sharing) -> io::Result<Stream> {
        let dial = self.dial.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let place = STREAMS.try_acquire().map_err(io::Error::other)?;
        Ok(frames::holding(timeout(SILENCE, dial(id, opening)).await??, place))
    }
}

/// The next answer of an own peer, after any pulses.
pub async fn answer(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Sharing> {
    loop {
        let frame = next(stream, MAX_REPLY_BYTES).await?;
        if frame.kind != PULSE_KIND {
            return understand(&frame);
        }
    }
}

/// The frame of data that an own peer owes.
pub async fn data(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let Frame { kind, body } = next(stream, MAX_WINDOW_BYTES).await?;
    if kind == DATA_KIND { Ok(body) } else { Err(out_of_turn()) }
}

/// The next question of an own peer, which may take its time.
pub async fn question(stream: &mut Stream) -> io::Result<Sharing> {
    understand(&frames::read(stream, MAX_REPLY_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?)
}

/// Sends a frame of `kind`, which has no encoding.
pub async fn put(
    stream: &mut (impl AsyncWrite + Unpin),
    kind: u16,
    body: Vec<u8>,
) -> io::Result<()> {
    frames::write(stream, &Frame { kind, body }).await?;
    stream.flush().await
}

/// For an own peer that breaks the rules.
pub fn out_of_turn() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

async fn next(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Frame> {
    let frame = timeout(SILENCE, frames::read(stream, limit)).await??;
    Ok(frame.ok_or(io::ErrorKind::UnexpectedEof)?)
}

fn understand(frame: &Frame) -> io::Result<Sharing> {
    Sharing::from_frame(frame).ok().flatten().ok_or_else(out_of_turn)
}
