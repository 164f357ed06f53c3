//! The state machine of one worker's workspaces: when each starts, stops and is deleted.
//!
//! A workspace serves its requests in order. Each request gets one answer, unless its caller
//! leaves first. Only [`Record`]s are saved, so after a restart every workspace is stopped, and
//! the temporary ones, which have no saved record, are gone.

mod holders;
mod lifecycle;
mod notices;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub use self::holders::{AWAIT_FIRST_HOLD, AWAIT_LOST_HOLDER};
use self::lifecycle::{Context, Task, Workspace};
pub use self::notices::explain;
pub use self::record::Record;
use super::Settings;
use super::wire::{Failure, Holder, Summary};
use crate::eviction::{Candidate, Usage};
use crate::hint::Notice;
use crate::ids::JobId;
use crate::job::JobSpec;
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::Bytes;
use crate::worker::Workload;

/// The most workspaces on one computer.
pub const MAX_WORKSPACES: usize = 200;
/// The most uses that one workspace has open or waiting.
pub const MAX_USES: usize = 2048;
/// How long a project's workspace is kept after its last use.
pub const KEEP_PROJECT: Duration = Duration::from_hours(14 * 24);

/// Names one request, and the use that it opens. The driver never gives one out twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Something that keeps a workspace from being idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It also reserves the workspace's cores.
    Command,
    /// A connection to a port, a file transfer, or a hold that names no holder.
    Stream,
    /// It also keeps a temporary workspace from being deleted.
    Hold(Holder),
}

/// A request about one workspace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ask {
    /// Keep the files that a job has prepared. If the workspace exists already, nothing changes.
    Adopt(Box<Record>),
    /// Open a use, which lasts until [`Event::Leave`] or the sandbox's end.
    Enter(Use),
    Stop,
    Remove,
    Configure(Box<Settings>),
}

/// What the person should know about a request that was carried out, or why it was not.
pub type Answer = Result<Vec<Notice>, Failure>;

/// Something that happened to a worker's workspaces.
#[derive(Debug, Clone)]
pub enum Event {
    Ask(JobId, Ticket, Ask),
    /// The use of an [`Ask::Enter`] is over, or its caller has stopped waiting for it.
    Leave(JobId, Ticket),
    /// The holder has ended its hold, and will not take it again.
    Release(JobId, Holder),
    /// The sandbox can be entered.
    Started(JobId),
    /// Nothing of the sandbox runs any more, or it could not start, for this reason.
    Ended(JobId, Notice),
    /// The sandbox that has ended is torn down, and its files are on disk.
    Cleared(JobId),
    /// The CPU time of a running sandbox since its start, if that can be measured. It is due
    /// every [`Host::sample_interval`].
    CpuTime(JobId, Option<Duration>),
    /// The size of the workspace's files.
    DiskUse(JobId, Bytes),
    /// [`Effect::Save`] is on disk, or has failed.
    Saved(JobId, Result<(), Notice>),
    /// [`Effect::Erase`] is done. If it failed, the workspace is as it was.
    Erased(JobId, Result<Vec<Notice>, Notice>),
    /// The disk budget needs the room of this one of [`Host::candidates`].
    Evict(JobId),
    /// One more caller waits for the commands to end, and wants no new ones accepted.
    DrainBegan,
    /// One of those callers has stopped waiting.
    DrainEnded,
    /// The node is about to stop.
    ShutDown,
    /// About a second has passed.
    Tick,
}

/// An action for the driver. Effects must be carried out in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Answer(Ticket, Answer),
    /// Run the sandbox: [`Event::Started`] if it comes that far, then [`Event::Ended`] and
    /// [`Event::Cleared`].
    Start(JobId, Box<Record>),
    /// Stop the sandbox, with SIGTERM and its grace period. It then ends as usual.
    Stop(JobId),
    /// Replace the record on disk: [`Event::Saved`].
    Save(JobId, Box<Record>),
    /// Delete the record, and then the files: [`Event::Erased`].
    Erase(JobId),
    /// Tell the worker that the workspace now reserves this much.
    Reserve(JobId, Resources),
}

/// The state machine of one worker's workspaces.
#[derive(Debug, Default)]
pub struct Host {
    workspaces: BTreeMap<JobId, Workspace>,
    drains: usize,
    is_shut: bool,
    effects: Vec<Effect>,
}

impl Host {
    /// Adds a workspace from the disk, as the node starts. `was_running` says that it never
    /// finished its last stop.
    pub fn restore(&mut self, id: JobId, record: Record, was_running: bool) {
        self.workspaces.extend(Workspace::restored(record, was_running).map(|it| (id, it)));
    }

    /// Handles one event, and returns the effects to carry out.
    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Effect> {
        match event {
            Event::Ask(id, ticket, ask) => self.ask(now, id, ticket, ask),
            Event::Leave(id, ticket) => self.change(now, id, |it, _| it.leave(now, ticket)),
            Event::Release(id, holder) => self.change(now, id, |it, _| it.release(holder)),
            Event::Started(id) => self.change(now, id, |it, _| it.started(now)),
            Event::Ended(id, cause) => self.change(now, id, |it, cx| it.ended(cx, cause)),
            Event::Cleared(id) => self.change(now, id, |it, _| it.cleared(now)),
            Event::CpuTime(id, time) => self.change(now, id, |it, cx| it.sampled(cx, time)),
            Event::DiskUse(id, size) => self.change(now, id, |it, _| it.measured(size)),
            Event::Saved(id, saved) => self.change(now, id, |it, cx| it.saved(cx, saved)),
            Event::Erased(id, erased) => self.erased(now, id, erased),
            Event::Evict(id) => self.change(now, id, Workspace::evict),
            Event::DrainBegan => self.drains += 1,
            Event::DrainEnded => self.drains = self.drains.saturating_sub(1),
            Event::ShutDown => {
                self.is_shut = true;
                self.change_all(now, Workspace::stop);
            }
            Event::Tick => self.change_all(now, Workspace::tick),
        }
        std::mem::take(&mut self.effects)
    }

