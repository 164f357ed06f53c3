//! Writes a running job's standard output and standard error to its logs on the worker.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use protocol::job::Ending;
use protocol::units::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Channel, Logs, PIECE_BYTES};
use crate::daemon::RETRY;

/// How long a job is paused for a disk that something else has filled.
const AWAIT_SPACE: Duration = Duration::from_secs(60);

/// How much standard output a job may write.
#[derive(Debug, Clone, Copy)]
pub struct Quota {
    /// The most in all.
    pub limit: Bytes,
    /// The free space that it must leave on the disk.
    pub reserve: Bytes,
}

/// How much of each end of a log is kept.
#[derive(Debug, Clone, Copy)]
pub struct Caps {
    /// From its start.
    pub head: Bytes,
    /// From its end.
    pub tail: Bytes,
}

/// Standard output that could not be stored. The attempt cannot succeed.
#[derive(Debug, PartialEq, Eq)]
pub struct Overflow {
    /// How the attempt ends, whatever its command did.
    pub ending: Ending,
    /// How much was read but not stored.
    pub dropped: Bytes,
}

impl Logs {
    /// Stores every byte of `source`, and calls `grown` after each write. If a byte cannot be
    /// stored, it cancels `stop` and discards the rest.
    pub async fn record_stdout(
        &self,
        mut source: impl AsyncRead + Unpin,
        quota: Quota,
        stop: &CancellationToken,
        grown: impl Fn(),
    ) -> Option<Overflow> {
        let (mut size, mut buffer) = (Bytes::ZERO, Vec::with_capacity(PIECE_BYTES));
        while source.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            let length = Bytes(buffer.len() as u64);
            if let Err(ending) = self.append_stdout(size, &buffer, quota, stop).await {
                stop.cancel();
                let rest = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
                return Some(Overflow { ending, dropped: length + Bytes(rest.unwrap_or(0)) });
            }
            size = size + length;
            buffer.clear();
            grown();
        }
        None
    }

    async fn append_stdout(
        &self,
        offset: Bytes,
        bytes: &[u8],
        quota: Quota,
        stop: &CancellationToken,
    ) -> Result<(), Ending> {
        let end = offset + Bytes(bytes.len() as u64);
        if end > quota.limit || !self.has_room_to_grow(offset, end, quota.reserve) {
            return Err(Ending::DiskLimit);
        }
        let deadline = Instant::now() + AWAIT_SPACE;
        while let Err(error) = self.write_at(Channel::Stdout, offset, bytes.to_vec()).await {
            let is_full =
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            if !is_full || stop.is_cancelled() || Instant::now() > deadline {
                let why = format!("cannot store the job's standard output: {error}");
                return Err(Ending::Fault(why));
            }
            tokio::time::sleep(RETRY).await;
        }
        Ok(())
    }

    /// [`Self::record_ends`] for standard error.
    pub async fn record_stderr(
        &self,
        source: impl AsyncRead + Unpin,
        caps: Caps,
        grown: impl Fn(),
    ) -> Bytes {
        self.record_ends(Channel::Stderr, source, caps, grown).await
    }

    /// Stores the head of `source` as it comes, and its tail at the end. Calls `grown` after each
    /// write, and returns how much was dropped. It reads on whatever happens to the disk.
    pub async fn record_ends(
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

#[cfg(test)]
mod tests {
    use super::*;

    async fn recorded_stderr(text: &str) -> (String, u64) {
        let folder = tempfile::tempdir().unwrap();
        let (logs, caps) = (Logs(folder.path().into()), Caps { head: Bytes(4), tail: Bytes(3) });
        let dropped = logs.record_stderr(text.as_bytes(), caps, || ()).await;
        let kept = logs.read_at(Channel::Stderr, Bytes::ZERO, 100).unwrap();
        (String::from_utf8(kept).unwrap(), dropped.0)
    }

    #[tokio::test]
    async fn a_log_that_fits_is_exact() {
        for text in ["", "abc", "abcdefg"] {
            assert_eq!(recorded_stderr(text).await, (text.into(), 0));
        }
    }

    #[tokio::test]
    async fn long_stderr_keeps_both_ends_and_counts_the_rest() {
        let expected = "abcd\n[pitchin: 5 bytes were dropped here]\nxyz";
        assert_eq!(recorded_stderr("abcd12345xyz").await, (expected.into(), 5));
    }

    #[tokio::test]
    async fn stdout_that_cannot_be_stored_stops_the_job() {
        let folder = tempfile::tempdir().unwrap();
        let quota = Quota { limit: Bytes(4), reserve: Bytes::ZERO };
        let source = || b"abcd".chain(&b"ef"[..]).chain(&b"g"[..]);

        let (logs, stop) = (Logs(folder.path().into()), CancellationToken::new());
        let overflow = logs.record_stdout(source(), quota, &stop, || ()).await;
        assert_eq!(overflow, Some(Overflow { ending: Ending::DiskLimit, dropped: Bytes(3) }));
        assert_eq!(logs.read_at(Channel::Stdout, Bytes::ZERO, 100).unwrap(), b"abcd");
        assert!(stop.is_cancelled());

        let (inside_a_file, stop) = (Logs(folder.path().join("stdout")), CancellationToken::new());
        let overflow = inside_a_file.record_stdout(source(), quota, &stop, || ()).await.unwrap();
        assert!(matches!(overflow.ending, Ending::Fault(_)) && stop.is_cancelled());
    }
}
