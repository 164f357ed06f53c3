//! Atomic, durable writes of small files. These calls block.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::Metadata;

/// Replaces the file at `path`, readable by this user alone, and returns once that is on disk.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_with(path, bytes, |_| Ok(()))
}

/// As [`write`], for a file that the user edits: an existing file keeps its permissions.
pub fn rewrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_with(path, bytes, |draft| keep_access(path, draft))
}

/// Gives `draft` the access rights of the file at `path`, which it is to replace, if there is one.
pub fn keep_access(path: &Path, draft: &File) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(old) if old.is_file() => {
            crate::tree::copy_access(&Metadata::from_just_metadata(old), draft)
        }
        _ => Ok(()),
    }
}

fn write_with(
    path: &Path,
    bytes: &[u8],
    finish: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut options = File::options();
        options.write(true).create(true).truncate(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.open(&draft)?;
        file.write_all(bytes)?;
        finish(&file)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    path.parent().map_or(Ok(()), sync_folder)
}

/// Returns once the names in `folder` are on disk.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder this way, and journals names by itself.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
