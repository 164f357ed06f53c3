//! The file store: what assistants upload, jobs make and web tasks fetch, named by its content.
//!
//! A file is `ID` in the store's folder, with its names in `ID.json`. It gets that name only once
//! it is whole and on disk, and never changes. A file goes when it has not been used for
//! [`Bounds::retention`], or to make room, the least recently used first, unless something has a
//! [`Hold`] on it. All calls but [`Files::hold`] block.

mod base64;
mod draft;
mod error;
mod hold;
mod index;
mod name;
mod outputs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use api::files::FileInfo;
use api::jobs::Input;
use os::durable;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use protocol::ids::{Blake3, FileId};
use protocol::units::Bytes;
use store::home::Home;

pub use self::base64::decode;
pub use self::draft::Draft;
pub use self::error::FileError;
pub use self::hold::Hold;
use self::hold::Holds;
use self::index::Index;
pub use self::name::Name;

/// A cheap handle to the store.
#[derive(Clone)]
pub struct Files(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    bounds: Bounds,
    holds: Holds,
    /// Read at first use, so that a full store does not slow the node's start.
    index: Mutex<Option<Index>>,
}

/// How much the store keeps, and for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// Of all files together.
    pub size: Bytes,
    /// How many files.
    pub count: usize,
    /// How long a file stays after its last use.
    pub retention: Duration,
    /// How much of the disk must stay free.
    pub reserve: Bytes,
}

impl Bounds {
    /// For the disk that holds `home`: a quarter of it, and at most 100 GiB.
    pub fn of(home: &Home, reserve: Bytes) -> Self {
        let disk = os::disk::free_space(home.path()).map_or(0, |space| space.total.0);
        // Some network file systems give no size at all.
        let size = if disk == 0 { Bytes::gib(10) } else { Bytes(disk / 4).min(Bytes::gib(100)) };
        Self { size, count: 20_000, retention: Duration::from_hours(7 * 24), reserve }
    }
}

impl Files {
    /// Opens the store of a home whose lock this process holds.
    pub fn open(home: &Home, bounds: Bounds) -> io::Result<Self> {
        let (holds, index) = Default::default();
        let files = Self(Arc::new(Shared { folder: home.files(), bounds, holds, index }));
        fs::remove_dir_all(files.drafts()).ok();
        fs::create_dir_all(files.drafts())?;
        Ok(files)
    }

    /// Its bounds.
    pub fn bounds(&self) -> Bounds {
        self.0.bounds
    }

    /// Starts a file that is written piece by piece.
    pub fn draft(&self) -> Result<Draft, FileError> {
        Draft::create(self.clone())
    }

    /// Stores all of `content`, and returns once it is on disk.
    pub fn put(&self, mut content: impl Read, name: Name) -> Result<FileInfo, FileError> {
        let (mut draft, mut piece) = (self.draft()?, vec![0; 256 << 10]);
        loop {
            match content.read(&mut piece) {
                Ok(0) => return draft.commit(name),
                Ok(length) => draft.write(&piece[..length])?,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(FileError::Source(error)),
            }
        }
    }

    /// Stores files with no copy, by hard links. Each must be in the home, on disk, of the stated
    /// hash, and never written again. Those that were stored before an error stay.
    pub fn adopt(
        &self,
        files: impl IntoIterator<Item = (PathBuf, Blake3, Name)>,
    ) -> Result<Vec<FileInfo>, FileError> {
        // Without these, the last files could push out the first.
        let (mut adopted, mut holds) = (Vec::new(), Vec::new());
        for (path, hash, name) in files {
            let metadata = fs::symlink_metadata(&path).map_err(FileError::Source)?;
            if !metadata.is_file() {
                return Err(FileError::Source(io::Error::other("it is not a regular file")));
            }
            holds.push(self.hold(hash.into()));
            let link = |to: &Path| fs::hard_link(&path, to);
            adopted.push(self.index()?.insert(hash.into(), Bytes(metadata.len()), name, link)?);
        }
        durable::sync_folder(&self.0.folder)?;
        Ok(adopted)
    }

    /// What is known of a file. Asking is no use of it.
    pub fn info(&self, id: FileId) -> Result<FileInfo, FileError> {
        self.index()?.info(id)
    }

    /// Every file, the most recently used first.
    pub fn list(&self) -> Result<Vec<FileInfo>, FileError> {
        Ok(self.index()?.list())
    }

    /// Opens a file, which stays readable even if it is removed meanwhile.
    pub fn read(&self, id: FileId) -> Result<(FileInfo, File), FileError> {
        let mut index = self.index()?;
        Ok((index.touch(id)?, File::open(index.content(id))?))
    }

    /// Keeps the file `id` in the store until the hold is dropped, if it is there now or comes.
    pub fn hold(&self, id: FileId) -> Hold {
        self.0.holds.take(id)
    }

    /// Where a file lies, for a job to read it from there.
    pub fn lend(&self, id: FileId) -> Result<(PathBuf, Hold), FileError> {
        let (hold, mut index) = (self.hold(id), self.index()?);
        index.touch(id)?;
        Ok((index.content(id), hold))
    }

    /// The inputs that put these files into a job's `folder` by name.
    ///
    /// Equal files share an id, so each also goes in under those of its other names that are free.
    pub fn inputs(&self, ids: &[FileId], folder: &str) -> Result<Vec<Input>, FileError> {
        let files = ids.iter().map(|&id| self.info(id)).collect::<Result<Vec<_>, _>>()?;
        let mut named = BTreeMap::new();
        for file in &files {
            if named.insert(&file.name, file.file_id).is_some_and(|other| other != file.file_id) {
                return Err(FileError::SameName(file.name.clone()));
            }
        }
        for file in &files {
            for name in &file.other_names {
                named.entry(name).or_insert(file.file_id);
            }
        }
        let input = |(name, id)| Input::stored(id, Path::new(folder).join(name));
        Ok(named.into_iter().map(input).collect())
    }

    /// Deletes a file, unless it is held.
    pub fn remove(&self, id: FileId) -> Result<FileInfo, FileError> {
        let info = self.index()?.remove(id)?;
        durable::sync_folder(&self.0.folder)?;
        Ok(info)
    }

    /// Deletes the files whose retention has run out by `now`.
    pub fn expire(&self, now: SystemTime) -> Result<(), FileError> {
        self.index()?.expire(now)
    }

    fn drafts(&self) -> PathBuf {
        self.0.folder.join("drafts")
    }

    fn index(&self) -> io::Result<MappedMutexGuard<'_, Index>> {
        let Shared { folder, bounds, holds, index } = &*self.0;
        let mut slot = index.lock();
        let index = slot.take().map_or_else(|| Index::load(folder, *bounds, holds.clone()), Ok)?;
        Ok(MutexGuard::map(slot, |slot| slot.insert(index)))
    }
}
