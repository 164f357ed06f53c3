//! What this computer keeps on disk about one workspace's files. These calls block.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::{fs, mem};

use api::workspaces::Conflict;
use protocol::files::TreePath;
use protocol::workspace::merge::wire::Generation;
use protocol::workspace::merge::{MergeState, PathMap, View};

use crate::transfer::Error;
use crate::transfer::gate::Gate;
use crate::workspace::hashes::Hashes;
use crate::workspace::log::{Log, Tables};

const GENERATION: u16 = 1;
const BASES: u16 = 2;
const JOURNAL: u16 = 3;
const IGNORED: u16 = 4;
const RETIRED: u16 = 5;
const VIEW: u16 = 6;
const HASHES: u16 = 7;
const CONFLICTS: u16 = 8;

const WHAT: &str = "the sync's state in pitchin's home";

pub struct Saved {
    pub generation: Generation,
    pub merge: MergeState,
    /// The workspace's files, as it last listed them.
    pub view: View,
    pub hashes: Hashes,
    /// The conflicts that the person has not been told of, since their sync did not finish.
    pub conflicts: Vec<Conflict>,
    /// Where the merge's state or the view had changed when they were saved or loaded.
    changed: BTreeSet<TreePath>,
    /// The generation and the conflicts on disk.
    stored: (Generation, Vec<Conflict>),
    log: Log,
}

impl Saved {
    /// A damaged file counts as none. With no bases, every difference is a conflict.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        fs::create_dir_all(folder).map_err(|cause| Error::unwritable(WHAT, cause))?;
        let mut log = Log::new(&folder.join("sync"), true);
        let tables = log.read().map_err(|cause| Error::unreadable(WHAT, cause))?;
        let (stored, merge, view, hashes) = parse(&tables).unwrap_or_else(|| {
            log.discard();
            Parts::default()
        });
        let paths = merge.bases.keys().chain(merge.journal.keys()).chain(view.keys());
        let changed = paths.cloned().collect();
        let (generation, conflicts) = stored.clone();
        Ok(Self { generation, merge, view, hashes, conflicts, changed, stored, log })
    }

    /// Whether the file is as this left it.
    pub fn is_current(&self) -> bool {
        self.log.is_current()
    }

    /// The paths at which the merge's state or the view has changed since this was last called, and
    /// perhaps some more.
    pub fn take_changed(&mut self) -> BTreeSet<TreePath> {
        let MergeState { bases, journal, ignored, .. } = &self.merge;
        let unsaved = [bases.changed(), journal.changed(), ignored.changed(), self.view.changed()];
        let mut changed = mem::take(&mut self.changed);
        changed.extend(unsaved.into_iter().flatten().cloned());
        changed
    }

    /// Returns once it is on disk, but for the hashes, whose loss only costs time. After a failure
    /// it must be loaded again.
    pub fn save(&mut self, gate: &Gate) -> Result<(), Error> {
        let MergeState { bases, journal, ignored, retired, newly_retired } = &mut self.merge;
        let changed = [
            bases.take_changed(),
            journal.take_changed(),
            ignored.take_changed(),
            self.view.take_changed(),
        ];
        let (new_hashes, latest) =
            (self.hashes.0.take_changed(), (self.generation, self.conflicts.clone()));
        let must_sync = latest != self.stored || changed.iter().any(|paths| !paths.is_empty());
        if !must_sync && new_hashes.is_empty() {
            return Ok(());
        }
        let mut commit = self.log.begin();
        commit.rows(GENERATION, [self.generation]);
        commit.rows(CONFLICTS, &self.conflicts);
        let [in_bases, in_journal, in_ignored, in_view] = &changed;
        commit.map(BASES, in_bases, bases);
        commit.map(JOURNAL, in_journal, journal);
        commit.map(IGNORED, in_ignored, ignored);
        commit.map(VIEW, in_view, &self.view);
        commit.map(HASHES, &new_hashes, &self.hashes.0);
        let older = retired.len().saturating_sub(mem::take(newly_retired));
        let older = if commit.is_whole { 0 } else { older };
        commit.rows(RETIRED, retired.range(older..));
        self.log.write(commit, must_sync, gate).map_err(|cause| Error::unwritable(WHAT, cause))?;
        self.stored = latest;
        self.changed.extend(changed.into_iter().flatten());
        Ok(())
    }
}

type Parts = ((Generation, Vec<Conflict>), MergeState, View, Hashes);

fn parse(tables: &Tables) -> Option<Parts> {
    let mut retired = VecDeque::from(tables.rows::<u64>(RETIRED)?);
    retired.drain(..retired.len().saturating_sub(MergeState::MAX_RETIRED));
    let merge = MergeState {
        bases: PathMap::from(tables.map(BASES)?),
        journal: PathMap::from(tables.map(JOURNAL)?),
        ignored: PathMap::from(tables.map(IGNORED)?),
        retired,
        newly_retired: 0,
    };
    let stored = (tables.latest(GENERATION)?.pop()?, tables.latest(CONFLICTS)?);
    Some((stored, merge, View::from(tables.map(VIEW)?), Hashes(PathMap::from(tables.map(HASHES)?))))
}
