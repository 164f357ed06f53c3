//! Stores several large tables in one file, to which each change is appended. These calls block.
//!
//! The file is a series of commits. A commit is frames that each hold some rows of one table, and
//! then a frame with their hash. The first commit has all rows, and later ones the changed rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::path::{Path, PathBuf};

use protocol::codec::{self, Frame};
use protocol::files::{STAGING_PREFIX, TreePath};
use protocol::workspace::merge::Stamp;
use protocol::workspace::merge::wire::BATCH;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::hashes::stamp_at;
use crate::transfer::gate::Gate;
use crate::transfer::records;

/// The kind of the frame that ends a commit. No table has this number.
const SEAL: u16 = u16::MAX;
const SEAL_BYTES: usize = Frame::HEADER_BYTES + blake3::OUT_LEN;
/// The file is written anew once the later commits outweigh the first by this much.
const SLACK_BYTES: usize = 1 << 20;

pub struct Log {
    path: PathBuf,
    /// Whether it must survive a power cut.
    is_durable: bool,
    /// Of the file as it was last read or written.
    stamp: Option<Stamp>,
    /// How many more bytes may be appended. `None` if the next commit must replace the file.
    room: Option<usize>,
}

/// The rows that are written in one step. A table's row type never changes: a new type takes a new
/// number.
pub struct Commit {
    bytes: Vec<u8>,
    /// It replaces the file, and so must have all rows.
    pub is_whole: bool,
}

/// The commits of one file.
#[derive(Default)]
pub struct Tables(Vec<Vec<Frame>>);

impl Log {
    /// The log at `path`, whose next commit replaces what is there.
    pub fn new(path: &Path, is_durable: bool) -> Self {
        Self { path: path.into(), is_durable, stamp: stamp_at(path), room: None }
    }

    /// A last commit that was cut short is left out. A file with any other damage counts as empty.
    pub fn read(&mut self) -> io::Result<Tables> {
        let file = match fs::read(&self.path) {
            Err(none) if none.kind() == ErrorKind::NotFound => return Ok(Tables::default()),
            read => read?,
        };
        let (mut commits, mut frames) = (Vec::new(), Vec::new());
        let (mut at, mut sealed, mut first) = (0, 0, None);
        for frame in records::frames(file.as_slice()).map_while(Result::ok) {
            if frame.kind != SEAL {
                at += Frame::HEADER_BYTES + frame.body.len();
                frames.push(frame);
            } else if frame == seal(&file[sealed..at]) {
                at += SEAL_BYTES;
                sealed = at;
                first.get_or_insert(at);
                commits.push(mem::take(&mut frames));
            } else {
                break;
            }
        }
        if sealed == file.len() {
            self.room = first.and_then(|first| (2 * first + SLACK_BYTES).checked_sub(sealed));
        } else if ends_in_seal(&file) {
            commits.clear();
        }
        Ok(Tables(commits))
    }

    /// Makes the next commit replace the file, as when what was read is not used.
    pub fn discard(&mut self) {
        self.room = None;
    }

    /// Whether nothing else has changed or deleted the file.
    pub fn is_current(&self) -> bool {
        stamp_at(&self.path) == self.stamp
    }

    /// Whether the file may lack something that was meant to be in it.
    pub fn is_behind(&self) -> bool {
        self.room.is_none()
    }

    pub fn begin(&self) -> Commit {
        Commit { bytes: Vec::new(), is_whole: self.room.is_none_or(|room| room == 0) }
    }

    /// With `must_sync`, it returns once all commits are on disk.
    pub fn write(&mut self, commit: Commit, must_sync: bool, gate: &Gate) -> io::Result<()> {
        let Commit { mut bytes, is_whole } = commit;
        bytes.extend(seal(&bytes).to_bytes());
        let room = self.room.take().unwrap_or(0);
        gate.create(|| {
            let written =
                if is_whole { self.replace(&bytes) } else { self.append(&bytes, must_sync) };
            self.stamp = stamp_at(&self.path);
            written
        })?;
        let length = bytes.len();
        self.room = Some(if is_whole { length + SLACK_BYTES } else { room.saturating_sub(length) });
        Ok(())
    }

    fn append(&self, bytes: &[u8], must_sync: bool) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(bytes)?;
        if must_sync { file.sync_data() } else { Ok(()) }
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_durable {
            return os::durable::write(&self.path, bytes);
        }
        let draft = self.path.with_file_name(format!("{STAGING_PREFIX}log"));
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &self.path))
    }
}

