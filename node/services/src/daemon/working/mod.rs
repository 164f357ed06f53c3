//! Carries out the worker's effects.

mod access;
mod adoption;
mod attempt;
mod checkpoint;
mod crowding;
mod eraser;
mod folders;
mod inputs;
mod results;
mod root;
mod salvage;
mod shared;
mod short_logs;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use content::transfer;
use content::transfer::ByteCounter;
use jiff::Timestamp;
use os::frames::Stream;
use os::{blocking, frames};
use parking_lot::Mutex;
use protocol::advert::Advert;
use protocol::codec::Message;
use protocol::credits::Credits;
use protocol::ids::{ComputerId, JobId};
use protocol::job::{Ending, Isolation, JobSpec, LogSizes, Outcome, Status};
use protocol::lending::Signals;
use protocol::placement::Obstacle;
use protocol::units::Bytes;
use protocol::wire::{Log, Offer, ToSubmitter};
use protocol::worker::{Effect, Event, Grant, Key, Lent, SetKey, Worker, Workload};
use protocol::workspace::wire::Failure;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::attempt::Attempt;
use self::crowding::DiskMonitor;
use self::eraser::Eraser;
use self::shared::SharedSet;
use super::folders::WorkFolder;
use super::hardware::Hardware;
use super::logs::{Channel, Logs};
use super::workspaces::{self, Entry, WorkspaceFolder, Workspaces};
use super::{Context, hardware};

/// The jobs that run on this computer, whoever submitted them.
#[derive(Clone)]
pub(super) struct Working {
    context: Arc<Context>,
    hardware: Arc<Hardware>,
    disk: DiskMonitor,
    eraser: Eraser,
    /// The transfers of outputs that are under way.
    output_transfers: TaskTracker,
    state: Arc<Mutex<State>>,
    workspaces: Arc<workspaces::Shared>,
}

struct State {
    machine: Worker,
    members: BTreeSet<ComputerId>,
    held: BTreeMap<Key, AttemptHandles>,
    shared: BTreeMap<SetKey, Arc<SharedSet>>,
    /// How many attempts were ever erased here.
    tombstones: u64,
    signals: Signals,
    /// How many callers are waiting for the running attempts to finish.
    drains: usize,
    /// Whether a hand-back has stopped a command, which may have saved files.
    stopped_commands: bool,
}

/// The handles on one attempt that has a folder.
#[derive(Clone)]
struct AttemptHandles {
    /// Cancelled when the folder is to be erased, which ends all use of it.
    erasing: CancellationToken,
    /// Cancelled to stop the command.
    stop: CancellationToken,
    /// The tasks that may still write to the folder.
    writers: TaskTracker,
    /// Whether the logs are complete. Its receivers also wake each time that the logs grow.
    logs_ended: watch::Sender<bool>,
    entry: Entry,
    /// Whether its outputs go into the input cache as they are sent.
    keeps_outputs: bool,
    /// `None` for a result from before a restart.
    admitted: Option<Arc<Admitted>>,
}

/// What an attempt is, for its worker's owner. It is only ever in memory.
pub struct Admitted {
    pub key: Key,
    pub at: Timestamp,
    pub grant: Grant,
    pub isolation: Isolation,
    pub image: String,
    /// `None` for a member's attempt.
    pub command: Option<Vec<String>>,
    /// How its run ended. It is set before the attempt stops being listed as unfinished.
    pub ending: OnceLock<Ending>,
}

impl AttemptHandles {
    fn new(context: &Context, logs_ended: bool) -> Self {
        let erasing = context.stopping.child_token();
        let (stop, writers) = (erasing.child_token(), TaskTracker::new());
        let (logs_ended, entry) = (watch::Sender::new(logs_ended), Entry::new(stop.clone()));
        Self { erasing, stop, writers, logs_ended, entry, keeps_outputs: false, admitted: None }
    }

    /// Waits for the release, but no longer than `limit`.
    async fn await_release(&self, limit: Duration) {
        tokio::time::timeout(limit, self.erasing.cancelled()).await.ok();
    }
}

