//! Serves a manifest to a receiver.
//!
//! A window is read once, to hash it, and its bytes are buffered until the receiver has answered. When
//! the process already holds its share of windows, they are read again instead.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::ops::ControlFlow;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use os::frames::Stream;
use parking_lot::Mutex;
use protocol::codec::{Frame, Message};
use protocol::files::Kind;
use protocol::files::wire::{
    Chunk, FromReceiver, FromSender, MAX_KNOWN, MAX_OPEN_WINDOWS, MAX_REPLY_BYTES, MAX_WANTS, Want,
};
use protocol::sharing::{MAX_REFERRALS, Referrals, Taker};
use protocol::units::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::cut::{Cut, Cutter, Piece};
use super::error::sanitize;
use super::kept::Outgoing;
use super::pack::Packer;
use super::source::Source;
use super::wire::{self, Inbox, Wire};
use super::{ByteCounter, Error, InputCache, SourceCache, manifest};

/// The approximate size of one page of the listing.
const PAGE_BYTES: usize = 64 << 10;

/// Bounds the windows that all senders in this process hold in memory.
static BUFFERED_WINDOWS: Semaphore = Semaphore::const_new(24);

/// Which workers a submitter has recently sent which chunks to. Clones share that record.
#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<Referrals>>);

/// Sends what `manifest` lists, and returns when the receiver has all of it.
///
/// The receiver may not have synced it yet. Only the job's own messages confirm that.
pub async fn send(stream: Stream, manifest: &Path, counter: &ByteCounter) -> Result<(), Error> {
    serve(stream, manifest, Keeping::Neither, None, counter).await
}

/// As [`send`], for a job's outputs. They are in `input_cache` before the receiver has all of them.
/// A large one is linked there, so nothing may write to it again.
pub async fn send_and_keep(
    stream: Stream,
    manifest: &Path,
    input_cache: InputCache,
    counter: &ByteCounter,
) -> Result<(), Error> {
    serve(stream, manifest, Keeping::Sender(input_cache), None, counter).await
}

/// As [`send`], for a receiver that caches its inputs. A large file that it already has is not read.
/// If it is an own computer, the `taker`, it is referred to other workers for chunks that they have.
pub async fn send_to_keep(
    stream: Stream,
    manifest: &Path,
    source_cache: SourceCache,
    taker: Option<(Uploads, Taker)>,
    counter: &ByteCounter,
) -> Result<(), Error> {
    serve(stream, manifest, Keeping::Receiver(source_cache), taker, counter).await
}

/// Which side keeps the files for later jobs.
enum Keeping {
    Neither,
    Receiver(SourceCache),
    Sender(InputCache),
}

async fn serve(
    stream: Stream,
    manifest: &Path,
    keeping: Keeping,
    taker: Option<(Uploads, Taker)>,
    counter: &ByteCounter,
) -> Result<(), Error> {
    let (manifest, counter) = (manifest.to_owned(), counter.clone());
    // Room for every answer that may be due, so that neither side can wait for the other to read.
    let frames = MAX_OPEN_WINDOWS * (usize::from(MAX_WANTS) + MAX_REFERRALS + 1) + 1;
    wire::run_on_thread(stream, Inbox { frames, frame_bytes: MAX_REPLY_BYTES }, move |wire, _| {
        let (source, packer, open) = (Source::default(), Packer::new(), VecDeque::new());
        let mut sender = Sender { wire, counter, source, packer, taker, open, first_open: 0 };
        let result = sender.run(&manifest, keeping);
        match &result {
            Err(Error::Source(why)) => sender.put(&FromSender::Unreadable(sanitize(&why.text))),
            Err(Error::Invalid(why)) => sender.put(&FromSender::Refused(sanitize(why))),
            _ => {}
        }
        result
    })
    .await
}

struct Sender {
    wire: Wire,
    counter: ByteCounter,
    source: Source,
    packer: Packer,
    taker: Option<(Uploads, Taker)>,
    open: VecDeque<Window>,
    /// The number of the first open window.
    first_open: u64,
}

