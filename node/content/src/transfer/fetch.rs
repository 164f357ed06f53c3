//! The receiver's side of the chunk protocol: asks for what it lacks, checks it and writes it.
//!
//! Inputs that are kept are asked of [own peers](protocol::sharing) before the sender.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::{iter, mem};

use protocol::codec::{Frame, Message};
use protocol::files::Entry;
use protocol::files::wire::{
    Chunk, DATA_KIND, FromReceiver, FromSender, MAX_KNOWN, MAX_OPEN_WINDOWS, MAX_WANTS,
    PACKED_KIND, Want,
};
use protocol::ids::{Blake3, ComputerId};
use protocol::sharing::{MAX_REFERRALS, is_worth_asking};
use tokio_util::either::Either;

use super::error::sanitize;
use super::kept::{Answer, Awaited, Intake, PeerFetcher};
use super::listing::Listing;
use super::seen::Seen;
use super::sink::{Sink, Slot, Spot};
use super::wire::Wire;
use super::{ByteCounter, Error, pack};

/// The entries that the sender lists, not yet checked.
pub fn entries(wire: &mut Wire) -> impl Iterator<Item = Result<Entry, Error>> {
    let mut page = Vec::new().into_iter();
    iter::from_fn(move || {
        while page.len() == 0 {
            match hear(wire) {
                Ok(Heard::Message(FromSender::Entries(next))) => page = next.into_iter(),
                Ok(Heard::Message(FromSender::Listed(()))) => return None,
                Ok(_) => return Some(Err(Error::invalid("chunks came before the listing's end"))),
                Err(error) => return Some(Err(error)),
            }
        }
        page.next().map(Ok)
    })
}

/// Fills the files of `listing`.
pub fn contents(
    wire: &mut Wire,
    listing: &mut Listing,
    sink: &mut Sink,
    keeping: Option<(Intake, PeerFetcher)>,
    counter: &ByteCounter,
) -> Result<(), Error> {
    let (intake, peers) = keeping.unzip();
    let (mut unoffered, mut lent) = (listing.totals.size.0, BTreeSet::new());
    let mut first = (unoffered > 0).then(|| hear(wire)).transpose()?;
    if let Some(Heard::Message(FromSender::Known(known))) = &first {
        let (has, size) = borrow(known, listing, sink, intake.as_ref())?;
        lent.extend(known.iter().zip(&has).filter(|(_, has)| **has).map(|((at, _), _)| *at));
        wire.put(FromReceiver::Has(has).to_frame());
        (unoffered, first) = (unoffered - size, None);
    }
    let entries = listing.entries()?.zip(0..).filter(|(_, at)| !lent.contains(at));
    let mut fetch = Fetch {
        wire,
        sink,
        intake,
        peers,
        unoffered,
        entries: entries.map(|(entry, _)| entry),
        next: None,
        seen: Seen::default(),
        open: VecDeque::new(),
        settled: 0,
        awaited: VecDeque::new(),
    };
    while fetch.unoffered > 0 || !fetch.open.is_empty() {
        match first.take().map_or_else(|| fetch.hear(), Ok)? {
            Heard::Message(FromSender::Offer(chunks)) => fetch.consider(&chunks)?,
            Heard::Data(Frame { kind, body }) => {
                counter.add_moved(body.len() as u64);
                fetch.accept(&if kind == PACKED_KIND { pack::unpack(&body)? } else { body })?;
            }
            Heard::Message(FromSender::Refer(own_peer)) => fetch.follow(own_peer)?,
            Heard::OwnPeer(answer) => fetch.take(answer)?,
            Heard::Message(_) => return Err(Error::invalid("the listing went on after its end")),
        }
        fetch.settle()?;
    }
    Ok(())
}

/// Links the `known` files that are kept into place. Says which those were, and their size.
fn borrow(
    known: &[(u64, Blake3)],
    listing: &mut Listing,
    sink: &mut Sink,
    intake: Option<&Intake>,
) -> Result<(Vec<bool>, u64), Error> {
    let (mut has, mut size) = (Vec::new(), 0);
    for (entry, position) in listing.entries()?.zip(0..) {
        let Some(&(_, id)) = known.get(has.len()).filter(|(at, _)| *at == position) else {
            continue;
        };
        let entry = entry?;
        let lent = intake.is_some_and(|intake| intake.lend(id, &entry, sink));
        size += if lent { entry.size() } else { 0 };
        has.push(lent);
    }
    if has.len() != known.len() || has.len() > MAX_KNOWN {
        return Err(Error::invalid("the known files are not those of the listing"));
    }
    Ok((has, size))
}

enum Heard {
    Message(FromSender),
    Data(Frame),
    OwnPeer(Answer),
}

