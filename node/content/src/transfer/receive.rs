//! Takes a tree of files from a peer, or from a manifest on this computer.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use os::direct;
use os::frames::Stream;
use protocol::codec::Message;
use protocol::files::wire::{FromReceiver, MAX_WINDOW_BYTES};
use protocol::units::Bytes;

use super::error::sanitize;
use super::gate::Gate;
use super::kept::{Intake, PeerFetcher};
use super::listing::Listing;
use super::sink::{Hashes, Purpose, Sink, Slot, Spot};
use super::source::{Source, check_unchanged, path_of};
use super::wire::{self, Inbox, Wire};
use super::{ByteCounter, Error, InputCache, fetch, manifest};
use crate::own_peers::OwnPeers;

/// A local copy goes in steps of this size, so that it shows progress and can be cancelled.
const COPY_BYTES: u64 = 8 << 20;

/// Where files come from.
pub enum Origin {
    /// A stream whose other end is given to [`send`](super::send).
    Peer(Stream),
    /// A manifest on this computer. Its files are copied or reflinked, never hard-linked.
    Local(PathBuf),
    /// As `Peer`, with a cache to take from and to add to, and other workers to ask first.
    Kept(Stream, InputCache, OwnPeers),
    /// As `Local`, for a copy that is the worker's own: large files are hard-linked.
    Shared(PathBuf),
}

/// The bounds on one transfer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expect {
    /// The most files, folders and links to take.
    pub entries: u64,
    /// The most bytes to take.
    pub size: Bytes,
    /// How much of the disk must stay free.
    pub reserve: Bytes,
}

/// Writes a job's inputs straight into `into`, after checking their names and that they fit.
///
/// Nothing is synced: a second call checks what is there, and fetches what is missing or wrong.
pub async fn receive(
    origin: Origin,
    into: &Path,
    expect: Expect,
    counter: &ByteCounter,
) -> Result<(), Error> {
    let (into, counter) = (into.to_owned(), counter.clone());
    origin
        .open(move |supply, gate| {
            supply.conclude(|supply| {
                gate.create(|| fs::create_dir_all(&into))
                    .map_err(|cause| Error::unwritable("the job's folder", cause))?;
                let into = direct::resolve(&into);
                let mut listing = supply.listing(expect, &into, gate)?;
                let terms = (Purpose::Inputs, expect.reserve);
                let sink = Sink::prepare(&into, &mut listing, terms, gate, &counter)?;
                supply.fill(sink, &mut listing, &counter).map(drop)
            })
        })
        .await
}

/// Returns once the `entries` that [`receive`] wrote into `folder` are on disk. Blocks.
pub fn sync_received(folder: &Path, entries: u64) -> std::io::Result<()> {
    super::disk::sync_tree(&direct::open_folder(&direct::resolve(folder))?, entries)
}

impl Origin {
    /// Does `work` on a thread of its own.
    pub(super) async fn open<T: Send + 'static>(
        self,
        work: impl FnOnce(Supply, &Gate) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let links = matches!(self, Self::Shared(_));
        let (stream, input_cache) = match self {
            Self::Peer(stream) => (stream, None),
            Self::Kept(stream, input_cache, own_peers) => {
                (stream, Some((input_cache, PeerFetcher::new(own_peers))))
            }
            Self::Local(manifest) | Self::Shared(manifest) => {
                let supply = Supply::Local { manifest, links };
                return Arc::<Gate>::default().run(|gate| work(supply, gate)).await;
            }
        };
        // Offers take places too, so about half of these are windows.
        let inbox = Inbox { frames: 8, frame_bytes: MAX_WINDOW_BYTES };
        wire::run_on_thread(stream, inbox, |wire, gate| work(Supply::Peer(wire, input_cache), gate))
            .await
    }
}

/// An [`Origin`], as a transfer's thread sees it.
pub enum Supply {
    Peer(Wire, Option<(InputCache, PeerFetcher)>),
    Local { manifest: PathBuf, links: bool },
}

impl Supply {
    /// Does `work`, then tells the sender how it ended and lets the sender go.
    pub fn conclude<T>(
        mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = work(&mut self);
        let last = match &result {
            Ok(_) => FromReceiver::Done(()),
            Err(Error::Destination(why)) => FromReceiver::Unwritable(sanitize(why)),
            Err(Error::Invalid(why)) => FromReceiver::Refused(sanitize(why)),
            Err(Error::Link(_) | Error::Source(_) | Error::Exists(_)) => return result,
        };
        if let Self::Peer(wire, _) = self {
            wire.put(last.to_frame());
        }
        result
    }

    /// The listing, checked for the file system of `folder`.
    pub fn listing(
        &mut self,
        expect: Expect,
        folder: &Path,
        gate: &Gate,
    ) -> Result<Listing, Error> {
        match self {
            Self::Peer(wire, _) => Listing::check(fetch::entries(wire), expect, folder, gate),
            Self::Local { manifest, .. } => {
                let entries = manifest::read(manifest)?.map(|item| Ok(item?.entry));
                Listing::check(entries, expect, folder, gate)
            }
        }
    }

    /// Writes the rest of `listing` into `sink`.
    pub fn fill(
        &mut self,
        mut sink: Sink,
        listing: &mut Listing,
        counter: &ByteCounter,
    ) -> Result<Hashes, Error> {
        match self {
            Self::Peer(wire, input_cache) => {
                let keeping = input_cache
                    .take()
                    .map(|(input_cache, peers)| (Intake::new(input_cache, &sink), peers));
                fetch::contents(wire, listing, &mut sink, keeping, counter)?;
            }
            Self::Local { manifest, links } => copy(manifest, *links, &mut sink)?,
        }
        sink.finish(listing)
    }
}

/// Copies every file afresh, which costs no more than checking what an earlier try left.
fn copy(manifest: &Path, links: bool, sink: &mut Sink) -> Result<(), Error> {
    let mut source = Source::default();
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let (size, slot) = (item.entry.size(), Slot::new(item.entry.clone()));
        let spot = |offset| Spot { slot: Rc::clone(&slot), offset };
        match &item.snapshot {
            _ if size == 0 => {}
            Some(snapshot) => sink.write(&spot(0), snapshot)?,
            // Some file systems have no hard links.
            None if links
                && item.entry.may_be_shared()
                && path_of(&item).and_then(|path| sink.link(&item.entry, &path)).is_ok() => {}
            None if source.check(&item)?.is_some() => {
                source.read_all(&item, |offset, bytes| sink.write(&spot(offset), bytes))?;
            }
            None => {
                let file = source.open(&item)?;
                for offset in (0..size).step_by(COPY_BYTES as usize) {
                    let copied = sink.copy(&spot(offset), &file, COPY_BYTES.min(size - offset));
                    check_unchanged(&file, &item).and(copied)?;
                }
            }
        }
    }
    Ok(())
}
