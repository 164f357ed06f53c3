//! One hash for all that a manifest lists.

use std::path::Path;
use std::rc::Rc;

use protocol::codec;
use protocol::files::Kind;
use protocol::ids::Blake3;

use super::source::Source;
use super::{Error, manifest};

const STEP_BYTES: u64 = 1 << 20;

/// Covers each entry's path, kind, mode and content, but not its time: a file that was only touched
/// is the same file. It reads every byte, and blocks.
pub fn fingerprint(manifest: &Path) -> Result<Blake3, Error> {
    hash(manifest, true)
}

/// The same without the modes, which a delivery may change.
pub fn contents(manifest: &Path) -> Result<Blake3, Error> {
    hash(manifest, false)
}

fn hash(manifest: &Path, with_modes: bool) -> Result<Blake3, Error> {
    let (mut hasher, mut source, mut bytes) =
        (blake3::Hasher::new(), Source::default(), Vec::new());
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let (entry, size) = (&item.entry, item.entry.size());
        hasher.update(&codec::encode(&(
            &entry.path,
            &entry.kind,
            with_modes.then_some(entry.mode),
        )));
        for offset in (0..size).step_by(STEP_BYTES as usize) {
            bytes.resize(STEP_BYTES.min(size - offset) as usize, 0);
            source.read(&item, offset, &mut bytes)?;
            hasher.update(&bytes);
        }
    }
    Ok(hasher.finalize().into())
}

/// Covers each file's path, size and time, and reads none of them. Blocks.
pub fn stamp(manifest: &Path) -> Result<Blake3, Error> {
    let mut hasher = blake3::Hasher::new();
    for item in manifest::read(manifest)? {
        let entry = item?.entry;
        // A folder that only leads to inputs has the time of the listing.
        if entry.kind != Kind::Folder {
            hasher.update(&codec::encode(&entry));
        }
    }
    Ok(hasher.finalize().into())
}
