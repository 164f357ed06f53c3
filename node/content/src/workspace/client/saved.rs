//! What this computer keeps on disk about one workspace's files. These calls block.

use std::path::{Path, PathBuf};
use std::{fs, io};

use api::workspaces::Conflict;
use protocol::workspace::merge::wire::Generation;
use protocol::workspace::merge::{Listing, MergeState};

use crate::transfer::Error;
use crate::transfer::gate::Gate;
use crate::workspace::hashes::Hashes;
use crate::workspace::tables::{self, Tables};

const GENERATION: u16 = 1;
const BASES: u16 = 2;
const JOURNAL: u16 = 3;
const IGNORED: u16 = 4;
const RETIRED: u16 = 5;
const VIEW: u16 = 6;
const HASHES: u16 = 7;
const CONFLICTS: u16 = 8;

const WHAT: &str = "the sync's state in pitchin's home";

#[derive(Default)]
pub struct Saved {
    pub generation: Generation,
    pub merge: MergeState,
    /// The workspace's files, as it last listed them.
    pub view: Listing,
    pub hashes: Hashes,
    /// The conflicts that the person has not been told of, since their sync did not finish.
    pub conflicts: Vec<Conflict>,
    path: PathBuf,
    /// The file as it is on disk.
    stored: Vec<u8>,
}

impl Saved {
    /// A damaged file counts as none. With no bases, every difference is a conflict.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(|cause| Error::unwritable(WHAT, cause))?;
        let path = folder.join("sync");
        let stored = match fs::read(&path) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|cause| Error::unreadable(WHAT, cause))?,
        };
        let saved = Self::parse(&stored).unwrap_or_default();
        Ok(Self { path, stored, ..saved })
    }

    /// Returns once it is on disk.
    pub fn save(&mut self, gate: &Gate) -> Result<(), Error> {
        let mut file = Vec::with_capacity(self.stored.len());
        tables::write(&mut file, GENERATION, [self.generation]);
        tables::write(&mut file, BASES, &self.merge.bases);
        tables::write(&mut file, JOURNAL, &self.merge.journal);
        tables::write(&mut file, IGNORED, &self.merge.ignored);
        tables::write(&mut file, RETIRED, &self.merge.retired);
        tables::write(&mut file, VIEW, &self.view);
        tables::write(&mut file, HASHES, &self.hashes.0);
        tables::write(&mut file, CONFLICTS, &self.conflicts);
        if file != self.stored {
            gate.create(|| os::durable::write(&self.path, &file))
                .map_err(|cause| Error::unwritable(WHAT, cause))?;
            self.stored = file;
        }
        Ok(())
    }

    fn parse(file: &[u8]) -> Option<Self> {
        let tables = Tables::parse(file)?;
        Some(Self {
            generation: tables.row(GENERATION)?,
            merge: MergeState {
                bases: tables.rows(BASES)?,
                journal: tables.rows(JOURNAL)?,
                ignored: tables.rows(IGNORED)?,
                retired: tables.rows(RETIRED)?,
            },
            view: tables.rows(VIEW)?,
            hashes: Hashes(tables.rows(HASHES)?),
            conflicts: tables.rows(CONFLICTS)?,
            ..Self::default()
        })
    }
}
