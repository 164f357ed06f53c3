//! Drives `protocol`'s state machines with the real network, disk and sandbox. It makes no
//! decisions.
//!
//! Each machine is behind a lock. An event's effects are started in order before the lock is
//! released, and none of them waits: anything slow is spawned as a task, whose completion is
//! another event.

mod awake;
mod checkup;
mod closing;
mod counters;
mod digest;
mod folders;
mod hardware;
mod host_image;
pub mod logs;
mod mounts;
mod permits;
mod programs;
mod router;
pub mod secrets;
mod sharing;
mod submitting;
mod transport;
mod tunnels;
mod working;
mod workspaces;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use content::attached::Caches;
use content::files::Files;
use content::results::CachedResults;
use content::transfer::{InputCache, InputCaches};
use futures::FutureExt;
use net::mesh::Mesh;
use net::{bulk, mesh};
use os::blocking;
use os::frames::Stream;
use parking_lot::{Mutex, RwLock};
use protocol::codec::Message;
use protocol::credits::Credits;
use protocol::eviction::Candidate;
use protocol::handover::Handing;
use protocol::ids::{AccountId, ComputerId, JobId};
use protocol::job::{Placement, Status};
use protocol::time::{AwakeClock, Instant};
use protocol::units::Bytes;
use protocol::worker::Lent;
use protocol::workspace::wire::Request;
use protocol::{submitter, worker};
use sandbox::Sandbox;
use store::home::Home;
use store::settings::{Key, Settings};
use store::{Store, settings};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::counters::Counters;
pub use self::folders::JobFolder;
pub use self::hardware::disk_reserve;
use self::permits::TransferPermits;
pub use self::submitting::{JobSnapshot, Submitting};
use self::transport::Transport;
pub use self::working::Admitted;
use self::working::Working;
use crate::membership::Communities;

/// The delay before a broken stream is opened again.
const RETRY: Duration = Duration::from_millis(500);

/// What a daemon uses. It outlives the daemon, which is replaced when the key changes.
#[derive(Clone)]
pub struct Dependencies {
    pub home: Home,
    /// The settings, as last read.
    pub settings: Arc<RwLock<Settings>>,
    pub store: Store,
    pub files: Files,
    /// The inputs that stay for later jobs.
    pub kept: InputCaches,
    /// The outputs that answer deterministic jobs.
    pub results: CachedResults,
    /// The folders that jobs build on.
    pub caches: Caches,
    /// Takes the streams that own computers open about hand-overs.
    pub handover_streams: tokio::sync::mpsc::Sender<(ComputerId, Handing, Stream)>,
    /// Runs jobs, and holds images.
    pub sandbox: Sandbox,
}

impl Dependencies {
    fn keep_jobs_home(&self) -> mesh::KeepJobsHome {
        let (home, settings) = (self.home.clone(), Arc::clone(&self.settings));
        Arc::new(move || {
            settings::set(&home, Key::named("jobs.placement")?, "mine")?;
            settings.write().jobs.placement = Placement::Mine;
            Ok(())
        })
    }
}

/// The running submitter, worker and network of one computer key.
#[derive(Clone)]
pub struct Daemon {
    /// The other computers.
    pub mesh: Mesh,
    /// The members' computers, and the accounting records.
    pub communities: Communities,
    /// This computer's own jobs.
    pub submitting: Submitting,
    working: Working,
    context: Arc<Context>,
}

/// What the submitting and the working side both use.
struct Context {
    deps: Dependencies,
    transport: Transport,
    started: std::time::Instant,
    awake: Mutex<AwakeClock>,
    counters: Mutex<Counters>,
    permits: TransferPermits,
    tunnels: tunnels::Tunnels,
    measuring: tokio::sync::Mutex<()>,
    last_survey: host_image::LastSurvey,
    tasks: TaskTracker,
    stopping: CancellationToken,
    /// Cancelled when the computer has taken a new key.
    outdated: CancellationToken,
}

