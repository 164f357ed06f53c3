//! A disk on which writes land whole and in order, after a delay.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use protocol::accounting::Record;
use protocol::advert::Profile;
use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::Outcome;
use protocol::submitter::Job;
use protocol::worker::Key;

use super::handovers::{Change, Folders};
use super::{BatchId, batches};

#[derive(Debug, Clone)]
pub enum Write {
    Job(Box<Job>),
    Profile(ComputerId, Box<Profile>),
    /// An outcome stands for the logs and outputs that came with it.
    Outputs(AttemptId, Box<Outcome>),
    Result(Key, Box<Outcome>),
    Erase(Key),
    Accounts(Vec<Record>),
    Handover(JobId, Change),
    Batch(BatchId, batches::Change),
}

/// What survives a crash.
#[derive(Debug, Default)]
pub struct Stored {
    pub jobs: BTreeMap<JobId, Job>,
    pub profiles: BTreeMap<ComputerId, Profile>,
    pub outputs: BTreeMap<AttemptId, Box<Outcome>>,
    pub results: BTreeMap<Key, Box<Outcome>>,
    pub gone: Vec<Key>,
    pub accounts: Vec<Record>,
    pub handovers: Folders,
    pub batches: batches::Tables,
}

#[derive(Debug, Default)]
pub struct Disk {
    pub stored: Stored,
    unsynced: VecDeque<Write>,
}

impl Disk {
    /// The longest that any disk takes.
    pub const SLOWEST: Duration = Duration::from_millis(800);

    pub fn write(&mut self, write: Write) {
        self.unsynced.push_back(write);
    }

    pub fn unsynced(&self) -> usize {
        self.unsynced.len()
    }

    pub fn next_to_land(&self) -> Option<&Write> {
        self.unsynced.front()
    }

    /// Makes the oldest unsynced write safe, and returns it.
    pub fn land(&mut self) -> Option<Write> {
        let write = self.unsynced.pop_front()?;
        let stored = &mut self.stored;
        match write.clone() {
            Write::Job(job) => drop(stored.jobs.insert(job.id, *job)),
            Write::Profile(id, profile) => drop(stored.profiles.insert(id, *profile)),
            Write::Outputs(attempt, outcome) => drop(stored.outputs.insert(attempt, outcome)),
            Write::Result(key, outcome) => drop(stored.results.insert(key, outcome)),
            Write::Accounts(records) => stored.accounts.extend(records),
            Write::Handover(id, change) => {
                let has_result = stored.has_held_result(id);
                stored.handovers.apply(id, change, has_result);
            }
            Write::Batch(batch, change) => stored.batches.apply(batch, change),
            Write::Erase(key) => {
                stored.results.remove(&key);
                stored.gone.push(key);
            }
        }
        Some(write)
    }

    pub fn lose_unsynced(&mut self) {
        self.unsynced.clear();
    }
}
