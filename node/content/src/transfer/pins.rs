//! Holds a job's inputs to the contents that they had when they were hashed.
//!
//! A large input is read when it is sent, and an edit before then can keep its size and its time.
//! So the hash of each file is written beside the manifest, and a transfer fails if it reads other
//! bytes. There are two occasions:
//!
//! - [`pin`], when a result will be cached or found by its key under a hash of its inputs. Every
//!   later read is checked.
//! - [`record_baseline`], when a job has to wait. The hashes tell an edit from a backup tool that
//!   moved a file's ctime, and a file whose ctime has not moved need not be checked.
//!
//! Either file holds the manifest's fingerprint, then one hash for each entry. These calls block.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::rc::Rc;

use cap_std::fs::Metadata;
use os::durable;
use protocol::files::Entry;
use protocol::ids::Blake3;

use super::manifest::{self, Item};
use super::source::Source;
use super::{Error, disk, fingerprint};

/// The extensions of the two files.
const PINNED: &str = "hashes";
const BASELINE: &str = "baseline";

/// Returns the [`fingerprint`](super::fingerprint()) of `manifest`, and holds every later transfer
/// of it to those contents. Later calls read no input.
pub fn pin(manifest: &Path) -> Result<Blake3, Error> {
    let saved = || open(manifest, PINNED).map(|found| found.map(|(fingerprint, _)| fingerprint));
    if let Some(fingerprint) = saved()? {
        return Ok(fingerprint);
    }
    let fingerprint = write_hashes(manifest, PINNED, || true)?;
    // Another item of the same batch may have been quicker.
    saved().map(|saved| saved.unwrap_or(fingerprint))
}

/// Hashes the files of `manifest` that may yet be edited, for as long as that `is_wanted`.
pub fn record_baseline(manifest: &Path, is_wanted: impl Fn() -> bool) -> Result<(), Error> {
    let is_unguarded = |item: Item| item.version.get().is_some() && item.pin.is_none();
    if manifest::read(manifest)?.map_while(Result::ok).any(is_unguarded) {
        write_hashes(manifest, BASELINE, is_wanted)?;
    }
    Ok(())
}

/// Writes the file with this `extension` unless it exists or is needless, and gives the fingerprint.
fn write_hashes(
    manifest: &Path,
    extension: &str,
    is_wanted: impl Fn() -> bool,
) -> Result<Blake3, Error> {
    let (folder, path) =
        (manifest.parent().unwrap_or(manifest), manifest.with_extension(extension));
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?);
    draft.write_all(&[0; size_of::<Blake3>()]).map_err(unwritable)?;
    let (mut file, mut is_needed) = (blake3::Hasher::new(), false);
    let fingerprint = fingerprint::hash(manifest, true, |item, bytes| {
        if !is_wanted() {
            return Err(unwritable(io::ErrorKind::Interrupted.into()));
        }
        if file.update(bytes).count() < item.entry.size() {
            return Ok(());
        }
        is_needed |= item.snapshot.is_none() && item.entry.size() > 0;
        draft.write_all(std::mem::take(&mut file).finalize().as_bytes()).map_err(unwritable)
    })?;
    if !is_needed {
        return Ok(fingerprint);
    }
    let mut draft = draft.into_inner().map_err(|error| unwritable(error.into_error()))?;
    draft.rewind().and_then(|()| draft.write_all(&fingerprint.0)).map_err(unwritable)?;
    draft.as_file().sync_all().map_err(unwritable)?;
    match draft.persist_noclobber(&path) {
        Err(failure) if !path.exists() => Err(unwritable(failure.error)),
        _ => durable::sync_folder(folder).map(|()| fingerprint).map_err(unwritable),
    }
}

/// The hashes of one manifest, in its order.
pub struct Pins {
    hashes: Option<BufReader<File>>,
    /// Whether they come from [`pin`].
    is_strict: bool,
}

impl Pins {
    pub fn of(manifest: &Path) -> Result<Self, Error> {
        let pinned = open(manifest, PINNED)?;
        let is_strict = pinned.is_some();
        let found = if is_strict { pinned } else { open(manifest, BASELINE)? };
        Ok(Self { hashes: found.map(|(_, hashes)| hashes), is_strict })
    }

    /// Gives the manifest's next `item` its hash.
    pub fn attach(&mut self, mut item: Item) -> Result<Item, Error> {
        item.pin = self.hashes.as_mut().map(read_hash).transpose()?;
        if self.is_strict {
            // A write through a memory mapping can leave even the ctime as it was.
            item.version.set(None);
        }
        Ok(item)
    }
}

/// Compares the bytes of one file with its pinned hash.
pub struct Check {
    pinned: Blake3,
    hasher: Box<blake3::Hasher>,
}

impl Check {
    /// The check for `item`, if it is pinned.
    pub fn of(item: &Item) -> Option<Self> {
        item.pin.map(|pinned| Self { pinned, hasher: Box::default() })
    }

    /// The same, unless the metadata of its `file` shows that it has not been written.
    pub fn unless_untouched(item: &Item, file: &File) -> Option<Self> {
        let check = Self::of(item)?;
        let versions = item.version.get().zip(Metadata::from_file(file).ok());
        let is_untouched =
            versions.is_some_and(|(then, now)| then.is_untouched(&disk::version(&now)));
        (!is_untouched).then_some(check)
    }

    /// Takes the next bytes of `entry`. Fails at the last ones if the file has changed.
    pub fn update(&mut self, entry: &Entry, bytes: &[u8]) -> Result<(), Error> {
        let is_whole = self.hasher.update(bytes).count() == entry.size();
        if is_whole && self.pinned != self.hasher.finalize().into() {
            return Err(Error::changed(&entry.path));
        }
        Ok(())
    }
}

/// Fails if `item`, which is open as `file`, is pinned to other contents than it has now.
pub fn verify(item: &Rc<Item>, file: &File, source: &mut Source) -> Result<(), Error> {
    let Some(mut check) = Check::unless_untouched(item, file) else { return Ok(()) };
    source.read_all(item, |_, bytes| check.update(&item.entry, bytes))
}

/// The fingerprint in the file with this `extension`, and a reader of the hashes after it.
fn open(manifest: &Path, extension: &str) -> Result<Option<(Blake3, BufReader<File>)>, Error> {
    let mut file = match File::open(manifest.with_extension(extension)) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => BufReader::new(file.map_err(unreadable)?),
    };
    Ok(Some((read_hash(&mut file)?, file)))
}

fn read_hash(file: &mut BufReader<File>) -> Result<Blake3, Error> {
    let mut hash = Blake3([0; 32]);
    file.read_exact(&mut hash.0).map(|()| hash).map_err(unreadable)
}

fn unreadable(cause: io::Error) -> Error {
    Error::unreadable("the hashes of the job's files", cause)
}

fn unwritable(cause: io::Error) -> Error {
    Error::unwritable("the hashes of the job's files", cause)
}