/// The next frame of a known kind. One that ends the transfer is an error.
fn hear(wire: &mut Wire) -> Result<Heard, Error> {
    loop {
        if let Some(heard) = understand(wire.take()?)? {
            return Ok(heard);
        }
    }
}

fn understand(frame: Frame) -> Result<Option<Heard>, Error> {
    if let DATA_KIND | PACKED_KIND = frame.kind {
        return Ok(Some(Heard::Data(frame)));
    }
    match FromSender::from_frame(&frame)? {
        Some(FromSender::Unreadable(why)) => Err(Error::Source(sanitize(&why).into())),
        Some(FromSender::Refused(why)) => Err(Error::Invalid(sanitize(&why))),
        message => Ok(message.map(Heard::Message)),
    }
}

struct Fetch<'a, 'b, I> {
    wire: &'a mut Wire,
    sink: &'a mut Sink<'b>,
    intake: Option<Intake>,
    peers: Option<PeerFetcher>,
    entries: I,
    /// Where the next chunk on offer goes, if its file has been started.
    next: Option<Spot>,
    unoffered: u64,
    seen: Seen,
    open: VecDeque<Window>,
    /// The number of the first open window.
    settled: u64,
    /// The windows whose data is due, in the order that it was asked for.
    awaited: VecDeque<u64>,
}

#[derive(Default)]
struct Window {
    /// With their positions in the offer.
    lacking: Vec<(u16, Chunk, Spot)>,
    /// Chunks to copy from an earlier spot, which is sure to be written only when this settles.
    repeats: Vec<(Spot, Spot, u32)>,
    /// Every chunk, if they are to be kept.
    to_keep: Vec<(Spot, Chunk)>,
    wants: u8,
    referrals: usize,
    /// The own peers that are yet to be asked, and the one whose answer is due.
    unasked: Vec<ComputerId>,
    asked: Option<ComputerId>,
    /// While the sender's answer is due.
    expected: Option<Awaited>,
}

impl Window {
    fn lacks(&self) -> Vec<Chunk> {
        self.lacking.iter().map(|(_, chunk, _)| *chunk).collect()
    }
}

impl<I: Iterator<Item = Result<Entry, Error>>> Fetch<'_, '_, I> {
    fn hear(&mut self) -> Result<Heard, Error> {
        let Some(peers) = &mut self.peers else { return hear(self.wire) };
        loop {
            let heard = match peers.next(self.wire)? {
                Either::Left(frame) => understand(frame)?,
                Either::Right(answer) => Some(Heard::OwnPeer(answer)),
            };
            if let Some(heard) = heard {
                return Ok(heard);
            }
        }
    }

    fn consider(&mut self, chunks: &[Chunk]) -> Result<(), Error> {
        if self.open.len() >= MAX_OPEN_WINDOWS || !Chunk::fit_a_window(chunks) {
            return Err(Error::invalid("an offer is beyond the limits"));
        }
        let mut window = Window::default();
        for (position, &chunk) in (0..).zip(chunks) {
            let spot = self.place(chunk.length.into())?;
            let twin = self.seen.note(chunk, &spot);
            window.to_keep.extend(self.intake.as_ref().map(|_| (spot.clone(), chunk)));
            if self.sink.keep(&spot, chunk)? {
                self.intake.iter_mut().for_each(|intake| intake.pass_on(chunk, &spot));
                continue;
            }
            match (self.intake.as_mut().and_then(|intake| intake.fetch(chunk)), twin) {
                (Some(bytes), _) => self.sink.write(&spot, &bytes)?,
                (None, Some(twin)) => window.repeats.push((spot, twin, chunk.length)),
                (None, None) => window.lacking.push((position, chunk, spot)),
            }
        }
        if let Some(peers) = self.peers.as_ref().filter(|_| is_worth_asking(&window.lacks())) {
            window.unasked = peers.order_for(self.settled + self.open.len() as u64);
        }
        self.open.push_back(window);
        self.ask(self.open.len() - 1);
        Ok(())
    }

    /// The spot for the next `length` bytes of the listing's files.
    fn place(&mut self, length: u64) -> Result<Spot, Error> {
        let overrun = || Error::invalid("a chunk runs past the end of its file");
        loop {
            match &mut self.next {
                Some(Spot { slot, offset }) if *offset < slot.entry.size() => {
                    if length > slot.entry.size() - *offset {
                        return Err(overrun());
                    }
                    self.unoffered -= length;
                    let offset = mem::replace(offset, *offset + length);
                    return Ok(Spot { slot: Rc::clone(slot), offset });
                }
                _ => {
                    let entry = self.entries.next().ok_or_else(overrun)??;
                    self.next = Some(Spot { slot: Slot::new(entry), offset: 0 });
                }
            }
        }
    }

