//! Owners, modes and names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::{fs, io};

/// Makes `path` and its parents, for this user alone, unless they are there.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whether this user owns the folder at `path`.
pub fn is_mine(path: &Path) -> io::Result<bool> {
    Ok(fs::metadata(path)?.uid() == rustix::process::geteuid().as_raw())
}

/// Denies other users access to the folder at `path`.
pub fn make_private(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.mode() & 0o777 {
        0o700 => Ok(()),
        _ => fs::set_permissions(path, fs::Permissions::from_mode(0o700)),
    }
}

/// Each way to split `text` in two at a colon, from the last colon to the first.
pub fn splits_at_colons(text: &OsStr) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let bytes = text.as_bytes();
    let colons = (0..bytes.len()).rev().filter(|&at| bytes[at] == b':');
    colons.map(|at| (OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}
