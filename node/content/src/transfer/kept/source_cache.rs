//! What a submitter remembers of the files that it has sent: their hashes, and that it sent them.
//!
//! A hash is remembered under the file's [`disk::Stamp`], whose time of change no program can set.
//! Each table is a file of a fixed size, in which a new entry replaces whatever has its slot. These
//! calls block.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use protocol::codec;
use protocol::files::wire::Chunk;
use protocol::ids::{Blake3, JobId};
use protocol::units::Bytes;
use serde::Serialize;

use crate::transfer::manifest::{self, Item};
use crate::transfer::source::{Source, check_unchanged, read_at};
use crate::transfer::{Error, disk};

/// Smaller files are not looked up for the hint, nor for their makers.
pub(super) const NOTED_BYTES: u64 = 64 << 10;

/// The folder of those tables. Making one touches no disk.
#[derive(Debug, Clone)]
pub struct SourceCache(pub PathBuf);

/// A large file that is being cut from its first byte to its last.
pub struct Hashing {
    names: Table,
    contents: Table,
    file: File,
    stamp: disk::Stamp,
    chunks: Vec<Chunk>,
    hasher: Box<blake3::Hasher>,
}

impl SourceCache {
    /// The name that `item` had when it was last cut, if it is sure to be unchanged.
    pub(in crate::transfer) fn lookup(&self, source: &mut Source, item: &Item) -> Option<Blake3> {
        let (_, stamp) = stamped(source, item)?;
        // Only cutting a file records its hash, so one that lacks it is cut again.
        self.table("contents").ok()?.get(&stamp)?;
        self.table("hashes").ok()?.get(&stamp)
    }

    /// The hash of the content of `item`, on the same terms.
    pub(in crate::transfer) fn hash_of(&self, source: &mut Source, item: &Item) -> Option<Blake3> {
        let (_, stamp) = stamped(source, item)?;
        self.table("contents").ok()?.get(&stamp)
    }

    /// Starts to follow `item`, if any later change to it is sure to change its stamp.
    pub(in crate::transfer) fn begin(&self, source: &mut Source, item: &Item) -> Option<Hashing> {
        let (file, stamp) = stamped(source, item)?;
        // A second write within one tick of the file system's clock would leave the same stamp.
        let tick = Duration::from_millis(if stamp.changed.nanoseconds == 0 { 2100 } else { 30 });
        let age = SystemTime::now().duration_since(stamp.changed.to_system_time()?).ok()?;
        std::thread::sleep(tick.saturating_sub(age));
        // A page that is mapped and dirty can be written again with no stamp at all.
        file.sync_data().ok()?;
        let (names, contents) = (self.table("hashes").ok()?, self.table("contents").ok()?);
        Some(Hashing { names, contents, file, stamp, chunks: Vec::new(), hasher: Box::default() })
    }

    /// Notes that `job` sends what `manifest` lists, and gives how much of it another job sent.
    pub fn sent_before(&self, manifest: &Path, job: JobId) -> Result<Bytes, Error> {
        let Ok(table) = self.table("sent") else { return Ok(Bytes::ZERO) };
        let (job, mut again) = (Blake3::of(&job.0), Bytes::ZERO);
        for item in manifest::read(manifest)? {
            let entry = item?.entry;
            match (entry.size() >= NOTED_BYTES).then(|| table.get(&entry)) {
                Some(Some(first)) if first != job => again = again + Bytes(entry.size()),
                Some(None) => table.put(&entry, job),
                _ => {}
            }
        }
        Ok(again)
    }

    pub(super) fn table(&self, name: &str) -> io::Result<Table> {
        fs::create_dir_all(&self.0)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).open(self.0.join(name)).map(Table)
    }
}

impl Hashing {
    pub fn add(&mut self, chunk: Chunk, bytes: &[u8]) {
        self.chunks.push(chunk);
        self.hasher.update(bytes);
    }

    /// Remembers the file's name and hash, unless it has changed meanwhile.
    pub fn finish(self) {
        if disk::stamp(&self.file).is_some_and(|now| now == self.stamp) {
            self.names.put(&self.stamp, Chunk::name_of(&self.chunks));
            self.contents.put(&self.stamp, self.hasher.finalize().into());
        }
    }
}

fn stamped(source: &mut Source, item: &Item) -> Option<(File, disk::Stamp)> {
    let file = item.entry.may_be_shared().then(|| source.open(item).ok())??;
    let stamp = disk::stamp(&file)?;
    check_unchanged(&file, item).ok().map(|()| (file, stamp))
}

/// 65,536 slots, each a value and a hash of that value with its key. So a slot that is torn, or is
/// another key's, reads as empty.
pub(super) struct Table(File);

type Slot = [[u8; 32]; 2];

impl Table {
    pub fn get(&self, key: &impl Serialize) -> Option<Blake3> {
        let (key, mut slot) = (Blake3::of(&codec::encode(key)), Slot::default());
        read_at(&self.0, offset(key), slot.as_flattened_mut()).ok()?;
        (slot == filled(key, Blake3(slot[0]))).then_some(Blake3(slot[0]))
    }

    /// A write that fails is an entry forgotten.
    pub fn put(&self, key: &impl Serialize, value: Blake3) {
        let (key, mut file) = (Blake3::of(&codec::encode(key)), &self.0);
        let found = file.seek(SeekFrom::Start(offset(key)));
        found.and_then(|_| file.write_all(filled(key, value).as_flattened())).ok();
    }
}

fn offset(key: Blake3) -> u64 {
    u64::from(u16::from_le_bytes([key.0[0], key.0[1]])) * size_of::<Slot>() as u64
}

fn filled(key: Blake3, value: Blake3) -> Slot {
    [value.0, blake3::keyed_hash(&key.0, &value.0).into()]
}
