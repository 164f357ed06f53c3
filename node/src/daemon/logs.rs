//! An attempt's two logs: a file each, in the same form on the worker and on the submitter.
//!
//! Whoever wants them reads the files at their own pace, so a slow reader never holds up a job and
//! nothing piles up in memory.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use protocol::job::LogSizes;
use protocol::units::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{blocking, durable};

/// The most that is read or sent at once.
pub(super) const PIECE_BYTES: usize = 128 << 10;
/// The most that a log can hold: its head, its tail, and the line between them.
pub(super) const MAX_SIZE: Bytes = Bytes(LogSizes::HEAD.0 + LogSizes::TAIL.0 + 1024);

/// One of the two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Channel {
    /// Both.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Its half of `sizes`.
    pub fn of(self, sizes: &mut LogSizes) -> &mut Bytes {
        match self {
            Self::Stdout => &mut sizes.stdout,
            Self::Stderr => &mut sizes.stderr,
        }
    }
}

/// The logs in one folder. A log that is not there is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logs(pub PathBuf);

impl Logs {
    fn path(&self, channel: Channel) -> PathBuf {
        self.0.join(match channel {
            Channel::Stdout => "stdout",
            Channel::Stderr => "stderr",
        })
    }

    /// How much there is now.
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
        let mut bytes = Vec::new();
        file.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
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

    /// Returns once `other`, in a job's new folder, is a copy of these on disk. It blocks.
    pub fn copy_to(&self, other: &Self) -> io::Result<()> {
        fs::create_dir_all(&other.0)?;
        for channel in Channel::BOTH.into_iter().filter(|channel| self.path(*channel).exists()) {
            fs::copy(self.path(channel), other.path(channel))?;
        }
        other.sync(3)
    }

    /// Returns once they are on disk, with the names of `parents` folders above them. It blocks.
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

    /// Records all of `source`: its head as it comes, and its tail at the end. Calls `grown` after
    /// each write, and returns how much was dropped. It reads on whatever happens to the disk.
    pub(super) async fn record(
        &self,
        channel: Channel,
        mut source: impl AsyncRead + Unpin,
        caps: Caps,
        grown: impl Fn(),
    ) -> Bytes {
        let (mut head_room, mut written) = (caps.head, Bytes::ZERO);
        let (mut tail, mut past_head) = (VecDeque::<u8>::new(), Bytes::ZERO);
        let mut buffer = Vec::with_capacity(PIECE_BYTES);
        while source.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            let mut head = Bytes(buffer.len() as u64).min(head_room - written);
            if head > Bytes::ZERO {
                let bytes = buffer[..head.0 as usize].to_vec();
                if self.write_at(channel, written, bytes).await.is_err() {
                    (head_room, head) = (written, Bytes::ZERO);
                }
                written = written + head;
                grown();
            }
            let rest = &buffer[head.0 as usize..];
            past_head = past_head + Bytes(rest.len() as u64);
            tail.extend(rest);
            tail.drain(..tail.len().saturating_sub(caps.tail.0 as usize));
            buffer.clear();
        }
        if tail.is_empty() {
            return Bytes::ZERO;
        }
        let dropped = past_head - Bytes(tail.len() as u64);
        let mut ending = match dropped {
            Bytes::ZERO => Vec::new(),
            Bytes(count) => format!("\n[pitchin: {count} bytes were dropped here]\n").into_bytes(),
        };
        ending.extend(tail);
        self.write_at(channel, written, ending).await.map_or(past_head, |()| dropped)
    }
}

/// How much of each end of a log is kept.
#[derive(Debug, Clone, Copy)]
pub(super) struct Caps {
    pub head: Bytes,
    pub tail: Bytes,
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn recorded(text: &str) -> (String, u64) {
        let folder = tempfile::tempdir().unwrap();
        let (logs, caps) = (Logs(folder.path().into()), Caps { head: Bytes(4), tail: Bytes(3) });
        let dropped = logs.record(Channel::Stdout, text.as_bytes(), caps, || ()).await;
        let kept = logs.read_at(Channel::Stdout, Bytes::ZERO, 100).unwrap();
        (String::from_utf8(kept).unwrap(), dropped.0)
    }

    #[tokio::test]
    async fn a_log_that_fits_is_exact() {
        for text in ["", "abc", "abcdefg"] {
            assert_eq!(recorded(text).await, (text.into(), 0));
        }
    }

    #[tokio::test]
    async fn a_long_log_keeps_both_ends_and_counts_the_rest() {
        let expected = "abcd\n[pitchin: 5 bytes were dropped here]\nxyz";
        assert_eq!(recorded("abcd12345xyz").await, (expected.into(), 5));
    }
}
