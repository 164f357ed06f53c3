//! The messages of one transfer, which has a stream to itself.
//!
//! ```text
//! sender                          receiver
//!   Entries ... Listed   ->       checks names and room
//!   Known                ->       only for inputs that are kept
//!                        <-       Has
//!   Offer                ->       looks for each chunk on its own disk
//!                        <-       Want
//!   data                 ->       checks and writes each chunk; may send Want again
//!                        <-       Settled
//!                        <-       Done, after the last window
//! ```
//!
//! The sender does not wait between these steps, and keeps up to [`MAX_OPEN_WINDOWS`] going. It
//! alone chooses where to cut, so a receiver takes chunks of any length.

use serde::{Deserialize, Serialize};

use super::Entry;
use crate::ids::{Blake3, ComputerId};
use crate::messages;

/// The kind of the frame that answers a non-empty [`Want`]. Its body is those chunks, concatenated
/// with no encoding, which saves both sides a copy. Wants are answered in order.
pub const DATA_KIND: u16 = 0x0404;

/// The kind of a [`DATA_KIND`] frame whose body is compressed with zstd.
pub const PACKED_KIND: u16 = 0x0407;

/// The kind of a heartbeat: an empty frame that either side sends while it is busy with its disk.
pub const PULSE_KIND: u16 = 0x0400;

/// The most bytes in one window, and so in one chunk.
pub const MAX_WINDOW_BYTES: usize = 1 << 20;

/// The most chunks in one window.
pub const MAX_WINDOW_CHUNKS: usize = 256;

/// The most windows that are offered and not yet settled.
pub const MAX_OPEN_WINDOWS: usize = 32;

/// The most times that a receiver asks for the chunks of one window.
pub const MAX_WANTS: u8 = 3;

/// The most files in [`FromSender::Known`].
pub const MAX_KNOWN: usize = 8192;

/// The largest frame from a receiver. A sender's may have [`MAX_WINDOW_BYTES`].
pub const MAX_REPLY_BYTES: usize = 16 << 10;

messages! {
    encoding = fixed;
    /// A sender's messages, besides data.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum FromSender {
        /// The next page of the listing.
        0x0401 => Entries(Vec<Entry>),
        /// The listing is complete.
        0x0402 => Listed(()),
        /// The next window. Windows are numbered from 0.
        0x0403 => Offer(Vec<Chunk>),
        /// A file has changed or cannot be read. Ends the transfer.
        0x0405 => Unreadable(String),
        /// The receiver broke the rules. Ends the transfer.
        0x0406 => Refused(String),
        /// Large files, each by its position in the listing and its [`Chunk::name_of`], ascending.
        /// It may come before the first offer, which then waits for the answer.
        0x0408 => Known(Vec<(u64, Blake3)>),
        /// Answers a [`Want`] with a referral to [another worker](crate::sharing) that is receiving
        /// those chunks. The receiver then sends another want, and the first does not count towards
        /// [`MAX_WANTS`].
        0x0409 => Refer(ComputerId),
    }
}

messages! {
    encoding = fixed;
    /// A receiver's messages.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum FromReceiver {
        /// Answers each offer, and asks again for what arrived damaged.
        0x0411 => Want(Want),
        /// The oldest open window is written.
        0x0412 => Settled(()),
        /// The receiver has everything. Ends the transfer, at any point.
        0x0413 => Done(()),
        /// The receiver has no room, or cannot write. Ends the transfer.
        0x0414 => Unwritable(String),
        /// The sender broke the rules. Ends the transfer.
        0x0415 => Refused(String),
        /// For each file in [`FromSender::Known`], whether it is in place now. No chunks of those
        /// are offered.
        0x0416 => Has(Vec<bool>),
    }
}

/// The next bytes of the listing's files, in order. A chunk never spans two files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// In bytes; never zero.
    pub length: u32,
    pub hash: Blake3,
}