impl Working {
    pub async fn restore(context: Arc<Context>) -> io::Result<Self> {
        let eraser = Eraser::default();
        let (deps, sweeper) = (context.deps.clone(), eraser.clone());
        let (results, tombstones, hardware) = blocking::run(move || {
            WorkspaceFolder::take_interrupted(&deps.home)?;
            io::Result::Ok((
                results::sweep(&deps.home, &sweeper, salvage::set_aside)?,
                deps.store.tombstones()?,
                Hardware::detect(),
            ))
        })
        .await?;
        let profile = hardware.profile(&context.deps);
        let state = State {
            members: BTreeSet::new(),
            held: results
                .iter()
                .map(|(key, _)| (*key, AttemptHandles::new(&context, true)))
                .collect(),
            shared: BTreeMap::new(),
            signals: Signals::default(),
            drains: 0,
            stopped_commands: false,
            tombstones: tombstones.last().map_or(0, |(count, _)| *count),
            machine: Worker::new(
                profile,
                results,
                tombstones.into_iter().map(|(_, key)| key).collect(),
            ),
        };
        let working = Self {
            context,
            hardware: hardware.into(),
            disk: DiskMonitor::default(),
            eraser: eraser.clone(),
            output_transfers: TaskTracker::new(),
            state: Mutex::new(state).into(),
            workspaces: Arc::default(),
        };
        working.workspaces().restore().await?;
        working.context.spawn(eraser.clone().keep_retrying());
        let home = working.context.deps.home.clone();
        working.context.spawn(async move {
            tokio::time::sleep(salvage::KEPT_FOR).await;
            blocking::run(move || salvage::expire(&home, &eraser)).await;
        });
        working.measure();
        working.look_at_owner();
        Ok(working)
    }

    /// Refreshes the advert from the settings, the sandbox, the battery and the disk.
    pub fn measure(&self) {
        let deps = &self.context.deps;
        let profile = self.hardware.profile(deps);
        deps.sandbox.set_capacity(profile.capacity);
        // In whole mebibytes, so that a tiny change does not cause a new advert.
        self.feed(Event::MemoryInUse(Bytes(deps.sandbox.memory_in_use().0 >> 20 << 20)));
        let room = hardware::room(&deps.home);
        self.disk.sample(&deps.home);
        self.feed(Event::Measured { profile: Box::new(profile), room });
    }

    /// Refreshes the rules for lending, and the signals of the owner's activity.
    pub fn look_at_owner(&self) {
        let rules = self.context.deps.settings.read().lend.clone();
        let mut state = self.state.lock();
        let lent = state.machine.lent().reserved.cpus;
        state.signals =
            if rules.enabled { self.hardware.signals(lent) } else { Signals::default() };
        let event = Event::Lending(Box::new(rules), state.signals);
        self.handle(&mut state, event);
    }

    pub fn lent(&self) -> (Lent, Option<u32>) {
        let state = self.state.lock();
        (state.machine.lent(), state.signals.load)
    }

    pub fn earned(&self, key: Key) -> Credits {
        self.state.lock().machine.earned(self.context.now(), key)
    }

    pub fn unfinished(&self) -> Vec<(Arc<Admitted>, Status)> {
        let state = self.state.lock();
        let described = |(key, status)| Some((state.held.get(&key)?.admitted.clone()?, status));
        state.machine.unfinished().filter_map(described).collect()
    }

    pub fn workspaces(&self) -> Workspaces {
        Workspaces::new(self.context.clone(), self.clone(), self.workspaces.clone())
    }

    pub fn admit_workspace(&self, id: JobId, spec: &JobSpec) -> Result<Grant, Obstacle> {
        self.state.lock().machine.admit_workspace(id, spec)
    }

    /// The name and the run of the sandbox of an unfinished own job. A member's is never found.
    pub fn own_job(&self, id: JobId) -> Result<(String, Entry), Failure> {
        let state = self.state.lock();
        let own = state.machine.unfinished().filter_map(|(key, _)| {
            let held = state.held.get(&key).filter(|_| key.attempt.job == id)?;
            Some((held.admitted.as_ref().filter(|it| it.grant.deal.is_none())?, held))
        });
        let latest = own.max_by_key(|(admitted, _)| admitted.key.attempt.number);
        let (admitted, held) = latest.ok_or(Failure::NotFound)?;
        if admitted.isolation == Isolation::Vm {
            return Err(Failure::Conflict("a job in a virtual machine cannot be entered".into()));
        }
        Ok((WorkFolder::name(admitted.key), held.entry.clone()))
    }

    /// Starts to stop an attempt for this computer's owner. Returns whether it was unfinished.
    pub fn cancel_here(&self, key: Key) -> bool {
        let mut state = self.state.lock();
        let is_unfinished = state.machine.unfinished().any(|(other, _)| other == key);
        self.handle(&mut state, Event::CancelHere(key));
        is_unfinished
    }

    pub fn advert(&self) -> Option<Advert> {
        self.state.lock().machine.advert().cloned()
    }

    pub fn workload(&self) -> Workload {
        let is_linked = |submitter| self.context.transport.is_linked(submitter);
        self.state.lock().machine.workload(self.context.now(), is_linked)
    }

    /// Stops every attempt. Returns how many there were.
    pub fn hand_back(&self) -> usize {
        let running = |state: &State| state.machine.workload(self.context.now(), |_| true).running;
        let mut state = self.state.lock();
        let attempts = running(&state);
        self.handle(&mut state, Event::HandBack);
        state.stopped_commands |= running(&state) > 0;
        attempts
    }

