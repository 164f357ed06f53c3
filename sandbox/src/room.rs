//! How much room a disk has left for a job.

use std::io;
use std::path::Path;

use protocol::units::Bytes;

/// What a persistent sandbox that is at its disk limit may still write, so that it can start and be
/// tidied.
pub(crate) const ROOM_TO_TIDY: Bytes = Bytes::mib(1);

/// What a free inode counts for. It is twice what ext4 has for each by default, so inodes decide
/// only where files are used up faster than bytes.
#[cfg(unix)]
const BYTES_PER_INODE: u64 = 32 << 10;

/// The free bytes on the disk that holds `folder`, or fewer if it is running out of inodes: empty
/// files can fill a disk too.
#[cfg(unix)]
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    // A file system that makes inodes as it needs them counts none.
    let inodes = if disk.f_files == 0 { u64::MAX } else { disk.f_favail };
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize).min(inodes.saturating_mul(BYTES_PER_INODE)))
}

/// The free bytes on the disk that holds `folder`.
#[cfg(windows)]
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    fs4::available_space(folder)
}
