//! The submitter's record of a job's outputs: each entry, its hash, and where they all went.
//!
//! The file's name says how far the delivery has come, and one rename takes it to the next step.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use api::record::Output;
use cap_std::fs::Dir;
use protocol::files::{Entry, Kind, TreePath};
use protocol::ids::Blake3;
use protocol::messages;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::gate::Gate;
use super::manifest::{Anchor, Item, Summary, Writer};
use super::sink::Hashes;
use super::{Error, disk, records};

/// Being written. It means nothing after a crash.
const DRAFT: &str = "outputs.draft";
/// The outputs are staged and on disk, and may be partly moved.
pub const STAGED: &str = "outputs.staged";
/// The outputs are in place and on disk.
pub const DELIVERED: &str = "outputs.index";

/// Where a result goes. It is decided once, before the first move.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The folder that was asked for.
    pub out: OsString,
    /// Of the listing; it names the staged tree.
    pub digest: Blake3,
    /// After a clash: the new folder in `out` that takes the whole result, and why.
    pub diversion: Option<(String, String)>,
    pub files: u64,
    pub size: Bytes,
}

messages! {
    encoding = fixed;
    pub enum Record {
        // With the hash of its whole content.
        0x0490 => File((Entry, Blake3)),
        // A folder or a link.
        0x0491 => Other(Entry),
        // Comes last.
        0x0492 => Plan(Plan),
    }
}

/// Up to `limit` of the files that a job delivered, after the first `offset`. Blocks.
///
/// `state` is the job's folder. A job that has delivered nothing has no files.
pub fn outputs(state: &Path, offset: usize, limit: usize) -> io::Result<Vec<Output>> {
    const FILE_KIND: u16 = 0x0490;
    let Some(file) = open(state, DELIVERED)? else { return Ok(Vec::new()) };
    let files =
        records::frames(file).filter(|frame| !matches!(frame, Ok(f) if f.kind != FILE_KIND));
    let mut outputs = Vec::new();
    for frame in files.skip(offset).take(limit) {
        if let Some(Record::File((entry, blake3))) = records::decode(&frame?)? {
            let (path, size) = (entry.path.to_text(), entry.size());
            outputs.push(Output { path, size, blake3, file_id: None });
        }
    }
    Ok(outputs)
}

/// The hash of the index of what a job delivered, which covers every output's hash. Blocks.
pub fn hash_index(state: &Path) -> io::Result<Blake3> {
    Ok(blake3::Hasher::new().update_reader(File::open(state.join(DELIVERED))?)?.finalize().into())
}

/// The delivered entries, with the hashes of files.
pub fn entries(
    state: &Path,
) -> io::Result<impl Iterator<Item = io::Result<(Entry, Option<Blake3>)>>> {
    let records = open(state, DELIVERED)?.into_iter().flat_map(records::read);
    Ok(records.filter_map(|record| match record {
        Ok(Record::File((entry, hash))) => Some(Ok((entry, Some(hash)))),
        Ok(Record::Other(entry)) => Some(Ok((entry, None))),
        Ok(Record::Plan(_)) => None,
        Err(error) => Some(Err(error)),
    }))
}

/// Writes the manifest of a copy, in `folder`, of the outputs that the index in `state` lists. A
/// transfer of it fails with [`Error::Source`] at a file that does not match the index. Blocks.
pub fn list_copy(state: &Path, folder: &Path, manifest: &Path) -> Result<Summary, Error> {
    let unindexed = |cause| Error::unreadable("the job's list of outputs", cause);
    let (folder, listed_as) = (disk::resolve(folder).into(), TreePath::ROOT);
    let anchor = Rc::new(Anchor { folder, path: OsString::new(), listed_as });
    let mut manifest = Writer::create(manifest)?;
    for indexed in entries(state).map_err(unindexed)? {
        let (entry, pin) = indexed.map_err(unindexed)?;
        manifest.add(Item { pin, ..Item::new(entry, Some(Rc::clone(&anchor))) })?;
    }
    manifest.finish()
}

/// The plan in the index called `name`, if there is such an index.
pub fn plan(state: &Path, name: &str) -> io::Result<Option<Plan>> {
    let Some(file) = open(state, name)? else { return Ok(None) };
    for record in records::read(file) {
        if let Record::Plan(plan) = record? {
            return Ok(Some(plan));
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// Gives the index its next name, and returns once that is on disk.
pub fn advance(state: &Path, from: &str, to: &str, gate: &Gate) -> io::Result<()> {
    gate.create(|| std::fs::rename(state.join(from), state.join(to)))?;
    os::durable::sync_folder(state)
}

fn open(state: &Path, name: &str) -> io::Result<Option<File>> {
    match File::open(state.join(name)) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}

/// An index that is being written.
pub struct Draft {
    state: PathBuf,
    file: BufWriter<File>,
    buffer: Vec<u8>,
    /// How many regular files it has.
    pub files: u64,
}

impl Draft {
    pub fn create(state: &Path, gate: &Gate) -> io::Result<Self> {
        let file = BufWriter::new(gate.create(|| File::create(state.join(DRAFT)))?);
        Ok(Self { state: state.into(), file, buffer: vec![0; 256 << 10], files: 0 })
    }

    /// Adds `entry`, hashing its content as it lies in `tree` unless that is `known`.
    pub fn add(&mut self, tree: &Dir, entry: Entry, known: &Hashes, gate: &Gate) -> io::Result<()> {
        let Kind::File(_) = entry.kind else {
            return records::write(&mut self.file, &Record::Other(entry));
        };
        let hash = known
            .get(entry.path.as_bytes())
            .map_or_else(|| self.hash(tree, &entry, gate), |it| Ok(*it))?;
        self.files += 1;
        records::write(&mut self.file, &Record::File((entry, hash)))
    }

    fn hash(&mut self, tree: &Dir, entry: &Entry, gate: &Gate) -> io::Result<Blake3> {
        let mut file = disk::open_file(tree, disk::native(entry.path.as_bytes())?)?;
        let mut hasher = blake3::Hasher::new();
        while let read @ 1.. = file.read(&mut self.buffer)? {
            gate.step()?;
            hasher.update(&self.buffer[..read]);
        }
        Ok(hasher.finalize().into())
    }

    /// Ends it with `plan`, and returns once it is on disk as [`STAGED`].
    pub fn commit(mut self, plan: &Plan, gate: &Gate) -> io::Result<()> {
        records::write(&mut self.file, &Record::Plan(plan.clone()))?;
        self.file.into_inner()?.sync_all()?;
        advance(&self.state, DRAFT, STAGED, gate)
    }
}