    pub fn has_stopped_commands(&self) -> bool {
        self.state.lock().stopped_commands
    }

    /// Counts a caller that starts or stops waiting for a drain.
    pub fn drain(&self, one_more: bool) {
        let mut state = self.state.lock();
        state.drains = if one_more { state.drains + 1 } else { state.drains - 1 };
        let event = Event::Draining(state.drains > 0);
        self.handle(&mut state, event);
    }

    /// Checks the member's credit under the lock, so that two offers cannot spend the same credit.
    pub fn hire(&self, from: ComputerId, offer: Box<Offer>) {
        let Some(deal) = offer.deal else { return };
        let mut state = self.state.lock();
        let open = state.machine.open_terms();
        let credit =
            self.context.transport.communities.read(|accounts| accounts.vet(&deal.terms, &open));
        self.handle(&mut state, Event::Hire(from, offer, credit));
    }

    pub fn feed(&self, event: Event) {
        self.handle(&mut self.state.lock(), event);
    }

    fn handle(&self, state: &mut State, event: Event) {
        let communities = &self.context.transport.communities;
        match &event {
            Event::Members(members) => state.members.clone_from(members),
            Event::Erased(key) => {
                state.held.remove(key);
                state.tombstones += 1;
                self.context.deps.store.add_tombstone(state.tombstones, *key);
            }
            _ => {}
        }
        for effect in state.machine.handle(self.context.now(), event) {
            match effect {
                Effect::Advertise(advert) => self.advertise(state, &advert),
                Effect::List(advert) => communities.list(advert.map(|advert| *advert)),
                Effect::Worked(terms, work) => {
                    communities.write(|accounts| accounts.worked(&terms, work))
                }
                Effect::Report(to, report) => {
                    self.context.transport.tell(to, &ToSubmitter::Report(report))
                }
                Effect::Begin(key, spec, grant) => self.begin(state, key, *spec, grant),
                Effect::Stop(key) => {
                    state.held.get(&key).iter().for_each(|held| held.stop.cancel())
                }
                Effect::Keep(key, outcome) => self.keep(state, key, outcome),
                Effect::Erase(key) => self.erase(state, key),
                Effect::EraseSet(key) => self.erase_set(state.shared.remove(&key)),
            }
        }
    }

    fn advertise(&self, state: &State, advert: &Advert) {
        let frame = ToSubmitter::Advert(self.context.transport.mesh.key().sign(advert)).to_frame();
        state.members.iter().for_each(|member| self.context.transport.send(*member, frame.clone()));
    }

    fn begin(&self, state: &mut State, key: Key, spec: JobSpec, grant: Grant) {
        tracing::info!(attempt = %key.attempt, submitter = ?key.submitter, "took an attempt");
        self.context.counters.lock().attempt_taken(grant.deal.is_some());
        let image = spec.image.name().into();
        let command = grant.deal.is_none().then(|| spec.command.clone());
        let (at, ending) = (Timestamp::now(), OnceLock::new());
        let admitted = Admitted {
            key,
            at,
            grant: grant.clone(),
            isolation: spec.isolation,
            image,
            command,
            ending,
        };
        let held = AttemptHandles {
            admitted: Some(admitted.into()),
            keeps_outputs: inputs::uses_cache(&spec, &grant),
            ..AttemptHandles::new(&self.context, false)
        };
        state.held.insert(key, held.clone());
        let (working, writers) = (self.clone(), held.writers.clone());
        let attempt = Attempt { working: self.clone(), key, spec, grant, held };
        // Not dropped when the daemon stops: it sees the cancellation, and stops its sandbox.
        self.context.tasks.spawn(writers.track_future(async move {
            let outcome = attempt.run().await;
            attempt.held.entry.mark_ended(&outcome.ending);
            if outcome.ending == Ending::DiskFull || !attempt.spec.caches.is_empty() {
                // The submitter must hear of a full disk or a new cache before it places a job.
                working.measure();
            }
            attempt.held.logs_ended.send_replace(true);
            let (folder, is_members) = (working.folder(key), attempt.grant.deal.is_some());
            let mut outcome =
                super::programs::diagnose(&attempt.spec, folder, is_members, outcome).await;
            if !is_members {
                working.context.counters.lock().own_attempt_ended(&outcome.ending);
                working.send_short_logs(key, outcome.logs);
            }
            working.state.lock().machine.mark_interruption(key, &mut outcome);
            let outcome = attempt.bill(outcome).await;
            if let Some(admitted) = &attempt.held.admitted {
                admitted.ending.set(outcome.ending.clone()).ok();
            }
            if !attempt.held.erasing.is_cancelled() {
                working.feed(Event::Ended(key, Box::new(outcome)));
            }
        }));
    }

