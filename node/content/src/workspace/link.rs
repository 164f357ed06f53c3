//! One end of a sync's stream: its messages, and the contents of files. These calls block.

use std::collections::VecDeque;
use std::io::Read;

use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::files::wire::{DATA_KIND, PACKED_KIND};
use protocol::ids::Blake3;
use protocol::workspace::merge::Item;
use protocol::workspace::merge::wire::Mark;

use crate::transfer::error::sanitize;
use crate::transfer::gate::Gate;
use crate::transfer::pack::{Packer, unpack};
use crate::transfer::wire::{Inbox, Wire};
use crate::transfer::{ByteCounter, Error};

pub const INBOX: Inbox = Inbox { frames: 8, frame_bytes: MAX_BODY_BYTES };

/// The most of a file that one frame carries.
const PIECE_BYTES: u64 = 512 << 10;

pub struct Link<'a> {
    wire: Wire,
    gate: &'a Gate,
    packer: Packer,
    /// Frames that were read ahead, and are received before any other.
    held: VecDeque<Frame>,
    pub counter: ByteCounter,
}

/// The contents that crossed the stream. The file may have changed since it was listed.
#[derive(Clone, Copy)]
pub struct Contents {
    size: u64,
    hash: Blake3,
}

impl Contents {
    pub fn with_mode(self, mode: u32) -> Item {
        Item::File { size: self.size, hash: self.hash, mode }
    }

    fn of(hasher: &blake3::Hasher) -> Self {
        Self { size: hasher.count(), hash: hasher.finalize().into() }
    }
}

impl<'a> Link<'a> {
    pub fn new(wire: Wire, gate: &'a Gate, counter: ByteCounter) -> Self {
        Self { wire, gate, packer: Packer::new(), held: VecDeque::new(), counter }
    }

    pub fn send(&self, message: &impl Message) {
        self.wire.put(message.to_frame());
    }

    /// Waits for the next message, which must be of the family `M`.
    pub fn receive<M: Message>(&mut self) -> Result<M, Error> {
        let frame = self.take()?;
        M::from_frame(&frame)?.ok_or_else(|| unexpected(&frame))
    }

    /// Reads ahead up to and including `last`. Returns false if those frames take over `limit`
    /// bytes, and are therefore dropped.
    pub fn hold_until(&mut self, last: &impl Message, limit: usize) -> Result<bool, Error> {
        let (last, mut held, mut bytes) = (last.to_frame().kind, VecDeque::new(), 0_usize);
        loop {
            let frame = self.take()?;
            let is_last = frame.kind == last;
            bytes = bytes.saturating_add(size_of::<Frame>() + frame.body.len());
            if bytes <= limit {
                held.push_back(frame);
            } else {
                held.clear();
            }
            if is_last {
                self.held = held;
                return Ok(bytes <= limit);
            }
        }
    }

    pub fn drop_held(&mut self) {
        self.held.clear();
    }

    /// Sends all of `file`. `None` if there is none, or it cannot be read to its end.
    pub fn send_file(&mut self, file: Option<impl Read>) -> Result<Option<Contents>, Error> {
        let contents = match file {
            Some(mut file) => self.send_pieces(&mut file)?,
            None => None,
        };
        self.send(&Mark::End(contents.map(|contents| contents.hash)));
        Ok(contents)
    }

    /// Passes a file's bytes to `write`, and verifies them. `None` if the peer could not read it.
    pub fn receive_file(
        &mut self,
        mut write: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<Option<Contents>, Error> {
        let mut hasher = blake3::Hasher::new();
        loop {
            let frame = self.take()?;
            let bytes = match frame.kind {
                DATA_KIND => frame.body,
                PACKED_KIND => unpack(&frame.body)?,
                _ => {
                    let contents = Contents::of(&hasher);
                    return match Mark::from_frame(&frame)? {
                        Some(Mark::End(None)) => Ok(None),
                        Some(Mark::End(Some(hash))) if hash == contents.hash => Ok(Some(contents)),
                        Some(Mark::End(_)) => Err(Error::invalid("a file does not match its hash")),
                        _ => Err(unexpected(&frame)),
                    };
                }
            };
            hasher.update(&bytes);
            write(&bytes)?;
            self.count(bytes.len());
        }
    }

    fn send_pieces(&mut self, file: &mut impl Read) -> Result<Option<Contents>, Error> {
        let mut hasher = blake3::Hasher::new();
        loop {
            self.gate.step().map_err(Error::Link)?;
            if let Some(frame) = self.wire.poll()? {
                return Err(unexpected(&frame));
            }
            let mut piece = Vec::new();
            match file.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
                Ok(0) => return Ok(Some(Contents::of(&hasher))),
                Ok(length) => self.count(length),
                Err(_) => return Ok(None),
            }
            hasher.update(&piece);
            let frame = self.packer.frame(piece, self.wire.waited());
            self.wire.put(frame);
        }
    }

    fn take(&mut self) -> Result<Frame, Error> {
        self.gate.step().map_err(Error::Link)?;
        self.held.pop_front().map_or_else(|| self.wire.take(), Ok)
    }

    fn count(&self, bytes: usize) {
        self.counter.add_done(bytes as u64);
        self.counter.add_moved(bytes as u64);
    }
}

/// The error for a message that does not belong at this point of the conversation.
pub fn out_of_turn() -> Error {
    Error::invalid("a message came out of turn")
}

fn unexpected(frame: &Frame) -> Error {
    match Mark::from_frame(frame) {
        Ok(Some(Mark::Failed(reason))) => {
            Error::Source(format!("in the workspace: {}", sanitize(&reason)).into())
        }
        _ => out_of_turn(),
    }
}
