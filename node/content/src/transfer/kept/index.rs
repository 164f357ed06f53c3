//! Which units a cache holds, and where each chunk lies in them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use protocol::files::wire::{Chunk, MAX_WINDOW_BYTES};
use protocol::ids::Blake3;
use protocol::messages;
use protocol::units::Bytes;

use crate::transfer::records;

/// Bound the index, which is in memory, to about 20 MiB.
const MAX_CHUNKS: usize = 500_000;
const MAX_UNITS: usize = 10_000;
const PAGE_CHUNKS: usize = 4096;
const LIST: &str = "chunks";
/// How stale the time of a unit's last use may be on disk.
const NOTE_USE_EVERY: Duration = Duration::from_secs(60);

messages! {
    encoding = fixed;
    /// A unit's list. Its time of modification is that of the unit's last use.
    pub enum Record {
        0x04b0 => Name(String),
        0x04b1 => Chunks(Vec<Chunk>),
    }
}

pub struct Unit {
    pub id: Blake3,
    pub name: String,
    pub size: Bytes,
    pub used: SystemTime,
    /// Whether this process has seen all of it to be right.
    pub checked: bool,
    chunks: usize,
    noted: SystemTime,
}

pub struct Index {
    folder: PathBuf,
    units: BTreeMap<u32, Unit>,
    numbers: HashMap<Blake3, u32>,
    /// From the start of a chunk's hash and a unit's number, to its offset there.
    places: BTreeMap<(u64, u32), u64>,
}

impl Index {
    /// Takes up each whole unit in `folder`, and deletes the rest.
    pub fn load(folder: &Path) -> Self {
        let (units, numbers, places) = Default::default();
        let mut index = Self { folder: folder.into(), units, numbers, places };
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
            let id = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            if !id.is_some_and(|id| index.numbers.contains_key(&id) || index.take_up(id).is_ok()) {
                fs::remove_file(path).ok();
            }
        }
        index
    }

    fn take_up(&mut self, id: Blake3) -> io::Result<()> {
        let (name, chunks) = read(&self.folder, id)?;
        self.folder.join(id.to_string()).metadata()?;
        let used = list_path(&self.folder, id).metadata()?.modified()?;
        // A clock that was set back must not make a unit immortal.
        self.insert(id, name, &chunks, used.min(SystemTime::now()));
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.units.values()
    }

    pub fn size(&self) -> Bytes {
        self.units().map(|unit| unit.size).sum()
    }

    /// The newest unit that seems to hold `chunk`, and the offset there.
    pub fn find(&self, chunk: Chunk) -> Option<(Blake3, u64)> {
        let key = key(chunk);
        let ((_, number), offset) = self.places.range((key, 0)..=(key, u32::MAX)).next_back()?;
        Some((self.units.get(number)?.id, *offset))
    }

    /// The unit `id`, which counts as used now.
    pub fn touch(&mut self, id: Blake3) -> Option<&mut Unit> {
        let unit = self.units.get_mut(self.numbers.get(&id)?)?;
        unit.used = SystemTime::now();
        if !unit.noted.elapsed().is_ok_and(|age| age < NOTE_USE_EVERY) {
            unit.noted = unit.used;
            let list = File::options().write(true).open(list_path(&self.folder, id));
            list.and_then(|list| list.set_modified(unit.used)).ok();
        }
        Some(unit)
    }

    /// Records a unit whose bytes are in place, and were hashed as they came.
    pub fn add(&mut self, id: Blake3, name: &str, chunks: &[Chunk]) -> io::Result<()> {
        let mut list = BufWriter::new(File::create(list_path(&self.folder, id))?);
        records::write(&mut list, &Record::Name(name.into()))?;
        for page in chunks.chunks(PAGE_CHUNKS) {
            records::write(&mut list, &Record::Chunks(page.into()))?;
        }
        list.flush()?;
        self.insert(id, name.into(), chunks, SystemTime::now()).checked = true;
        Ok(())
    }

    fn insert(&mut self, id: Blake3, name: String, all: &[Chunk], used: SystemTime) -> &mut Unit {
        let number = self.units.last_key_value().map_or(0, |(last, _)| last + 1);
        let mut size = Bytes::ZERO;
        for chunk in all {
            self.places.insert((key(*chunk), number), size.0);
            size.0 += u64::from(chunk.length);
        }
        self.numbers.insert(id, number);
        let unit = Unit { id, name, size, used, checked: false, chunks: all.len(), noted: used };
        self.units.entry(number).or_insert(unit)
    }

    /// Deletes the least recently used, of those unused `since` then, until a unit of this size and
    /// so many chunks fits `bound`. If it cannot, it deletes nothing and returns false.
    pub fn make_room(&mut self, new: (Bytes, usize), bound: Bytes, since: SystemTime) -> bool {
        let (mut size, mut units) = (self.size() + new.0, self.units.len());
        let mut chunks = self.units().map(|unit| unit.chunks).sum::<usize>() + new.1;
        let mut old = Vec::from_iter(self.units().filter(|unit| unit.used < since));
        old.sort_by_key(|unit| std::cmp::Reverse(unit.used));
        let mut doomed = Vec::new();
        while size > bound || chunks > MAX_CHUNKS || units >= MAX_UNITS {
            let Some(unit) = old.pop() else { return false };
            (size, chunks, units) = (size - unit.size, chunks - unit.chunks, units - 1);
            doomed.push(unit.id);
        }
        self.remove_if(|unit| doomed.contains(&unit.id));
        true
    }

    /// Deletes the units that `goes` picks, and gives their size.
    pub fn remove_if(&mut self, goes: impl Fn(&Unit) -> bool) -> Bytes {
        let mut freed = Bytes::ZERO;
        for (_, unit) in self.units.extract_if(.., |_, unit| goes(unit)) {
            fs::remove_file(list_path(&self.folder, unit.id)).ok();
            fs::remove_file(self.folder.join(unit.id.to_string())).ok();
            self.numbers.remove(&unit.id);
            freed = freed + unit.size;
        }
        if freed > Bytes::ZERO {
            self.places.retain(|(_, number), _| self.units.contains_key(number));
        }
        freed
    }
}

/// The name and the chunks of the unit `id`, if its list is whole.
pub fn read(folder: &Path, id: Blake3) -> io::Result<(String, Vec<Chunk>)> {
    let (mut name, mut chunks) = (String::new(), Vec::new());
    for record in records::read(File::open(list_path(folder, id))?) {
        match record? {
            Record::Name(stated) => name = stated,
            Record::Chunks(page) => chunks.extend(page),
        }
    }
    let fit = chunks.iter().all(|chunk| chunk.length as usize <= MAX_WINDOW_BYTES);
    if fit && Chunk::name_of(&chunks) == id {
        Ok((name, chunks))
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

fn list_path(folder: &Path, id: Blake3) -> PathBuf {
    folder.join(format!("{id}.{LIST}"))
}

fn key(chunk: Chunk) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = chunk.hash.0;
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_units_list_keeps_its_bytes() {
        let (scratch, chunks) = (tempfile::tempdir().unwrap(), [Chunk::of(b"abc")]);
        let id = Chunk::name_of(&chunks);
        Index::load(scratch.path()).add(id, "data", &chunks).unwrap();
        let list = fs::read(list_path(scratch.path(), id)).unwrap();
        insta::assert_snapshot!(format!("{id}\n{}", data_encoding::HEXLOWER.encode(&list)));
    }
}