    /// The job that made the workspace, with its current settings.
    pub fn spec(&self, id: JobId) -> Option<&JobSpec> {
        self.workspaces.get(&id).map(Workspace::spec)
    }

    /// The time until the next [`Event::CpuTime`] of a running workspace.
    pub fn sample_interval(&self, id: JobId) -> Duration {
        let idle = self.workspaces.get(&id).map_or(Duration::MAX, Workspace::idle_limit);
        (idle / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))
    }

    pub fn list(&self, now: Instant) -> Vec<Summary> {
        let listed = self.workspaces.iter().filter(|(_, it)| it.is_listed());
        listed.map(|(id, it)| it.summary(now, *id)).collect()
    }

    /// The projects' workspaces, as the disk budget sees them at the time of day `wall`.
    pub fn candidates(&self, now: Instant, wall: SystemTime) -> Vec<Candidate<JobId>> {
        let caches = self.workspaces.iter().filter(|(_, it)| it.is_listed() && it.is_cache());
        let candidate = |(id, it): (&JobId, &Workspace)| Candidate {
            key: *id,
            usage: Usage::one(it.disk()),
            last_used: wall.checked_sub(it.unused_for(now)).unwrap_or(SystemTime::UNIX_EPOCH),
            is_leased: !it.is_evictable(now),
        };
        caches.map(candidate).collect()
    }

    /// `jobs`, with each command that runs in a workspace counted as one more running job.
    pub fn workload(&self, mut jobs: Workload) -> Workload {
        for workspace in self.workspaces.values().filter(|it| it.commands() > 0) {
            jobs.running += workspace.commands();
            jobs.grace = jobs.grace.max(workspace.spec().grace.unwrap_or(JobSpec::DEFAULT_GRACE));
        }
        jobs
    }

    fn ask(&mut self, now: Instant, id: JobId, ticket: Ticket, ask: Ask) {
        let (task, exists) = match ask {
            Ask::Adopt(record) => (Task::Save, self.adopt(now, id, *record)),
            Ask::Enter(purpose) => (Task::Enter(purpose), self.find(id)),
            Ask::Stop => (Task::Stop, self.find(id)),
            Ask::Remove => (Task::Remove, self.find(id)),
            Ask::Configure(settings) => (Task::Configure(settings), self.find(id)),
        };
        match exists {
            Ok(()) => self.change(now, id, |it, cx| it.enqueue(cx, ticket, task)),
            Err(failure) => self.effects.push(Effect::Answer(ticket, Err(failure))),
        }
    }

    fn find(&self, id: JobId) -> Result<(), Failure> {
        self.workspaces.get(&id).map(|_| ()).ok_or(Failure::NotFound)
    }

    fn adopt(&mut self, now: Instant, id: JobId, record: Record) -> Result<(), Failure> {
        if self.workspaces.contains_key(&id) {
            return Ok(());
        }
        let new = Workspace::adopted(now, record).ok_or(Failure::NotFound)?;
        // One that is being removed keeps its name, since a crash could bring it back.
        if self.workspaces.values().any(|it| it.name() == new.name()) {
            return Err(notices::name_taken(new.name()));
        }
        if self.workspaces.values().filter(|it| !it.is_removing()).count() >= MAX_WORKSPACES {
            let evictable = self.workspaces.iter().filter(|(_, it)| it.is_evictable(now));
            let oldest = evictable.max_by_key(|(_, it)| it.unused_for(now)).map(|(id, _)| *id);
            self.change(now, oldest.ok_or_else(notices::too_many)?, Workspace::evict);
        }
        self.workspaces.insert(id, new);
        Ok(())
    }

    fn erased(&mut self, now: Instant, id: JobId, erased: Result<Vec<Notice>, Notice>) {
        let mut is_gone = false;
        self.change(now, id, |it, cx| is_gone = it.erased(cx, erased));
        if is_gone {
            self.workspaces.remove(&id);
        }
    }

    /// Applies `change` to a workspace, and then serves the requests that no longer have to wait.
    fn change(
        &mut self,
        now: Instant,
        id: JobId,
        change: impl FnOnce(&mut Workspace, &mut Context<'_>),
    ) {
        let Some(workspace) = self.workspaces.get_mut(&id) else { return };
        let (is_draining, is_shut) = (self.drains > 0, self.is_shut);
        let mut cx = Context { now, id, is_draining, is_shut, effects: &mut self.effects };
        change(workspace, &mut cx);
        workspace.advance(&mut cx);
    }

    fn change_all(&mut self, now: Instant, change: fn(&mut Workspace, &mut Context<'_>)) {
        for id in self.workspaces.keys().copied().collect::<Vec<_>>() {
            self.change(now, id, change);
        }
    }
}
