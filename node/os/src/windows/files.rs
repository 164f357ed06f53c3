//! Owners, access lists and names.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Component, Path};

use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_BACKUP_SEMANTICS, READ_CONTROL};

use super::security::Descriptor;

/// Makes `path` and its parents unless they are there. A new `path` is for this user alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    make_private(path)
}

/// Whether this user owns the folder at `path`.
pub fn is_mine(path: &Path) -> io::Result<bool> {
    Descriptor::of(open_any(path, READ_CONTROL)?)?.is_mine()
}

/// Denies other users access to the folder at `path`.
pub fn make_private(path: &Path) -> io::Result<()> {
    let (now, wanted) = (Descriptor::of(open_any(path, READ_CONTROL)?)?, Descriptor::private()?);
    // A change visits every file below.
    if now.entries()? == wanted.entries()? { Ok(()) } else { wanted.impose(path) }
}

/// Each way to split `text` in two at a colon, from the last colon to the first. A drive's is skipped.
pub fn splits_at_colons(text: &OsStr) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let drive = match Path::new(text).components().next() {
        // `a:b` is rather the file `a`.
        Some(Component::Prefix(drive)) if Path::new(text).has_root() => drive.as_os_str().len(),
        _ => 0,
    };
    let text = text.to_str().unwrap_or_default();
    let colons = text.rmatch_indices(':').filter(move |(at, _)| *at >= drive);
    colons.map(|(at, _)| (text[..at].as_ref(), text[at + 1..].as_ref()))
}

/// Opens a file or a folder with exactly the rights in `access`.
pub(super) fn open_any(path: &Path, access: u32) -> io::Result<File> {
    File::options().access_mode(access).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)
}
