//! Holds a job's inputs to the contents that a key or a cached result stands for.
//!
//! The hash of each file is written beside the manifest, and every later transfer compares the bytes
//! that it reads with it, whatever the file's metadata says. The file of hashes holds the manifest's
//! fingerprint, then one hash for each entry. These calls block.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use os::durable;
use protocol::ids::Blake3;

use super::manifest::Item;
use super::{Error, fingerprint};

/// Returns the [`fingerprint`](super::fingerprint()) of `manifest`, and holds every later transfer
/// of it to those contents. Later calls read no input.
pub fn pin(manifest: &Path) -> Result<Blake3, Error> {
    let saved = || open(manifest).map(|found| found.map(|(fingerprint, _)| fingerprint));
    if let Some(fingerprint) = saved()? {
        return Ok(fingerprint);
    }
    let fingerprint = write_hashes(manifest)?;
    // Another item of the same batch may have been quicker.
    saved().map(|saved| saved.unwrap_or(fingerprint))
}

/// Writes the file of hashes unless it exists or is needless, and gives the fingerprint.
fn write_hashes(manifest: &Path) -> Result<Blake3, Error> {
    let (folder, path) = (manifest.parent().unwrap_or(manifest), hashes_path(manifest));
    let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(folder).map_err(unwritable)?);
    draft.write_all(&[0; size_of::<Blake3>()]).map_err(unwritable)?;
    let (mut file, mut is_needed) = (blake3::Hasher::new(), false);
    let fingerprint = fingerprint::hash(manifest, true, |item, bytes| {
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

/// The hashes of one manifest, in its order, if it is pinned.
pub struct Pins(Option<BufReader<File>>);

impl Pins {
    pub fn of(manifest: &Path) -> Result<Self, Error> {
        Ok(Self(open(manifest)?.map(|(_, hashes)| hashes)))
    }

    /// Gives the manifest's next `item` its hash.
    pub fn attach(&mut self, item: Item) -> Result<Item, Error> {
        let Some(hashes) = &mut self.0 else { return Ok(item) };
        // A write through a memory mapping can leave even the ctime as it was.
        Ok(Item { pin: Some(read_hash(hashes)?), version: None, ..item })
    }
}

fn hashes_path(manifest: &Path) -> PathBuf {
    manifest.with_extension("hashes")
}

/// The fingerprint in the file of hashes, and a reader of the hashes after it.
fn open(manifest: &Path) -> Result<Option<(Blake3, BufReader<File>)>, Error> {
    let mut file = match File::open(hashes_path(manifest)) {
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
