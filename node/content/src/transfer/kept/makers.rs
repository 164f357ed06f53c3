//! Which worker made a file that came back, and so probably keeps it.
//!
//! A file is recognised by its size and a few samples, whatever its name and times. That only guides
//! placement: what a worker has is decided by the hashes of all its bytes. These calls block.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use protocol::ids::{Blake3, ComputerId};
use protocol::units::Bytes;

use super::SourceCache;
use super::source_cache::NOTED_BYTES;
use crate::transfer::source::{Source, read_at};
use crate::transfer::{disk, index, manifest};

const TABLE: &str = "makers";
const SAMPLE_BYTES: usize = 4096;
/// The most files of one job that are sampled.
const MAX_FILES: usize = 4096;

impl SourceCache {
    /// Notes that `worker` made the outputs that the index in `state` lists, which are in `folder`.
    pub fn note_maker(&self, state: &Path, folder: &Path, worker: ComputerId) {
        let (Ok(table), Ok(entries), Ok(folder)) =
            (self.table(TABLE), index::entries(state), disk::open_folder(&disk::resolve(folder)))
        else {
            return;
        };
        let entries = entries.map_while(Result::ok).map(|(entry, _)| entry);
        for entry in entries.filter(|entry| entry.size() >= NOTED_BYTES).take(MAX_FILES) {
            let path = disk::native(entry.path.as_bytes());
            let Ok(file) = path.and_then(|path| disk::open_file(&folder, path)) else { continue };
            if let Some(key) = sample(entry.size(), |at, bytes| read_at(&file, at, bytes).ok()) {
                table.put(&key, Blake3(worker.0));
            }
        }
    }

    /// How much of what `manifest` lists each worker seems to have made.
    pub fn makers(&self, manifest: &Path) -> BTreeMap<ComputerId, Bytes> {
        let (mut makers, mut source) = (BTreeMap::new(), Source::default());
        let (Ok(table), Ok(items)) = (self.table(TABLE), manifest::read(manifest)) else {
            return makers;
        };
        let items = items.map_while(Result::ok).filter(|item| item.entry.size() >= NOTED_BYTES);
        for item in items.take(MAX_FILES).map(Rc::new) {
            let size = item.entry.size();
            let key = sample(size, |at, bytes| source.read(&item, at, bytes).ok());
            if let Some(worker) = key.and_then(|key| table.get(&key)) {
                let made = makers.entry(ComputerId(worker.0)).or_insert(Bytes::ZERO);
                *made = *made + Bytes(size);
            }
        }
        makers
    }
}

/// A file's `size`, with a hash of its start, its middle and its end.
fn sample(size: u64, mut read: impl FnMut(u64, &mut [u8]) -> Option<()>) -> Option<(u64, Blake3)> {
    let (mut hasher, mut bytes) = (blake3::Hasher::new(), [0; SAMPLE_BYTES]);
    let last = size.checked_sub(SAMPLE_BYTES as u64)?;
    for offset in [0, last / 2, last] {
        read(offset, &mut bytes)?;
        hasher.update(&bytes);
    }
    Some((size, hasher.finalize().into()))
}
