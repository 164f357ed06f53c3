//! Finds out what is at a path, and reads a file only if it may have changed. These calls block.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::time::SystemTime;

use cap_std::fs::{Dir, Metadata};
use protocol::files::{Entry, LinkTarget, TreePath};
use protocol::ids::Blake3;
use protocol::workspace::merge::{Item, Obstacle, Stamp};

use super::tree::read_file;
use crate::transfer::disk;
use crate::transfer::gate::Gate;

/// How much is hashed between two checks for cancellation.
const STEP_BYTES: u64 = 16 << 20;

/// The hashes of files, each with the stamp for which it holds.
#[derive(Default)]
pub struct Hashes(pub BTreeMap<TreePath, (Stamp, Blake3)>);

/// What is at a path.
pub struct Found {
    pub item: Item,
    pub stamp: Stamp,
    /// Whether any later write changes the stamp.
    pub is_settled: bool,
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
        match self.examine(dir, name, path, gate) {
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    fn examine(
        &mut self,
        dir: &Dir,
        name: &OsStr,
        path: &TreePath,
        gate: &Gate,
    ) -> io::Result<Found> {
        let now = SystemTime::now();
        let metadata = dir.symlink_metadata(name)?;
        let (stamp, mode) = (stamp(&metadata), mode(&metadata));
        let is_settled = stamp.is_settled(now.into());
        let item = if metadata.is_file() {
            let known = self.0.get(path).filter(|(known, _)| *known == stamp).map(|known| known.1);
            let (size, hash) = match known {
                Some(hash) => (stamp.size, hash),
                None => hash_all(read_file(dir, name)?, gate)?,
            };
            if is_settled && known.is_none() {
                self.0.insert(path.clone(), (stamp, hash));
            }
            Item::File { size, hash, mode }
        } else if metadata.is_dir() {
            Item::Folder { mode }
        } else if metadata.is_symlink() {
            Item::Link(LinkTarget(disk::portable(dir.read_link_contents(name)?.as_os_str())))
        } else {
            Item::Opaque(Obstacle::Special)
        };
        Ok(Found { item, stamp, is_settled })
    }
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
