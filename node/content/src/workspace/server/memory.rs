//! What a workspace remembers between syncs. Losing it costs time, and no data. These calls block.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use protocol::files::{Modified, TreePath};
use protocol::ids::Blake3;
use protocol::workspace::merge::wire::Generation;
use protocol::workspace::merge::{PathMap, Stamp, View};

use super::Site;
use super::repositories::Indexes;
use crate::transfer::gate::Gate;
use crate::workspace::hashes::Hashes;
use crate::workspace::log::{Log, Tables};
use crate::workspace::scan::Index;

const CLOCK: u16 = 1;
const IDENTITY: u16 = 2;
const GENERATION: u16 = 3;
const VIEW: u16 = 4;
const HASHES: u16 = 5;
const NAMED: u16 = 7;
const REPOSITORIES: u16 = 8;
const IN_NAMED: u16 = 9;

pub struct Memory {
    pub stored: Stored,
    pub index: Index,
    pub git_indexes: Indexes,
    /// The paths that the last listing was asked to watch, or not to.
    pub last_asked: Vec<TreePath>,
    /// The changes to git's metadata that reports have told of since the last command started, each
    /// with the generation's count before its report. A report may be lost.
    pub reported: Vec<(u64, TreePath)>,
    /// Where the view has changed since the last scan, up to the last save.
    view_changes: BTreeSet<TreePath>,
    identity: Identity,
    log: Log,
}

/// The part that outlasts this process.
#[derive(Default)]
pub struct Stored {
    pub generation: Generation,
    pub view: View,
    pub hashes: Hashes,
    /// The named paths of the running commands, with their stamps when they were first named.
    pub named: PathMap<Option<Stamp>>,
    /// What was then in those of them that are folders which the person does not have.
    pub in_named: PathMap<Stamp>,
    /// Each `.git` as the last sync left it, with a hash of what is staged if that can be read.
    pub repositories: PathMap<Option<Blake3>>,
    /// The latest time that a sync has seen or given out.
    clock: Modified,
}

/// The boot, and the time at which the project folder was made.
type Identity = (String, Option<Modified>);

impl Memory {
    /// What was saved, or a new epoch if that may no longer describe the project folder.
    pub fn load(site: &Site) -> Self {
        let (mut log, identity) = (Log::new(&site.memory_file, false), identity(site));
        let tables = log.read().unwrap_or_default();
        let clock = tables.latest(CLOCK).and_then(|mut rows| rows.pop()).unwrap_or_default();
        let stored = Stored::parse(&tables, &identity).unwrap_or_else(|| {
            log.discard();
            let generation = Generation { epoch: os::random::bytes(), count: 0 };
            Stored { generation, ..Stored::default() }
        });
        Self {
            view_changes: stored.view.keys().cloned().collect(),
            stored: Stored { clock, ..stored },
            index: Index::default(),
            git_indexes: Indexes::default(),
            last_asked: Vec::new(),
            reported: Vec::new(),
            identity,
            log,
        }
    }

    /// Whether a command has neither replaced the project folder nor touched the memory file.
    pub fn is_current(&self, site: &Site) -> bool {
        self.identity == identity(site) && self.log.is_current()
    }

    /// The paths at which the view has changed since this was last called, and perhaps some more.
    pub fn take_view_changes(&mut self) -> BTreeSet<TreePath> {
        let mut changes = std::mem::take(&mut self.view_changes);
        changes.extend(self.stored.view.changed().iter().cloned());
        changes
    }

    /// Undoes [`Self::take_view_changes`], for a scan that has failed.
    pub fn return_view_changes(&mut self, changes: BTreeSet<TreePath>) {
        self.view_changes = changes;
    }

    /// It does not wait for the disk, since the file is not trusted after a reboot anyway. The
    /// generation advances only if the new one was written.
    pub fn save(&mut self, gate: &Gate) -> io::Result<()> {
        gate.step()?;
        self.tick();
        let Stored { generation, view, hashes, named, in_named, repositories, clock } =
            &mut self.stored;
        let changed = [
            view.take_changed(),
            hashes.0.take_changed(),
            named.take_changed(),
            in_named.take_changed(),
            repositories.take_changed(),
        ];
        if changed.iter().all(BTreeSet::is_empty) && !self.log.is_behind() {
            return Ok(());
        }
        let [in_view, in_hashes, of_named, of_in_named, in_repositories] = changed;
        let is_new = !in_view.is_empty() || !in_repositories.is_empty() || self.log.is_behind();
        let next = Generation { count: generation.count + u64::from(is_new), ..*generation };
        let mut commit = self.log.begin();
        commit.rows(CLOCK, [*clock]);
        commit.rows(IDENTITY, [&self.identity]);
        commit.rows(GENERATION, [next]);
        commit.map(VIEW, &in_view, view);
        commit.map(HASHES, &in_hashes, &hashes.0);
        commit.map(NAMED, &of_named, named);
        commit.map(IN_NAMED, &of_in_named, in_named);
        commit.map(REPOSITORIES, &in_repositories, repositories);
        self.view_changes.extend(in_view);
        self.log.write(commit, false, gate)?;
        *generation = next;
        Ok(())
    }

    /// The present time, or a later one if the clock has been set back: it is later than every file
    /// that a command wrote before the last sync.
    pub fn tick(&mut self) -> SystemTime {
        let (clock, step) = (&mut self.stored.clock, Duration::from_micros(1));
        let earliest = clock.to_system_time().and_then(|last| last.checked_add(step));
        let time = earliest.unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::now());
        *clock = time.into();
        time
    }
}

impl Stored {
    fn parse(tables: &Tables, identity: &Identity) -> Option<Self> {
        if tables.latest::<Identity>(IDENTITY)?.pop()? != *identity {
            return None;
        }
        Some(Self {
            generation: tables.latest(GENERATION)?.pop()?,
            view: View::from(tables.map(VIEW)?),
            hashes: Hashes(PathMap::from(tables.map(HASHES)?)),
            named: PathMap::from(tables.map(NAMED)?),
            in_named: PathMap::from(tables.map(IN_NAMED)?),
            repositories: PathMap::from(tables.map(REPOSITORIES)?),
            clock: Modified::default(),
        })
    }
}

fn identity(site: &Site) -> Identity {
    let made = fs::metadata(&site.root).and_then(|metadata| metadata.created());
    (site.boot.clone(), made.ok().map(Modified::from))
}