    /// Asks the next own peer, or else the sender, for what the open window at `position` lacks.
    fn ask(&mut self, position: usize) {
        let (number, window) = (self.settled + position as u64, &mut self.open[position]);
        window.asked = None;
        while let Some(peers) = self.peers.as_mut().filter(|_| !window.lacking.is_empty())
            && let Some(own_peer) = window.unasked.pop()
        {
            if peers.ask(own_peer, number, window.lacks()) {
                window.asked = Some(own_peer);
                return;
            }
        }
        let chunks: Vec<_> = window.lacking.iter().map(|(position, ..)| *position).collect();
        window.wants += 1;
        if !chunks.is_empty() {
            self.awaited.push_back(number);
            window.expected = self.intake.as_ref().map(|intake| intake.expect(window.lacks()));
        }
        self.wire.put(FromReceiver::Want(Want { window: number, chunks }).to_frame());
    }

    /// The sender answers with `own_peer` in place of data.
    fn follow(&mut self, own_peer: ComputerId) -> Result<(), Error> {
        let position = self.awaited.pop_front().map(|number| (number - self.settled) as usize);
        let position = position.filter(|position| self.open[*position].referrals < MAX_REFERRALS);
        let position = position.ok_or_else(|| Error::invalid("a referral came out of turn"))?;
        let window = &mut self.open[position];
        (window.wants, window.referrals) = (window.wants - 1, window.referrals + 1);
        (window.unasked, window.expected) = (vec![own_peer], None);
        self.ask(position);
        Ok(())
    }

    /// Writes what is right of an own peer's answer, and asks elsewhere for the rest.
    fn take(&mut self, answer: Answer) -> Result<(), Error> {
        self.sink.gate().step().map_err(Error::Link)?;
        let (from, number, found, bytes) = match answer {
            Answer::Chunks { from, window, found, bytes } => (from, window, found, bytes),
            Answer::Gone(own_peer) => {
                self.dismiss(own_peer);
                return Ok(());
            }
        };
        let position = number.wrapping_sub(self.settled) as usize;
        let Some(window) = self.open.get_mut(position).filter(|it| it.asked == Some(from)) else {
            return Ok(());
        };
        let (mut bytes, mut is_honest) = (bytes.as_slice(), true);
        for (nth, (at, chunk, spot)) in mem::take(&mut window.lacking).into_iter().enumerate() {
            let is_found = found.get(nth) == Some(&true);
            let part = is_found.then(|| bytes.split_off(..chunk.length as usize)).flatten();
            if let Some(part) = part.filter(|part| Chunk::of(part) == chunk) {
                self.sink.write(&spot, part)?;
                self.intake.iter_mut().for_each(|intake| intake.pass_on(chunk, &spot));
            } else {
                is_honest &= !is_found;
                window.lacking.push((at, chunk, spot));
            }
        }
        if is_honest {
            self.ask(position);
        } else {
            tracing::warn!(peer = ?from, "an own peer sent wrong bytes, and is asked no more");
            self.dismiss(from);
        }
        Ok(())
    }

    fn dismiss(&mut self, own_peer: ComputerId) {
        self.peers.iter_mut().for_each(|peers| peers.dismiss(own_peer));
        for position in 0..self.open.len() {
            if self.open[position].asked == Some(own_peer) {
                self.ask(position);
            }
        }
    }

    fn accept(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        let unasked = || Error::invalid("data came that was not asked for");
        let position = (self.awaited.pop_front().ok_or_else(unasked)? - self.settled) as usize;
        let window = &mut self.open[position];
        for (at, chunk, spot) in mem::take(&mut window.lacking) {
            let part = bytes.split_off(..chunk.length as usize).ok_or_else(unasked)?;
            if Chunk::of(part) == chunk {
                self.sink.write(&spot, part)?;
                self.intake.iter_mut().for_each(|intake| intake.pass_on(chunk, &spot));
            } else if window.wants < MAX_WANTS {
                window.lacking.push((at, chunk, spot));
            } else {
                let path = &spot.slot.entry.path;
                return Err(Error::Invalid(format!("{path} arrived damaged {MAX_WANTS} times")));
            }
        }
        window.expected = None;
        if !bytes.is_empty() {
            return Err(unasked());
        }
        if !window.lacking.is_empty() {
            self.ask(position);
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Error> {
        while let Some(window) = self.open.pop_front_if(|window| window.lacking.is_empty()) {
            for (spot, twin, length) in &window.repeats {
                self.sink.repeat(spot, twin, *length)?;
            }
            if let Some(intake) = &mut self.intake {
                window
                    .to_keep
                    .iter()
                    .for_each(|(spot, chunk)| intake.keep(spot, *chunk, self.sink));
            }
            self.settled += 1;
            self.wire.put(FromReceiver::Settled(()).to_frame());
        }
        Ok(())
    }
}
