//! A hidden folder in the destination where results are gathered, and the move out of it.
//!
//! It lies inside the destination, so it is on the same file system and a move is a rename.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::fs::Dir;
use os::direct;
use protocol::files::{Entry, Kind, STAGING_PREFIX, TreePath};
use protocol::ids::{Blake3, JobId};

use super::error::shown;
use super::gate::Gate;
use super::names::Names;
use super::{Error, disk};

/// Present in the staging folder if the destination was made for it.
const MADE_DESTINATION: &str = "made-destination";

/// Fails if results could not be saved in `out`. It makes nothing. Blocks.
pub fn check_destination(out: &Path) -> Result<(), Error> {
    let nearest = out.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(out);
    let usable = match nearest.is_dir() {
        true => disk::open_folder(&disk::resolve(nearest))
            .and_then(|dir| disk::check_writable(&dir, Path::new("."))),
        false => Err(io::Error::other("it is not a folder")),
    };
    usable.map_err(|cause| {
        let culprit = if nearest == out { String::new() } else { shown(nearest) + ": " };
        let out = shown(out);
        Error::Destination(format!(
            "cannot save results in {out}: {culprit}{cause}; choose another folder"
        ))
    })
}

/// The staging folder of one job. It holds one tree, named after its listing.
pub struct Staging {
    out: PathBuf,
    name: String,
}

impl Staging {
    /// `out` is resolved.
    pub fn new(out: &Path, job: JobId) -> Self {
        Self { out: out.into(), name: format!("{STAGING_PREFIX}{job}") }
    }

    pub fn path(&self) -> PathBuf {
        self.out.join(&self.name)
    }

    /// Makes the staging folder, and the destination if need be.
    pub fn create(&self, gate: &Gate) -> io::Result<()> {
        gate.create(|| {
            let made_destination = !self.out.exists();
            let out = direct::create_folders(&self.out)?;
            if self.is_for_a_stage() {
                // Its files may be about to replace private ones. Some file systems keep no modes.
                disk::set_mode(&out, ".", 0o700).ok();
            }
            disk::ignore_error(
                disk::create_folder(&out, &self.name, 0o700),
                io::ErrorKind::AlreadyExists,
            )?;
            let staging = out.open_dir_nofollow(&self.name)?;
            if made_destination { staging.create(MADE_DESTINATION).map(drop) } else { Ok(()) }
        })
    }

    /// The folder for the listing with this `digest`.
    pub fn tree(&self, digest: Blake3) -> PathBuf {
        self.path().join(tree_name(digest))
    }

    /// Makes [`Self::tree`], and clears away what another attempt's result left.
    pub fn create_tree(&self, digest: Blake3, gate: &Gate) -> io::Result<PathBuf> {
        let (staging, name) = (self.open()?, tree_name(digest));
        for other in staging.entries()? {
            let other = other?;
            if other.file_type()?.is_dir() && other.file_name() != *name {
                staging.remove_dir_all(other.file_name())?;
            }
        }
        disk::ignore_error(gate.create(|| staging.create_dir(name)), io::ErrorKind::AlreadyExists)?;
        Ok(self.tree(digest))
    }

    /// Returns once the tree, and the way to it, are on disk.
    pub fn sync(&self, digest: Blake3, entries: u64) -> io::Result<()> {
        let staging = self.open()?;
        disk::sync_tree(&staging.open_dir_nofollow(tree_name(digest))?, entries)?;
        disk::sync_folder(&staging)?;
        disk::sync_folder(&disk::open_folder(&self.out)?)?;
        match self.out.parent().filter(|_| staging.exists(MADE_DESTINATION)) {
            Some(parent) => disk::sync_folder(&disk::open_folder(parent)?),
            None => Ok(()),
        }
    }

