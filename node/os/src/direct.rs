//! Opens a path without following links: one component at a time, each relative to its parent.
//!
//! Links are followed once, by [`resolve`]. Whatever is then decided about the resolved path holds
//! for as long as it is opened only here, since a link that appears later makes the opening fail.
//! These calls block.

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};

/// `path` with the links resolved in as much of it as exists.
pub fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|above| {
        let mut resolved = above.canonicalize().ok()?;
        resolved.extend(path.strip_prefix(above).ok()?);
        Some(resolved)
    });
    resolved.unwrap_or_else(|| path.into())
}

/// Opens the folder at an absolute path. Nothing opened through it can lie outside it.
pub fn open_folder(path: &Path) -> io::Result<Dir> {
    descend(path, step)
}

/// As [`open_folder`], and makes the folders that are missing.
pub fn create_folders(path: &Path) -> io::Result<Dir> {
    descend(path, |folder, name| match step(folder, name) {
        Err(missing) if missing.kind() == io::ErrorKind::NotFound => {
            match folder.create_dir(name) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => step(folder, name),
            }
        }
        opened => opened,
    })
}

/// Opens a file to read. It follows no link there, and does not wait if it finds a pipe.
pub fn open_file(folder: &Dir, path: impl AsRef<Path>) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    Ok(folder.open_with(path, &options)?.into_std())
}

fn descend(path: &Path, step: impl Fn(&Dir, &Path) -> io::Result<Dir>) -> io::Result<Dir> {
    let unresolved = || io::Error::other("its path must be absolute, and hold no `..`");
    let root = path.ancestors().last().filter(|root| root.is_absolute()).ok_or_else(unresolved)?;
    let mut names = path.components().skip(root.components().count());
    names.try_fold(Dir::open_ambient_dir(root, ambient_authority())?, |folder, name| match name {
        Component::Normal(name) => step(&folder, name.as_ref()),
        _ => Err(unresolved()),
    })
}

fn step(folder: &Dir, name: &Path) -> io::Result<Dir> {
    folder.open_dir_nofollow(name).map_err(|error| match folder.symlink_metadata(name) {
        Ok(found) if found.is_symlink() => {
            io::Error::other(format!("{name:?} is a link where a folder is expected"))
        }
        _ => error,
    })
}
