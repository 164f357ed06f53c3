//! The life cycle of one workspace.

mod requests;
mod temporary;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub(super) use self::requests::Task;
use super::holders::Holders;
use super::{Effect, KEEP_PROJECT, Record, Ticket, Use, notices};
use crate::hint::Notice;
use crate::ids::JobId;
use crate::job::JobSpec;
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::{Bytes, Cpus};
use crate::workspace::wire::{Failure, Summary};
use crate::workspace::{Kind, WorkspaceSpec};

/// A sandbox is busy if it uses more than one core divided by this. An idle server uses far less.
const BUSY_DIVISOR: u32 = 20;
/// The least time between two saves of the last use and the size.
const SAVE_EVERY: Duration = Duration::from_mins(1);
/// How long a workspace is safe from eviction while it awaits its first use, or after it could
/// not be erased.
const SPARE_FOR: Duration = Duration::from_mins(1);

/// What one workspace needs from its host to handle an event.
pub(super) struct Context<'a> {
    pub now: Instant,
    pub id: JobId,
    pub is_draining: bool,
    pub is_shut: bool,
    pub effects: &'a mut Vec<Effect>,
}

#[derive(Debug)]
pub(super) struct Workspace {
    name: String,
    kind: Kind,
    /// Its `unused_for` is as of `counted_at`.
    record: Record,
    counted_at: Instant,
    phase: Phase,
    /// Whether a record of it has ever been saved, or it needs none.
    is_adopted: bool,
    /// The requests that have no answer yet.
    queue: VecDeque<(Ticket, Task)>,
    uses: BTreeMap<Ticket, Use>,
    /// Set for a temporary workspace, until it stops.
    holders: Option<Holders>,
    /// What its next user is told.
    notice: Option<Notice>,
    reserved: Resources,
    unsaved: Changes,
    /// What the save that is under way covers.
    saving: Changes,
    next_save: Instant,
    spared_until: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Stopped,
    Starting,
    /// With the last sample of its CPU time.
    Running {
        cpu_time: Duration,
        sampled_at: Instant,
    },
    Stopping,
    Removing,
}

/// The most important difference between a record and its copy on disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Changes {
    #[default]
    None,
    Usage,
    Settings,
}

impl Workspace {
    /// `None` if the record is not a workspace's.
    pub fn restored(record: Record, was_running: bool) -> Option<Self> {
        let WorkspaceSpec { name, kind, .. } = record.spec.workspace.clone()?;
        Some(Self {
            notice: was_running.then(|| notices::not_stopped_cleanly(&name)),
            name,
            kind,
            record,
            counted_at: Instant::START,
            phase: Phase::Stopped,
            is_adopted: true,
            queue: VecDeque::new(),
            uses: BTreeMap::new(),
            holders: None,
            reserved: Resources::default(),
            unsaved: Changes::None,
            saving: Changes::None,
            next_save: Instant::START,
            spared_until: Instant::START,
        })
    }