    /// Keeps this process's other results out of the destination between a check and a move.
    pub fn lock_destination(&self) -> MutexGuard<'static, ()> {
        static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
        let mut hasher = DefaultHasher::new();
        self.out.hash(&mut hasher);
        LOCKS[hasher.finish() as usize % LOCKS.len()].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first of `entries` that cannot be merged into the destination.
    ///
    /// `overwrite` lets a file or link replace another. A folder never replaces anything or is
    /// replaced, and is never merged through a link, which an earlier job may have made.
    pub fn find_clash(
        &self,
        entries: impl Iterator<Item = Result<Entry, Error>>,
        overwrite: bool,
    ) -> Result<Option<TreePath>, Error> {
        let failed = |cause| Error::unwritable("the results", cause);
        let out = match disk::open_folder(&self.out) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(None),
            out => out.map_err(failed)?,
        };
        let device = out.dir_metadata().map_err(failed)?.dev();
        let mut absent = None;
        for entry in entries {
            let Entry { path, kind, .. } = entry?;
            if absent.as_ref().is_some_and(|absent| path.under(absent).is_some()) {
                continue;
            }
            let native = disk::native(path.as_bytes()).map_err(failed)?;
            let merges = match out.symlink_metadata(native) {
                Err(none) if none.kind() == io::ErrorKind::NotFound => {
                    absent = Some(path);
                    continue;
                }
                Ok(found) if kind == Kind::Folder => {
                    found.is_dir()
                        && found.dev() == device
                        && disk::check_writable(&out, native).is_ok()
                }
                Ok(found) => overwrite && !found.is_dir(),
                Err(_) => false,
            };
            if !merges {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Moves what is left of the tree into the destination, and returns once that is on disk.
    pub fn merge(&self, digest: Blake3, overwrite: bool, gate: &Gate) -> io::Result<()> {
        let tree = self.open()?.open_dir_nofollow(tree_name(digest))?;
        merge(&tree, &disk::open_folder(&self.out)?, overwrite, gate, 0)
    }

    /// Makes the whole tree a new folder in the destination, and returns once that is on disk.
    pub fn move_whole(&self, digest: Blake3, name: &str, gate: &Gate) -> io::Result<()> {
        let (staging, out, tree) = (self.open()?, disk::open_folder(&self.out)?, tree_name(digest));
        if staging.exists(&tree) || !out.exists(name) {
            gate.create(|| disk::move_new(&staging, OsStr::new(&tree), &out, OsStr::new(name)))?;
        }
        disk::sync_folder(&out)
    }

    /// Removes the staging folder, and a destination that was made for it and is still empty.
    pub fn remove(&self) -> io::Result<()> {
        let made_destination = self.open().is_ok_and(|staging| staging.exists(MADE_DESTINATION));
        let removed = disk::open_folder(&self.out).and_then(|out| out.remove_dir_all(&self.name));
        disk::ignore_error(removed, io::ErrorKind::NotFound)?;
        if made_destination
            && let Some((parent, name)) = self.out.parent().zip(self.out.file_name())
        {
            let _ = disk::open_folder(parent).and_then(|parent| parent.remove_dir(name));
        }
        Ok(())
    }

    /// Whether the destination is itself the hidden folder of a batch's item.
    fn is_for_a_stage(&self) -> bool {
        let name = self.out.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
    }

    fn open(&self) -> io::Result<Dir> {
        disk::open_folder(&self.out)?.open_dir_nofollow(&self.name)
    }
}

fn tree_name(digest: Blake3) -> String {
    format!("{digest:.16}")
}

fn merge(from: &Dir, to: &Dir, overwrite: bool, gate: &Gate, in_memory: usize) -> io::Result<()> {
    let names = Names::new(from, in_memory)?;
    let in_memory = names.in_memory();
    for name in names {
        let name = name?;
        match gate.create(|| disk::move_new(from, &name, to, &name)) {
            Err(taken) if taken.kind() == io::ErrorKind::AlreadyExists => {
                match (from.symlink_metadata(&name)?.is_dir(), to.symlink_metadata(&name)?.is_dir())
                {
                    (true, true) => {
                        let (from, to) =
                            (from.open_dir_nofollow(&name)?, to.open_dir_nofollow(&name)?);
                        merge(&from, &to, overwrite, gate, in_memory)?;
                    }
                    (false, false) if overwrite => {
                        gate.create(|| disk::replace(from, &name, to, &name))?
                    }
                    _ => return Err(taken),
                }
            }
            moved => moved?,
        }
    }
    disk::sync_folder(to)
}
