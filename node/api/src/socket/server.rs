//! The node's end.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use os::LocalListener;
use os::frames::{Duplex, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};

use super::packet::Packet;
use crate::Updates;

/// Calls at once. Further callers wait their turn.
const MOST_CALLS: usize = 4096;
/// Updates that may wait for one caller.
const QUEUED_UPDATES: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
const COPY_BUFFER_BYTES: usize = 64 << 10;

/// Carries out calls.
pub trait Handler: Clone + Send + Sync + 'static {
    /// Answers the call `name`. Request and reply are JSON.
    fn handle(
        &self,
        name: &str,
        request: &[u8],
        updates: Updates,
    ) -> impl Future<Output = Result<Vec<u8>, crate::Error>> + Send;

    /// As [`Self::handle`], for a caller whose connection can stay open. A handler that has
    /// [`StreamCall`](crate::StreamCall)s overrides it.
    fn handle_connection(
        &self,
        name: &str,
        request: &[u8],
        updates: Updates,
    ) -> impl Future<Output = Result<Answer, crate::Error>> + Send {
        async move { self.handle(name, request, updates).await.map(Answer::from) }
    }
}

/// A call's reply as JSON, and the stream that the caller is connected to after it.
pub struct Answer {
    pub reply: Vec<u8>,
    pub stream: Option<Stream>,
}

impl From<Vec<u8>> for Answer {
    fn from(reply: Vec<u8>) -> Self {
        Self { reply, stream: None }
    }
}

/// The socket of a home. Dropping it turns new callers away, and lets open calls go on.
#[derive(Debug)]
pub struct Server(LocalListener);

impl Server {
    /// Listens in `home`, whose lock the caller holds.
    pub fn bind(home: impl AsRef<Path>) -> io::Result<Self> {
        LocalListener::bind(home.as_ref()).map(Self)
    }

    /// Gives each call to `handler`, in a task of its own, for ever.
    pub async fn serve(self, handler: impl Handler) {
        let turns = Arc::new(Semaphore::new(MOST_CALLS));
        while let Ok(turn) = turns.clone().acquire_owned().await {
            match self.0.accept().await {
                Ok(stream) => {
                    let handler = handler.clone();
                    tokio::spawn(async move {
                        if let Err(error) = converse(stream, handler).await {
                            tracing::debug!(kind = %error.kind(), "a local caller went away");
                        }
                        drop(turn);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "turned a local caller away");
                    // With no descriptor to spare, the next try would fail at once as well.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

/// Gives the one call on `stream` to `handler`.
pub async fn converse(stream: impl Duplex, handler: impl Handler) -> io::Result<()> {
    let (mut from_caller, mut to_caller) = tokio::io::split(stream);
    let first = tokio::time::timeout(REQUEST_PATIENCE, Packet::receive(&mut from_caller)).await??;
    let Packet::Request { name, json } = first else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let (updates, mut news) = mpsc::channel(QUEUED_UPDATES);
    let (answered, mut answer) = tokio::sync::oneshot::channel();
    let work = async {
        let _ = answered.send(handler.handle_connection(&name, &json, updates).await);
        Ok(())
    };
    // The answer, not the channel's end, ends the call: the handler may have lent its sender out.
    let tell = async {
        let answer = loop {
            tokio::select! {
                answer = &mut answer => break answer.map_err(io::Error::other)?,
                Some(update) = news.recv() => Packet::Update(update).send(&mut to_caller).await?,
            }
        };
        news.close();
        while let Ok(update) = news.try_recv() {
            Packet::Update(update).send(&mut to_caller).await?;
        }
        io::Result::Ok(answer)
    };
    // This stops reading before the answer is sent, so it cannot take a byte of a stream.
    let ((), answer) = tokio::select! {
        told = async { tokio::try_join!(work, tell) } => told?,
        _ = from_caller.read_u8() => return Err(io::ErrorKind::ConnectionAborted.into()),
    };
    let (answer, stream) = match answer {
        Ok(Answer { reply, stream }) => (Ok(reply), stream),
        Err(error) => (Err(error), None),
    };
    Packet::Answer(answer).send(&mut to_caller).await?;
    match stream {
        Some(stream) => splice(from_caller, to_caller, stream).await,
        None => Ok(()),
    }
}

/// Connects a caller to `stream`. Unlike with `copy_bidirectional`, the caller still gets all that
/// `stream` has sent if that stops taking input.
async fn splice(
    from_caller: impl AsyncRead + Unpin,
    to_caller: impl AsyncWrite + Unpin,
    stream: Stream,
) -> io::Result<()> {
    let (from_stream, to_stream) = tokio::io::split(stream);
    let input = async {
        forward(from_caller, to_stream).await.ok();
        Ok(())
    };
    let output = async {
        forward(from_stream, to_caller).await?;
        // A named pipe cannot be half closed, so only closing it tells the caller of the end.
        if cfg!(windows) { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) } else { Ok(()) }
    };
    tokio::try_join!(input, output).map(drop)
}

/// Copies each piece as soon as it comes, and then passes the end on. `tokio::io::copy` has a fixed
/// buffer of 8 KiB, and `copy_buf` flushes only at the end.
async fn forward(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; COPY_BUFFER_BYTES];
    let copy = async {
        while let length @ 1.. = from.read(&mut buffer).await? {
            to.write_all(&buffer[..length]).await?;
            to.flush().await?;
        }
        io::Result::Ok(())
    };
    let copied = copy.await;
    copied.and(to.shutdown().await)
}
