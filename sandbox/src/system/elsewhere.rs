//! The same operations on macOS and Windows, where a job never touches the disk itself.

use std::path::Path;
use std::{fs, io};

use crate::ids::{IdMap, IdRange};
use crate::owners::Owners;
use crate::unavailable::NoIdRange;

pub(crate) fn id_range() -> Result<IdRange, &'static NoIdRange> {
    Err(&NoIdRange::NotLinux)
}

pub(crate) fn is_range_revoked() -> bool {
    false
}

/// With no range of ids, nothing asks for this.
pub(crate) fn set_owners(_: &Path, _: Owners, _: IdMap) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Removes the folder of an attempt that has ended. It blocks, and a folder that does not exist is
/// no error.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    let removed = folder.symlink_metadata().and_then(|found| match found.is_dir() {
        true => fs::remove_dir_all(folder),
        false => fs::remove_file(folder),
    });
    removed
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
