//! The places whose data an assistant's job never takes off the person's own computers.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use os::direct;
use store::home::Home;

use super::{AllowError, Allowed, MAX_PATH_BYTES, Stored};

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
        self.marked().any(|marked| path.starts_with(marked))
    }

    /// Whether `path` leads into a marked place, or to a folder that has one inside.
    pub fn holds_mine(&self, path: &Path) -> bool {
        !self.mine.is_empty() && {
            let real = direct::resolve(path);
            self.is_mine(&real) || self.marked().any(|marked| marked.starts_with(&real))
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

    /// As [`Self::mark_mine`], in the home that this list was read from.
    pub(crate) fn mark(&self, path: &Path) -> Result<(), AllowError> {
        Self::mark_mine(&self.home, path)
    }

    fn marked(&self) -> impl Iterator<Item = &PathBuf> {
        self.mine.iter().chain(&self.histories)
    }
}

/// The resolved git folders of all work trees that hold one of `places`.
pub(super) fn git_folders_around(places: &[PathBuf]) -> Vec<PathBuf> {
    let tops: BTreeSet<_> = places.iter().flat_map(|place| place.ancestors()).collect();
    let mut folders = Vec::new();
    for top in tops.into_iter().filter(|top| top.join(".git").exists()) {
        let dot_git = top.join(".git");
        let own = match pointer(&dot_git).strip_prefix("gitdir: ") {
            Some(elsewhere) => top.join(elsewhere),
            None => dot_git,
        };
        let common = own.join(pointer(&own.join("commondir")));
        folders.extend([own, common].iter().flat_map(|folder| folder.canonicalize()));
    }
    folders
}

/// The text of a file in which git names another folder. It is empty if there is no such file.
fn pointer(file: &Path) -> String {
    let read = |file: File| io::read_to_string(file.take(MAX_PATH_BYTES as u64));
    // Opening a named pipe would block.
    let text = file.is_file().then(|| File::open(file).and_then(read).ok()).flatten();
    text.unwrap_or_default().trim_end().into()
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
