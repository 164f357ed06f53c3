//! What moving a tree of files needs: names as bytes, modes, renames and syncs. These calls block.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

use cap_std::fs::{
    Dir, DirBuilder, DirBuilderExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions,
};
use protocol::files::{Modified, Version};
use rustix::fs::{Access, AtFlags, RenameFlags};
use rustix::io::Errno;

/// A path from a listing, as this system spells it. Unix can spell every one.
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

/// Makes a link at `path` whose text is `target`.
pub fn create_link(folder: &Dir, path: &Path, target: &[u8]) -> io::Result<()> {
    folder.symlink(native(target)?, path)
}

/// Fails unless this user may make names in `path`, a folder in `folder`.
pub fn check_writable(folder: &Dir, path: &Path) -> io::Result<()> {
    Ok(rustix::fs::accessat(folder, path, Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty())?)
}

/// Returns once the names in `folder` are on disk.
pub fn sync_folder(folder: &Dir) -> io::Result<()> {
    // Some network file systems cannot sync a folder, and have no need to.
    match folder.open(".")?.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Hands the file `name` to the drive. It is safe once its folder has been synced.
pub fn sync_file(folder: &Dir, name: &OsStr) -> io::Result<()> {
    // On macOS `sync_all` empties the drive's cache too, which the folder's sync does once.
    Ok(rustix::fs::fsync(crate::direct::open_file(folder, name)?)?)
}

/// Has a file that `options` makes get `mode` less the umask.
pub fn create_with_mode(options: &mut OpenOptions, mode: u32) {
    options.mode(mode);
}

/// Moves `name` from one folder to another, unless something has that name there.
pub fn move_new(from: &Dir, name: &OsStr, to: &Dir, new_name: &OsStr) -> io::Result<()> {
    match rustix::fs::renameat_with(from, name, to, new_name, RenameFlags::NOREPLACE) {
        // Network file systems lack the flag.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => match to.symlink_metadata(new_name) {
            Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
            Err(_) => from.rename(name, to, new_name),
        },
        moved => Ok(moved?),
    }
}

/// Moves `name` from one folder to another, over the file or link that is there. A file that
/// replaces a file takes over its access rights first.
pub fn replace(from: &Dir, name: &OsStr, to: &Dir, new_name: &OsStr) -> io::Result<()> {
    let (new, old) = (from.symlink_metadata(name)?, to.symlink_metadata(new_name));
    if let Ok(old) = old
        && new.is_file()
        && old.is_file()
        && access(&new) != access(&old)
    {
        copy_access(&old, &crate::direct::open_file(from, name)?)?;
    }
    from.rename(name, to, new_name)
}

/// Gives `file` the permissions of `old`, and its owner and group as far as this user may. Another
/// group gets no more rights than everybody has.
pub fn copy_access(old: &Metadata, file: &File) -> io::Result<()> {
    let (mode, owner, group) = access(old);
    let has_group = fchown(file, None, Some(group)).is_ok();
    fchown(file, Some(owner), None).ok();
    let mode = if has_group { mode } else { mode & (0o707 | mode << 3) };
    // A file system that keeps no modes shows the same one for all, and refuses to change it.
    if access(&Metadata::from_file(file)?).0 == mode { Ok(()) } else { set_file_mode(file, mode) }
}

/// Its permissions, its owner and its group.
fn access(metadata: &Metadata) -> (u32, u32, u32) {
    (metadata.mode() & 0o777, metadata.uid(), metadata.gid())
}

/// Has the system start writing these bytes out, so that a later sync finds little to do.
pub fn start_writeback(file: &File, offset: u64, length: u64) {
    // Linux answers this advice by writing dirty pages, and keeps them cached while it does.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(file, offset, length.try_into().ok(), rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = (file, offset, length);
}

/// Syncs the whole file system of `folder`, and says whether this system can.
pub fn sync_file_system(folder: &Dir) -> io::Result<bool> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(folder.open(".")?)?;
    #[cfg(not(target_os = "linux"))]
    let _ = folder;
    Ok(cfg!(target_os = "linux"))
}

/// Whether it is a file that has another name too.
pub fn is_shared(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.nlink() > 1
}

/// The version of the file that has `metadata`.
pub fn version(metadata: &Metadata) -> Option<Version> {
    Some(Version { inode: metadata.ino(), changed: ctime(metadata) })
}

/// Whether the file system of `file` has a ctime. FAT, exFAT and many FUSE file systems only repeat
/// another time in its place.
pub fn has_ctime(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| {
        #[cfg(target_os = "linux")]
        let has_one = ![0x4d44, 0x2011_bab0, 0x6573_5546].contains(&(system.f_type as u32));
        #[cfg(not(target_os = "linux"))]
        let has_one = [&b"apfs\0"[..], b"nfs\0"].iter().any(|name| {
            name.iter().zip(system.f_fstypename).all(|(byte, found)| *byte == found as u8)
        });
        has_one
    })
}

fn ctime(metadata: &Metadata) -> Modified {
    Modified { seconds: metadata.ctime(), nanoseconds: metadata.ctime_nsec() as u32 }
}

/// Which file it is, and when it last changed in any way.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Stamp {
    /// Its device, its inode and its size.
    identity: [u64; 3],
    modified: (i64, i64),
    /// Set by the kernel at each write, also one that puts the time of modification back.
    pub changed: Modified,
}

/// The stamp of `file`, if its file system is known to change that with every write. FAT has no
/// such time, a network's may be stale, and tmpfs misses writes through a mapping.
pub fn stamp(file: &File) -> Option<Stamp> {
    let (system, it) = (rustix::fs::fstatfs(file).ok()?, Metadata::from_file(file).ok()?);
    // ext4, XFS, Btrfs, ZFS, F2FS and bcachefs.
    #[cfg(target_os = "linux")]
    let faithful = [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e]
        .contains(&(system.f_type as u32));
    #[cfg(not(target_os = "linux"))]
    let faithful = system.f_fstypename.starts_with(&b"apfs\0".map(|byte| byte as _));
    faithful.then(|| Stamp {
        identity: [it.dev(), it.ino(), it.len()],
        modified: (it.mtime(), it.mtime_nsec()),
        changed: ctime(&it),
    })
}
