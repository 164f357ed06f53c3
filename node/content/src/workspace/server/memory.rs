//! What a workspace remembers between syncs. Losing it costs time, and no data. These calls block.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use protocol::files::{Modified, STAGING_PREFIX, TreePath};
use protocol::workspace::merge::wire::Generation;
use protocol::workspace::merge::{Listing, Stamp};

use super::Site;
use super::named::Stamps;
use super::repositories::Repositories;
use crate::transfer::gate::Gate;
use crate::workspace::hashes::Hashes;
use crate::workspace::tables::{self, Tables};

const CLOCK: u16 = 1;
const IDENTITY: u16 = 2;
const GENERATION: u16 = 3;
const VIEW: u16 = 4;
const HASHES: u16 = 5;
const NAMED: u16 = 7;
const REPOSITORIES: u16 = 8;
const IN_NAMED: u16 = 9;

#[derive(Default)]
pub struct Memory {
    pub generation: Generation,
    pub view: Listing,
    pub hashes: Hashes,
    /// The named paths of the running commands, with their stamps when they were first named.
    pub named: BTreeMap<TreePath, Option<Stamp>>,
    /// What was then in those of them that are folders which the person does not have.
    pub in_named: Stamps,
    /// As the last sync left them.
    pub repositories: Repositories,
    /// The latest time that a sync has seen or given out.
    clock: Modified,
}

/// The boot, and the time at which the project folder was made.
type Identity = (String, Option<Modified>);

impl Memory {
    /// What was saved, or a new epoch if that may no longer describe the project folder.
    pub fn load(site: &Site) -> Self {
        let tables = fs::read(&site.memory_file).ok().and_then(|file| Tables::parse(&file));
        let clock = tables.as_ref().and_then(|tables| tables.row(CLOCK)).unwrap_or_default();
        let saved = tables.and_then(|tables| {
            if tables.row::<Identity>(IDENTITY)? != identity(site) {
                return None;
            }
            Some(Self {
                generation: tables.row(GENERATION)?,
                view: tables.rows(VIEW)?,
                hashes: Hashes(tables.rows(HASHES)?),
                named: tables.rows(NAMED)?,
                in_named: tables.rows(IN_NAMED)?,
                repositories: Repositories(tables.rows(REPOSITORIES)?),
                clock,
            })
        });
        saved.unwrap_or_else(|| {
            let generation = Generation { epoch: os::random::bytes(), count: 0 };
            Self { generation, clock, ..Self::default() }
        })
    }

    /// It does not wait for the disk, since the file is not trusted after a reboot anyway.
    pub fn save(&mut self, site: &Site, gate: &Gate) -> io::Result<()> {
        self.tick();
        let mut file = Vec::new();
        tables::write(&mut file, CLOCK, [self.clock]);
        tables::write(&mut file, IDENTITY, [identity(site)]);
        tables::write(&mut file, GENERATION, [self.generation]);
        tables::write(&mut file, VIEW, &self.view);
        tables::write(&mut file, HASHES, &self.hashes.0);
        tables::write(&mut file, NAMED, &self.named);
        tables::write(&mut file, IN_NAMED, &self.in_named);
        tables::write(&mut file, REPOSITORIES, &self.repositories.0);
        let draft = site.memory_file.with_file_name(format!("{STAGING_PREFIX}memory"));
        gate.create(|| fs::write(&draft, file).and_then(|()| fs::rename(&draft, &site.memory_file)))
    }

    /// The present time, or a later one if the clock has been set back: it is later than every file
    /// that a command wrote before the last sync.
    pub fn tick(&mut self) -> SystemTime {
        let step = Duration::from_micros(1);
        let earliest = self.clock.to_system_time().and_then(|last| last.checked_add(step));
        let time = earliest.unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::now());
        self.clock = time.into();
        time
    }
}

fn identity(site: &Site) -> Identity {
    let made = fs::metadata(&site.root).and_then(|metadata| metadata.created());
    (site.boot.clone(), made.ok().map(Modified::from))
}
