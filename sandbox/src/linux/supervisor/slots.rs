//! The node's side of slots. A slot is a supervisor, with the parts of a sandbox that it has built.
//!
//! Every job runs in one. After a job that has a [`Shape`], its slot waits here for the next job of
//! the same shape. A supervisor cleans up and exits when its channel closes, so a slot is given back
//! by dropping it, and goes with the node however that ends.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use protocol::codec::Message;
use protocol::ids::Blake3;
use protocol::resources::Resources;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use super::spawner::Spawner;
use super::{Event, Plan, ready};
use crate::linux::builtin::RootSource;
use crate::linux::cgroup::Cgroup;
use crate::linux::{handles, remove_folder, users};
use crate::step::{Step, blocking};

/// The most slots that wait at once. A stream of short jobs needs two for each that it runs at a
/// time, since one is being renewed while the other runs a job.
const MAX_WAITING: usize = 32;
/// How many of them still wait once the stream has paused for [`PAUSE`].
const MAX_RESTING: usize = 2;
const PAUSE: Duration = Duration::from_secs(1);
/// How long any slot waits.
const LIFETIME: Duration = Duration::from_mins(2);
/// How long a supervisor may take to clean up, after a job or before it exits.
pub(super) const CLEANING_UP: Duration = Duration::from_secs(10);

/// All that jobs must have in common to follow one another in a slot.
#[derive(PartialEq, Eq)]
pub(super) struct Shape {
    account: Blake3,
    /// The template of their plans, encoded.
    template: Vec<u8>,
    /// The image's folder, which could be deleted and made again under the same name.
    image: Option<(PathBuf, Version)>,
    /// As in [`State::epoch`].
    epoch: u64,
}

/// A folder's inode number, and the time of its last change.
type Version = Option<(u64, i64, i64)>;

fn version(folder: &Path) -> Version {
    fs::metadata(folder).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
}

impl Shape {
    fn is_current(&self, epoch: u64) -> bool {
        self.epoch == epoch && self.image.as_ref().is_none_or(|(path, then)| version(path) == *then)
    }
}

/// The node's handle on a supervisor.
pub(super) struct Slot {
    channel: OwnedFd,
    /// The supervisor, once it has named itself.
    process: Option<OwnedFd>,
    pub cgroup: Cgroup,
    /// Its own folder, if it is to be kept.
    pub folder: Option<PathBuf>,
}

impl Slot {
    /// Starts a supervisor for jobs like that of `plan`.
    pub fn spawn(spawner: &Spawner, plan: &Plan) -> io::Result<Self> {
        let (channel, theirs) = handles::channel()?;
        let holds_range_itself = plan.container.borrowed.is_some();
        let within = plan.container.ids().filter(|_| !holds_range_itself);
        spawner
            .spawn(theirs.as_fd(), within.and_then(|_| users::holding_namespace()))
            .step("start the job's supervisor")?;
        let folder = plan.slot_folder.clone().map(Into::into);
        Ok(Self { channel, process: None, cgroup: plan.cgroup.clone(), folder })
    }

    /// Gives it a job's socket and streams. It fails if the supervisor has gone.
    pub fn assign(&self, streams: &[BorrowedFd]) -> io::Result<()> {
        handles::send(self.channel.as_fd(), b"!", streams).step("reach the job's supervisor")
    }

    /// It is not this process's child, so by now `pid` could be another's. That is why the wait for
    /// its end is bounded.
    pub fn set_process(&mut self, pid: u32) {
        let open = |pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok();
        if self.process.is_none() {
            self.process = Pid::from_raw(pid.cast_signed()).and_then(open);
        }
    }

    /// Ends one whose supervisor has failed in the middle of a job.
    pub async fn abandon(self) {
        let cgroup = self.cgroup.clone();
        if let Err(error) = blocking(move || cgroup.remove()).await {
            tracing::warn!(kind = ?error.kind(), "could not remove a cgroup");
        }
        self.end().await;
    }

    /// Ends it, and waits until it has gone.
    pub async fn end(self) {
        let Self { channel, process, cgroup, folder } = self;
        drop(channel);
        let wait = move || {
            if let Some(process) = process {
                ready([process.as_fd()], CLEANING_UP);
            }
            // These are left only if the supervisor was killed.
            folder.map_or(Ok(()), |folder| cgroup.remove().and(remove_folder(&folder)))
        };
        if let Err(error) = blocking(wait).await {
            tracing::warn!(kind = ?error.kind(), "could not remove a slot");
        }
    }
}

/// The slots that wait for a job.
pub(in crate::linux) struct Slots {
    /// Holds a folder for each slot.
    folder: PathBuf,
    /// This computer's mount table, which can be polled for changes.
    mount_table: File,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The one that has waited longest comes first.
    waiting: Vec<(Shape, Slot, Instant)>,
    /// Goes up with each change that outdates every slot: of the mount table, of which a slot has a
    /// copy, or of the capacity, which can lower the caps of its cgroup.
    epoch: u64,
    capacity: Option<Resources>,
    is_sweeping: bool,
    is_closed: bool,
    /// The number of the last slot. It starts anywhere, since a killed node's slots can still be
    /// cleaning up when the next node makes its own.
    number: u32,
    reuses: u64,
}

