//! Carries out the effects of the workspaces' state machine, and answers the requests that reach
//! into a workspace or a running job.
//!
//! This machine's lock may be held while the worker's is taken, and never the reverse.

mod accounts;
mod entry;
mod folder;
mod merged;
mod proxy;
mod relay;
mod requests;
mod run;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use os::blocking;
use parking_lot::Mutex;
use protocol::eviction::{self, Candidate, Usage};
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::job::{AllowedHost, JobSpec};
use protocol::time::Backoff;
use protocol::units::Bytes;
use protocol::worker::{self, Workload};
use protocol::workspace::Host;
use protocol::workspace::host::{Answer, Ask, Effect, Event, Record, Ticket};
use protocol::workspace::wire::Failure;
use sandbox::image::Root;
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;

pub(super) use self::entry::Entry;
pub(super) use self::folder::WorkspaceFolder;
use self::folder::{Found, RootId};
pub(super) use self::proxy::{proxy, proxy_reporting_to};
use self::run::Run;
use super::Context;
use super::working::Working;
use crate::key_locks::KeyLocks;
use crate::sessions::Sessions;

/// The delay before files that could not be deleted are tried again.
const DELETE_AGAIN: Backoff =
    Backoff { first: Duration::from_secs(10), max: Duration::from_mins(10) };

/// A cheap handle to the workspaces on this computer.
#[derive(Clone)]
pub(super) struct Workspaces {
    context: Arc<Context>,
    working: Working,
    shared: Arc<Shared>,
}

/// What all the handles share.
#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    sessions: Sessions,
    /// One task for each session that has not ended.
    open_sessions: TaskTracker,
    /// Held while a session's command is being started.
    starting: KeyLocks,
}

#[derive(Default)]
struct State {
    machine: Host,
    held: BTreeMap<JobId, Held>,
    /// The callers that await an answer.
    callers: BTreeMap<Ticket, (JobId, oneshot::Sender<Answered>)>,
    tickets: u64,
    ties: accounts::Ties,
}

/// An answer, and the workspace's latest run at that moment.
type Answered = (Answer, Option<Entry>);

/// The handles on one workspace.
struct Held {
    folder: WorkspaceFolder,
    root: RootId,
    /// Keeps its image from being evicted, pruned or removed.
    _lease: Option<Root>,
    latest_run: Option<Entry>,
    /// What the proxy of its latest run allows.
    allowed_hosts: watch::Sender<Vec<AllowedHost>>,
}

impl Workspaces {
    pub fn new(context: Arc<Context>, working: Working, shared: Arc<Shared>) -> Self {
        Self { context, working, shared }
    }

    /// Loads the workspaces from the disk, and starts to delete what a crash left half made or
    /// half removed.
    pub async fn restore(&self) -> io::Result<()> {
        let deps = self.context.deps.clone();
        let found = blocking::run(move || {
            let folders = WorkspaceFolder::all(&deps.home)?.into_iter();
            let read = folders.map(|folder| (folder.read(&deps.sandbox), folder));
            io::Result::Ok((read.collect::<Vec<_>>(), accounts::read_ties(&deps.home)?))
        });
        let (found, ties) = found.await?;
        self.shared.state.lock().ties = ties;
        for (found, folder) in found {
            match found {
                Ok(Some(Found { id, record, root, lease, was_running })) => {
                    let mut state = self.shared.state.lock();
                    state.machine.restore(id, record, was_running);
                    state.held.insert(
                        id,
                        Held {
                            folder,
                            root,
                            _lease: lease,
                            latest_run: None,
                            allowed_hosts: watch::Sender::new(Vec::new()),
                        },
                    );
                }
                Ok(None) => {
                    let workspaces = self.clone();
                    self.context.spawn(async move { drop(workspaces.delete(folder).await) });
                }
                // Its files may be all that the person has, so they stay.
                Err(error) => tracing::error!(kind = ?error.kind(), "a workspace cannot be read"),
            }
        }
        Ok(())
    }

    pub fn contains(&self, id: JobId) -> bool {
        self.shared.state.lock().held.contains_key(&id)
    }

    /// Makes the workspace `id` of the files in `folder`, and returns once that would survive a
    /// power cut, unless it is temporary. If it exists already, or cannot be made, `folder` is deleted.
    pub async fn adopt(
        &self,
        id: JobId,
        record: Record,
        folder: WorkspaceFolder,
        root: &Root,
    ) -> Result<(), Failure> {
        let (is_taken, answered) = {
            let state = &mut *self.shared.state.lock();
            let is_new = !state.held.contains_key(&id);
            state.held.entry(id).or_insert_with(|| Held {
                folder: folder.clone(),
                root: RootId::of(root),
                _lease: Some(root.clone()),
                latest_run: None,
                allowed_hosts: watch::Sender::new(Vec::new()),
            });
            let (_, answered) = self.submit(state, id, Ask::Adopt(Box::new(record)));
            state.forget_if_gone(id);
            (is_new && state.held.contains_key(&id), answered)
        };
        if !is_taken {
            self.delete(folder).await;
        }
        answered.await.map_or(Err(Failure::NotFound), |(answer, _)| answer.map(drop))
    }

