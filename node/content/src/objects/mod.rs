//! The content store: immutable objects, each named by a BLAKE3 hash of what it holds.
//!
//! Objects are grouped in [`Namespace`]s, which share no file and no index. An id is only ever
//! looked up in one namespace, so knowing a hash reveals nothing about any other.
//!
//! | In a namespace's folder | Holds |
//! |---|---|
//! | `ID` | An object: a file or a folder. It gets this name once it is whole, and never changes |
//! | `ID.EXTENSION` | Its metadata. The file's modification time is the object's last use |
//! | `drafts/` | What is still being written |
//!
//! The folder is the only record, and the [`Index`] is rebuilt from it at first use. A [`Lease`]
//! keeps an object from being evicted or deleted. These calls block, except those that say otherwise.

mod index;

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use os::{durable, random};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use protocol::eviction::{Lease, Leases, Usage};
use protocol::ids::{AccountId, FileId};
use protocol::units::Bytes;

pub use self::index::{Index, Object};

/// A kind of object. The value is any further index that the kind keeps of its objects.
pub trait Kind: Default {
    /// An object's hash.
    type Id: Copy + Ord + Display + FromStr;
    /// What stays in memory of an object's metadata.
    type Metadata;
    /// That of the metadata's file.
    const EXTENSION: &str;

    /// Decodes the `metadata` of an object that enters the index, and says what the object takes
    /// up. The metadata is empty if it was lost. `None` has the object deleted as damaged.
    fn load(
        &mut self,
        id: Self::Id,
        metadata: &[u8],
        length: Bytes,
    ) -> Option<(Self::Metadata, Usage)>;

    /// Is told of the objects that have left the index.
    fn unload(&mut self, _removed: &[Self::Metadata]) {}
}

/// A cheap handle to one owner's objects of one kind.
pub struct Namespace<K: Kind>(Arc<Shared<K>>);

struct Shared<K: Kind> {
    layout: Layout,
    /// Whether its folder is an account's, and those of other accounts are to be deleted.
    replaces_others: bool,
    leases: Leases<K::Id>,
    /// Read at first use, so that a full store does not slow the node's start.
    index: Mutex<Option<Index<K>>>,
}

impl<K: Kind> Clone for Namespace<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Kind> Namespace<K> {
    /// A namespace for what the computer's owner stores, whichever account it joins. Does not block.
    pub fn of_owner(folder: PathBuf) -> Self {
        Self::new(folder, false)
    }

    /// The namespace of `account` in `parent`. A computer belongs to one account at a time, so its
    /// first use deletes those of all other accounts there. Does not block.
    pub fn of_account(parent: &Path, account: AccountId) -> Self {
        Self::new(parent.join(account.to_string()), true)
    }

    fn new(folder: PathBuf, replaces_others: bool) -> Self {
        let layout = Layout { folder, extension: K::EXTENSION };
        let (leases, index) = Default::default();
        Self(Arc::new(Shared { layout, replaces_others, leases, index }))
    }

    /// Its folder, which is made when it is first needed.
    pub fn folder(&self) -> &Path {
        &self.0.layout.folder
    }

    /// Where the object `id` is, or would be. Nothing may write there.
    pub fn path(&self, id: K::Id) -> PathBuf {
        self.0.layout.object(id)
    }

    /// The metadata of `id`, as it is on disk.
    pub fn read_metadata(&self, id: K::Id) -> io::Result<Vec<u8>> {
        fs::read(self.0.layout.metadata(id))
    }

    /// Keeps the object `id` until the lease is dropped, also if it arrives later. Does not block.
    pub fn lease(&self, id: K::Id) -> Lease<K::Id> {
        self.0.leases.take(id)
    }

    /// An unused path at which to write a new object. The next start deletes what is left there.
    pub fn draft_path(&self) -> io::Result<PathBuf> {
        // Loading the index deletes the drafts, so it must come first.
        drop(self.index()?);
        fs::create_dir_all(self.0.layout.drafts())?;
        Ok(self.0.layout.drafts().join(FileId(random::bytes()).to_string()))
    }

    /// Returns once the name and the metadata of `id` are on disk.
    pub fn sync(&self, id: K::Id) -> io::Result<()> {
        File::options().write(true).open(self.0.layout.metadata(id))?.sync_all()?;
        durable::sync_folder(self.folder())
    }

    /// Locks the index.
    pub fn index(&self) -> io::Result<MappedMutexGuard<'_, Index<K>>> {
        let mut slot = self.0.index.lock();
        let index = slot.take().map_or_else(|| self.load(), Ok)?;
        Ok(MutexGuard::map(slot, |slot| slot.insert(index)))
    }

    fn load(&self) -> io::Result<Index<K>> {
        if let Some(parent) = self.folder().parent().filter(|_| self.0.replaces_others) {
            let accounts = fs::read_dir(parent).into_iter().flatten().flatten();
            for other in accounts.map(|it| it.path()).filter(|path| path != self.folder()) {
                fs::remove_dir_all(other).ok();
            }
        }
        Index::load(self.0.layout.clone(), self.0.leases.clone())
    }
}

/// Where things are in a namespace's folder.
#[derive(Clone)]
struct Layout {
    folder: PathBuf,
    extension: &'static str,
}

impl Layout {
    fn object(&self, id: impl Display) -> PathBuf {
        self.folder.join(id.to_string())
    }

    fn metadata(&self, id: impl Display) -> PathBuf {
        self.folder.join(format!("{id}.{}", self.extension))
    }

    fn drafts(&self) -> PathBuf {
        self.folder.join("drafts")
    }
}
