//! The own peers that one transfer asks for chunks. A task carries the questions to each.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use os::frames;
use protocol::codec::Frame;
use protocol::files::wire::{Chunk, MAX_OPEN_WINDOWS};
use protocol::ids::ComputerId;
use protocol::sharing::Sharing;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::own_peers::{self, OwnPeers};
use crate::transfer::Error;
use crate::transfer::wire::Wire;

/// For one answer of an own peer that keeps saying that the chunks are on their way to it.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

/// What an own peer has said, not yet checked.
pub enum Answer {
    Chunks {
        from: ComputerId,
        window: u64,
        found: Vec<bool>,
        bytes: Vec<u8>,
    },
    /// It will answer no more.
    Gone(ComputerId),
}

type Question = (u64, Vec<Chunk>);

/// The way to ask one own peer, and the task that carries the questions.
type Connection = (Sender<Question>, AbortOnDropHandle<()>);

pub struct PeerFetcher {
    own_peers: OwnPeers,
    runtime: Handle,
    /// `None` for one that has failed.
    asked: BTreeMap<ComputerId, Option<Connection>>,
    answers: (Sender<Answer>, Receiver<Answer>),
}

impl PeerFetcher {
    /// Is called on the runtime, and then used on the transfer's thread. Nothing is opened yet.
    pub fn new(own_peers: OwnPeers) -> Self {
        let (runtime, asked) = (Handle::current(), BTreeMap::new());
        Self { own_peers, runtime, asked, answers: mpsc::channel(1) }
    }

    /// Whom to ask for `window`. Each window starts at another, so all who have a file give some.
    pub fn order_for(&self, window: u64) -> Vec<ComputerId> {
        let is_usable = |id: &&ComputerId| !matches!(self.asked.get(id), Some(None));
        let mut ids: Vec<_> = self.own_peers.ids().iter().filter(is_usable).copied().collect();
        let first = (window as usize).checked_rem(ids.len()).unwrap_or(0);
        ids.rotate_left(first);
        ids
    }

    /// Returns whether an [`Answer`] will follow.
    pub fn ask(&mut self, id: ComputerId, window: u64, chunks: Vec<Chunk>) -> bool {
        let peer = self.asked.entry(id).or_insert_with(|| {
            let (asking, questions) = mpsc::channel(MAX_OPEN_WINDOWS);
            let (own_peers, answers) = (self.own_peers.clone(), self.answers.0.clone());
            let task = self.runtime.spawn(async move {
                if let Err(error) = exchange(&own_peers, id, questions, &answers).await {
                    tracing::debug!(peer = ?id, kind = ?error.kind(), "an own peer gives no more");
                }
                answers.send(Answer::Gone(id)).await.ok();
            });
            Some((asking, AbortOnDropHandle::new(task)))
        });
        peer.as_ref().is_some_and(|(asking, _)| asking.try_send((window, chunks)).is_ok())
    }

    /// Asks `id` no more in this transfer.
    pub fn dismiss(&mut self, id: ComputerId) {
        self.asked.insert(id, None);
    }

    /// Waits for the submitter's next frame, or for an own peer's answer.
    pub fn next(&mut self, wire: &mut Wire) -> Result<Either<Frame, Answer>, Error> {
        self.runtime.block_on(async {
            tokio::select! {
                frame = wire.next() => frame.map(Either::Left),
                Some(answer) = self.answers.1.recv() => Ok(Either::Right(answer)),
            }
        })
    }
}

async fn exchange(
    own_peers: &OwnPeers,
    from: ComputerId,
    mut questions: Receiver<Question>,
    answers: &Sender<Answer>,
) -> io::Result<()> {
    let stream = own_peers.open(from, Sharing::ForInputs(())).await?;
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (asked, mut due) = mpsc::channel(MAX_OPEN_WINDOWS);
    let asking = async move {
        while let Some((window, chunks)) = questions.recv().await {
            asked.send(window).await.ok();
            frames::send(&mut writer, &Sharing::Chunks(chunks)).await?;
        }
        Ok(())
    };
    let hearing = async {
        while let Some(window) = due.recv().await {
            let Sharing::Found(found) =
                timeout(ANSWER_TIMEOUT, own_peers::answer(&mut reader)).await??
            else {
                return Err(own_peers::out_of_turn());
            };
            let bytes = own_peers::data(&mut reader).await?;
            answers.send(Answer::Chunks { from, window, found, bytes }).await.ok();
        }
        Ok(())
    };
    tokio::try_join!(asking, hearing).map(drop)
}
