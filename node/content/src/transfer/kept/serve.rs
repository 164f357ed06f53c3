//! Gives an own peer the chunks that are kept here, or are arriving.

use std::io;
use std::pin::pin;
use std::time::Duration;

use os::frames::Stream;
use os::{blocking, frames};
use protocol::files::wire::{Chunk, DATA_KIND, PULSE_KIND};
use protocol::sharing::Sharing;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::InputCache;
use super::peer_fetcher::ANSWER_TIMEOUT;
use crate::own_peers;

const PULSE_EVERY: Duration = Duration::from_secs(2);

/// The answers, of up to a window each, that this process may hold in memory.
static ANSWERS: Semaphore = Semaphore::const_new(16);

impl InputCache {
    /// Answers a stream that began with [`Sharing::ForInputs`], which must be an own computer's.
    pub async fn give(&self, mut stream: Stream) -> io::Result<()> {
        loop {
            let chunks = match own_peers::question(&mut stream).await? {
                Sharing::Chunks(chunks) if Chunk::fit_a_window(&chunks) => chunks,
                _ => return Err(own_peers::out_of_turn()),
            };
            timeout(ANSWER_TIMEOUT, self.answer(&mut stream, &chunks)).await??;
        }
    }

    async fn answer(&self, stream: &mut Stream, chunks: &[Chunk]) -> io::Result<()> {
        let mut permit = pin!(async {
            self.kept.arriving.settled(chunks).await;
            ANSWERS.acquire().await
        });
        let _permit = loop {
            match timeout(PULSE_EVERY, &mut permit).await {
                Ok(permit) => break permit,
                Err(_) => own_peers::put(stream, PULSE_KIND, Vec::new()).await?,
            }
        };
        let (input_cache, chunks) = (self.clone(), chunks.to_vec());
        let (found, bytes) = blocking::run(move || input_cache.gather(&chunks)).await;
        frames::send(stream, &Sharing::Found(found)).await?;
        own_peers::put(stream, DATA_KIND, bytes).await
    }

    fn gather(&self, chunks: &[Chunk]) -> (Vec<bool>, Vec<u8>) {
        let (mut all, mut open) = (Vec::new(), None);
        let found = chunks.iter().map(|&chunk| {
            // In this order, since a chunk enters the cache before it stops arriving.
            let bytes = self.kept.arriving.read(chunk).or_else(|| self.read(chunk, &mut open));
            bytes.map(|bytes| all.extend_from_slice(&bytes)).is_some()
        });
        (found.collect(), all)
    }
}
