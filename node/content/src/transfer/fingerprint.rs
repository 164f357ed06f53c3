//! Hashes everything that a manifest lists. These calls block.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use cap_std::fs::Metadata;
use protocol::codec;
use protocol::files::{Entry, Kind, Modified, STDIN_NAME, Totals};
use protocol::ids::Blake3;
use protocol::units::Bytes;

use super::manifest::Item;
use super::source::{Source, path_of};
use super::{Error, disk, index, manifest};

/// Covers each entry's path, kind, mode and content, but not its time: a file that was only touched
/// is the same file. It reads every byte.
pub fn fingerprint(manifest: &Path) -> Result<Blake3, Error> {
    hash(manifest, true, |_, _| Ok(()))
}

/// The same without the modes, which a delivery may change.
pub fn contents(manifest: &Path) -> Result<Blake3, Error> {
    hash(manifest, false, |_, _| Ok(()))
}

/// Calls `inspect` with the bytes of each entry in order, or once with no bytes if it is empty.
pub(super) fn hash(
    manifest: &Path,
    with_modes: bool,
    mut inspect: impl FnMut(&Item, &[u8]) -> Result<(), Error>,
) -> Result<Blake3, Error> {
    let (mut hasher, mut source) = (blake3::Hasher::new(), Source::default());
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let entry = &item.entry;
        hasher.update(&codec::encode(&(
            &entry.path,
            &entry.kind,
            with_modes.then_some(entry.mode),
        )));
        if entry.size() == 0 {
            inspect(&item, &[])?;
        }
        source.read_all(&item, |_, bytes| {
            hasher.update(bytes);
            inspect(&item, bytes)
        })?;
    }
    Ok(hasher.finalize().into())
}

/// A hash that changes whenever a file is written. It reads a large file only where the file system
/// has no reliable ctime.
pub fn stamp(manifest: &Path) -> Result<Blake3, Error> {
    let (mut hasher, mut source) = (blake3::Hasher::new(), Source::default());
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        // A folder that only leads to inputs has the time of the listing.
        if item.entry.kind == Kind::Folder {
            continue;
        }
        let is_on_disk = item.snapshot.is_none() && item.entry.size() > 0;
        let stamp = if is_on_disk { disk::stamp(&source.open(&item)?) } else { None };
        let content = if stamp.is_none() { Some(hash_file(&mut source, &item)?) } else { None };
        hasher.update(&codec::encode(&(&item.entry, stamp, content)));
    }
    Ok(hasher.finalize().into())
}

/// The files that a job has delivered. They may lie inside a folder that was its input.
#[derive(Default)]
pub struct DeliveredFiles {
    folders: HashSet<PathBuf>,
    /// Each file's name and hash.
    files: HashSet<(OsString, Blake3)>,
}

impl DeliveredFiles {
    /// Adds the outputs that the index in `state` lists, which went somewhere inside `folder`. Any
    /// that cannot be read from there count as the person's own files.
    pub fn add(&mut self, state: &Path, folder: &Path) {
        self.folders.insert(disk::resolve(folder));
        for output in index::outputs(state, 0, usize::MAX).unwrap_or_default() {
            let name = Path::new(&output.path).file_name().unwrap_or_default();
            self.files.insert((name.into(), output.blake3));
        }
    }

    /// Whether delivering them may have made the folder at `path`.
    fn lead_to(&self, path: &Path) -> bool {
        let is_on_the_way = |folder: &PathBuf| path.starts_with(folder) || folder.starts_with(path);
        path.is_absolute() && self.folders.iter().any(is_on_the_way)
    }

    fn contains(&self, path: &Path, hash: Blake3) -> bool {
        path.ancestors().any(|above| self.folders.contains(above))
            && self.files.contains(&(path.file_name().unwrap_or_default().into(), hash))
    }
}

/// What an idempotency key remembers of a job's files and links: paths, modes and contents.
pub struct FileHashes {
    /// Of all of them.
    pub all: Blake3,
    /// Of those that are not an earlier job's results.
    pub without_results: Blake3,
}

/// The hashes of what `manifest` lists. A pinned file is not read again.
pub fn file_hashes(manifest: &Path, results: &DeliveredFiles) -> Result<FileHashes, Error> {
    let mut source = Source::default();
    let (mut all, mut without_results) = (blake3::Hasher::new(), blake3::Hasher::new());
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let entry = &item.entry;
        if !counts_for_key(entry) {
            continue;
        }
        let hash = item.pin.map_or_else(|| hash_file(&mut source, &item), Ok)?;
        let facts = codec::encode(&(&entry.path, &entry.kind, entry.mode, hash));
        all.update(&facts);
        if !path_of(&item).is_ok_and(|path| results.contains(&path, hash)) {
            without_results.update(&facts);
        }
    }
    Ok(FileHashes {
        all: all.finalize().into(),
        without_results: without_results.finalize().into(),
    })
}

/// The totals of what `manifest` lists besides `results` and the standard input, unless one of those
/// files was modified after `time`. With `by_ctime`, a file that was moved into place since then
/// counts as modified.
pub fn totals_if_older(
    manifest: &Path,
    time: SystemTime,
    by_ctime: bool,
    results: &DeliveredFiles,
) -> Result<Option<Totals>, Error> {
    let (mut totals, mut source) = (Totals::default(), Source::default());
    let mut made_for_results = Vec::new();
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        let (entry, is_folder) = (&item.entry, item.entry.kind == Kind::Folder);
        if !is_folder && !counts_for_key(entry) {
            continue;
        }
        let path = path_of(&item).unwrap_or_default();
        let metadata = path.symlink_metadata().ok().filter(|_| by_ctime);
        let version = metadata.and_then(|it| disk::version(&Metadata::from_just_metadata(it)));
        let is_older =
            version.iter().all(|it| is_before(it.changed, time)) && is_before(entry.modified, time);
        if is_folder && !is_older && results.lead_to(&path) {
            made_for_results.push(entry.path.clone());
        } else if is_folder || is_older {
            // A folder that holds an input was there before the results.
            let above = made_for_results.drain(..).filter(|it| entry.path.under(it).is_some());
            totals.entries += 1 + above.count() as u64;
            totals.size = totals.size + Bytes(entry.size());
        } else if !results.contains(&path, hash_file(&mut source, &item)?) {
            return Ok(None);
        }
    }
    Ok(Some(totals))
}

/// Whether no name was added to or removed from a folder of the inputs in `manifest` after `time`.
pub fn are_folders_older(manifest: &Path, time: SystemTime) -> Result<bool, Error> {
    for item in manifest::read(manifest)? {
        let Item { entry, anchor, .. } = item?;
        // A folder that only leads to inputs has the time of the listing.
        let is_on_disk = anchor.is_some_and(|it| entry.path.under(&it.listed_as).is_some());
        if entry.kind == Kind::Folder && is_on_disk && !is_before(entry.modified, time) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_before(changed: Modified, time: SystemTime) -> bool {
    changed.to_system_time().is_some_and(|changed| changed <= time)
}

/// A key's request already covers the standard input.
fn counts_for_key(entry: &Entry) -> bool {
    entry.kind != Kind::Folder && entry.path.names().last() != Some(STDIN_NAME.as_bytes())
}

fn hash_file(source: &mut Source, item: &Rc<Item>) -> Result<Blake3, Error> {
    let mut hasher = blake3::Hasher::new();
    source.read_all(item, |_, bytes| {
        hasher.update(bytes);
        Ok(())
    })?;
    Ok(hasher.finalize().into())
}
