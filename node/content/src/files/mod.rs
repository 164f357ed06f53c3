//! The file store: what assistants upload, jobs make and web tasks fetch, named by its content.
//!
//! It is one namespace of the [content store](crate::objects). A file goes when it has not been used
//! for [`Bounds::retention`], or when the file store itself is full, unless it is leased. These files
//! cannot be made again, so no other cache ever displaces them. All calls but [`Files::lease`]
//! block.

mod base64;
mod draft;
mod error;
mod inputs;
mod metadata;
mod name;
mod outputs;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use api::files::FileInfo;
use jiff::Timestamp;
use os::durable;
use protocol::eviction::{Lease, Usage};
use protocol::ids::{Blake3, FileId};
use protocol::units::Bytes;
use store::home::Home;

pub use self::base64::decode;
pub use self::draft::Draft;
pub use self::error::FileError;
pub use self::inputs::renaming_note;
use self::metadata::{Names, StoredFile};
pub use self::name::Name;
use crate::objects::{Namespace, Object};

/// Keeps a stored file from being evicted or deleted.
pub type FileLease = Lease<FileId>;

/// A cheap handle to the store.
#[derive(Clone)]
pub struct Files {
    objects: Namespace<StoredFile>,
    bounds: Bounds,
}

/// How much the store keeps, and for how long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// Of all files together.
    pub size: Bytes,
    /// The number of files.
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
        fs::create_dir_all(home.files().join("drafts"))?;
        Ok(Self { objects: Namespace::of_owner(home.files()), bounds })
    }

    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The size of all files together.
    pub fn size(&self) -> io::Result<Bytes> {
        Ok(self.objects.index()?.usage().size)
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
        let (mut adopted, mut leases) = (Vec::new(), Vec::new());
        for (path, hash, name) in files {
            let metadata = fs::symlink_metadata(&path).map_err(FileError::Source)?;
            if !metadata.is_file() {
                return Err(FileError::Source(io::Error::other("it is not a regular file")));
            }
            leases.push(self.lease(hash.into()));
            let link = |to: &Path| fs::hard_link(&path, to);
            adopted.push(self.insert(hash.into(), Bytes(metadata.len()), name, link)?);
        }
        durable::sync_folder(self.objects.folder())?;
        Ok(adopted)
    }

    /// What is known of a file. Asking is no use of it.
    pub fn info(&self, id: FileId) -> Result<FileInfo, FileError> {
        let index = self.objects.index()?;
        Ok(self.describe(id, index.get(id).ok_or(FileError::Unknown(id))?))
    }

    /// Whether a file was marked with [`Name::mine_if`]. If the store cannot be read, it may have been.
    pub fn is_mine(&self, id: FileId) -> bool {
        let Ok(index) = self.objects.index() else { return true };
        index.get(id).is_some_and(|file| file.metadata.latest.mine)
    }

    /// Every file, the most recently used first.
    pub fn list(&self) -> Result<Vec<FileInfo>, FileError> {
        let index = self.objects.index()?;
        let mut files = Vec::from_iter(index.iter());
        files.sort_by_key(|(_, file)| std::cmp::Reverse(file.last_used));
        Ok(files.into_iter().map(|(id, file)| self.describe(id, file)).collect())
    }

    /// Opens a file, which stays readable even if it is removed meanwhile.
    pub fn read(&self, id: FileId) -> Result<(FileInfo, File), FileError> {
        let mut index = self.objects.index()?;
        let file = index.touch(id).ok_or(FileError::Unknown(id))?;
        Ok((self.describe(id, file), File::open(self.objects.path(id))?))
    }

    /// Keeps the file `id` in the store until the lease is dropped, if it is there now or comes.
    pub fn lease(&self, id: FileId) -> FileLease {
        self.objects.lease(id)
    }

    /// Where a file lies, for a job to read it from there.
    pub fn lend(&self, id: FileId) -> Result<(PathBuf, FileLease), FileError> {
        let lease = self.lease(id);
        self.objects.index()?.touch(id).ok_or(FileError::Unknown(id))?;
        Ok((self.objects.path(id), lease))
    }

    /// Deletes a file, unless it is leased.
    pub fn remove(&self, id: FileId) -> Result<FileInfo, FileError> {
        let info = self.info(id)?;
        let mut index = self.objects.index()?;
        index.remove([id])?;
        if index.get(id).is_some() {
            return Err(FileError::InUse(id));
        }
        drop(index);
        durable::sync_folder(self.objects.folder())?;
        Ok(info)
    }

    /// Deletes the files whose retention has run out by `now`.
    pub fn expire(&self, now: SystemTime) -> Result<(), FileError> {
        self.objects.index()?.remove_if(|file| file.last_used + self.bounds.retention <= now)?;
        Ok(())
    }

    /// Gives a file a name. If it is new, makes room and has `place` put its content at a path.
    fn insert(
        &self,
        id: FileId,
        size: Bytes,
        name: Name,
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<FileInfo, FileError> {
        let limit = Usage { size: self.bounds.size, entries: self.bounds.count };
        let mut index = self.objects.index()?;
        if index.get(id).is_none() && !index.make_room(Usage::one(size), limit, None)? {
            let is_too_large = size > limit.size;
            return Err(if is_too_large {
                FileError::TooLarge(limit.size)
            } else {
                FileError::Full
            });
        }
        let names = Names::new(name, index.get(id).map(|file| &file.metadata));
        let names = serde_json::to_vec(&names).map_err(io::Error::from)?;
        Ok(self.describe(id, index.insert(id, &names, place)?))
    }

    fn describe(&self, id: FileId, file: &Object<StoredFile>) -> FileInfo {
        let expires = Timestamp::try_from(file.last_used + self.bounds.retention);
        let expires = expires.unwrap_or(Timestamp::MAX);
        FileInfo {
            file_id: id,
            name: file.metadata.latest.name.clone(),
            other_names: file.metadata.other_names.clone(),
            media_type: file.metadata.latest.media_type.clone(),
            size: file.usage.size.0,
            expires_at: expires.round(jiff::Unit::Second).unwrap_or(expires),
        }
    }
}
