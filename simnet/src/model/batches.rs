//! What a disk holds of batches.

use std::collections::BTreeMap;

use protocol::batch::{Record, Run};
use protocol::ids::Blake3;

use super::BatchId;

/// A write about one batch.
#[derive(Debug, Clone)]
pub enum Change {
    /// With its revision, which is 0 for a new batch.
    Record(u64, Record),
    Run(usize, Box<Run>),
    /// The key names the item at this position.
    Key(Blake3, usize),
}

#[derive(Debug, Default)]
pub struct Tables {
    pub records: BTreeMap<BatchId, Record>,
    pub runs: BTreeMap<BatchId, BTreeMap<usize, Run>>,
    pub keys: BTreeMap<Blake3, (BatchId, usize)>,
}

impl Tables {
    pub fn apply(&mut self, batch: BatchId, change: Change) {
        let runs = self.runs.entry(batch).or_default();
        match change {
            Change::Record(_, record) => drop(self.records.insert(batch, record)),
            Change::Run(position, run) => drop(runs.insert(position, *run)),
            Change::Key(key, position) => drop(self.keys.insert(key, (batch, position))),
        }
    }
}
