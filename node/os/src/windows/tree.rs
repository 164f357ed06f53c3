//! What moving a tree of files needs: names as bytes, modes, renames and syncs. These calls block.
//!
//! Windows keeps no modes. Every file counts as executable, so that a script which is sent from
//! here can be run.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Component, Path};

use cap_fs_ext::{FollowSymlinks, MetadataExt, OpenOptionsFollowExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};
use protocol::files::{Modified, Version, for_windows};
use windows_sys::Win32::Storage::FileSystem::{FILE_ADD_FILE, FILE_ADD_SUBDIRECTORY};

use super::files::open_any;
use super::sys;

/// A path from a listing, as this system spells it, if it can.
pub fn native(path: &[u8]) -> io::Result<&Path> {
    let text = for_windows(path).map_err(|why| io::Error::new(io::ErrorKind::InvalidFilename, why));
    text.map(Path::new)
}

/// A path of this system, as a listing spells it. One that names a drive is absolute.
pub fn portable(path: &OsStr) -> Vec<u8> {
    let drive = matches!(Path::new(path).components().next(), Some(Component::Prefix(_)));
    let bytes = path.as_encoded_bytes().iter().map(|&byte| if byte == b'\\' { b'/' } else { byte });
    drive.then_some(b'/').into_iter().chain(bytes).collect()
}

/// The Unix permissions that it counts as having.
pub fn mode(_: &Metadata) -> u32 {
    0o755
}

/// How much of the disk it takes. Nothing here makes a file sparse.
pub fn allocated(metadata: &Metadata) -> u64 {
    metadata.len()
}

/// There is no mode to give.
pub fn set_file_mode(_: &File, _mode: u32) -> io::Result<()> {
    Ok(())
}

/// There is no mode to give.
pub fn set_mode(_: &Dir, _: impl AsRef<Path>, _mode: u32) -> io::Result<()> {
    Ok(())
}

/// Makes a folder, which is as private as the one around it.
pub fn create_folder(folder: &Dir, path: impl AsRef<Path>, _mode: u32) -> io::Result<()> {
    folder.create_dir(path)
}

/// Makes a link at `path` whose text is `target`.
pub fn create_link(folder: &Dir, path: &Path, target: &[u8]) -> io::Result<()> {
    sandbox::windows::create_link(folder, path, target)
}

/// Fails unless this user may make names in `path`, a folder in `folder`.
pub fn check_writable(folder: &Dir, path: &Path) -> io::Result<()> {
    open_any(&sys::path_of(folder.open_dir(path)?)?, FILE_ADD_SUBDIRECTORY).map(drop)
}

/// Returns once the names in `folder` are on disk.
pub fn sync_folder(folder: &Dir) -> io::Result<()> {
    // Only NTFS and ReFS sync a folder, and only one that this user may add to.
    let _ = open_any(&sys::path_of(folder)?, FILE_ADD_FILE).and_then(|open| open.sync_all());
    Ok(())
}

/// Hands the file `name` to the drive.
pub fn sync_file(folder: &Dir, name: &OsStr) -> io::Result<()> {
    // A handle that can only read cannot sync.
    folder.open_with(name, OpenOptions::new().write(true).follow(FollowSymlinks::No))?.sync_all()
}

/// There is no mode to give.
pub fn create_with_mode(_: &mut OpenOptions, _mode: u32) {}

/// Moves `name` from one folder to another, unless something has that name there.
pub fn move_new(from: &Dir, name: &OsStr, to: &Dir, new_name: &OsStr) -> io::Result<()> {
    // While a `Dir` is open, nobody can rename it or a folder above it.
    let renamed =
        sys::rename_new(&sys::path_of(from)?.join(name), &sys::path_of(to)?.join(new_name));
    // A folder in the way can show as a lack of permission.
    renamed.map_err(|error| match to.symlink_metadata(new_name) {
        Ok(_) => io::ErrorKind::AlreadyExists.into(),
        Err(_) => error,
    })
}

/// Moves `name` from one folder to another, over the file or link that is there.
pub fn replace(from: &Dir, name: &OsStr, to: &Dir, new_name: &OsStr) -> io::Result<()> {
    from.rename(name, to, new_name)
}

/// There is no mode to copy.
pub fn copy_access(_old: &Metadata, _: &File) -> io::Result<()> {
    Ok(())
}

/// Windows writes behind by itself, and takes no advice.
pub fn start_writeback(_: &File, _offset: u64, _length: u64) {}

/// Says that this system cannot sync a whole file system: only an administrator may.
pub fn sync_file_system(_: &Dir) -> io::Result<bool> {
    Ok(false)
}

/// Whether it is a file that has another name too.
pub fn is_shared(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.nlink() > 1
}

/// There is none, since Windows has no ctime to trust.
pub fn version(_: &Metadata) -> Option<Version> {
    None
}

/// No file system here has one.
pub fn has_ctime(_: &File) -> bool {
    false
}

/// When a file last changed in any way.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Stamp {
    /// The time of the change.
    pub changed: Modified,
}

/// There is none to trust: any program may set all of a file's times, and a write moves them late.
/// So a file is hashed each time that it is sent.
pub fn stamp(_: &File) -> Option<Stamp> {
    None
}