    fn keep(&self, state: &State, key: Key, outcome: Box<Outcome>) {
        let Some(held) = state.held.get(&key) else { return };
        let (working, folder) = (self.clone(), self.folder(key));
        let (held, is_reported) = (held.clone(), state.machine.result(key).is_some());
        let delay = state.machine.save_delay(key);
        self.context.tasks.spawn(held.writers.clone().track_future(async move {
            if outcome.bill.is_some() {
                held.erasing.run_until_cancelled(working.context.transport.communities.saved()).await;
            } else if is_reported {
                held.await_release(delay).await;
            }
            if held.erasing.is_cancelled() && !working.context.stopping.is_cancelled() {
                return;
            }
            // If this fails the result can still be fetched, and only a restart would lose it.
            if let Err(error) = blocking::run(move || results::keep(&folder, key, &outcome)).await {
                tracing::warn!(attempt = %key.attempt, kind = ?error.kind(), "a result is not on disk");
            }
            working.feed(Event::Kept(key));
        }));
    }

    fn erase(&self, state: &State, key: Key) {
        let Some(held) = state.held.get(&key).cloned() else { return };
        let working = self.clone();
        // Quick items end hundreds of times a second, and each tick measures the disk anyway.
        let is_quick = state.machine.was_prefetched(key);
        held.erasing.cancel();
        held.writers.close();
        self.context.tasks.spawn(async move {
            held.writers.wait().await;
            let (eraser, folder) = (working.eraser.clone(), working.folder(key));
            blocking::run(move || eraser.erase(&folder)).await;
            if !is_quick {
                working.measure();
            }
            working.feed(Event::Erased(key));
            tracing::info!(attempt = %key.attempt, "released an attempt");
        });
    }

    /// Deletes every attempt that has no result. Nothing may be running.
    pub async fn discard_unfinished(&self) {
        let (home, eraser) = (self.context.deps.home.clone(), self.eraser.clone());
        blocking::run(move || results::sweep(&home, &eraser, |_, _| false)).await.ok();
    }

    pub async fn send_logs(&self, key: Key, past: LogSizes, stream: Stream) {
        let Some(held) = self.state.lock().held.get(&key).cloned() else { return };
        let logs = Logs(self.folder(key).0);
        let sending = stream_logs(&logs, past, held.logs_ended.subscribe(), stream);
        held.erasing.run_until_cancelled(sending).await;
    }

    pub async fn send_outputs(&self, key: Key, stream: Stream) {
        let held = {
            let state = self.state.lock();
            state.machine.result(key).and(state.held.get(&key)).cloned()
        };
        if let Some(held) = held {
            let (manifest, counter) = (self.folder(key).manifest(), ByteCounter::default());
            let keeps = held.keeps_outputs && self.context.transport.mesh.is_own(key.submitter);
            let sending = async {
                if keeps {
                    let cache = self.context.input_cache();
                    transfer::send_and_keep(stream, &manifest, cache, &counter).await
                } else {
                    transfer::send(stream, &manifest, &counter).await
                }
            };
            held.erasing.run_until_cancelled(self.output_transfers.track_future(sending)).await;
        }
    }

    pub fn is_sending_outputs(&self) -> bool {
        !self.output_transfers.is_empty()
    }

    fn folder(&self, key: Key) -> WorkFolder {
        WorkFolder::of(&self.context.deps.home, key)
    }
}

async fn stream_logs(
    logs: &Logs,
    mut sent: LogSizes,
    mut ended: watch::Receiver<bool>,
    mut stream: Stream,
) -> io::Result<()> {
    loop {
        // Read before the files are, so that their last bytes cannot be missed.
        let whole = *ended.borrow_and_update();
        let before = sent;
        for channel in Channel::BOTH {
            let offset = channel.of(&mut sent);
            let Some(piece) = logs.piece(channel, *offset).await? else { continue };
            *offset = *offset + Bytes(piece.len() as u64);
            let message = match channel {
                Channel::Stdout => Log::Stdout(piece.into()),
                Channel::Stderr => Log::Stderr(piece.into()),
            };
            frames::send(&mut stream, &message).await?;
        }
        if sent != before {
            continue;
        }
        if whole {
            frames::send(&mut stream, &Log::End(())).await?;
            return tokio::io::AsyncWriteExt::shutdown(&mut stream).await;
        }
        let mut nothing = [0];
        tokio::select! {
            changed = ended.changed() => changed.map_err(io::Error::other)?,
            // The submitter sends nothing more, so a completed read means that it has gone.
            _ = tokio::io::AsyncReadExt::read(&mut stream, &mut nothing) => return Ok(()),
        }
    }
}
