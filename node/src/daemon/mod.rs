//! Drives `protocol`'s state machines with the real network, disk and sandbox. It holds no policy.
//!
//! Each machine sits behind a lock. An event's effects are started in order before the lock is
//! let go, and none of them waits: whatever takes time is a task, whose end is a further event.

mod awake;
mod checkup;
mod closing;
mod counters;
mod digest;
mod folders;
mod hardware;
mod housekeeping;
pub mod logs;
mod mounts;
mod post;
mod router;
mod sharing;
mod submitting;
mod turns;
mod working;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use protocol::ids::ComputerId;
use protocol::time::{AwakeClock, Instant};
use protocol::units::Bytes;
use protocol::via::Handing;
use protocol::worker::{self, Lent};
use sandbox::Sandbox;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::counters::Counters;
pub use self::folders::JobFolder;
pub use self::hardware::disk_reserve;
use self::post::Post;
pub use self::submitting::{Sight, Submitting};
use self::turns::Turns;
use self::working::Working;
use crate::attached::Caches;
use crate::batches::Batches;
use crate::community::Communities;
use crate::files::Files;
use crate::frames::Stream;
use crate::home::Home;
use crate::mesh::{self, Mesh};
use crate::settings::Settings;
use crate::store::Store;
use crate::transfer::{Kept, Shelf};
use crate::via::Handovers;

/// How long a stream that broke waits before it is opened again.
const RETRY: Duration = Duration::from_millis(500);

/// What lasts as long as the process.
#[derive(Clone)]
pub struct Base {
    /// The node's folder.
    pub home: Home,
    /// The settings, as last read.
    pub settings: Arc<RwLock<Settings>>,
    /// The job history.
    pub store: Store,
    /// The file store.
    pub files: Files,
    /// The inputs that stay for later jobs.
    pub kept: Kept,
    /// The batches that are in memory.
    pub batches: Batches,
    /// The folders that jobs build on.
    pub caches: Caches,
    /// The jobs that were handed over, from here and to here.
    pub handovers: Handovers,
    /// Runs jobs, and holds images.
    pub sandbox: Sandbox,
}

/// A computer at work under one key.
#[derive(Clone)]
pub struct Daemon {
    /// The other computers.
    pub mesh: Mesh,
    /// The members' computers, and the books.
    pub communities: Communities,
    /// This computer's own jobs.
    pub submitting: Submitting,
    working: Working,
    parts: Arc<Parts>,
}

/// What both sides use.
struct Parts {
    base: Base,
    post: Post,
    started: std::time::Instant,
    awake: Mutex<AwakeClock>,
    counters: Mutex<Counters>,
    turns: Turns,
    tasks: TaskTracker,
    stopping: CancellationToken,
    /// Cancelled when the computer has taken a new key.
    outdated: CancellationToken,
}

impl Daemon {
    /// Takes up whatever the home holds, and starts to serve.
    pub async fn start(base: Base) -> io::Result<Self> {
        let Settings { name, network, .. } = base.settings.read().clone();
        let crate::settings::Network { listen, announce, mdns, upnp, relay } = network;
        let folder = base.home.keyring();
        let options = mesh::Options { folder, name, listen, announce, mdns, upnp, relay };
        let (mesh, from_peers) = Mesh::start(options).await.map_err(io::Error::other)?;
        let starting =
            Communities::start(base.home.communities(), mesh.clone(), Arc::clone(&base.settings));
        let (communities, from_members) = starting.await?;
        let (post, from_self) = Post::new(mesh.clone(), communities.clone(), listen);
        let parts = Arc::new(Parts {
            base,
            post,
            started: std::time::Instant::now(),
            awake: Mutex::default(),
            counters: Mutex::default(),
            turns: Turns::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            outdated: CancellationToken::new(),
        });
        let submitting = Submitting::restore(Arc::clone(&parts)).await?;
        let working = Working::restore(Arc::clone(&parts)).await?;
        let daemon = Self { mesh, communities, submitting, working, parts };
        daemon.route(from_peers, from_members, from_self);
        daemon.parts.spawn(housekeeping::run(daemon.parts.base.clone()));
        daemon.parts.spawn(daemon.clone().stay_awake());
        if daemon.parts.base.home.kept().exists() {
            // Holds the cache to a bound or an account that has changed.
            let shelf = daemon.shelf();
            daemon.parts.tasks.spawn_blocking(move || shelf.list());
        }
        Ok(daemon)
    }

    /// Takes up a change of the settings that need no restart.
    pub async fn reload(&self, old: &Settings) {
        let name = self.parts.base.settings.read().name.clone();
        if name != old.name {
            self.mesh.set_name(name).await;
        }
        self.working.measure();
        self.working.look_at_owner();
        self.communities.enact(|_| ()).await.ok();
        self.submitting.look_at_market();
    }

    /// What this computer does for members now, and the owner's load in percent, if that is known.
    pub fn lent(&self) -> (Lent, Option<u32>) {
        self.working.lent()
    }

    /// Stops every member's job that runs here.
    pub fn reclaim(&self) {
        self.working.feed(worker::Event::Reclaim);
    }

    /// What has happened since the node started.
    pub fn counters(&self) -> Counters {
        self.parts.counters.lock().clone()
    }

    /// The inputs that this account keeps here.
    pub fn shelf(&self) -> Shelf {
        self.parts.shelf()
    }

    /// Opens a stream to a sibling, for about `size`.
    pub async fn open(&self, to: ComputerId, opening: Handing, size: Bytes) -> io::Result<Stream> {
        if !self.mesh.is_sibling(to) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        self.parts.post.open_for(to, opening, size).await
    }

    /// Resolves when the computer has taken a new key, and needs a new daemon.
    pub async fn outdated(&self) {
        self.parts.outdated.cancelled().await;
    }

    /// Ends the attempts that run here, which their submitters will place again. Jobs that were
    /// submitted here, and results that wait here, are taken up at the next start.
    pub async fn stop(&self) {
        self.parts.stopping.cancel();
        self.parts.tasks.close();
        self.parts.tasks.wait().await;
        self.working.discard_unfinished().await;
        self.communities.stop().await;
        self.mesh.stop().await;
    }
}

impl Parts {
    /// The time for which the node has been awake.
    fn now(&self) -> Instant {
        let mut awake = self.awake.lock();
        awake.read(Instant::START + self.started.elapsed())
    }

    fn shelf(&self) -> Shelf {
        self.base.kept.shelf(self.post.mesh.view().account)
    }

    /// Runs `task` until it ends or the daemon stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }
}
