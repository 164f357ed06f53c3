//! One computer, and the process that runs on it.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::advert::Advert;
use protocol::community::Signer;
use protocol::deal::Deal;
use protocol::ids::{AttemptId, CommunityId, ComputerId, JobId};
use protocol::job::{Ending, Limits};
use protocol::submitter::Submitter;
use protocol::worker::{Key, Worker};

use super::batches::{self, Batches};
use super::community::{Greeting, Member, Stream};
use super::handover::{self, Handovers};
use crate::model::clock::Clock;
use crate::model::disk::Disk;
use crate::model::mesh::Talk;
use crate::model::network::Connection;
use crate::model::{BatchId, NodeId};
use crate::scenario::StewardAct;

/// Something that reaches a running process.
#[derive(Debug)]
pub enum Input {
    Tick,
    /// The keyring has changed.
    Members,
    Opened(NodeId, Connection),
    Closed(NodeId, Connection),
    Frame(NodeId, Connection, Vec<u8>),
    /// Its own, which needs no signature.
    Advert(Box<Advert>),
    Greeting(NodeId, Greeting),
    Gossip(NodeId, Connection, CommunityId, Talk),
    Stream(NodeId, Box<Stream>),
    /// A dismissed peer has had time to read why.
    HangUp(NodeId),
    Steward(usize, StewardAct),
    Leave {
        community: usize,
    },
    Ban {
        account: usize,
        community: usize,
    },
    /// The oldest unsynced write has landed.
    Synced,
    Submit(JobId),
    Cancel(JobId),
    Handover(JobId, handover::Input),
    Batch(BatchId, batches::Input),
    /// A try at fetching the attempt's outputs from a worker.
    Collect(NodeId, AttemptId),
    /// What was set aside has reached the person's folder.
    Delivered(AttemptId),
    /// A try at fetching the attempt's inputs from its submitter.
    Fetch(Key),
    /// The attempt's command is over.
    Exit(Key, Ending),
    /// An attempt that is being erased has been killed.
    Killed(Key),
}

pub struct Node {
    pub id: ComputerId,
    pub signer: Signer,
    pub disk: Disk,
    /// How often it has crashed. What was meant for one process never reaches the next.
    pub incarnation: u32,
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
    pub handovers: Handovers,
    pub batches: Batches,
    pub member: Member,
    /// The connections that it believes to be open.
    pub connections: BTreeMap<NodeId, Connection>,
    /// The attempts whose results it is fetching, and whether each is to be set aside.
    pub collecting: BTreeMap<AttemptId, bool>,
    /// The true time at which it offered each attempt to a member.
    pub hired: BTreeMap<AttemptId, Duration>,
    /// The attempts that it has begun and not yet erased.
    pub folders: BTreeMap<Key, Folder>,
}

pub struct Folder {
    pub limits: Limits,
    pub deal: Option<Box<Deal>>,
    /// The true time at which its command started.
    pub started: Option<Duration>,
    /// Whether its command may yet start, or end by itself.
    pub live: bool,
}

impl Node {
    pub fn new(signer: Signer) -> Self {
        Self {
            id: signer.party().computer,
            signer,
            disk: Disk::default(),
            incarnation: 0,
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
