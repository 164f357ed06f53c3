//! What the store needs of the operating system's file systems.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use protocol::units::Bytes;

/// Makes `folder`, for this user alone.
pub(super) fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    #[cfg(unix)]
    fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    Ok(())
}

/// Replaces `path` through a draft in `tmp`, and returns once that is on disk.
pub(super) fn write(tmp: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(tmp)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync_name(path)
}

/// Returns once the name of `path` is on disk.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}

/// Returns once all that is under `folder` is on disk: one flush instead of one for each file.
#[cfg(unix)]
pub(super) fn sync_tree(folder: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(folder)?)?;
    #[cfg(not(target_os = "linux"))]
    File::open(folder).map(|_| rustix::fs::sync())?;
    Ok(())
}

/// What may still be written to the disk that holds `folder`, where the system tells.
#[cfg(unix)]
pub(super) fn free(folder: &Path) -> Option<Bytes> {
    let status = rustix::fs::statvfs(folder).ok()?;
    Some(Bytes(status.f_bavail.saturating_mul(status.f_frsize)))
}

#[cfg(windows)]
pub(super) fn free(folder: &Path) -> Option<Bytes> {
    fs4::available_space(folder).ok().map(Bytes)
}

/// Removes a file or a whole folder, and follows no link. What must stay does not stop the node.
pub(super) fn discard(path: &Path) {
    if let Err(error) = crate::remove_folder(path) {
        tracing::warn!(
            "could not remove {} ({error}); if the node's range in /etc/subuid has changed, only \
             root can remove it",
            path.display()
        );
    }
}

/// A folder that is removed when this is dropped, whoever owns the files in it.
pub(super) struct Scratch(PathBuf);

impl Scratch {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        discard(&self.0);
    }
}

/// Notes that `path` was used now. It only orders evictions, so a failure is no matter.
pub(super) fn touch(path: &Path) {
    let _ = File::options().write(true).open(path).and_then(|f| f.set_modified(SystemTime::now()));
}

/// When `path` was last written or touched.
pub(super) fn last_use(path: &Path) -> SystemTime {
    path.metadata().and_then(|status| status.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}
