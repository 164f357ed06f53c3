//! What files need that differs between operating systems. These calls block.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, OpenOptions};
use protocol::files::{Entry, Kind, Modified, TreePath};

pub use self::system::*;

/// Up to this many entries are synced one by one. For more, one sync of the whole file system is
/// quicker, though it waits for other programs' writes too.
const FEW_ENTRIES: u64 = 32;

/// Opens a folder whose path is trusted. Nothing opened through it can lie outside it.
pub fn open_folder(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, ambient_authority())
}

/// Opens a file to read. It follows no link there, and does not wait if it finds a pipe.
pub fn open_file(folder: &Dir, path: impl AsRef<Path>) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    Ok(folder.open_with(path, &options)?.into_std())
}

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
        forgive(synced, io::ErrorKind::PermissionDenied)?;
    }
    sync_folder(folder)
}

/// Takes an error of this `kind` for success.
pub fn forgive(result: io::Result<()>, kind: io::ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

/// Moves `name` from one folder to another, unless something has that name there.
pub fn move_new(from: &Dir, name: &OsStr, to: &Dir, new_name: &OsStr) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{RenameFlags, renameat_with};
        use rustix::io::Errno;
        match renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE) {
            // Network file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {}
            result => return Ok(result?),
        }
    }
    match to.symlink_metadata(new_name) {
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
        Err(_) => from.rename(name, to, new_name),
    }
}

/// Has the system start writing these bytes out, so that a later sync finds little to do.
pub fn start_writeback(file: &File, offset: u64, length: u64) {
    // Linux answers this advice by writing dirty pages, and keeps them cached while it does.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, offset, length.try_into().ok(), rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = (file, offset, length);
}

/// Syncs the whole file system of `folder`, if this system can.
fn sync_file_system(folder: &Dir) -> io::Result<bool> {
    let folder = folder.open(".");
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(folder?)?;
    #[cfg(not(target_os = "linux"))]
    drop(folder);
    Ok(cfg!(target_os = "linux"))
}

#[cfg(unix)]
mod system {
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::PermissionsExt;

    use cap_std::fs::{DirBuilder, DirBuilderExt, MetadataExt, OpenOptionsExt, Permissions};
    use rustix::fs::{Access, AtFlags};

    use super::*;

    /// A path from a listing, as this system spells it.
    pub fn native(path: &[u8]) -> io::Result<&Path> {
        Ok(Path::new(OsStr::from_bytes(path)))
    }

    /// A path of this system, as a listing spells it.
    pub fn portable(path: &OsStr) -> Vec<u8> {
        path.as_bytes().into()
    }

    /// Its Unix permissions.
    pub fn mode(metadata: &Metadata) -> u32 {
        metadata.mode()
    }

    /// How much of the disk it takes.
    pub fn allocated(metadata: &Metadata) -> u64 {
        metadata.blocks().saturating_mul(512)
    }

    /// Gives an open file exactly `mode`.
    pub fn set_file_mode(file: &File, mode: u32) -> io::Result<()> {
        file.set_permissions(PermissionsExt::from_mode(mode))
    }

    /// Gives `path` exactly `mode`.
    pub fn set_mode(folder: &Dir, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        folder.set_permissions(path, Permissions::from_std(PermissionsExt::from_mode(mode)))
    }

    /// Makes a folder with `mode` less the umask.
    pub fn create_folder(folder: &Dir, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        folder.create_dir_with(path, DirBuilder::new().mode(mode))
    }

    /// Fails unless this user may make names in `path`, a folder in `folder`.
    pub fn check_writable(folder: &Dir, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::accessat(
            folder,
            path,
            Access::WRITE_OK | Access::EXEC_OK,
            AtFlags::empty(),
        )?)
    }

    /// Returns once the names in `folder` are on disk.
    pub fn sync_folder(folder: &Dir) -> io::Result<()> {
        // Some network file systems cannot sync a folder, and have no need to.
        forgive(folder.open(".")?.sync_all(), io::ErrorKind::InvalidInput)
    }

    pub(super) fn sync_file(folder: &Dir, name: &OsStr) -> io::Result<()> {
        // On macOS `sync_all` empties the drive's cache too, which the folder's sync does once.
        Ok(rustix::fs::fsync(open_file(folder, name)?)?)
    }

    pub(super) fn create_with_mode(options: &mut OpenOptions, mode: u32) {
        options.mode(mode);
    }
}

#[cfg(not(unix))]
mod system {
    use super::*;

    /// A path from a listing, unless Windows would take it for another.
    pub fn native(path: &[u8]) -> io::Result<&Path> {
        let altered = |name: &str| name.ends_with(['.', ' ']) && !matches!(name, "." | "..");
        match str::from_utf8(path) {
            Ok(text) if !text.contains(['\\', ':']) && !text.split('/').any(altered) => {
                Ok(Path::new(text))
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidFilename, "Windows forbids this name")),
        }
    }

    /// A path of this system, as a listing spells it.
    pub fn portable(path: &OsStr) -> Vec<u8> {
        path.to_string_lossy().replace('\\', "/").into()
    }

    /// Windows has no execute bit, so any file may be a script.
    pub fn mode(_: &Metadata) -> u32 {
        0o755
    }

    /// How much of the disk it takes.
    pub fn allocated(metadata: &Metadata) -> u64 {
        metadata.len()
    }

    /// Windows has no modes.
    pub fn set_file_mode(_: &File, _: u32) -> io::Result<()> {
        Ok(())
    }

    /// Windows has no modes.
    pub fn set_mode(_: &Dir, _: impl AsRef<Path>, _: u32) -> io::Result<()> {
        Ok(())
    }

    /// Makes a folder.
    pub fn create_folder(folder: &Dir, path: impl AsRef<Path>, _: u32) -> io::Result<()> {
        folder.create_dir(path)
    }

    /// Windows tells only by the attempt, so this checks just that the folder opens.
    pub fn check_writable(folder: &Dir, path: &Path) -> io::Result<()> {
        folder.open_dir(path).map(drop)
    }

    /// Windows journals names by itself.
    pub fn sync_folder(_: &Dir) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn sync_file(folder: &Dir, name: &OsStr) -> io::Result<()> {
        folder.open_with(name, OpenOptions::new().write(true))?.sync_all()
    }

    pub(super) fn create_with_mode(_: &mut OpenOptions, _: u32) {}
}
