//! Holds a job's inputs to the contents that they had when they were hashed.
//!
//! A result is cached, or found by its idempotency key, under a hash of its inputs. A large input
//! is read again when it is sent, and an edit in between can keep its size and its time. So the
//! hash of each file is written beside the manifest, and a transfer fails if it reads other bytes.
//!
//! The file holds the manifest's fingerprint, then one hash for each entry. These calls block.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use os::durable;
use protocol::files::Entry;
use protocol::ids::Blake3;

use super::manifest::Item;
use super::source::{Source, read_at};
use super::{Error, fingerprint};

const HASH_BYTES: u64 = size_of::<Blake3>() as u64;

/// Returns the [`fingerprint`](super::fingerprint()) of `manifest`, and holds every later transfer
/// of it to those contents. Later calls read no input.
pub fn pin(manifest: &Path) -> Result<Blake3, Error> {
    if let Some(fingerprint) = Pins::of(manifest)?.slot(0)? {
        return Ok(fingerprint);
    }
    let folder = manifest.parent().unwrap_or(manifest);
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?);
    draft.write_all(&[0; HASH_BYTES as usize]).map_err(unwritable)?;
    let mut is_needed = false;
    let fingerprint = fingerprint::with_each_hash(manifest, |item, hash| {
        is_needed |= item.snapshot.is_none() && item.entry.size() > 0;
        draft.write_all(&hash.0).map_err(unwritable)
    })?;
    if !is_needed {
        return Ok(fingerprint);
    }
    let mut draft = draft.into_inner().map_err(|error| unwritable(error.into_error()))?;
    draft.rewind().and_then(|()| draft.write_all(&fingerprint.0)).map_err(unwritable)?;
    draft.as_file().sync_all().map_err(unwritable)?;
    match draft.persist_noclobber(path_beside(manifest)) {
        Ok(_) => durable::sync_folder(folder).map(|()| fingerprint).map_err(unwritable),
        // Another item of the same batch was quicker.
        Err(_) if path_beside(manifest).exists() => pin(manifest),
        Err(failure) => Err(unwritable(failure.error)),
    }
}

/// The pinned hashes of one manifest, if it has any.
pub struct Pins(Option<File>);

impl Pins {
    pub fn of(manifest: &Path) -> Result<Self, Error> {
        match File::open(path_beside(manifest)) {
            Ok(file) => Ok(Self(Some(file))),
            Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(Self(None)),
            Err(cause) => Err(unreadable(cause)),
        }
    }

    /// The hash of the entry at `position` in the manifest.
    pub fn hash(&self, position: u64) -> Result<Option<Blake3>, Error> {
        self.slot(position + 1)
    }

    /// The check that the entry at `position` must pass.
    pub fn check(&self, position: u64) -> Result<Option<Check>, Error> {
        Ok(self.hash(position)?.map(|pinned| Check { pinned, hasher: Box::default() }))
    }

    /// Reads `item`, and fails if it is pinned to other contents.
    pub fn verify(&self, position: u64, item: &Rc<Item>, source: &mut Source) -> Result<(), Error> {
        let Some(mut check) = self.check(position)? else { return Ok(()) };
        source.read_all(item, |_, bytes| check.update(&item.entry, bytes))
    }

    fn slot(&self, index: u64) -> Result<Option<Blake3>, Error> {
        let Some(file) = &self.0 else { return Ok(None) };
        let mut hash = Blake3([0; 32]);
        read_at(file, index * HASH_BYTES, &mut hash.0).map_err(unreadable)?;
        Ok(Some(hash))
    }
}

/// Compares the bytes of one file with its pinned hash.
pub struct Check {
    pinned: Blake3,
    hasher: Box<blake3::Hasher>,
}

impl Check {
    /// Takes the next bytes of `entry`. Fails at the last ones if the file has changed.
    pub fn update(&mut self, entry: &Entry, bytes: &[u8]) -> Result<(), Error> {
        let is_whole = self.hasher.update(bytes).count() == entry.size();
        if is_whole && self.pinned != self.hasher.finalize().into() {
            return Err(Error::changed(&entry.path));
        }
        Ok(())
    }
}

fn path_beside(manifest: &Path) -> PathBuf {
    manifest.with_extension("hashes")
}

fn unreadable(cause: io::Error) -> Error {
    Error::unreadable("the hashes of the job's files", cause)
}

fn unwritable(cause: io::Error) -> Error {
    Error::unwritable("the hashes of the job's files", cause)
}