struct Window {
    pieces: Vec<Piece>,
    chunks: Vec<Chunk>,
    buffered: Option<(Vec<u8>, SemaphorePermit<'static>)>,
    wants: u8,
    /// The workers that the receiver has been referred to.
    tried: Vec<Taker>,
}

impl Sender {
    fn run(&mut self, manifest: &Path, keeping: Keeping) -> Result<(), Error> {
        let ControlFlow::Continue(total) = self.list(manifest)? else { return Ok(()) };
        let (source_cache, mut outgoing) = match keeping {
            Keeping::Neither => (None, None),
            Keeping::Receiver(source_cache) => (Some(source_cache), None),
            Keeping::Sender(input_cache) => (None, Outgoing::new(input_cache, total)),
        };
        let mut skipped = BTreeSet::new();
        if let Some(source_cache) = &source_cache
            && self.offer_known_files(manifest, source_cache, &mut skipped)?.is_break()
        {
            return Ok(());
        }
        let items = manifest::read(manifest)?.zip(0..).filter(|(_, at)| !skipped.contains(at));
        let is_kept = source_cache.is_some() || outgoing.is_some();
        let mut cutter = Cutter::new(items.map(|(item, _)| item), is_kept, source_cache);
        let mut more = true;
        loop {
            // Answers come first, so windows run ahead only as far as the link's delay demands.
            let may_offer = more && self.open.len() < MAX_OPEN_WINDOWS;
            match if may_offer { self.wire.poll()? } else { Some(self.wire.take()?) } {
                Some(frame) if self.handle_reply(&frame)?.is_break() => return Ok(()),
                Some(_) => {}
                None => match cutter.next_window(&mut self.source)? {
                    cut if cut.pieces.is_empty() => more = false,
                    cut => {
                        if let Some(outgoing) = &mut outgoing {
                            outgoing.keep(&cut);
                        }
                        self.offer(cut);
                    }
                },
            }
        }
    }

