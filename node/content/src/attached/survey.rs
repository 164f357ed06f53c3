//! What a cache folder holds, judged by names, sizes and times. These calls block.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use protocol::codec;
use protocol::files::Modified;
use protocol::ids::Blake3;
use protocol::units::Bytes;

/// The result of one walk over a cache.
#[derive(Default)]
pub struct Survey {
    /// The total size of its files.
    pub size: Bytes,
    /// Its files, folders and links.
    pub entries: u64,
    /// The latest modification time in it, and the path that has it.
    pub newest: Option<(SystemTime, PathBuf)>,
    /// The XOR of a hash of each entry, which does not depend on the order of the walk.
    digest: [u8; 32],
    has_unreadable_parts: bool,
}

impl Survey {
    /// Walks `folder`, and follows no link.
    pub fn of(folder: &Path) -> Self {
        let mut survey = Self::default();
        for entry in ignore::WalkBuilder::new(folder).standard_filters(false).build().skip(1) {
            let added = entry.ok().and_then(|entry| {
                survey.add(entry.path().strip_prefix(folder).ok()?, &entry.metadata().ok()?)
            });
            survey.has_unreadable_parts |= added.is_none();
        }
        survey
    }

    /// Whether nothing was written between `earlier` and this.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest && !self.has_unreadable_parts
    }

    fn add(&mut self, path: &Path, metadata: &fs::Metadata) -> Option<()> {
        let modified = metadata.modified().ok()?;
        let facts = (path.as_os_str(), metadata.len(), Modified::from(modified));
        for (sum, byte) in self.digest.iter_mut().zip(Blake3::of(&codec::encode(&facts)).0) {
            *sum ^= byte;
        }
        self.entries += 1;
        if metadata.is_file() {
            self.size = self.size + Bytes(metadata.len());
        }
        if self.newest.as_ref().is_none_or(|(newest, _)| modified > *newest) {
            self.newest = Some((modified, path.into()));
        }
        Some(())
    }
}