impl Daemon {
    /// Restores the unfinished work from the home, and starts to serve.
    pub async fn start(deps: Dependencies) -> io::Result<Self> {
        let Settings { name, network, jobs, .. } = deps.settings.read().clone();
        let store::settings::Network { listen, announce, mdns, upnp, relay } = network;
        let folder = deps.home.keyring();
        let (placement, keep_jobs_home) = (jobs.placement, deps.keep_jobs_home());
        let options = mesh::Options {
            folder,
            name,
            listen,
            announce,
            mdns,
            upnp,
            relay,
            placement,
            keep_jobs_home,
        };
        let (mesh, from_peers) = Mesh::start(options).await.map_err(io::Error::other)?;
        let starting =
            Communities::start(deps.home.communities(), mesh.clone(), Arc::clone(&deps.settings));
        let (communities, from_members) = starting.await?;
        let (transport, from_self) = Transport::new(mesh.clone(), communities.clone(), listen);
        let context = Arc::new(Context {
            deps,
            transport,
            started: std::time::Instant::now(),
            awake: Mutex::default(),
            counters: Mutex::default(),
            permits: TransferPermits::default(),
            tunnels: tunnels::Tunnels::default(),
            measuring: tokio::sync::Mutex::default(),
            last_survey: host_image::LastSurvey::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            outdated: CancellationToken::new(),
        });
        let submitting = Submitting::restore(Arc::clone(&context)).await?;
        let working = Working::restore(Arc::clone(&context)).await?;
        let daemon = Self { mesh, communities, submitting, working, context };
        daemon.route(from_peers, from_members, from_self);
        daemon.context.spawn(daemon.clone().stay_awake());
        if daemon.context.deps.home.kept().exists() {
            // Evicts from the cache if its limit or the account has changed.
            let input_cache = daemon.input_cache();
            daemon.context.tasks.spawn_blocking(move || input_cache.list());
        }
        Ok(daemon)
    }

    /// Reads the settings again, and applies those that need no restart.
    pub async fn reload(&self) -> Result<(), api::Error> {
        let home = self.context.deps.home.clone();
        let new = blocking::run(move || Settings::load(&home)).await?;
        let old = std::mem::replace(&mut *self.context.deps.settings.write(), new);
        let Settings { name, jobs, .. } = self.context.deps.settings.read().clone();
        self.mesh.set_placement(jobs.placement).await;
        if name != old.name {
            self.mesh.set_name(name).await;
        }
        self.measure().await;
        // The caller's next job must not overtake the advert on the loopback.
        if let Some(advert) = self.working.advert() {
            self.submitting.feed(submitter::Event::Advert(self.mesh.me(), Box::new(advert)));
        }
        self.communities.update(|_| ()).await.ok();
        self.submitting.look_at_market();
        Ok(())
    }

    /// Tells the worker the current free space, power source and load. Reading them can block.
    async fn measure(&self) {
        // Otherwise a reading from before a reload could overwrite the one after it.
        let _in_order = self.context.measuring.lock().await;
        let working = self.working.clone();
        blocking::run(move || {
            working.measure();
            working.look_at_owner();
        })
        .await;
    }

    /// The current state of lending, and the owner's load in percent, if that is known.
    pub fn lent(&self) -> (Lent, Option<u32>) {
        self.working.lent()
    }

    /// Stops every member's job that runs here.
    pub fn reclaim(&self) {
        self.working.feed(worker::Event::Reclaim);
    }

    /// Stops the jobs of this member that run here.
    pub fn reclaim_from(&self, account: AccountId) {
        self.working.feed(worker::Event::ReclaimFrom(account));
    }

    /// What a member's attempt here would be paid if it succeeded now.
    pub fn earned(&self, key: worker::Key) -> Credits {
        self.working.earned(key)
    }

    /// The attempts that are preparing or running here.
    pub fn running_here(&self) -> Vec<(Arc<Admitted>, Status)> {
        self.working.unfinished()
    }

