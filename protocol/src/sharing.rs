//! How own computers pass kept inputs and images to each other, so that a submitter uploads them
//! once.
//!
//! A worker asks its own peers for what it lacks, and then the submitter. If the submitter has just
//! sent the same data to another worker, it names that worker instead: see [`Referrals`]. Requests
//! to an own peer use the submitter's hashes, and its answers are checked against them.

use std::collections::BTreeMap;

use crate::files::wire::Chunk;
use crate::ids::{Blake3, ComputerId, Sha256};
use crate::image::Blob;
use crate::messages;
use crate::units::Bytes;

/// A smaller amount arrives from the submitter faster than an own peer can be asked.
pub const WORTH_ASKING: Bytes = Bytes(32 << 10);

/// The most referrals that a worker follows for one window or one layer.
pub const MAX_REFERRALS: usize = 2;

/// The size of the answer to [`Sharing::Piece`], except at the end of a layer.
pub const PIECE: Bytes = Bytes(128 << 10);

messages! {
    encoding = fixed;
    /// The messages on a stream between two workers, besides data and heartbeats as in a
    /// [transfer](crate::files::wire). Requests may be pipelined, and are answered in order.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Sharing {
        /// Opens a stream for [`Self::Chunks`].
        0x0431 => ForInputs(()),
        /// Asks for these chunks, which fit in one window. The answer waits for those that are
        /// still arriving.
        0x0432 => Chunks(Vec<Chunk>),
        /// Which of the chunks follow, concatenated in one frame of data. That frame is empty if
        /// none do.
        0x0433 => Found(Vec<bool>),
        /// Opens a stream for the layer whose plain tar has this digest, packed as this blob.
        0x0434 => ForLayer((Sha256, Blob)),
        /// That layer is here. Otherwise the stream is closed.
        0x0435 => HasLayer(()),
        /// Asks for a frame of data: the [`PIECE`] of the layer at this offset.
        0x0436 => Piece(Bytes),
    }
}

/// One transfer to one worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Taker {
    pub computer: ComputerId,
    /// Tells its transfers apart.
    pub transfer: u64,
}

impl Taker {
    /// Whether to refer this transfer to `holder`, after referrals to `tried` have failed.
    pub fn should_try(self, holder: Self, tried: &[Self]) -> bool {
        holder != self && !tried.contains(&holder) && tried.len() < MAX_REFERRALS
    }
}

/// The worker to which a submitter last sent each of its recent chunks.
#[derive(Debug, Default)]
pub struct Referrals {
    newer: BTreeMap<Blake3, Taker>,
    older: BTreeMap<Blake3, Taker>,
}

impl Referrals {
    /// The size of each of the two maps. They need only cover chunks in flight, since the rest are
    /// found by asking.
    const CHUNKS: usize = 16_384;

    /// The transfer that `asker` should ask for `wanted`. If there is none, the chunks are recorded
    /// as sent to `asker`.
    pub fn refer(&mut self, asker: Taker, wanted: &[Chunk], tried: &[Taker]) -> Option<Taker> {
        if !is_worth_asking(wanted) {
            return None;
        }
        let holder = |chunk: &Chunk| self.newer.get(&chunk.hash).or(self.older.get(&chunk.hash));
        let found = wanted.iter().filter_map(holder).find(|it| asker.should_try(**it, tried));
        if found.is_some() {
            return found.copied();
        }
        if self.newer.len() >= Self::CHUNKS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.extend(wanted.iter().map(|chunk| (chunk.hash, asker)));
        None
    }
}

/// Whether `chunks` come to [`WORTH_ASKING`].
pub fn is_worth_asking(chunks: &[Chunk]) -> bool {
    chunks.iter().map(|chunk| Bytes(chunk.length.into())).sum::<Bytes>() >= WORTH_ASKING
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;
    use crate::codec::Message;

    #[test]
    fn messages_keep_their_bytes() {
        let blob = Blob { digest: Sha256([2; 32]), size: Bytes(70_000) };
        let messages = [
            Sharing::ForInputs(()),
            Sharing::Chunks(vec![Chunk::of(b"abc")]),
            Sharing::Found(vec![true, false]),
            Sharing::ForLayer((Sha256([1; 32]), blob)),
            Sharing::HasLayer(()),
            Sharing::Piece(Bytes(300)),
        ];
        let lines = messages.map(|message| HEXLOWER.encode(&message.to_frame().to_bytes()));
        insta::assert_snapshot!(lines.join("\n"));
    }

    #[test]
    fn the_first_to_ask_is_served_and_one_that_was_sent_elsewhere_in_vain_takes_its_place() {
        let [a, b, c, d] =
            [1, 2, 3, 4].map(|n| Taker { computer: ComputerId([n; 32]), transfer: 0 });
        let (mut referrals, wanted) = (Referrals::default(), [Chunk::of(&[7; 1 << 16])]);
        let mut ask = |asker, tried: &[Taker]| referrals.refer(asker, &wanted, tried);
        assert_eq!([ask(a, &[]), ask(a, &[]), ask(b, &[])], [None, None, Some(a)]);
        assert_eq!([ask(b, &[a]), ask(c, &[a])], [None, Some(b)]);
        assert_eq!([ask(c, &[a, b]), ask(d, &[a, b])], [None, None]);
    }
}