    /// Deletes a folder that has no record, with all that its sandbox keeps elsewhere. If that
    /// fails, it says why, and keeps trying in the background.
    pub async fn delete(&self, folder: WorkspaceFolder) -> Option<Notice> {
        let sandbox = self.context.deps.sandbox.clone();
        let error = folder.delete(&sandbox).await.err()?;
        tracing::error!(kind = ?error.kind(), "a workspace's files could not be deleted");
        self.context.spawn(async move {
            for failures in 0..u32::MAX {
                tokio::time::sleep(DELETE_AGAIN.delay(failures)).await;
                if folder.delete(&sandbox).await.is_ok() {
                    return;
                }
            }
        });
        let text = format!(
            "the workspace's files cannot be deleted yet, so that will be retried: {error}"
        );
        Some(text.into())
    }

    /// `jobs`, with the commands that run in workspaces added.
    pub fn workload(&self, jobs: Workload) -> Workload {
        self.shared.state.lock().machine.workload(jobs)
    }

    /// Whether a command still runs, or its caller has yet to acknowledge its end.
    pub fn has_open_sessions(&self) -> bool {
        !self.shared.open_sessions.is_empty()
    }

    /// The projects' workspaces, as the disk budget sees them.
    pub fn candidates(&self) -> Vec<Candidate<JobId>> {
        self.shared.state.lock().machine.candidates(self.context.now(), SystemTime::now())
    }

    /// Starts to delete the least recently used of those, until the rest fit in `size`.
    pub fn shrink_to(&self, size: Bytes) {
        for id in eviction::select(self.candidates(), Usage::of_size(size)).victims {
            self.feed(Event::Evict(id));
        }
    }

    pub fn feed(&self, event: Event) {
        self.handle(&mut self.shared.state.lock(), event);
    }

    fn submit(
        &self,
        state: &mut State,
        id: JobId,
        ask: Ask,
    ) -> (Ticket, oneshot::Receiver<Answered>) {
        state.tickets += 1;
        let (ticket, (caller, answered)) = (Ticket(state.tickets), oneshot::channel());
        state.callers.insert(ticket, (id, caller));
        self.handle(state, Event::Ask(id, ticket, ask));
        (ticket, answered)
    }

    fn handle(&self, state: &mut State, event: Event) {
        for effect in state.machine.handle(self.context.now(), event) {
            match effect {
                Effect::Answer(ticket, answer) => state.answer(ticket, answer),
                Effect::Start(id, record) => self.start(state, id, *record),
                Effect::Stop(id) => {
                    if let Some(run) = state.latest_run(id) {
                        run.stop.cancel();
                    }
                }
                Effect::Save(id, record) => self.save(state, id, *record),
                Effect::Erase(id) => self.erase(state, id),
                Effect::Reserve(id, needs) => {
                    self.working.feed(worker::Event::WorkspaceNeeds(id, needs));
                }
            }
        }
    }

    fn start(&self, state: &mut State, id: JobId, record: Record) {
        let Some(held) = state.held.get_mut(&id) else { return };
        let entry = Entry::new(self.context.stopping.child_token());
        held.latest_run = Some(entry.clone());
        let (folder, root) = (held.folder.clone(), held.root);
        held.allowed_hosts.send_replace(record.spec.allow_hosts.clone());
        let allowed_hosts = held.allowed_hosts.subscribe();
        let run = Run { workspaces: self.clone(), id, record, folder, root, entry, allowed_hosts };
        // Not dropped when the daemon stops: it sees the cancellation, and stops its sandbox.
        self.context.tasks.spawn(run.run());
    }

    fn save(&self, state: &State, id: JobId, record: Record) {
        let Some(held) = state.held.get(&id) else { return };
        held.allowed_hosts.send_replace(record.spec.allow_hosts.clone());
        let (workspaces, folder, root) = (self.clone(), held.folder.clone(), held.root);
        self.context.tasks.spawn(async move {
            let saved = blocking::run(move || folder.save(id, record, root)).await;
            let failed = |error| format!("cannot save the workspace's settings: {error}").into();
            workspaces.feed(Event::Saved(id, saved.map_err(failed)));
        });
    }

    fn erase(&self, state: &State, id: JobId) {
        let Some(held) = state.held.get(&id) else { return };
        let (workspaces, folder) = (self.clone(), held.folder.clone());
        let is_temporary = state.machine.spec(id).is_some_and(JobSpec::is_temporary_workspace);
        self.context.spawn(async move {
            let recorded = folder.clone();
            let remove = move || if is_temporary { Ok(()) } else { recorded.remove_record() };
            let erased = match blocking::run(remove).await {
                Ok(()) => Ok(workspaces.delete(folder).await.into_iter().collect()),
                Err(error) => Err(format!("cannot delete the workspace: {error}").into()),
            };
            workspaces.working.measure();
            tracing::info!(workspace = %id, done = erased.is_ok(), "erased a workspace");
            let mut state = workspaces.shared.state.lock();
            workspaces.handle(&mut state, Event::Erased(id, erased));
            state.forget_if_gone(id);
        });
    }
}

impl State {
    fn answer(&mut self, ticket: Ticket, answer: Answer) {
        if let Some((id, caller)) = self.callers.remove(&ticket) {
            caller.send((answer, self.latest_run(id).cloned())).ok();
        }
    }

    fn latest_run(&self, id: JobId) -> Option<&Entry> {
        self.held.get(&id)?.latest_run.as_ref()
    }

    fn forget_if_gone(&mut self, id: JobId) {
        if self.machine.spec(id).is_none() {
            self.held.remove(&id);
        }
    }
}
