//! An attempt's two logs: one file each, in the same form on the worker and on the submitter.
//!
//! Each reader reads the files at its own pace, so a slow one never delays a job, and nothing piles
//! up in memory.

mod record;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use os::{blocking, durable};
use protocol::job::LogSizes;
use protocol::units::Bytes;

pub use self::record::Caps;
pub(super) use self::record::Quota;

/// The most that is read or sent at once.
pub(super) const PIECE_BYTES: usize = 128 << 10;
/// The most that standard error can hold: its head, its tail, and the line between them.
pub(super) const MAX_STDERR: Bytes = Bytes(LogSizes::HEAD.0 + LogSizes::TAIL.0 + 1024);
/// How much a log grows between two checks of the free space. A smaller log may use the reserve.
const CHECK_SPACE_EVERY: Bytes = Bytes::mib(4);
/// The file that marks the logs of an attempt whose result another computer may contradict.
const UNCONFIRMED: &str = "unconfirmed";

/// Which of the two logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// This log's field of `sizes`.
    pub fn of(self, sizes: &mut LogSizes) -> &mut Bytes {
        match self {
            Self::Stdout => &mut sizes.stdout,
            Self::Stderr => &mut sizes.stderr,
        }
    }
}

/// The logs in one folder. A missing log counts as empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logs(pub PathBuf);

impl Logs {
    fn path(&self, channel: Channel) -> PathBuf {
        self.0.join(match channel {
            Channel::Stdout => "stdout",
            Channel::Stderr => "stderr",
        })
    }

    /// The current size of each log.
    pub fn sizes(&self) -> LogSizes {
        let size = |channel| Bytes(fs::metadata(self.path(channel)).map_or(0, |file| file.len()));
        LogSizes { stdout: size(Channel::Stdout), stderr: size(Channel::Stderr) }
    }

    /// Up to `limit` bytes from `offset`. It blocks.
    pub fn read_at(&self, channel: Channel, offset: Bytes, limit: usize) -> io::Result<Vec<u8>> {
        let mut file = match File::open(self.path(channel)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened?,
        };
        file.seek(SeekFrom::Start(offset.0))?;
        let mut bytes = Vec::with_capacity(limit.min(PIECE_BYTES));
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The hash of the first `length` bytes, or of all if there are fewer. It blocks.
    pub fn hash(&self, channel: Channel, length: Bytes) -> io::Result<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        match File::open(self.path(channel)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => drop(hasher.update_reader(opened?.take(length.0))?),
        }
        Ok(hasher.finalize())
    }

    /// The next piece past `offset`, or `None` if there is none yet.
    pub async fn piece(&self, channel: Channel, offset: Bytes) -> io::Result<Option<Vec<u8>>> {
        if *channel.of(&mut self.sizes()) <= offset {
            return Ok(None);
        }
        let logs = self.clone();
        let piece = blocking::run(move || logs.read_at(channel, offset, PIECE_BYTES)).await?;
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    /// Writes at an offset, so that writing the same bytes again does no harm.
    pub(super) async fn write_at(
        &self,
        channel: Channel,
        offset: Bytes,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        let (folder, path) = (self.0.clone(), self.path(channel));
        blocking::run(move || {
            if offset == Bytes::ZERO {
                fs::create_dir_all(folder)?;
            }
            let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.seek(SeekFrom::Start(offset.0))?;
            file.write_all(&bytes)
        })
        .await
    }

    /// Whether a log may grow from `size` to `new_size` and leave `reserve` free on the disk.
    pub(super) fn has_room_to_grow(&self, size: Bytes, new_size: Bytes, reserve: Bytes) -> bool {
        // Some network file systems report no size at all.
        let is_short = |space: os::disk::Space| {
            space.total > Bytes::ZERO && space.available < reserve + CHECK_SPACE_EVERY
        };
        size.0 / CHECK_SPACE_EVERY.0 == new_size.0 / CHECK_SPACE_EVERY.0
            || !os::disk::free_space(&self.0).is_ok_and(is_short)
    }

    /// Makes the standard output of `other` a hard link to this one, which takes no further space.
    /// It blocks.
    pub(super) fn link_stdout_into(&self, other: &Self) -> io::Result<()> {
        fs::hard_link(self.path(Channel::Stdout), other.path(Channel::Stdout))
    }

    /// Deletes the standard output, and returns how much that was. It blocks.
    pub fn remove_stdout(&self) -> Bytes {
        let size = self.sizes().stdout;
        fs::remove_file(self.path(Channel::Stdout)).map_or(Bytes::ZERO, |()| size)
    }

    /// Marks these logs as not to be shown unless their result is chosen. It blocks.
    pub(super) fn mark_unconfirmed(&self) -> io::Result<()> {
        File::create(self.0.join(UNCONFIRMED)).map(drop)
    }

    /// Whether they must not be shown unless their result is chosen.
    pub fn is_unconfirmed(&self) -> bool {
        self.0.join(UNCONFIRMED).exists()
    }

    /// Durably copies these logs to `other`, in a new job's folder. It blocks.
    pub fn copy_to(&self, other: &Self) -> io::Result<()> {
        fs::create_dir_all(&other.0)?;
        for channel in Channel::BOTH.into_iter().filter(|channel| self.path(*channel).exists()) {
            // A log never changes once its job has ended, so the two jobs can share the file.
            let (from, to) = (self.path(channel), other.path(channel));
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
        other.sync(3)
    }

    /// Syncs the logs to disk, with `parents` folders above them. It blocks.
    pub(super) fn sync(&self, parents: usize) -> io::Result<()> {
        let paths = Channel::BOTH.map(|channel| self.path(channel));
        let present: Vec<&Path> =
            paths.iter().map(|p| p.as_path()).filter(|p| p.exists()).collect();
        for path in &present {
            File::options().write(true).open(path)?.sync_data()?;
        }
        let folders = self.0.ancestors().take(if present.is_empty() { 0 } else { parents });
        folders.into_iter().try_for_each(durable::sync_folder)
    }
}
