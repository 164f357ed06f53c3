//! Which files unfinished work needs. Holds live in memory: their owners take them again at start.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use protocol::ids::FileId;

/// How many holds each file has.
#[derive(Debug, Clone, Default)]
pub struct Holds(Arc<Mutex<BTreeMap<FileId, usize>>>);

/// Keeps a file from being evicted or deleted.
#[derive(Debug)]
#[must_use]
pub struct Hold {
    id: FileId,
    holds: Holds,
}

impl Holds {
    pub fn take(&self, id: FileId) -> Hold {
        *self.0.lock().entry(id).or_default() += 1;
        Hold { id, holds: self.clone() }
    }

    pub fn covers(&self, id: FileId) -> bool {
        self.0.lock().contains_key(&id)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = self.holds.0.lock();
        if let Some(others @ 1..) = holds.remove(&self.id).map(|count| count - 1) {
            holds.insert(self.id, others);
        }
    }
}
