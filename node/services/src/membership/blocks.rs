//! An append-only file of checksummed blocks of records. Each block is atomic. These calls block.
//!
//! A block is `length | checksum | frames`, with a big-endian `u32` length and the first eight
//! bytes of the frames' BLAKE3 hash.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use os::durable;
use protocol::accounting::Record;
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::ids::Blake3;

const CHECKSUM_BYTES: usize = 8;
const HEADER_BYTES: u64 = 4 + CHECKSUM_BYTES as u64;

/// The block that holds `records`.
pub fn encode<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<u8> {
    let frames: Vec<u8> = records.into_iter().flat_map(|it| it.to_frame().to_bytes()).collect();
    if frames.is_empty() {
        return frames;
    }
    let length = u32::try_from(frames.len()).unwrap_or(u32::MAX).to_be_bytes();
    [&length[..], &Blake3::of(&frames).0[..CHECKSUM_BYTES], &frames].concat()
}

/// The state in which a file was found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Where the last valid block ends.
    sound: u64,
    /// Whether an invalid block came before that.
    has_gap: bool,
}

/// Calls `visit` with the records of each valid block. A missing file has none.
pub fn read(path: &Path, mut visit: impl FnMut(Record)) -> io::Result<Survey> {
    let file = match File::open(path) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(Survey::default()),
        file => file?,
    };
    let (size, mut file) = (file.metadata()?.len(), BufReader::new(file));
    let (mut survey, mut at) = (Survey::default(), 0);
    while size - at >= HEADER_BYTES {
        let (mut length, mut checksum) = ([0; 4], [0; CHECKSUM_BYTES]);
        file.read_exact(&mut length).and_then(|()| file.read_exact(&mut checksum))?;
        let length = u32::from_be_bytes(length) as usize;
        let frames = take_frames(&mut file, length)?;
        let end = at + HEADER_BYTES + frames.len() as u64;
        if length > 0 && frames.len() == length && Blake3::of(&frames).0.starts_with(&checksum) {
            survey = Survey { sound: end, has_gap: survey.has_gap || survey.sound != at };
            records(&frames).for_each(&mut visit);
            at = end;
        } else if end == size && at == survey.sound {
            // Do not search a torn write for further blocks: a record may hold bytes that a peer
            // chose.
            break;
        } else {
            // The length may be what is damaged, so the next block can start anywhere.
            at += 1;
            file.seek_relative(-((end - at) as i64))?;
        }
    }
    Ok(survey)
}

/// Reads up to `length` bytes, stopping early where they no longer look like records.
fn take_frames(file: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let (mut file, mut frames) = (file.take(length as u64), Vec::new());
    loop {
        let start = frames.len();
        file.by_ref().take(Frame::HEADER_BYTES as u64).read_to_end(&mut frames)?;
        let header = frames[start..].try_into().ok();
        match header.map(|header| Frame::parse_header(header, MAX_BODY_BYTES)) {
            Some(Ok((0x0700..=0x07ff, body))) if body as u64 <= file.limit() => {
                file.by_ref().take(body as u64).read_to_end(&mut frames)?;
            }
            _ => return Ok(frames),
        }
    }
}

/// Where the file at `path` is copied if a part of it cannot be read.
pub fn damaged_copy(path: &Path) -> PathBuf {
    path.with_added_extension("damaged")
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record> {
    let frames = std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk()?;
        let (kind, length) = Frame::parse_header(*header, MAX_BODY_BYTES).ok()?;
        let (body, rest) = rest.split_at_checked(length)?;
        bytes = rest;
        Some(Frame { kind, body: body.into() })
    });
    frames.filter_map(|frame| Record::from_frame(&frame).ok()?)
}

/// A file of blocks, open for appending.
pub struct Blocks {
    file: File,
    size: u64,
}

impl Blocks {
    /// Reads the file, and removes torn or damaged blocks. The original is then kept as a copy.
    pub fn open(path: &Path, visit: impl FnMut(Record)) -> io::Result<Self> {
        let Survey { sound, has_gap } = read(path, visit)?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        if has_gap || file.metadata()?.len() > sound {
            tracing::warn!(file = ?path.file_name(), "a part cannot be read, and is kept in a .damaged copy; the rest is used");
            durable::write(&damaged_copy(path), &fs::read(path)?)?;
            if has_gap {
                let mut fixed = Vec::new();
                read(path, |record| fixed.extend(encode([&record])))?;
                return Self::replace(path, &fixed);
            }
            file.set_len(sound)?;
        }
        path.parent().map_or(Ok(()), durable::sync_folder)?;
        Ok(Self { file, size: sound })
    }

    /// Replaces the file at `path` with `blocks`.
    pub fn replace(path: &Path, blocks: &[u8]) -> io::Result<Self> {
        durable::write(path, blocks)?;
        Ok(Self { file: File::options().write(true).open(path)?, size: blocks.len() as u64 })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns once `blocks` are on disk. After a failure, the next call overwrites the partial
    /// write.
    pub fn append(&mut self, blocks: &[u8]) -> io::Result<()> {
        if !blocks.is_empty() {
            self.file.seek(SeekFrom::Start(self.size))?;
            let written = self.file.write_all(blocks).and_then(|()| self.file.sync_data());
            // Otherwise the next start would report half a block as damage.
            written.inspect_err(|_| drop(self.file.set_len(self.size)))?;
            self.size += blocks.len() as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(numbers: &[u8]) -> Vec<u8> {
        encode(
            &numbers.iter().map(|it| Record::Bill((Blake3([*it; 32]), true))).collect::<Vec<_>>(),
        )
    }

    fn reopened(path: &Path) -> (Blocks, Vec<u8>) {
        let mut numbers = Vec::new();
        let visit = |record| match record {
            Record::Bill((id, _)) => numbers.push(id.0[0]),
            other => panic!("{other:?}"),
        };
        (Blocks::open(path, visit).unwrap(), numbers)
    }

    #[test]
    fn a_write_that_is_torn_anywhere_is_lost_whole_and_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, last) = (folder.path().join("books"), block(&[2, 3]));
        for length in (0..last.len()).step_by(7) {
            fs::write(&path, [&block(&[1]), &last[..length]].concat()).unwrap();
            reopened(&path).0.append(&block(&[4])).unwrap();
            assert_eq!(reopened(&path).1, [1, 4]);
        }
    }

    #[test]
    fn a_damaged_block_is_passed_over_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (path, length) = (folder.path().join("books"), block(&[1]).len());
        for place in length..2 * length {
            let mut bytes = [1, 2, 3].map(|it| block(&[it])).concat();
            bytes[place] ^= 0x40;
            fs::write(&path, &bytes).unwrap();
            assert_eq!(reopened(&path).1, [1, 3], "byte {place}");
            assert_eq!(fs::read(damaged_copy(&path)).unwrap(), bytes);

            fs::remove_file(damaged_copy(&path)).unwrap();
            assert_eq!(reopened(&path).1, [1, 3]);
            assert!(!damaged_copy(&path).exists());
        }
    }
}
