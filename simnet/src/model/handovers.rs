//! What a disk holds of hand-overs, on their origin and on their holder.

use std::collections::{BTreeMap, BTreeSet};

use protocol::handover::{holder, origin};
use protocol::ids::JobId;

/// A write to the folder of one hand-over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The origin's first record, with the order that it will send.
    Created,
    OriginRecord(origin::Record),
    OrderDeleted,
    ResultCollected,
    HolderRecord(holder::Record),
    InputsFetched,
    /// Changes nothing, and lands after all earlier writes.
    Flush,
    ResultDeleted,
    FilesDeleted,
    Discarded,
}

#[derive(Debug, Default)]
pub struct Folders {
    pub handed: BTreeMap<JobId, origin::Record>,
    pub orders: BTreeSet<JobId>,
    pub collected: BTreeSet<JobId>,
    pub held: BTreeMap<JobId, holder::Record>,
    pub inputs: BTreeSet<JobId>,
    /// The jobs whose outputs, which come with their verdict, the holder has since deleted.
    pub deleted: BTreeSet<JobId>,
}

impl Folders {
    /// `has_result` says whether the outputs of `id` are on this disk now.
    pub fn apply(&mut self, id: JobId, change: Change, has_result: bool) {
        match change {
            Change::Created => {
                self.handed.insert(id, origin::Record::NEW);
                self.orders.insert(id);
            }
            Change::OriginRecord(record) => drop(self.handed.insert(id, record)),
            Change::OrderDeleted => drop(self.orders.remove(&id)),
            Change::ResultCollected => drop(self.collected.insert(id)),
            Change::HolderRecord(record) => drop(self.held.insert(id, record)),
            Change::InputsFetched => drop(self.inputs.insert(id)),
            Change::FilesDeleted => drop(self.inputs.remove(&id)),
            Change::Discarded => {
                self.inputs.remove(&id);
                self.held.remove(&id);
            }
            Change::Flush | Change::ResultDeleted => {}
        }
        if has_result && change.deletes_result() {
            self.deleted.insert(id);
        }
    }
}

impl Change {
    pub fn deletes_result(self) -> bool {
        matches!(self, Self::ResultDeleted | Self::FilesDeleted | Self::Discarded)
    }
}

impl super::disk::Stored {
    /// Whether this is the holder's disk, and has outputs of the job `id`.
    pub fn has_held_result(&self, id: JobId) -> bool {
        let verdict = self.jobs.get(&id).and_then(|job| job.verdict.as_ref());
        verdict.is_some_and(|it| it.outcome().is_some()) && !self.handovers.deleted.contains(&id)
    }
}