    /// Starts to stop one of them, at the word of this computer's owner. Returns false if it has
    /// already ended.
    pub fn cancel_here(&self, key: worker::Key) -> bool {
        self.working.cancel_here(key)
    }

    /// What has happened since the node started.
    pub fn counters(&self) -> Counters {
        self.context.counters.lock().clone()
    }

    /// The inputs that this account keeps here.
    pub fn input_cache(&self) -> InputCache {
        self.context.input_cache()
    }

    /// Opens a stream to an own peer, for a transfer of about `size`.
    pub async fn open(&self, to: ComputerId, opening: Handing, size: Bytes) -> io::Result<Stream> {
        if !self.mesh.is_own_peer(to) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        self.context.transport.open_for(to, opening, size).await
    }

    /// Sends `request` to this computer or an own peer, and returns the stream that the reply comes
    /// on.
    pub async fn open_workspace(&self, to: ComputerId, request: Request) -> io::Result<Stream> {
        self.context.open_workspace(to, request).await
    }

    /// Must succeed before this computer joins a keyring or recovers one, so that the computers
    /// there cannot reach the workspaces of the keyring that it leaves.
    pub async fn prepare_to_leave_account(&self) -> io::Result<()> {
        self.working.workspaces().prepare_to_leave_account().await
    }

    /// The projects' workspaces here, which the disk budget may delete.
    pub fn cached_workspaces(&self) -> Vec<Candidate<JobId>> {
        self.working.workspaces().candidates()
    }

    /// Starts to delete the least recently used of them, until the rest fit in `size`.
    pub fn shrink_workspaces_to(&self, size: Bytes) {
        self.working.workspaces().shrink_to(size);
    }

    /// Resolves when the computer has taken a new key, and needs a new daemon.
    pub async fn outdated(&self) {
        self.context.outdated.cancelled().await;
    }

    /// Ends the attempts that run here, which their submitters will place again. Jobs that were
    /// submitted here, and results that wait here, are resumed at the next start.
    pub async fn stop(&self) {
        self.context.stopping.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
        self.working.discard_unfinished().await;
        self.communities.stop().await;
        self.mesh.stop().await;
        self.context.deps.sandbox.close().await;
    }
}

/// The daemon that runs now. A computer that takes a new key gets a new one.
#[derive(Clone)]
pub struct CurrentDaemon(Arc<RwLock<Daemon>>);

impl CurrentDaemon {
    pub async fn start(deps: Dependencies) -> io::Result<Self> {
        Ok(Self(RwLock::new(Daemon::start(deps).await?).into()))
    }

    /// A handle to the current daemon, cheap to clone.
    pub fn get(&self) -> Daemon {
        self.0.read().clone()
    }

    /// Stops the daemon, and starts a new one.
    pub async fn restart(&self) -> io::Result<()> {
        let old = self.get();
        old.stop().await;
        *self.0.write() = Daemon::start(old.context.deps.clone()).await?;
        Ok(())
    }
}

impl Context {
    /// The time for which the node has been awake.
    fn now(&self) -> Instant {
        let mut awake = self.awake.lock();
        awake.read(Instant::START + self.started.elapsed())
    }

    fn input_cache(&self) -> InputCache {
        self.deps.kept.input_cache(self.transport.mesh.view().account)
    }

    async fn open_workspace(&self, to: ComputerId, request: Request) -> io::Result<Stream> {
        if !self.transport.mesh.is_own(to) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        if request.to_frame().body.len() > mesh::MAX_FRAME_BYTES {
            let most = Bytes(mesh::MAX_FRAME_BYTES as u64);
            let why = format!("the command and its variables are over the limit of {most}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        if matches!(request, Request::Connect(_)) && to != self.transport.me() {
            return self.open_in_tunnel(to, request).await;
        }
        let size =
            if matches!(request, Request::Files(_)) { bulk::WORTHWHILE } else { Bytes::ZERO };
        self.transport.open_for(to, request, size).await
    }

    /// Runs `task` until it ends or the daemon stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, so that all tasks share one copy of the code that runs a task.
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task.boxed()));
    }
}
