//! A file on its way into the store.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use api::files::FileInfo;
use protocol::ids::Blake3;
use protocol::units::Bytes;

use super::{FileError, Files, Name};

/// How much may be written between two checks of the free space.
const CHECK_EVERY: u64 = 16 << 20;

/// Dropping it deletes what was written.
pub struct Draft {
    files: Files,
    path: PathBuf,
    file: File,
    hasher: blake3::Hasher,
    /// The size at which the free space is checked next.
    next_check: u64,
}

impl Draft {
    pub(super) fn create(files: Files) -> Result<Self, FileError> {
        let path = files.objects.draft_path()?;
        let file = File::create_new(&path)?;
        Ok(Self { files, path, file, hasher: blake3::Hasher::new(), next_check: 0 })
    }

    /// Fails unless `more` would fit, both in the store and on the disk.
    pub fn check_room(&self, more: Bytes) -> Result<(), FileError> {
        let super::Bounds { size, reserve, .. } = self.files.bounds();
        if Bytes(self.hasher.count()) + more > size {
            return Err(FileError::TooLarge(size));
        }
        match os::disk::free_space(&self.path)? {
            space if more > space.available - reserve && space.total != Bytes::ZERO => {
                Err(FileError::NoRoom { available: space.available, reserve })
            }
            _ => Ok(()),
        }
    }

    /// Adds `bytes` at the end.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        let size = self.hasher.count() + bytes.len() as u64;
        if size > self.next_check {
            self.check_room(Bytes(bytes.len() as u64))?;
            self.next_check = (size + CHECK_EVERY).min(self.files.bounds().size.0);
        }
        self.file.write_all(bytes)?;
        self.hasher.update(bytes);
        Ok(())
    }

    /// Puts it in the store, and returns once it is on disk.
    pub fn commit(self, name: Name) -> Result<FileInfo, FileError> {
        let (id, size) = (Blake3::from(self.hasher.finalize()).into(), Bytes(self.hasher.count()));
        self.file.sync_all()?;
        let _lease = self.files.lease(id);
        let info = self.files.insert(id, size, name, |to| fs::rename(&self.path, to))?;
        self.files.objects.sync(id)?;
        Ok(info)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
