//! A file that only grows, by blocks of records that are each whole or absent. These calls block.
//!
//! A block is `length | checksum | frames`, with a big-endian `u32` length and the first eight
//! bytes of the frames' BLAKE3 hash.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use protocol::books::Record;
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::ids::Blake3;

use crate::durable;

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

/// What a reading found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Where the last sound block ends.
    sound: u64,
    /// Whether an unsound block came before that.
    has_gap: bool,
}

/// Shows `visit` the records of each sound block. A file that is not there has none.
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
        let length = u32::from_be_bytes(length);
        if u64::from(length) > size - at - HEADER_BYTES {
            break;
        }
        let mut frames = vec![0; length as usize];
        file.read_exact(&mut frames)?;
        let start = at;
        at += HEADER_BYTES + u64::from(length);
        if Blake3::of(&frames).0.starts_with(&checksum) {
            survey = Survey { sound: at, has_gap: survey.has_gap || survey.sound != start };
            records(&frames).for_each(&mut visit);
        }
    }
    Ok(survey)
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

/// Such a file, open for appending.
pub struct Blocks {
    file: File,
    size: u64,
}

impl Blocks {
    /// Reads the file, and cuts off a write that was torn. Whatever cannot be read stays in a copy.
    pub fn open(path: &Path, visit: impl FnMut(Record)) -> io::Result<Self> {
        let Survey { sound, has_gap } = read(path, visit)?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let copy = path.with_added_extension("damaged");
        let is_torn = file.metadata()?.len() > sound;
        if is_torn || (has_gap && !copy.exists()) {
            tracing::warn!(file = ?path.file_name(), "a part cannot be read, and is kept in a .damaged copy; the rest is used");
            fs::copy(path, copy)?;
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

    /// Returns once `blocks` are on disk. If it fails, the next call writes over what it left.
    pub fn append(&mut self, blocks: &[u8]) -> io::Result<()> {
        if !blocks.is_empty() {
            self.file.seek(SeekFrom::Start(self.size))?;
            self.file.write_all(blocks).and_then(|()| self.file.sync_data())?;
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
        let (path, mut bytes) =
            (folder.path().join("books"), [1, 2, 3].map(|it| block(&[it])).concat());
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&path, &bytes).unwrap();
        assert_eq!(reopened(&path).1, [1, 3]);
        assert_eq!(fs::read(folder.path().join("books.damaged")).unwrap(), bytes);
    }
}