impl Chunk {
    /// Describes `bytes`, which fit a window.
    pub fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len().try_into().unwrap_or(u32::MAX), hash: Blake3::of(bytes) }
    }

    /// A hash that identifies a file by its list of chunks.
    pub fn name_of(chunks: &[Self]) -> Blake3 {
        let mut hasher = blake3::Hasher::new_derive_key("pitchin chunks 1");
        for chunk in chunks {
            hasher.update(&chunk.length.to_be_bytes()).update(&chunk.hash.0);
        }
        hasher.finalize().into()
    }

    /// Whether `chunks` may be offered as one window.
    pub fn fit_a_window(chunks: &[Self]) -> bool {
        let bytes = || chunks.iter().map(|chunk| u64::from(chunk.length));
        (1..=MAX_WINDOW_CHUNKS).contains(&chunks.len())
            && bytes().all(|length| length > 0)
            && bytes().sum::<u64>() <= MAX_WINDOW_BYTES as u64
    }
}

/// The chunks of one window that a receiver lacks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    pub window: u64,
    /// Positions in its offer, ascending.
    pub chunks: Vec<u16>,
}

impl Want {
    /// Whether it is valid for a window of `offered` chunks.
    pub fn fits(&self, offered: usize) -> bool {
        self.chunks.is_sorted_by(|a, b| a < b)
            && self.chunks.last().is_none_or(|&last| usize::from(last) < offered)
    }
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;
    use proptest::prelude::*;

    use super::*;
    use crate::codec::{Frame, Message};
    use crate::files::{Kind, LinkTarget, Modified, TreePath};
    use crate::units::Bytes;

    fn golden<M: Message + PartialEq + std::fmt::Debug>(messages: Vec<M>) -> String {
        let line = |message: M| {
            let frame = message.to_frame();
            assert_eq!(M::from_frame(&frame), Ok(Some(message)));
            HEXLOWER.encode(&frame.to_bytes()) + "\n"
        };
        messages.into_iter().map(line).collect()
    }

    #[test]
    fn messages_keep_their_bytes() {
        let entry = |path: &str, kind| Entry {
            path: TreePath::new(path).unwrap(),
            kind,
            mode: 0o755,
            modified: Modified { seconds: 1_700_000_000, nanoseconds: 5 },
        };
        let sender = golden(vec![
            FromSender::Entries(vec![
                entry("d", Kind::Folder),
                entry("d/f", Kind::File(Bytes(300))),
                entry("l", Kind::Link(LinkTarget("d/f".into()))),
            ]),
            FromSender::Listed(()),
            FromSender::Offer(vec![Chunk::of(b"abc")]),
            FromSender::Unreadable("why".into()),
            FromSender::Refused("why".into()),
            FromSender::Known(vec![(3, Chunk::name_of(&[Chunk::of(b"abc")]))]),
            FromSender::Refer(ComputerId([4; 32])),
        ]);
        let receiver = golden(vec![
            FromReceiver::Want(Want { window: 7, chunks: vec![0, 255] }),
            FromReceiver::Settled(()),
            FromReceiver::Done(()),
            FromReceiver::Unwritable("why".into()),
            FromReceiver::Refused("why".into()),
            FromReceiver::Has(vec![true, false]),
        ]);
        let raw = format!("data {DATA_KIND:04x}, packed {PACKED_KIND:04x}, pulse {PULSE_KIND:04x}");
        insta::assert_snapshot!([sender, receiver, raw].join("\n"));
    }

    #[test]
    fn windows_and_wants_have_bounds() {
        let chunk = |length| Chunk { length, hash: Blake3([0; 32]) };
        assert!(Chunk::fit_a_window(&[chunk(4096); 256]));
        for bad in [&[][..], &[chunk(0)], &[chunk(1); 257], &[chunk(1 << 20), chunk(1)]] {
            assert!(!Chunk::fit_a_window(bad));
        }
        let fits = |chunks: &[u16]| Want { window: 0, chunks: chunks.into() }.fits(3);
        assert!(fits(&[]) && fits(&[0, 2]));
        assert!(!fits(&[3]) && !fits(&[1, 1]) && !fits(&[2, 0]));
    }

    proptest! {
        #[test]
        fn any_bytes_decode_to_a_message_that_survives_or_to_an_error(
            kind in 0x0400..0x040a_u16,
            body in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..12),
        ) {
            if let Ok(Some(message)) = FromSender::from_frame(&Frame { kind, body }) {
                prop_assert_eq!(FromSender::from_frame(&message.to_frame()), Ok(Some(message)));
            }
        }
    }
}