    pub fn adopted(now: Instant, record: Record) -> Option<Self> {
        let new = Self {
            counted_at: now,
            is_adopted: false,
            unsaved: Changes::Settings,
            spared_until: now + SPARE_FOR,
            ..Self::restored(record, false)?
        };
        Some(if new.is_temporary() { new.into_temporary(now) } else { new })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn spec(&self) -> &JobSpec {
        &self.record.spec
    }

    pub fn disk(&self) -> Bytes {
        self.record.disk
    }

    pub fn idle_limit(&self) -> Duration {
        let stated = self.spec().workspace.as_ref().and_then(|workspace| workspace.idle);
        stated.unwrap_or(WorkspaceSpec::DEFAULT_IDLE)
    }

    pub fn commands(&self) -> usize {
        self.uses.values().filter(|purpose| **purpose == Use::Command).count()
    }

    pub fn unused_for(&self, now: Instant) -> Duration {
        if !self.uses.is_empty() {
            return Duration::ZERO;
        }
        self.record.unused_for.saturating_add(now - self.counted_at)
    }

    pub fn is_removing(&self) -> bool {
        self.phase == Phase::Removing
    }

    pub fn is_listed(&self) -> bool {
        self.is_adopted && !self.is_removing()
    }

    /// Whether it may be deleted to make room, or for its age.
    pub fn is_cache(&self) -> bool {
        matches!(self.kind, Kind::Project { .. } | Kind::Assistant { .. })
    }

    pub fn is_evictable(&self, now: Instant) -> bool {
        self.is_cache()
            && self.phase == Phase::Stopped
            && self.queue.is_empty()
            && self.saving == Changes::None
            && now >= self.spared_until
    }

    pub fn summary(&self, now: Instant, id: JobId) -> Summary {
        Summary {
            id,
            name: self.name.clone(),
            kind: self.kind.clone(),
            image: self.spec().image.name().into(),
            is_running: matches!(self.phase, Phase::Starting | Phase::Running { .. }),
            commands: self.commands() as u32,
            disk: self.disk(),
            unused_for: self.unused_for(now),
        }
    }

    pub fn started(&mut self, now: Instant) {
        if self.phase == Phase::Starting {
            self.phase = Phase::Running { cpu_time: Duration::ZERO, sampled_at: now };
            self.mark_used(now);
            if let Some(holders) = &mut self.holders {
                holders.started(now);
            }
        }
    }

    pub fn ended(&mut self, cx: &mut Context<'_>, cause: Notice) {
        match self.phase {
            Phase::Starting => {
                let failure = notices::cannot_start(&self.name, cause);
                self.refuse_entries(cx, &failure);
            }
            Phase::Running { .. } => self.notice = Some(notices::had_died(&self.name, cause)),
            Phase::Stopping => {}
            Phase::Stopped | Phase::Removing => return,
        }
        self.phase = Phase::Stopping;
        self.holders = None;
        if !self.uses.is_empty() {
            self.uses.clear();
            self.mark_used(cx.now);
        }
    }

    pub fn cleared(&mut self, now: Instant) {
        if self.phase == Phase::Stopping {
            self.phase = Phase::Stopped;
            self.next_save = now;
        }
    }

    /// Stops an idle workspace. Only a fresh sample can show that no background process is busy.
    pub fn sampled(&mut self, cx: &mut Context<'_>, sample: Option<Duration>) {
        let Phase::Running { cpu_time, sampled_at } = self.phase else { return };
        let Some(sample) = sample else { return };
        self.phase = Phase::Running { cpu_time: sample, sampled_at: cx.now };
        if sample.saturating_sub(cpu_time) > (cx.now - sampled_at) / BUSY_DIVISOR {
            self.mark_used(cx.now);
        } else if self.uses.is_empty()
            && self.queue.is_empty()
            && self.unused_for(cx.now) >= self.idle_limit()
        {
            self.stop(cx);
        }
    }

    pub fn measured(&mut self, size: Bytes) {
        if size != self.record.disk {
            self.record.disk = size;
            self.unsaved = self.unsaved.max(Changes::Usage);
        }
    }

    pub fn saved(&mut self, cx: &mut Context<'_>, saved: Result<(), Notice>) {
        let changes = std::mem::take(&mut self.saving);
        let Err(cause) = saved else {
            self.is_adopted = true;
            return;
        };
        self.unsaved = self.unsaved.max(changes);
        if changes == Changes::Settings {
            let failure = Failure::Fault(cause);
            self.answer_where(cx, |task| (*task == Task::Save).then(|| Err(failure.clone())));
        }
        if !self.is_adopted {
            self.erase(cx);
        }
    }

    /// Returns whether the workspace is gone.
    pub fn erased(&mut self, cx: &mut Context<'_>, erased: Result<Vec<Notice>, Notice>) -> bool {
        let is_gone = erased.is_ok() || !self.is_adopted || self.is_temporary();
        let answer = erased.map_err(Failure::Fault);
        self.answer_where(cx, |task| match task {
            Task::Remove => Some(answer.clone()),
            _ => is_gone.then_some(Err(Failure::NotFound)),
        });
        if !is_gone {
            self.phase = Phase::Stopped;
            self.spared_until = cx.now + SPARE_FOR;
        }
        is_gone
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) {
        self.expire_holders(cx.now);
        if !self.uses.is_empty() {
            self.mark_used(cx.now);
        } else if self.unused_for(cx.now) >= KEEP_PROJECT {
            self.evict(cx);
        }
    }

    pub fn evict(&mut self, cx: &mut Context<'_>) {
        if self.is_evictable(cx.now) {
            self.erase(cx);
        }
    }

    pub fn stop(&mut self, cx: &mut Context<'_>) {
        self.holders = None;
        if matches!(self.phase, Phase::Starting | Phase::Running { .. }) {
            self.phase = Phase::Stopping;
            cx.effects.push(Effect::Stop(cx.id));
        }
    }

    /// Does whatever the last change has made due.
    pub fn advance(&mut self, cx: &mut Context<'_>) {
        self.serve_queue(cx);
        if self.is_over() {
            self.discard(cx);
        }
        self.reserve(cx);
        if cx.now >= self.next_save && !self.is_removing() && !self.is_temporary() {
            self.save(cx);
        }
    }

    fn start(&mut self, cx: &mut Context<'_>) {
        self.phase = Phase::Starting;
        self.reserve(cx);
        cx.effects.push(Effect::Start(cx.id, self.current_record(cx.now)));
    }

    fn erase(&mut self, cx: &mut Context<'_>) {
        self.phase = Phase::Removing;
        cx.effects.push(Effect::Erase(cx.id));
    }

    /// One save runs at a time, so that an older record never replaces a newer one.
    fn save(&mut self, cx: &mut Context<'_>) {
        if self.saving == Changes::None && self.unsaved != Changes::None {
            self.saving = std::mem::take(&mut self.unsaved);
            self.next_save = cx.now + SAVE_EVERY;
            cx.effects.push(Effect::Save(cx.id, self.current_record(cx.now)));
        }
    }

    /// A sandbox holds its GPUs and may fill its memory at any time. Only commands reserve cores.
    fn reserve(&mut self, cx: &mut Context<'_>) {
        let (wants, mut needs) = (self.spec().wants, Resources::default());
        if !matches!(self.phase, Phase::Stopped | Phase::Removing) {
            needs.memory = wants.memory.unwrap_or_default();
            needs.gpus = wants.gpus.unwrap_or_default();
        }
        if self.commands() > 0 {
            needs.cpus = wants.cpus.unwrap_or(Cpus::cores(1));
        }
        if needs != self.reserved {
            self.reserved = needs;
            cx.effects.push(Effect::Reserve(cx.id, needs));
        }
    }

    fn mark_used(&mut self, now: Instant) {
        self.record.unused_for = Duration::ZERO;
        self.counted_at = now;
        self.unsaved = self.unsaved.max(Changes::Usage);
    }

    fn current_record(&self, now: Instant) -> Box<Record> {
        Box::new(Record { unused_for: self.unused_for(now), ..self.record.clone() })
    }
}