impl Slots {
    /// Empties `folder` of what an earlier node left there. It blocks.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        if let Err(error) = remove_folder(&folder) {
            tracing::warn!(kind = ?error.kind(), "could not remove old slots");
        }
        let mount_table = File::open("/proc/self/mounts").step("open the mount table")?;
        let state = State { number: RandomState::new().hash_one(0) as u32, ..State::default() };
        Ok(Self { folder, mount_table, state: Mutex::new(state) })
    }

    /// The state, with an epoch that is up to date.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut table = [PollFd::new(&self.mount_table, PollFlags::PRI)];
        if rustix::event::poll(&mut table, Some(&Timespec::default())) != Ok(0) {
            state.epoch += 1;
        }
        state
    }

    /// How many jobs have found a slot waiting.
    pub fn reuses(&self) -> u64 {
        self.lock().reuses
    }

    pub fn set_capacity(&self, capacity: Resources) {
        let mut state = self.lock();
        if state.capacity.replace(capacity) != Some(capacity) {
            state.epoch += 1;
        }
    }

    /// The shape of the job of `account` that has this `plan`.
    pub(super) fn shape(&self, account: Blake3, plan: &Plan) -> Shape {
        let image = match &plan.container.base {
            RootSource::Image { rootfs } => Some((rootfs.into(), version(rootfs.as_ref()))),
            RootSource::Host { .. } => None,
        };
        // The slot gives its jobs a cgroup, and each of them chooses its own cores.
        let cores = vec![0; plan.cores.len()];
        let template = Plan { cgroup: Cgroup::default(), cores, ..plan.template() };
        let template = Event::Run(Box::new(template)).to_frame().body;
        Shape { account, template, image, epoch: self.lock().epoch }
    }

    /// The name and the folder of a new slot.
    pub(super) fn next_name(&self) -> (String, PathBuf) {
        let mut state = self.lock();
        state.number = state.number.wrapping_add(1);
        let name = format!("slot-{:08x}", state.number);
        let folder = self.folder.join(&name);
        (name, folder)
    }

    /// Assigns a job's `streams` to the slot of this `shape` that was used last, if one waits.
    pub(super) fn assign(&self, shape: &Shape, streams: &[BorrowedFd]) -> Option<Slot> {
        let mut state = self.lock();
        loop {
            let at = state.waiting.iter().rposition(|(it, ..)| it == shape)?;
            let (_, slot, _) = state.waiting.remove(at);
            if slot.assign(streams).is_ok() {
                state.reuses += 1;
                return Some(slot);
            }
            tokio::spawn(slot.end());
        }
    }

    /// Keeps an empty `slot` for the next job of this `shape`. Slots that it displaces, or that are
    /// out of date, have gone when this returns.
    pub(super) async fn keep(self: &Arc<Self>, shape: Shape, slot: Slot) {
        let unwanted = {
            let mut state = self.lock();
            state.waiting.push((shape, slot, Instant::now()));
            if !std::mem::replace(&mut state.is_sweeping, true) {
                tokio::spawn(self.clone().sweep());
            }
            let most = if state.is_closed { 0 } else { MAX_WAITING };
            let epoch = state.epoch;
            state.take_unless(|shape, _, newer| newer < most && shape.epoch == epoch)
        };
        end_all(unwanted).await;
    }

    /// Ends the slots that are no longer worth their memory, until none waits.
    async fn sweep(self: Arc<Self>) {
        let mut is_sweeping = true;
        while is_sweeping {
            tokio::time::sleep(PAUSE).await;
            let unwanted = {
                let mut state = self.lock();
                let epoch = state.epoch;
                let unwanted = state.take_unless(|shape, waited, newer| {
                    is_worth_keeping(waited, newer) && shape.is_current(epoch)
                });
                is_sweeping = !state.waiting.is_empty();
                state.is_sweeping = is_sweeping;
                unwanted
            };
            end_all(unwanted).await;
        }
    }

    /// Ends every slot that waits, and keeps none from now on.
    pub async fn close(&self) {
        let all = {
            let mut state = self.lock();
            state.is_closed = true;
            state.take_unless(|_, _, _| false)
        };
        end_all(all).await;
    }
}

impl State {
    /// Takes out each slot unless it `stays`, given its shape, how long it has waited, and how many
    /// newer ones stay.
    fn take_unless(&mut self, stays: impl Fn(&Shape, Duration, usize) -> bool) -> Vec<Slot> {
        let (mut taken, mut newer) = (Vec::new(), 0);
        for at in (0..self.waiting.len()).rev() {
            let (shape, _, since) = &self.waiting[at];
            if stays(shape, since.elapsed(), newer) {
                newer += 1;
            } else {
                taken.push(self.waiting.remove(at).1);
            }
        }
        taken
    }
}

/// Whether a slot that has `waited` so long is kept beside so many `newer` ones.
fn is_worth_keeping(waited: Duration, newer: usize) -> bool {
    waited < if newer < MAX_RESTING { LIFETIME } else { PAUSE }
}

async fn end_all(slots: Vec<Slot>) {
    futures::future::join_all(slots.into_iter().map(Slot::end)).await;
}
