//! Opens and syncs files through the handle of their folder. These calls block.

use std::fs::File;
use std::io;
use std::path::Path;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};
pub use os::direct::{open_file, open_folder, resolve};
pub use os::tree::*;
use protocol::files::{Entry, Kind, Modified, TreePath};

/// Up to this many entries are synced one by one. For more, one sync of the whole file system is
/// quicker, though it waits for other programs' writes too.
const FEW_ENTRIES: u64 = 32;

/// Opens a file to write, as it is, or makes it with `mode` less the umask.
pub fn create_file(folder: &Dir, path: &Path, mode: u32) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).follow(FollowSymlinks::No).nonblock(true);
    create_with_mode(&mut options, mode);
    Ok(folder.open_with(path, &options)?.into_std())
}

/// The entry for something that has `metadata`.
pub fn entry(path: TreePath, kind: Kind, metadata: &Metadata) -> Entry {
    Entry { path, kind, mode: mode(metadata) & Entry::MODE_BITS, modified: modified(metadata) }
}

/// When it was last written.
pub fn modified(metadata: &Metadata) -> Modified {
    metadata.modified().map(|time| time.into_std().into()).unwrap_or_default()
}

/// Returns once `folder`, which holds about `entries`, is on disk with all that is in it.
pub fn sync_tree(folder: &Dir, entries: u64) -> io::Result<()> {
    if entries > FEW_ENTRIES && sync_file_system(folder)? {
        return Ok(());
    }
    sync_each(folder, TreePath::MAX_DEPTH)
}

fn sync_each(folder: &Dir, depth: usize) -> io::Result<()> {
    for entry in folder.entries()? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let synced = if kind.is_file() {
            sync_file(folder, &name)
        } else if kind.is_dir() && depth > 0 {
            folder.open_dir_nofollow(name).and_then(|inner| sync_each(&inner, depth - 1))
        } else {
            Ok(())
        };
        // What cannot be read was not listed either.
        ignore_error(synced, io::ErrorKind::PermissionDenied)?;
    }
    sync_folder(folder)
}

/// Takes an error of this `kind` for success.
pub fn ignore_error(result: io::Result<()>, kind: io::ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}
