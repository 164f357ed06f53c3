//! What the store holds, and what goes next.
//!
//! The contents are the truth. A note gives a file's names, and by its modification time the last
//! use; a file whose note was lost in a power cut is called by its id.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use api::files::FileInfo;
use jiff::Timestamp;
use protocol::ids::FileId;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::hold::Holds;
use super::{Bounds, FileError, Name};

/// How many earlier names of one file are remembered.
const MAX_OTHER_NAMES: usize = 7;

pub struct Index {
    folder: PathBuf,
    bounds: Bounds,
    holds: Holds,
    files: BTreeMap<FileId, Entry>,
    by_use: BTreeSet<(SystemTime, FileId)>,
    size: Bytes,
}

struct Entry {
    note: Note,
    size: Bytes,
    used: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Note {
    #[serde(flatten)]
    latest: Name,
    other_names: Vec<String>,
}

impl Index {
    pub fn load(folder: &Path, bounds: Bounds, holds: Holds) -> io::Result<Self> {
        let (files, by_use, size) = Default::default();
        let mut index = Self { folder: folder.into(), bounds, holds, files, by_use, size };
        for found in fs::read_dir(folder)? {
            let found = found?;
            let path = found.path();
            let stem = path.file_stem().and_then(|stem| stem.to_str());
            let Some(id) = stem.and_then(|stem| stem.parse().ok()) else { continue };
            if path == index.content(id) {
                let entry = index.recall(id, Bytes(found.metadata()?.len()));
                index.enter(id, entry);
            } else if !index.content(id).exists() {
                fs::remove_file(path)?;
            }
        }
        Ok(index)
    }

    pub fn content(&self, id: FileId) -> PathBuf {
        self.folder.join(id.to_string())
    }

    pub fn open_note(&self, id: FileId) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(self.note(id))
    }

    pub fn info(&self, id: FileId) -> Result<FileInfo, FileError> {
        let Entry { note, size, used } = self.files.get(&id).ok_or(FileError::Unknown(id))?;
        let expires = Timestamp::try_from(*used + self.bounds.retention).unwrap_or(Timestamp::MAX);
        Ok(FileInfo {
            file_id: id,
            name: note.latest.name.clone(),
            other_names: note.other_names.clone(),
            media_type: note.latest.media_type.clone(),
            size: size.0,
            expires_at: expires.round(jiff::Unit::Second).unwrap_or(expires),
        })
    }

    pub fn list(&self) -> Vec<FileInfo> {
        self.by_use.iter().rev().flat_map(|&(_, id)| self.info(id)).collect()
    }

    /// Gives a file a name. If it is new, makes room and has `place` put its content at a path.
    pub fn insert(
        &mut self,
        id: FileId,
        size: Bytes,
        latest: Name,
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<FileInfo, FileError> {
        let mut other_names = Vec::new();
        if let Some(Entry { note, .. }) = self.files.get(&id) {
            let earlier = [&note.latest.name].into_iter().chain(&note.other_names);
            let earlier = earlier.filter(|name| **name != latest.name);
            other_names.extend(earlier.take(MAX_OTHER_NAMES).cloned());
        } else {
            self.make_room(size)?;
        }
        let (note, draft) = (Note { latest, other_names }, self.folder.join("note.new"));
        fs::write(&draft, serde_json::to_vec(&note).map_err(io::Error::from)?)?;
        fs::rename(draft, self.note(id))?;
        if self.take(id).is_none() {
            place(&self.content(id))?;
        }
        self.enter(id, Entry { note, size, used: SystemTime::now() });
        self.info(id)
    }

    /// Starts a file's retention afresh.
    pub fn touch(&mut self, id: FileId) -> Result<FileInfo, FileError> {
        let (entry, used) = (self.take(id).ok_or(FileError::Unknown(id))?, SystemTime::now());
        self.enter(id, Entry { used, ..entry });
        // A full disk is no reason to refuse a reader.
        self.open_note(id).and_then(|note| note.set_modified(used)).ok();
        self.info(id)
    }

    pub fn remove(&mut self, id: FileId) -> Result<FileInfo, FileError> {
        let info = self.info(id)?;
        if self.holds.covers(id) {
            return Err(FileError::Held(id));
        }
        self.delete(id)?;
        Ok(info)
    }

    pub fn expire(&mut self, now: SystemTime) -> Result<(), FileError> {
        let expired = self.unheld().take_while(|(used, _)| *used + self.bounds.retention <= now);
        Ok(expired.collect::<Vec<_>>().into_iter().try_for_each(|(_, id)| self.delete(id))?)
    }

    /// Evicts enough for one more file of `size`, or else nothing.
    fn make_room(&mut self, size: Bytes) -> Result<(), FileError> {
        if size > self.bounds.size {
            return Err(FileError::TooLarge(self.bounds.size));
        }
        let (mut total, mut evicted, mut next) = (self.size + size, Vec::new(), self.unheld());
        while total > self.bounds.size || self.files.len() - evicted.len() >= self.bounds.count {
            let (_, id) = next.next().ok_or(FileError::Full)?;
            total = total - self.files[&id].size;
            evicted.push(id);
        }
        drop(next);
        Ok(evicted.into_iter().try_for_each(|id| self.delete(id))?)
    }

    /// The least recently used first.
    fn unheld(&self) -> impl Iterator<Item = (SystemTime, FileId)> {
        self.by_use.iter().copied().filter(|&(_, id)| !self.holds.covers(id))
    }

    fn delete(&mut self, id: FileId) -> io::Result<()> {
        for path in [self.content(id), self.note(id)] {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => drop(self.take(id)),
            }
        }
        Ok(())
    }

    fn enter(&mut self, id: FileId, entry: Entry) {
        self.size = self.size + entry.size;
        self.by_use.insert((entry.used, id));
        self.files.insert(id, entry);
    }

    fn take(&mut self, id: FileId) -> Option<Entry> {
        let entry = self.files.remove(&id)?;
        self.by_use.remove(&(entry.used, id));
        self.size = self.size - entry.size;
        Some(entry)
    }

    fn recall(&self, id: FileId, size: Bytes) -> Entry {
        let modified = |path| fs::metadata(path).and_then(|found| found.modified()).ok();
        let used = modified(self.note(id)).or_else(|| modified(self.content(id)));
        let note = fs::read(self.note(id)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let lost = || Note { latest: Name::from_any(&id.to_string()), other_names: Vec::new() };
        Entry { note: note.unwrap_or_else(lost), size, used: used.unwrap_or_else(SystemTime::now) }
    }

    fn note(&self, id: FileId) -> PathBuf {
        self.content(id).with_extension("json")
    }
}
