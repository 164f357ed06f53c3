//! What one namespace holds. Each change is made on disk and in memory together.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use protocol::eviction::{self, Candidate, Leases, Usage};
use protocol::units::Bytes;

use super::{Kind, Layout};

/// How stale the time of an object's last use may be on disk.
const SAVE_USE_EVERY: Duration = Duration::from_secs(1);

/// The objects of a [`Namespace`](super::Namespace).
pub struct Index<K: Kind> {
    layout: Layout,
    leases: Leases<K::Id>,
    objects: BTreeMap<K::Id, Object<K>>,
    usage: Usage,
    kind: K,
}

/// What is known of one object.
pub struct Object<K: Kind> {
    /// As its kind decoded it.
    pub metadata: K::Metadata,
    /// What it takes up.
    pub usage: Usage,
    /// When it was added or last needed.
    pub last_used: SystemTime,
    saved_use: SystemTime,
}

impl<K: Kind> Index<K> {
    /// Reads the folder, and deletes all that is not a whole object or its metadata.
    pub(super) fn load(layout: Layout, leases: Leases<K::Id>) -> io::Result<Self> {
        let (objects, usage, kind) = Default::default();
        let mut index = Self { layout, leases, objects, usage, kind };
        let mut leftovers = list(&index.layout.drafts())?;
        for path in list(&index.layout.folder)? {
            let id = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            let is_whole = match id {
                Some(id) => index.objects.contains_key(&id) || index.load_object(id)?,
                None => path == index.layout.drafts(),
            };
            if !is_whole {
                leftovers.push(path);
            }
        }
        for path in leftovers {
            delete(&path).ok();
        }
        Ok(index)
    }

    /// Returns whether `id` is on disk and undamaged. Any other failure must not pass for damage.
    fn load_object(&mut self, id: K::Id) -> io::Result<bool> {
        let Some(file) = if_exists(fs::metadata(self.layout.object(id)))? else { return Ok(false) };
        let path = self.layout.metadata(id);
        let metadata = if_exists(fs::read(&path))?.unwrap_or_default();
        // A clock that was set back must not make an object immortal.
        let last_used = fs::metadata(path).as_ref().unwrap_or(&file).modified()?;
        Ok(self.enter(id, &metadata, file.len(), last_used.min(SystemTime::now())).is_some())
    }

    fn enter(
        &mut self,
        id: K::Id,
        metadata: &[u8],
        length: u64,
        last_used: SystemTime,
    ) -> Option<&mut Object<K>> {
        let (metadata, usage) = self.kind.load(id, metadata, Bytes(length))?;
        self.usage = self.usage + usage;
        let object = Object { metadata, usage, last_used, saved_use: last_used };
        if let Some(replaced) = self.objects.insert(id, object) {
            self.usage = self.usage - replaced.usage;
            self.kind.unload(&[replaced.metadata]);
        }
        self.objects.get_mut(&id)
    }

    /// The kind's own index.
    pub fn kind(&self) -> &K {
        &self.kind
    }

    /// Of all objects together.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn iter(&self) -> impl Iterator<Item = (K::Id, &Object<K>)> {
        self.objects.iter().map(|(id, object)| (*id, object))
    }

    /// The object `id`. This does not count as a use.
    pub fn get(&self, id: K::Id) -> Option<&Object<K>> {
        self.objects.get(&id)
    }

    /// The object `id`, which counts as used now.
    pub fn touch(&mut self, id: K::Id) -> Option<&mut Object<K>> {
        let object = self.objects.get_mut(&id)?;
        object.last_used = SystemTime::now();
        if !object.saved_use.elapsed().is_ok_and(|age| age < SAVE_USE_EVERY) {
            object.saved_use = object.last_used;
            let path = self.layout.metadata(id);
            let file = File::options().write(true).create(true).truncate(false).open(path);
            // A full disk is no reason to refuse a reader.
            file.and_then(|file| file.set_modified(object.last_used)).ok();
        }
        Some(object)
    }

    /// Sets the metadata of `id`. If the object is new, `place` must move or link it, whole, to the
    /// path that it is given. Nothing is synced.
    pub fn insert(
        &mut self,
        id: K::Id,
        metadata: &[u8],
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<&mut Object<K>> {
        let (path, draft) = (self.layout.object(id), self.layout.drafts().join("metadata"));
        fs::create_dir_all(self.layout.drafts())?;
        fs::write(&draft, metadata)?;
        fs::rename(draft, self.layout.metadata(id))?;
        if !self.objects.contains_key(&id) {
            place(&path).inspect_err(|_| drop(self.delete_files(id)))?;
        }
        let entered = self.enter(id, metadata, fs::metadata(path)?.len(), SystemTime::now());
        entered.ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Every object, as eviction sees it.
    pub fn candidates(&self) -> impl Iterator<Item = Candidate<K::Id>> {
        self.iter().map(|(id, object)| Candidate {
            key: id,
            usage: object.usage,
            last_used: object.last_used,
            is_leased: self.leases.contains(id),
        })
    }

    /// Evicts enough to add `new` within `limit`, but nothing that was used since `spare_since`. If
    /// that is impossible, it evicts nothing and returns false.
    pub fn make_room(
        &mut self,
        new: Usage,
        limit: Usage,
        spare_since: Option<SystemTime>,
    ) -> io::Result<bool> {
        if (self.usage + new).is_within(limit) {
            return Ok(true);
        }
        let candidates = self.candidates().map(|it| {
            let is_spared = spare_since.is_some_and(|since| it.last_used >= since);
            Candidate { is_leased: it.is_leased || is_spared, ..it }
        });
        let selection = eviction::select(candidates, limit - new);
        if !selection.fits || !new.is_within(limit) {
            return Ok(false);
        }
        self.remove(selection.victims).map(|_| true)
    }

    /// Evicts down to `limit`, as far as leases allow.
    pub fn shrink_to(&mut self, limit: Usage) -> io::Result<()> {
        if !self.usage.is_within(limit) {
            self.remove(eviction::select(self.candidates(), limit).victims)?;
        }
        Ok(())
    }

    /// Deletes the objects that `pick` chooses, except leased ones. Returns their size.
    pub fn remove_if(&mut self, pick: impl Fn(&Object<K>) -> bool) -> io::Result<Bytes> {
        self.remove(Vec::from_iter(self.iter().filter(|(_, it)| pick(it)).map(|(id, _)| id)))
    }

    /// Deletes the objects `ids`, except leased ones. Returns their size.
    pub fn remove(&mut self, ids: impl IntoIterator<Item = K::Id>) -> io::Result<Bytes> {
        let (before, mut removed) = (self.usage, Vec::new());
        let deleted = ids.into_iter().try_for_each(|id| {
            if !self.leases.contains(id) {
                self.delete_files(id)?;
                if let Some(object) = self.objects.remove(&id) {
                    self.usage = self.usage - object.usage;
                    removed.push(object.metadata);
                }
            }
            Ok(())
        });
        if !removed.is_empty() {
            self.kind.unload(&removed);
        }
        deleted.map(|()| before.size - self.usage.size)
    }

    /// The metadata goes first, so that a half deleted folder is never taken for a whole one.
    fn delete_files(&self, id: K::Id) -> io::Result<()> {
        delete(&self.layout.metadata(id))?;
        delete(&self.layout.object(id))
    }
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if_exists(fs::read_dir(folder))?.into_iter().flatten().map(|it| Ok(it?.path())).collect()
}

fn delete(path: &Path) -> io::Result<()> {
    match if_exists(path.symlink_metadata())? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
