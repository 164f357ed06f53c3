//! A project folder, opened one name at a time so that no link is followed. These calls block.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Take};
use std::path::Path;

use cap_fs_ext::{DirExt, MetadataExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata};
use protocol::files::{Entry, LinkTarget, STAGING_PREFIX, TreePath};
use protocol::workspace::merge::Obstacle;

use crate::transfer::disk;
use crate::transfer::gate::Gate;

/// Up to this many paths are synced to disk one by one.
const FEW_PATHS: usize = 32;

pub struct Tree {
    root: Dir,
    /// The devices and inodes of folders that are never entered, under any spelling of their names.
    protected: Vec<(u64, u64)>,
}

/// A name in an open folder.
pub struct Place {
    pub dir: Dir,
    pub name: OsString,
}

/// A new file under a temporary name. Dropping it deletes the file, unless that has been renamed.
pub struct Draft<'a> {
    tree: &'a Tree,
    pub path: TreePath,
}

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        Dir::open_ambient_dir(root, ambient_authority()).map(Self::of)
    }

    pub fn of(root: Dir) -> Self {
        Self { root, protected: Vec::new() }
    }

    pub fn root(&self) -> &Dir {
        &self.root
    }

    /// Keeps the sync out of `folder`, if that is in the project.
    pub fn protect(&mut self, folder: &Path) {
        let opened = Dir::open_ambient_dir(folder, ambient_authority());
        self.protected.extend(opened.and_then(|folder| identity(&folder)));
    }

    /// Opens the folder `name`. A file or a link there gives [`ErrorKind::NotADirectory`], and a
    /// protected folder gives [`ErrorKind::InvalidInput`].
    pub fn enter(&self, dir: &Dir, name: &OsStr) -> io::Result<Dir> {
        let inner =
            dir.open_dir_nofollow(name).map_err(|error| match dir.symlink_metadata(name) {
                Ok(found) if !found.is_dir() => ErrorKind::NotADirectory.into(),
                _ => error,
            })?;
        if !self.protected.is_empty() && self.protected.contains(&identity(&inner)?) {
            return Err(io::Error::new(ErrorKind::InvalidInput, Obstacle::Protected));
        }
        Ok(inner)
    }

    /// Opens the folder at `path`.
    pub fn folder(&self, path: &TreePath) -> io::Result<Dir> {
        path.names().try_fold(self.root.try_clone()?, |dir, name| self.enter(&dir, native(name)?))
    }

    /// The place of `path`, whose folder must exist.
    pub fn locate(&self, path: &TreePath) -> io::Result<Place> {
        self.descend(path, |dir, name| self.enter(dir, name))
    }

    /// As [`Self::locate`], and makes the folders that are missing.
    pub fn make_way(&self, path: &TreePath) -> io::Result<Place> {
        self.descend(path, |dir, name| match self.enter(dir, name) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                while_writable(dir, || dir.create_dir(name))?;
                self.enter(dir, name)
            }
            entered => entered,
        })
    }

    /// The outermost of `path` and the folders around it that is not a folder on disk, or else
    /// `path` itself. Its own folder exists.
    pub fn frontier(&self, path: &TreePath) -> io::Result<TreePath> {
        let (mut dir, mut reached) = (self.root.try_clone()?, TreePath::ROOT);
        for name in path.names() {
            reached = reached.join(name).map_err(io::Error::other)?;
            match self.enter(&dir, native(name)?) {
                Ok(inner) => dir = inner,
                Err(error) if is_absent(&error) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(reached)
    }

    pub fn metadata(&self, path: &TreePath) -> io::Result<Metadata> {
        let place = self.locate(path)?;
        place.dir.symlink_metadata(&place.name)
    }

    pub fn read(&self, path: &TreePath) -> io::Result<Take<File>> {
        let place = self.locate(path)?;
        read_file(&place.dir, &place.name)
    }

    /// Makes an empty file on the same file system as `path`, with `mode` less the umask.
    pub fn draft(&self, path: &TreePath, mode: u32, gate: &Gate) -> io::Result<(Draft<'_>, File)> {
        let folder = self.frontier(path)?.split().map(|(folder, _)| folder).unwrap_or_default();
        let name = format!("{STAGING_PREFIX}new-{:032x}", u128::from_le_bytes(os::random::bytes()));
        let path = folder.join(name.as_bytes()).map_err(io::Error::other)?;
        let place = self.locate(&path)?;
        let file =
            gate.create(|| place.edit(|dir, name| disk::create_file(dir, Path::new(name), mode)))?;
        Ok((Draft { tree: self, path }, file))
    }

    /// Gives the file or folder at `place` these permissions.
    pub fn set_mode(&self, place: &Place, mode: u32) -> io::Result<()> {
        let mode = mode & Entry::MODE_BITS;
        let metadata = place.dir.symlink_metadata(&place.name)?;
        if metadata.is_dir() {
            // A folder keeps the setgid bit that it has inherited.
            let special = disk::mode(&metadata) & 0o7000;
            disk::set_mode(&self.enter(&place.dir, &place.name)?, ".", mode | special)
        } else {
            disk::set_file_mode(&disk::open_file(&place.dir, &place.name)?, mode)
        }
    }

    /// Returns once these files, and the presence or absence of their names, are on disk.
    pub fn flush(&self, paths: &[&TreePath], gate: &Gate) -> io::Result<()> {
        if paths.len() > FEW_PATHS && disk::sync_file_system(&self.root)? {
            return Ok(());
        }
        let (mut folders, mut one_in_each) = (BTreeSet::new(), Vec::new());
        for &path in paths {
            gate.step()?;
            let Ok(Place { dir, name }) = self.locate(path) else { continue };
            if dir.symlink_metadata(&name).is_ok_and(|found| found.is_file()) {
                disk::ignore_error(disk::sync_file(&dir, &name), ErrorKind::PermissionDenied)?;
            }
            if folders.insert(path.split().map(|(folder, _)| folder)) {
                one_in_each.push(path);
            }
        }
        let mut places = one_in_each.into_iter().filter_map(|path| self.locate(path).ok());
        places.try_for_each(|place| disk::sync_folder(&place.dir))
    }

    fn descend(
        &self,
        path: &TreePath,
        step: impl Fn(&Dir, &OsStr) -> io::Result<Dir>,
    ) -> io::Result<Place> {
        let (folder, name) = path.split().ok_or(ErrorKind::InvalidFilename)?;
        let mut dir = self.root.try_clone()?;
        for name in folder.names() {
            dir = step(&dir, native(name)?)?;
        }
        Ok(Place { dir, name: native(name)?.into() })
    }
}

impl Place {
    /// Runs `change`, which adds or removes names in the folder, even if that is read-only.
    pub fn edit<T>(&self, change: impl FnOnce(&Dir, &OsStr) -> io::Result<T>) -> io::Result<T> {
        while_writable(&self.dir, || change(&self.dir, &self.name))
    }

    /// Makes a link with exactly this text.
    pub fn create_link(&self, target: &LinkTarget) -> io::Result<()> {
        self.edit(|dir, name| {
            #[cfg(unix)]
            if target.0.starts_with(b"/") {
                return dir.symlink_contents(disk::native(&target.0)?, name);
            }
            disk::create_link(dir, Path::new(name), &target.0)
        })
    }
}

impl Draft<'_> {
    /// Whether `name` is that of a draft.
    pub fn has_name(name: &[u8]) -> bool {
        name.strip_prefix(STAGING_PREFIX.as_bytes()).is_some_and(|rest| rest.starts_with(b"new-"))
    }

    /// Renames it to `place`, which must be free.
    pub fn move_to(&self, place: &Place) -> io::Result<()> {
        let draft = self.tree.locate(&self.path)?;
        draft.edit(|from, old| place.edit(|to, new| disk::move_new(from, old, to, new)))
    }

    /// Renames it over the file or link at `place`.
    pub fn move_over(&self, place: &Place) -> io::Result<()> {
        let draft = self.tree.locate(&self.path)?;
        draft.edit(|from, old| place.edit(|to, new| from.rename(old, to, new)))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // The next scan deletes a draft that is left behind.
        if let Ok(place) = self.tree.locate(&self.path)
            && place.dir.symlink_metadata(&place.name).is_ok()
        {
            place.edit(|dir, name| dir.remove_file(name)).ok();
        }
    }
}

/// Whether `error` says that nothing is at a path.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Opens a regular file, to be read up to its present size even if it keeps growing.
pub fn read_file(dir: &Dir, name: impl AsRef<Path>) -> io::Result<Take<File>> {
    let file = disk::open_file(dir, name)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    Ok(file.take(metadata.len()))
}

/// The first mebibyte of a text file, or nothing if it cannot be read.
pub fn read_text(dir: &Dir, name: impl AsRef<Path>) -> String {
    let mut bytes = Vec::new();
    read_file(dir, name).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes)).ok();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// One name of a listing, as this system spells it.
pub fn native(name: &[u8]) -> io::Result<&OsStr> {
    disk::native(name).map(Path::as_os_str)
}

fn identity(folder: &Dir) -> io::Result<(u64, u64)> {
    folder.dir_metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn while_writable<T>(dir: &Dir, change: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mode = disk::mode(&dir.dir_metadata()?) & 0o7777;
    let is_unlocked = mode & 0o200 == 0 && disk::set_mode(dir, ".", mode | 0o200).is_ok();
    let changed = change();
    if is_unlocked {
        disk::set_mode(dir, ".", mode).ok();
    }
    changed
}
