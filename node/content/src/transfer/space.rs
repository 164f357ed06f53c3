//! Checks the free space during a transfer.

use std::path::{Path, PathBuf};

use os::disk::{Space, free_space};
use protocol::units::Bytes;

use super::Error;

/// How much may be written between two checks of the free space.
const CHECK_EVERY: u64 = 16 << 20;

/// Keeps one transfer out of a disk's reserve, also when others fill the disk meanwhile.
pub struct SpaceGuard {
    folder: PathBuf,
    reserve: Bytes,
    /// What the transfer has yet to write.
    needed: Bytes,
    since_check: u64,
}

impl SpaceGuard {
    pub fn new(folder: &Path, reserve: Bytes) -> Self {
        Self { folder: folder.into(), reserve, needed: Bytes::ZERO, since_check: 0 }
    }

    /// Fails unless `needed` fits.
    pub fn claim(&mut self, needed: Bytes) -> Result<(), Error> {
        (self.needed, self.since_check) = (needed, 0);
        let Space { available, total } =
            free_space(&self.folder).map_err(|cause| Error::unwritable("the files", cause))?;
        // Some network file systems give no size at all.
        if needed <= available - self.reserve || total == Bytes::ZERO {
            return Ok(());
        }
        let kept = match self.reserve {
            Bytes::ZERO => String::new(),
            reserve => format!(", of which {reserve} is kept in reserve"),
        };
        Err(Error::Destination(format!(
            "not enough disk space: the files need {needed} and {available} is free{kept}"
        )))
    }

    /// Notes that `bytes` need not be written after all.
    pub fn spare(&mut self, bytes: u64) {
        self.needed = self.needed - Bytes(bytes);
    }

    /// Notes that `bytes` are about to be written, and now and then checks that the rest fits.
    pub fn spend(&mut self, bytes: u64) -> Result<(), Error> {
        if self.since_check >= CHECK_EVERY {
            self.claim(self.needed.max(Bytes(bytes)))?;
        }
        self.since_check += bytes;
        self.needed = self.needed - Bytes(bytes);
        Ok(())
    }
}