impl Commit {
    pub fn rows<T: Serialize>(&mut self, table: u16, rows: impl IntoIterator<Item = T>) {
        let rows: Vec<T> = rows.into_iter().collect();
        for batch in rows.chunks(BATCH) {
            self.bytes.extend(Frame { kind: table, body: codec::encode(batch) }.to_bytes());
        }
    }

    /// Adds the rows that bring `table` up to date with `map`, in which `changed` have changed.
    pub fn map<V: Serialize>(
        &mut self,
        table: u16,
        changed: &BTreeSet<TreePath>,
        map: &BTreeMap<TreePath, V>,
    ) {
        let rows: Vec<_> = if self.is_whole {
            map.iter().map(|(path, value)| (path, Some(value))).collect()
        } else {
            changed.iter().map(|path| (path, map.get(path))).collect()
        };
        self.rows(table, rows);
    }
}

/// Each of these gives `None` if a row cannot be decoded.
impl Tables {
    /// The rows of `table` in all commits.
    pub fn rows<T: DeserializeOwned>(&self, table: u16) -> Option<Vec<T>> {
        decode(&self.0, table)
    }

    /// The rows of `table` in the last commit.
    pub fn latest<T: DeserializeOwned>(&self, table: u16) -> Option<Vec<T>> {
        decode(&self.0[self.0.len().saturating_sub(1)..], table)
    }

    /// The result of all that [`Commit::map`] has added.
    pub fn map<V: DeserializeOwned>(&self, table: u16) -> Option<BTreeMap<TreePath, V>> {
        let (first, later) = self.0.split_at(self.0.len().min(1));
        let rows = decode::<(TreePath, Option<V>)>(first, table)?.into_iter();
        let mut map: BTreeMap<_, _> = rows.filter_map(|(path, it)| Some((path, it?))).collect();
        for (path, value) in decode::<(TreePath, Option<V>)>(later, table)? {
            match value {
                Some(value) => map.insert(path, value),
                None => map.remove(&path),
            };
        }
        Some(map)
    }
}

fn decode<T: DeserializeOwned>(commits: &[Vec<Frame>], table: u16) -> Option<Vec<T>> {
    let mut rows = Vec::new();
    for frame in commits.iter().flatten().filter(|frame| frame.kind == table) {
        rows.append(&mut codec::decode::<Vec<T>>(&frame.body).ok()?);
    }
    Some(rows)
}

fn seal(commit: &[u8]) -> Frame {
    Frame { kind: SEAL, body: blake3::hash(commit).as_bytes().to_vec() }
}

fn ends_in_seal(file: &[u8]) -> bool {
    file.last_chunk::<SEAL_BYTES>().is_some_and(|last| last.starts_with(&seal(&[]).header()))
}

#[cfg(test)]
mod tests {
    use protocol::workspace::merge::PathMap;

    use super::*;

    fn set(log: &mut Log, map: &mut PathMap<String>, path: &str, value: Option<&str>) {
        map.set(&TreePath::new(path).unwrap(), value.map(String::from));
        let mut commit = log.begin();
        commit.map(1, &map.take_changed(), map);
        log.write(commit, false, &Gate::default()).unwrap();
    }

    fn values(file: &Path) -> Vec<String> {
        Log::new(file, false).read().unwrap().map::<String>(1).unwrap().into_values().collect()
    }

    #[test]
    fn an_unfinished_commit_is_dropped_and_other_damage_empties_the_log() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("log");
        let (mut log, mut map) = (Log::new(&file, false), PathMap::default());
        for (path, value) in [("a", Some("1")), ("b", Some("2")), ("a", None)] {
            set(&mut log, &mut map, path, value);
        }
        assert_eq!(values(&file), ["2"]);

        let mut bytes = fs::read(&file).unwrap();
        fs::write(&file, &bytes[..bytes.len() - 1]).unwrap();
        assert_eq!(values(&file), ["1", "2"]);
        assert!(!log.is_current());

        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(&file, bytes).unwrap();
        assert!(values(&file).is_empty());
    }

    #[test]
    fn the_file_does_not_grow_without_bound() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("log");
        let (mut log, mut map) = (Log::new(&file, false), PathMap::default());
        for letter in 'a'..='z' {
            set(&mut log, &mut map, "a", Some(&letter.to_string().repeat(SLACK_BYTES / 8)));
        }
        assert!(fs::read(&file).unwrap().len() < 2 * SLACK_BYTES);
        assert!(values(&file)[0].starts_with('z'));
    }
}
