//! Finds out what is at a path, and reads a file only if it may have changed. These calls block.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use cap_fs_ext::MetadataExt;
use cap_std::fs::{Dir, Metadata};
use protocol::files::{Entry, LinkTarget, TreePath};
use protocol::ids::Blake3;
use protocol::workspace::merge::{Item, Obstacle, PathMap, Stamp, within};

use super::tree::read_file;
use crate::transfer::disk;
use crate::transfer::gate::Gate;

/// How much is hashed between two checks for cancellation.
const STEP_BYTES: u64 = 16 << 20;

/// The hashes of files, each with the stamp for which it holds.
#[derive(Default)]
pub struct Hashes(pub PathMap<(Stamp, Blake3)>);

/// What is at a path.
pub struct Found {
    pub item: Item,
    pub stamp: Stamp,
    /// Whether any later write changes the stamp.
    pub is_settled: bool,
    /// It has another hard link.
    pub is_linked: bool,
    /// What the cache lacks, and may keep.
    pub new_hash: Option<(Stamp, Blake3)>,
}

impl Hashes {
    /// What `name` in `dir` is, if anything. `path` is its key in the cache.
    pub fn inspect(
        &mut self,
        dir: &Dir,
        name: &OsStr,
        path: &TreePath,
        gate: &Gate,
    ) -> io::Result<Option<Found>> {
        let found = self.look(dir, name, path, gate)?;
        if let Some(hash) = found.as_ref().and_then(|found| found.new_hash) {
            self.0.set(path, Some(hash));
        }
        Ok(found)
    }

    /// As [`Self::inspect`], but it adds nothing to the cache.
    pub fn look(
        &self,
        dir: &Dir,
        name: &OsStr,
        path: &TreePath,
        gate: &Gate,
    ) -> io::Result<Option<Found>> {
        match self.examine(dir, name, path, gate) {
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// Forgets the files at or under `top` for which `is_needed` is false.
    pub fn prune(&mut self, top: &TreePath, is_needed: &dyn Fn(&TreePath) -> bool) {
        let paths = within(&self.0, top).map(|(path, _)| path);
        let unneeded: Vec<_> = paths.filter(|path| !is_needed(path)).cloned().collect();
        for path in &unneeded {
            self.0.set(path, None);
        }
    }

    fn examine(&self, dir: &Dir, name: &OsStr, path: &TreePath, gate: &Gate) -> io::Result<Found> {
        let now = SystemTime::now();
        let metadata = dir.symlink_metadata(name)?;
        let (stamp, mode) = (stamp(&metadata), mode(&metadata));
        let (is_settled, mut new_hash) = (stamp.is_settled(now.into()), None);
        let item = if metadata.is_file() {
            let known = self.0.get(path).filter(|(known, _)| *known == stamp).map(|known| known.1);
            let (size, hash) = match known {
                Some(hash) => (stamp.size, hash),
                None => hash_all(read_file(dir, name)?, gate)?,
            };
            new_hash = (is_settled && known.is_none()).then_some((stamp, hash));
            Item::File { size, hash, mode }
        } else if metadata.is_dir() {
            Item::Folder { mode }
        } else if metadata.is_symlink() {
            Item::Link(LinkTarget(disk::portable(dir.read_link_contents(name)?.as_os_str())))
        } else {
            Item::Opaque(Obstacle::Special)
        };
        let is_linked = cfg!(unix) && metadata.is_file() && metadata.nlink() > 1;
        Ok(Found { item, stamp, is_settled, is_linked, new_hash })
    }
}

/// The stamp of the file at `path`, if there is one.
pub fn stamp_at(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|metadata| stamp(&Metadata::from_just_metadata(metadata)))
}

pub fn stamp(metadata: &Metadata) -> Stamp {
    Stamp {
        size: metadata.len(),
        modified: disk::modified(metadata),
        version: disk::version(metadata),
    }
}

/// The permissions that are synced.
pub fn mode(metadata: &Metadata) -> u32 {
    disk::mode(metadata) & Entry::MODE_BITS
}

fn hash_all(mut file: impl Read, gate: &Gate) -> io::Result<(u64, Blake3)> {
    let mut hasher = blake3::Hasher::new();
    loop {
        gate.step()?;
        let before = hasher.count();
        if hasher.update_reader(file.by_ref().take(STEP_BYTES))?.count() - before < STEP_BYTES {
            return Ok((hasher.count(), hasher.finalize().into()));
        }
    }
}
