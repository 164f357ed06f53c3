//! The sender's record of a listing: each entry, and where its bytes are to be found.
//!
//! An empty listing is an empty file, which needs no sync. Any other ends with a mark, so that a
//! manifest that was cut short is never taken for a whole one.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter};
use std::iter;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use os::durable;
use protocol::files::{Entry, MAX_ENTRIES, Skipped, Skips, Totals, TreePath, Version};
use protocol::ids::Blake3;
use protocol::messages;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::baseline;
use super::pins::Pins;
use super::{Error, records};

/// What a listing came to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Summary {
    /// Files, folders and links.
    pub entries: u64,
    /// The sum of the files' sizes, holes included.
    pub size: Bytes,
    /// What was left behind, up to about 100 KiB of text.
    pub skipped: Vec<Skipped>,
}

/// Ties a part of the listing to the disk: `listed_as` is `path` inside `folder`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// Resolved, and opened through no link. Nothing is read that is not beneath it.
    pub folder: OsString,
    pub path: OsString,
    pub listed_as: TreePath,
}

messages! {
    encoding = fixed;
    pub enum Record {
        // Holds for the entries that follow.
        0x0480 => Anchor(Anchor),
        // With a copy of a small file's content.
        0x0481 => Entry((Entry, Option<ByteBuf>)),
        0x0482 => End(()),
        // Of the next entry.
        0x0483 => Version(Version),
        // Of the next entry's content.
        0x0484 => Hash(Blake3),
    }
}

/// One entry of a manifest.
pub struct Item {
    pub entry: Entry,
    pub anchor: Option<Rc<Anchor>>,
    /// The content as it was when it was listed.
    pub snapshot: Option<Vec<u8>>,
    /// For a file that may be edited before it is read: its version when it was listed.
    pub version: Option<Version>,
    /// The hash that its content must have, if that was taken before the job was accepted.
    pub pin: Option<Blake3>,
    /// Where its hash is recorded if that is taken later.
    pub baseline: Option<baseline::Slot>,
    /// Whether its reader compares its bytes with its hash, so that its times do not matter.
    pub is_checked_by_hash: Cell<bool>,
}

impl Item {
    /// An item that only its size and modification time vouch for.
    pub fn new(entry: Entry, anchor: Option<Rc<Anchor>>) -> Self {
        Self {
            entry,
            anchor,
            snapshot: None,
            version: None,
            pin: None,
            baseline: None,
            is_checked_by_hash: Cell::new(false),
        }
    }

    /// The hash that its content must have, if that is known by now.
    pub fn hash(&self) -> Option<Blake3> {
        self.pin.or_else(|| self.baseline.as_ref()?.get())
    }
}

/// Writes a manifest, in the listing's order.
pub struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
    anchor: Option<Rc<Anchor>>,
    totals: Totals,
    pub skips: Skips,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self, Error> {
        Ok(Self {
            path: path.into(),
            file: BufWriter::new(File::create(path).map_err(unwritable)?),
            anchor: None,
            totals: Totals::default(),
            skips: Skips::default(),
        })
    }

    /// Whether no further entry may be added.
    pub fn is_full(&self) -> bool {
        self.totals.entries >= MAX_ENTRIES
    }

    pub fn add(&mut self, item: Item) -> Result<(), Error> {
        let Item { entry, anchor, snapshot, version, pin, .. } = item;
        if let Some(anchor) = anchor.filter(|anchor| self.anchor.as_ref() != Some(anchor)) {
            self.write(&Record::Anchor(Anchor::clone(&anchor)))?;
            self.anchor = Some(anchor);
        }
        if let Some(version) = version {
            self.write(&Record::Version(version))?;
        }
        if let Some(hash) = pin {
            self.write(&Record::Hash(hash))?;
        }
        self.totals.entries += 1;
        self.totals.size = self.totals.size + Bytes(entry.size());
        self.write(&Record::Entry((entry, snapshot.map(ByteBuf::from))))
    }

    /// Returns once the manifest is on disk.
    pub fn finish(mut self) -> Result<Summary, Error> {
        if self.totals.entries > 0 {
            self.write(&Record::End(()))?;
            let file = self.file.into_inner().map_err(|error| unwritable(error.into_error()))?;
            file.sync_all().map_err(unwritable)?;
            self.path.parent().map_or(Ok(()), durable::sync_folder).map_err(unwritable)?;
        }
        let Totals { entries, size } = self.totals;
        Ok(Summary { entries, size, skipped: self.skips.finish() })
    }

    fn write(&mut self, record: &Record) -> Result<(), Error> {
        records::write(&mut self.file, record).map_err(unwritable)
    }
}

/// The items of the manifest at `path`.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Item, Error>> + use<>, Error> {
    let mut records = records::read(File::open(path).map_err(unreadable)?);
    let mut pins = Pins::of(path)?;
    let mut slots = baseline::Slots::of(path);
    let (mut anchor, mut whole) = (None, true);
    Ok(iter::from_fn(move || {
        let (mut version, mut pin) = (None, None);
        loop {
            match records.next() {
                Some(Ok(Record::Anchor(next))) => (anchor, whole) = (Some(Rc::new(next)), false),
                Some(Ok(Record::Version(next))) => (version, whole) = (Some(next), false),
                Some(Ok(Record::Hash(next))) => (pin, whole) = (Some(next), false),
                Some(Ok(Record::Entry((entry, snapshot)))) => {
                    whole = false;
                    let snapshot = snapshot.map(ByteBuf::into_vec);
                    let baseline = (version.is_some() && pin.is_none()).then(|| slots.take());
                    let item = Item::new(entry, anchor.clone());
                    return Some(pins.attach(Item { snapshot, version, pin, baseline, ..item }));
                }
                Some(Ok(Record::End(()))) => whole = true,
                Some(Err(error)) => return Some(Err(unreadable(error))),
                None if whole => return None,
                None => return Some(Err(unreadable(io::ErrorKind::UnexpectedEof.into()))),
            }
        }
    }))
}

fn unreadable(cause: io::Error) -> Error {
    Error::unreadable("the job's list of files", cause)
}

fn unwritable(cause: io::Error) -> Error {
    Error::unwritable("the job's list of files", cause)
}