    /// Continues with the total size, unless the receiver has everything already.
    fn list(&mut self, manifest: &Path) -> Result<ControlFlow<(), Bytes>, Error> {
        let (mut page, mut page_bytes, mut total) = (Vec::new(), 0, Bytes::ZERO);
        for item in manifest::read(manifest)? {
            let entry = item?.entry;
            total = total + Bytes(entry.size());
            let target = if let Kind::Link(target) = &entry.kind { target.0.len() } else { 0 };
            page_bytes += entry.path.as_bytes().len() + target + 32;
            page.push(entry);
            if page_bytes >= PAGE_BYTES {
                self.put(&FromSender::Entries(mem::take(&mut page)));
                page_bytes = 0;
                if let Some(frame) = self.wire.poll()?
                    && self.handle_reply(&frame)?.is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        if !page.is_empty() {
            self.put(&FromSender::Entries(page));
        }
        self.put(&FromSender::Listed(()));
        self.counter.start(total);
        Ok(ControlFlow::Continue(total))
    }

    /// Offers by hash the files that `source_cache` knows, and adds to `skipped` the positions of those that
    /// the receiver has.
    fn offer_known_files(
        &mut self,
        manifest: &Path,
        source_cache: &SourceCache,
        skipped: &mut BTreeSet<u64>,
    ) -> Result<ControlFlow<()>, Error> {
        let (mut known, mut sizes) = (Vec::new(), Vec::new());
        for (item, position) in manifest::read(manifest)?.zip(0..) {
            let item = Rc::new(item?);
            let recalled =
                source_cache.lookup(&mut self.source, &item).filter(|_| known.len() < MAX_KNOWN);
            let Some(id) = recalled else { continue };
            // The source cache knows the file as it is now, which may not be as it was pinned.
            if item.version.is_none() && item.pin.is_some() {
                self.source.read_all(&item, |_, _| Ok(()))?;
            }
            if source_cache.lookup(&mut self.source, &item) == recalled {
                known.push((position, id));
                sizes.push((position, item.entry.size()));
            }
        }
        if known.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.put(&FromSender::Known(known));
        let has = loop {
            let frame = self.wire.take()?;
            match FromReceiver::from_frame(&frame)? {
                Some(FromReceiver::Has(has)) => break has,
                _ if self.handle_reply(&frame)?.is_break() => return Ok(ControlFlow::Break(())),
                _ => {}
            }
        };
        for ((position, size), _) in sizes.into_iter().zip(has).filter(|(_, has)| *has) {
            skipped.insert(position);
            self.counter.add_done(size);
        }
        Ok(ControlFlow::Continue(()))
    }

    fn offer(&mut self, Cut { pieces, chunks, bytes }: Cut) {
        self.put(&FromSender::Offer(chunks.clone()));
        let buffered = BUFFERED_WINDOWS.try_acquire().ok().map(|permit| (bytes, permit));
        self.open.push_back(Window { pieces, chunks, buffered, wants: 0, tried: Vec::new() });
    }

    /// Acts on a frame from the receiver. Breaks when the receiver has everything.
    fn handle_reply(&mut self, frame: &Frame) -> Result<ControlFlow<()>, Error> {
        match FromReceiver::from_frame(frame)? {
            Some(FromReceiver::Want(want)) => self.supply(&want)?,
            Some(FromReceiver::Settled(())) => {
                let unoffered = || Error::invalid("a window was settled before it was offered");
                let window = self.open.pop_front().ok_or_else(unoffered)?;
                self.counter.add_done(window.pieces.iter().map(|piece| piece.length as u64).sum());
                self.first_open += 1;
            }
            Some(FromReceiver::Done(())) => return Ok(ControlFlow::Break(())),
            Some(FromReceiver::Unwritable(why)) => return Err(Error::Destination(sanitize(&why))),
            Some(FromReceiver::Refused(why)) => return Err(Error::Invalid(sanitize(&why))),
            Some(FromReceiver::Has(_)) => return Err(Error::invalid("an answer had no question")),
            None => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn supply(&mut self, want: &Want) -> Result<(), Error> {
        let position = want.window.checked_sub(self.first_open).and_then(|at| at.try_into().ok());
        let window = position
            .and_then(|position| self.open.get_mut(position))
            .filter(|window| window.wants < MAX_WANTS && want.fits(window.chunks.len()))
            .ok_or_else(|| Error::invalid("chunks were asked for that are not on offer"))?;
        if let Some((uploads, taker)) = &self.taker {
            let wanted: Vec<_> =
                want.chunks.iter().map(|&at| window.chunks[usize::from(at)]).collect();
            let holder = uploads.0.lock().refer(*taker, &wanted, &window.tried);
            if let Some(holder) = holder {
                window.tried.push(holder);
                window.buffered = None;
                self.put(&FromSender::Refer(holder.computer));
                return Ok(());
            }
        }
        window.wants += 1;
        let body = match window.buffered.take() {
            _ if want.chunks.is_empty() => return Ok(()),
            Some((bytes, _)) if want.chunks.len() == window.chunks.len() => bytes,
            _ => {
                let wanted = want.chunks.iter().map(|&at| &window.pieces[usize::from(at)]);
                read(&mut self.source, wanted, |nth, bytes| {
                    // A damaged chunk may come from an edit that left the file's time alone.
                    let at = usize::from(want.chunks[nth]);
                    let edited = window.wants > 1 && Chunk::of(bytes) != window.chunks[at];
                    let path = &window.pieces[at].item.entry.path;
                    if edited { Err(Error::changed(path)) } else { Ok(()) }
                })?
            }
        };
        let frame = self.packer.frame(body, self.wire.waited());
        self.counter.add_moved(frame.body.len() as u64);
        self.wire.put(frame);
        Ok(())
    }

    fn put(&self, message: &FromSender) {
        self.wire.put(message.to_frame());
    }
}

/// The bytes of `pieces`, end to end. Each is shown to `inspect` while it is fresh in the cache.
fn read<'a>(
    source: &mut Source,
    pieces: impl Iterator<Item = &'a Piece> + Clone,
    mut inspect: impl FnMut(usize, &[u8]) -> Result<(), Error>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; pieces.clone().map(|piece| piece.length).sum()];
    let mut rest = bytes.as_mut_slice();
    for (nth, piece) in pieces.enumerate() {
        let (part, after) = rest.split_at_mut(piece.length);
        source.read(&piece.item, piece.offset, part)?;
        inspect(nth, part)?;
        rest = after;
    }
    Ok(bytes)
}
