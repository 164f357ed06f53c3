//! Free and used space on a disk.

use std::io;
use std::path::Path;

use protocol::units::Bytes;

/// The size of a file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// What an ordinary user may still write.
    pub available: Bytes,
    /// The size of the whole disk.
    pub total: Bytes,
}

/// The space where `path` is, or would be made. Blocks.
pub fn free_space(path: &Path) -> io::Result<Space> {
    let stats = fs4::statvfs(path.ancestors().find(|path| path.exists()).unwrap_or(path))?;
    Ok(Space { available: Bytes(stats.available_space()), total: Bytes(stats.total_space()) })
}

/// The size of the regular files under `folder`, as far as it can be read. Follows no link. Blocks.
pub fn size_of_tree(folder: &Path) -> Bytes {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_of_tree(&entry.path()),
        Ok(found) if found.is_file() => Bytes(found.len()),
        _ => Bytes::ZERO,
    };
    entries.map(size).sum()
}

/// Whether `error` will pass once somebody frees space.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
