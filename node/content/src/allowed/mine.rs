//! The places whose data an assistant's job never takes off the person's own computers.

use std::path::{Path, PathBuf};

use os::direct;
use store::home::Home;

use super::{AllowError, Allowed, Stored};

/// Past this many marks, only the person can add one.
const MAX_MARKS: usize = 1000;

impl Allowed {
    /// The marked places, in order of name: the folders of `allow --mine`, and the files and
    /// folders in which an assistant has saved data from those.
    pub fn mine(&self) -> &[PathBuf] {
        &self.mine
    }

    /// Whether all that is at the resolved `path` is marked.
    pub fn is_mine(&self, path: &Path) -> bool {
        self.mine.iter().any(|marked| path.starts_with(marked))
    }

    /// Whether `path` leads into a marked place, or to a folder that has one inside.
    pub fn holds_mine(&self, path: &Path) -> bool {
        !self.mine.is_empty() && {
            let real = direct::resolve(path);
            self.is_mine(&real) || self.mine.iter().any(|marked| marked.starts_with(&real))
        }
    }

    /// Marks the resolved `path`, which is about to receive such data. Returns once that is on disk.
    pub fn mark_mine(home: &Home, path: &Path) -> Result<(), AllowError> {
        if Self::load(home)?.is_mine(path) {
            return Ok(());
        }
        Self::edit(home, |list| {
            list.mark(path);
            if list.mine.len() > MAX_MARKS {
                return Err(AllowError::TooManyMarks(path.into()));
            }
            Ok(())
        })
    }
}

impl Stored {
    /// An allowed folder keeps a mark of its own, which must outlive that of a folder above it.
    pub(super) fn mark(&mut self, path: &Path) {
        self.mine.retain(|marked| !marked.starts_with(path) || self.folders.contains(marked));
        if let Err(at) = self.mine.binary_search_by(|marked| marked.as_path().cmp(path)) {
            self.mine.insert(at, path.into());
        }
    }
}
