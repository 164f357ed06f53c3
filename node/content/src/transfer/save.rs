//! Copies a job's delivered outputs to another folder, checking them against their index.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::Dir;
use os::random;
use protocol::files::{Entry, MAX_ENTRIES};
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::ids::{Blake3, JobId};
use protocol::units::Bytes;

use super::deliver::naming;
use super::error::shown;
use super::gate::Gate;
use super::listing::Listing;
use super::sink::{Purpose, Sink, Slot, Spot};
use super::staging::Staging;
use super::{ByteCounter, Delivered, Error, Expect, disk, index};

/// Copies the outputs that the index in `state` lists from `from` to `to`. Blocks.
///
/// Nothing appears in `to` if one would replace something that it may not, or has changed.
pub fn save(state: &Path, from: &Path, to: &Path, overwrite: bool) -> Result<Delivered, Error> {
    save_from(state, &[from.into()], to, overwrite)
}

/// As [`save`], for outputs that lie in several folders. See [`find_output`].
pub fn save_from(
    state: &Path,
    from: &[PathBuf],
    to: &Path,
    overwrite: bool,
) -> Result<Delivered, Error> {
    let staging = Staging::new(&disk::resolve(to), JobId(random::bytes()));
    let saved = stage_and_move(state, from, &staging, overwrite);
    let _ = staging.remove();
    let (files, size) = saved.map_err(|error| naming(to, error))?;
    Ok(Delivered { path: to.into(), files, size, diverted: None })
}

fn stage_and_move(
    state: &Path,
    from: &[PathBuf],
    staging: &Staging,
    overwrite: bool,
) -> Result<(u64, Bytes), Error> {
    let failed = |cause: io::Error| Error::Destination(cause.to_string());
    let unindexed = |cause| Error::unreadable("the job's list of outputs", cause);
    let indexed = || index::entries(state).map_err(unindexed);
    let entries = || indexed().map(|all| all.map(|indexed| Ok(indexed.map_err(unindexed)?.0)));
    if entries()?.next().is_none() {
        return Ok((0, Bytes::ZERO));
    }
    if let Some(clash) = staging.find_clash(entries()?, overwrite)? {
        let hint = if overwrite {
            hint!["choose another folder"]
        } else {
            hint!["choose another folder, or add ", Param::Overwrite]
        };
        return Err(Error::Exists(Notice::new(format!("{clash} already exists"), hint)));
    }
    let opened = from.iter().map(|from| (from.as_path(), disk::open_folder(&disk::resolve(from))));
    let (mut sources, mut missing) = (Vec::new(), None);
    for (path, folder) in opened {
        match folder {
            Ok(folder) => sources.push((path, folder)),
            Err(cause) => missing = Some(Error::unreadable(shown(path), cause)),
        }
    }
    let Some(first) = sources.first() else {
        return Err(missing.unwrap_or_else(|| unindexed(io::ErrorKind::NotFound.into())));
    };

    let (gate, counter) = (Gate::default(), ByteCounter::default());
    let expect = Expect { entries: MAX_ENTRIES, size: Bytes(u64::MAX), reserve: Bytes::ZERO };
    staging.create(&gate).map_err(failed)?;
    let mut listing = Listing::check(entries()?, expect, &staging.path(), &gate)?;
    let tree = staging.create_tree(listing.digest, &gate).map_err(failed)?;
    let terms = (Purpose::Results, expect.reserve);
    let mut sink = Sink::prepare(&tree, &mut listing, terms, &gate, &counter)?;
    let mut files = 0;
    for indexed in indexed()? {
        if let (entry, Some(hash)) = indexed.map_err(unindexed)? {
            let name = disk::native(entry.path.as_bytes()).map_err(unindexed)?;
            let found = find_output(sources.iter().map(|(_, dir)| dir), name, entry.size(), hash);
            let (path, folder) = found.map_or(first, |index| &sources[index]);
            copy((path, folder), entry, hash, &mut sink)?;
            files += 1;
        }
    }
    sink.finish(&mut listing)?;
    staging.sync(listing.digest, listing.totals.entries).map_err(failed)?;
    staging.merge(listing.digest, overwrite, &gate).map_err(failed)?;
    Ok((files, listing.totals.size))
}

/// The index of the folder that holds an output. If several have a file of that name, as the items
/// of a batch can, its size decides and then its hash. The caller checks what it reads. Blocks.
pub fn find_output<'a>(
    folders: impl Iterator<Item = &'a Dir>,
    name: &Path,
    size: u64,
    hash: Blake3,
) -> Option<usize> {
    let mut found: Vec<_> = folders.enumerate().filter(|(_, dir)| dir.is_file(name)).collect();
    let first = found.first()?.0;
    found.retain(|(_, dir)| dir.metadata(name).is_ok_and(|file| file.len() == size));
    let is_right = |dir| found.len() == 1 || hash_of(dir, name).is_ok_and(|it| it == hash);
    Some(found.iter().find(|(_, dir)| is_right(dir)).map_or(first, |(index, _)| *index))
}

pub(super) fn hash_of(folder: &Dir, path: &Path) -> io::Result<Blake3> {
    Ok(blake3::Hasher::new().update_reader(disk::open_file(folder, path)?)?.finalize().into())
}

fn copy(from: (&Path, &Dir), entry: Entry, hash: Blake3, sink: &mut Sink) -> Result<(), Error> {
    const STEP_BYTES: u64 = 1 << 20;
    let name = shown(&from.0.join(entry.path.to_text()));
    let unreadable = |cause| Error::unreadable(&name, cause);
    let changed = || Error::Source(format!("{name} has changed since the job delivered it").into());
    let path = disk::native(entry.path.as_bytes()).map_err(unreadable)?;
    let (mut file, size) = (disk::open_file(from.1, path).map_err(unreadable)?, entry.size());
    if file.metadata().map_err(unreadable)?.len() != size {
        return Err(changed());
    }
    let (slot, mut hasher) = (Slot::new(entry), blake3::Hasher::new());
    for offset in (0..size).step_by(STEP_BYTES as usize) {
        let mut bytes = vec![0; STEP_BYTES.min(size - offset) as usize];
        file.read_exact(&mut bytes).map_err(unreadable)?;
        hasher.update(&bytes);
        sink.write(&Spot { slot: Rc::clone(&slot), offset }, &bytes)?;
    }
    if hash == hasher.finalize().into() { Ok(()) } else { Err(changed()) }
}
