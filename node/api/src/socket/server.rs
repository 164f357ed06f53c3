//! The node's end.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use os::LocalListener;
use os::frames::Duplex;
use tokio::io::AsyncReadExt;
use tokio::sync::{Semaphore, mpsc};

use super::packet::Packet;
use crate::Updates;

/// Calls at once. Further callers wait their turn.
const MOST_CALLS: usize = 4096;
/// Updates that may wait for one caller.
const QUEUED_UPDATES: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(60);

/// Carries out calls.
pub trait Handler: Clone + Send + Sync + 'static {
    /// Answers the call `name`. Request and reply are JSON.
    fn handle(
        &self,
        name: &str,
        request: &[u8],
        updates: Updates,
    ) -> impl Future<Output = Result<Vec<u8>, crate::Error>> + Send;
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
        let _ = answered.send(handler.handle(&name, &json, updates).await);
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
        Packet::Answer(answer).send(&mut to_caller).await
    };
    tokio::select! {
        told = async { tokio::try_join!(work, tell) } => told.map(drop),
        _ = from_caller.read_u8() => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}
