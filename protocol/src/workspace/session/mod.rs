//! Carries one command's frames between its origin and its worker, over links that may break.
//!
//! Each side has a [`Channel`]. It numbers what it sends, keeps that until the peer has passed it
//! on, and sends it again on each new link. The peer drops what it has seen before.
//!
//! An acknowledgement means "passed on", not "arrived", so it is also the flow control. A side
//! never receives more than it can hold, and can always go on reading its link. A slow reader
//! therefore holds up neither the other direction nor the heartbeat.

mod liveness;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

pub use self::liveness::{Liveness, MAX_ABSENCE, TICK};
use super::exec::PIECE_BYTES;
use crate::codec::Frame;
use crate::job::Ending;
use crate::messages;

/// How much may be unacknowledged before the source of the frames has to wait.
pub const WINDOW_BYTES: usize = 4 << 20;
/// The largest body of a frame that a session carries: one piece, and room for its encoding.
pub const MAX_FRAME_BYTES: usize = PIECE_BYTES + 1024;
/// What an item counts as beyond its body, so that the window also bounds a flood of tiny ones.
const OVERHEAD_BYTES: usize = 64;
/// A full window, the frame that filled it, and the end.
const MAX_INBOX_BYTES: usize = WINDOW_BYTES + MAX_FRAME_BYTES + 2 * OVERHEAD_BYTES;

/// What a session delivers exactly once, and in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    /// A frame of [`super::exec`].
    Frame(Frame),
    /// The last item. The worker's says how the command ended. The origin's is
    /// [`Ending::Cancelled`], and says that the caller has gone.
    End(Ending),
}

messages! {
    /// What travels on a session's link, in both directions.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Packet {
        /// An item and its number, from 0.
        0x0841 => Data((u64, Item)),
        /// How many items have been passed on. It is repeated as the heartbeat.
        0x0842 => Ack(u64),
    }
}

/// How a peer broke the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("it skipped a frame")]
    Gap,
    #[error("it sent a frame after the end")]
    AfterEnd,
    #[error("it sent more than the window allows")]
    Overflow,
    #[error("it acknowledged a frame that was never sent")]
    Unsent,
}

/// One side of a session.
#[derive(Debug, Default)]
pub struct Channel {
    /// What the peer has not passed on yet.
    outbox: Queue,
    /// The number of the next item to send on the current link.
    next_to_send: u64,
    /// Items before this number keep their places: they have been sent, or are urgent.
    fixed: u64,
    /// What has arrived, and has not been passed on yet.
    inbox: Queue,
    is_ack_due: bool,
}

impl Channel {
    /// Whether the window allows another frame.
    pub fn has_room(&self) -> bool {
        self.outbox.bytes < WINDOW_BYTES
    }

    /// Queues a frame of up to [`MAX_FRAME_BYTES`]. The caller waits for [`Self::has_room`] first.
    pub fn push(&mut self, frame: Frame) {
        self.outbox.push(Item::Frame(frame));
    }

    /// As [`Self::push`], but ahead of the ordinary frames that have not been sent yet.
    pub fn push_urgent(&mut self, frame: Frame) {
        if !self.outbox.has_ended {
            self.outbox.insert(self.fixed, Item::Frame(frame));
            self.fixed += 1;
        }
    }

    /// Queues the last item, which needs no room. Whatever is queued after it is dropped.
    pub fn end(&mut self, ending: Ending) {
        self.outbox.push(Item::End(ending));
    }

    /// Whether the peer has passed on this side's last item.
    pub fn is_end_acknowledged(&self) -> bool {
        self.outbox.is_finished()
    }

    /// Takes the peer's next item, to pass it on.
    pub fn pop(&mut self) -> Option<Item> {
        let item = self.inbox.pop()?;
        self.is_ack_due = true;
        Some(item)
    }

    /// Whether the peer's last item has arrived. A new link would then bring nothing.
    pub fn has_peer_ended(&self) -> bool {
        self.inbox.has_ended
    }

    /// Gives up on the peer. `ending` follows what has arrived, unless the peer's own end has.
    pub fn give_up(&mut self, ending: Ending) {
        self.inbox.push(Item::End(ending));
    }

    /// Starts over on a new link. No packet of an earlier link may be received after this.
    pub fn relink(&mut self) {
        self.next_to_send = self.outbox.first;
        self.is_ack_due = true;
    }

    /// Makes sure that the peer hears from this side. It is called at each [`TICK`].
    pub fn heartbeat(&mut self) {
        self.is_ack_due = true;
    }

    /// The next packet for the link. An acknowledgement never waits behind data.
    pub fn next_packet(&mut self) -> Option<Packet> {
        if std::mem::take(&mut self.is_ack_due) {
            return Some(Packet::Ack(self.inbox.first));
        }
        let number = self.next_to_send;
        let item = self.outbox.get(number)?.clone();
        self.next_to_send += 1;
        self.fixed = self.fixed.max(self.next_to_send);
        Some(Packet::Data((number, item)))
    }

    /// Takes a packet from the link.
    pub fn receive(&mut self, packet: Packet) -> Result<(), Violation> {
        match packet {
            Packet::Ack(count) if count > self.fixed => return Err(Violation::Unsent),
            Packet::Ack(count) => {
                while self.outbox.first < count && self.outbox.pop().is_some() {}
                self.next_to_send = self.next_to_send.max(count);
            }
            Packet::Data((number, _)) if number < self.inbox.next_number() => {}
            Packet::Data((number, _)) if number > self.inbox.next_number() => {
                return Err(Violation::Gap);
            }
            Packet::Data(_) if self.inbox.has_ended => return Err(Violation::AfterEnd),
            Packet::Data((_, item)) if self.inbox.bytes + item.cost() > MAX_INBOX_BYTES => {
                return Err(Violation::Overflow);
            }
            Packet::Data((_, item)) => self.inbox.push(item),
        }
        Ok(())
    }
}

impl Item {
    /// How much of the window it takes.
    fn cost(&self) -> usize {
        match self {
            Self::Frame(frame) => OVERHEAD_BYTES + frame.body.len(),
            Self::End(_) => OVERHEAD_BYTES,
        }
    }
}

/// Consecutively numbered items.
#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<Item>,
    /// The number of the first item, which is also how many have been taken out.
    first: u64,
    bytes: usize,
    /// Whether it has ever held an [`Item::End`].
    has_ended: bool,
}

impl Queue {
    fn next_number(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    fn is_finished(&self) -> bool {
        self.has_ended && self.items.is_empty()
    }

    fn get(&self, number: u64) -> Option<&Item> {
        self.items.get(number.checked_sub(self.first)? as usize)
    }

    /// Appends `item`, unless the queue has ended.
    fn push(&mut self, item: Item) {
        if !self.has_ended {
            self.has_ended = matches!(item, Item::End(_));
            self.insert(self.next_number(), item);
        }
    }

    fn insert(&mut self, number: u64, item: Item) {
        self.bytes += item.cost();
        self.items.insert((number - self.first) as usize, item);
    }

    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.first += 1;
        self.bytes -= item.cost();
        Some(item)
    }
}
