//! Notices that the database has forgotten commits.
//!
//! sled takes a damaged part of its file for the end, and opens as it was before that, without a
//! word. So commits are counted inside it, and in a file beside it that may lag but never leads.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

/// Where the database keeps its count. No table starts with this byte.
pub const KEY: &[u8] = b"#";

pub struct Witness {
    file: File,
    count: u64,
}

/// The file that is there from the discovery of a loss until a person deletes it.
pub fn mark_of_loss(folder: &Path) -> PathBuf {
    folder.join("damaged")
}

/// Copies the count and the mark, if there are any, to the folder of a copy of the database.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    for file in [count_file, mark_of_loss] {
        if file(from).exists() {
            fs::copy(file(from), file(to))?;
        }
    }
    Ok(())
}

fn count_file(folder: &Path) -> PathBuf {
    folder.join("commits")
}

impl Witness {
    /// `stored` is what the database in `folder` holds under [`KEY`].
    pub fn open(folder: &Path, stored: Option<&[u8]>) -> io::Result<Self> {
        let number = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
        let path = count_file(folder);
        let (count, seen) = (stored.map_or(0, number), fs::read(&path).map_or(0, |it| number(&it)));
        if seen > count {
            tracing::error!(lost = seen - count, "the store is damaged, and has lost commits");
            File::create(mark_of_loss(folder))?;
        }
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let mut witness = Self { file, count };
        witness.write()?;
        Ok(witness)
    }

    /// What the next commit is to hold under [`KEY`].
    pub fn next(&self) -> [u8; 8] {
        (self.count + 1).to_be_bytes()
    }

    /// Notes that this commit is on disk.
    pub fn committed(&mut self) {
        self.count += 1;
        // A count that lags only misses a loss.
        self.write().ok();
    }

    fn write(&mut self) -> io::Result<()> {
        self.file.rewind()?;
        self.file.write_all(&self.count.to_be_bytes())
    }
}
