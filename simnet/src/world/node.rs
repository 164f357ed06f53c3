//! One computer, and the process that runs on it.

use std::collections::{BTreeMap, BTreeSet};

use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::{Ending, Limits};
use protocol::signed::SecretKey;
use protocol::submitter::Submitter;
use protocol::worker::{Key, Worker};

use crate::model::NodeId;
use crate::model::clock::Clock;
use crate::model::disk::Disk;
use crate::model::network::Connection;

/// Something that reaches a running process.
#[derive(Debug)]
pub enum Input {
    Tick,
    /// The keyring has changed.
    Members,
    Opened(NodeId, Connection),
    Closed(NodeId, Connection),
    Frame(NodeId, Connection, Vec<u8>),
    /// The oldest unsynced write has landed.
    Synced,
    Submit(JobId),
    Cancel(JobId),
    /// A try at fetching the attempt's outputs from a worker.
    Collect(NodeId, AttemptId),
    /// A try at fetching the attempt's inputs from its submitter.
    Fetch(Key),
    /// The attempt's command is over.
    Exit(Key, Ending),
    /// An attempt that is being erased has been killed.
    Killed(Key),
}

pub struct Node {
    pub id: ComputerId,
    pub key: SecretKey,
    pub disk: Disk,
    /// How often it has crashed. What was meant for one process never reaches the next.
    pub life: u32,
    /// How many freezes hold it, and what has come meanwhile.
    pub freezes: u32,
    pub backlog: Vec<Input>,
    /// None while it is down.
    pub process: Option<Process>,
}

/// All that a crash takes away.
pub struct Process {
    pub clock: Clock,
    pub submitter: Submitter,
    pub worker: Worker,
    /// The connections that it believes to be open.
    pub connections: BTreeMap<NodeId, Connection>,
    pub collecting: BTreeSet<AttemptId>,
    /// The attempts that it has begun and not yet erased.
    pub folders: BTreeMap<Key, Folder>,
}

pub struct Folder {
    pub limits: Limits,
    /// Whether its command may yet start, or end by itself.
    pub live: bool,
}

impl Node {
    pub fn new(node: NodeId) -> Self {
        let key = SecretKey::from_seed(blake3::hash(&(node as u64).to_le_bytes()).as_bytes());
        Self {
            id: ComputerId(key.public()),
            key,
            disk: Disk::default(),
            life: 0,
            freezes: 0,
            backlog: Vec::new(),
            process: None,
        }
    }

    /// Its process, unless it is down or frozen.
    pub fn awake(&self) -> Option<&Process> {
        self.process.as_ref().filter(|_| self.freezes == 0)
    }
}
