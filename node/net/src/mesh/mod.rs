//! This computer in its keyring: its identity on disk, pairing, and a link to each own peer.
//!
//! The daemon sees only the keyring's current computers, and frames and streams to and from them.
//! `protocol::keyring` and `protocol::pairing` make the decisions, and [`Net`] owns the sockets.

mod addresses;
mod copies;
mod error;
mod guests;
mod identity;
mod invite;
mod join;
mod link;
mod links;
mod manage;
mod online;
mod placements;
mod redial;
mod roles;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use error::Error;
use futures::FutureExt;
pub use guests::Guest;
pub use invite::Invitation;
pub use join::Joined;
pub use manage::Recovered;
use os::frames::Stream;
pub use placements::KeepJobsHome;
use protocol::codec::Frame;
use protocol::ids::{AccountId, ComputerId};
use protocol::job::Placement;
use protocol::keyring::Name;
use protocol::pairing::Invitations;
use protocol::role::Role;
use protocol::signed::SecretKey;
use tokio::sync::{OnceCell, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::addresses::AddressFile;
use self::copies::Copies;
use self::guests::Host;
use self::identity::IdentityFile;
use self::links::Links;
use self::placements::PlacementsFile;
use crate::{Connection, Net, OpenError, Purpose};

/// The largest body of a frame that [`Mesh::send`] carries.
pub const MAX_FRAME_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Options {
    /// The folder that holds the key, the keyring and the saved addresses.
    pub folder: PathBuf,
    /// The `name` setting. It renames this computer only when it differs from last time.
    pub name: String,
    /// Where to listen after going online. The default is all interfaces, on the last used port.
    pub listen: Option<SocketAddr>,
    /// Further addresses, as `HOST:PORT`, at which this computer can be reached.
    pub announce: Vec<String>,
    /// Whether to find and be found on the LAN.
    pub mdns: bool,
    /// Whether to ask the router to forward the port.
    pub upnp: bool,
    /// Whether to relay for guests too. Own peers are always relayed for.
    pub relay: bool,
    /// The `jobs.placement` setting. See [`Mesh::set_placement`].
    pub placement: Placement,
    /// Called when pairing shows that the account keeps its jobs on its own computers.
    pub keep_jobs_home: KeepJobsHome,
}

/// A computer of the keyring.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: ComputerId,
    /// Safe to print, and unique in the keyring.
    pub name: String,
    pub role: Role,
}

/// A snapshot of the mesh.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct View {
    pub account: AccountId,
    /// The keyring's computers, this one first. A removed computer lists only itself.
    pub members: Vec<Member>,
    /// The addresses that it listens on.
    pub listening: Vec<String>,
}

/// An event about the keyring's computers. Dropping the receiver stops the mesh.
pub enum Event {
    /// The keyring's computers. This is the first event, and is repeated on each change.
    Members(Vec<Member>),
    /// A link is up. This precedes that computer's frames, and is repeated whenever some may have
    /// been lost.
    Connected(ComputerId),
    /// There is no link any more. The mesh redials by itself.
    Disconnected(ComputerId),
    /// A frame that the mesh does not handle itself.
    Frame { from: ComputerId, frame: Frame },
    /// The other end of an own peer's [`Mesh::open`].
    Stream {
        from: ComputerId,
        /// Fails when its link dies.
        stream: Stream,
    },
    /// This computer has rejoined with a new key, which is on disk. To use it, call [`Mesh::stop`]
    /// and then [`Mesh::start`].
    KeyChanged,
}

/// A handle to the running mesh, cheap to clone.
#[derive(Clone)]
pub struct Mesh(Arc<Shared>);

struct Shared {
    key: SecretKey,
    options: Options,
    identity_file: IdentityFile,
    address_file: AddressFile,
    placements: PlacementsFile,
    links: Links,
    copies: Copies,
    host: Host,
    keyring_changes: watch::Sender<()>,
    address_changes: watch::Sender<()>,
    invitations: Mutex<Invitations>,
    /// The communities that a joiner is told about.
    communities: Mutex<Vec<Name>>,
    joining: tokio::sync::Mutex<()>,
    /// Empty until this computer pairs or joins.
    net: OnceCell<Net>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Mesh {
    /// Loads or makes this computer's identity, and goes online if it has own peers.
    pub async fn start(options: Options) -> Result<(Self, mpsc::Receiver<Event>), Error> {
        let identity_file = IdentityFile::open(&options.folder, &options.name).await?;
        let identity = identity_file.read();
        let key = identity.key();
        let is_renamed = identity.setting != Name::nearest(&options.name);
        let earlier_name = is_renamed.then(|| identity.name(ComputerId(key.public())).clone());
        let (events, receiver) = mpsc::channel(64);
        let mesh = Self(Arc::new(Shared {
            address_file: AddressFile::open(&options.folder).await,
            links: Links::new(events.clone()),
            placements: PlacementsFile::open(&options.folder, &identity.keyring).await,
            copies: Copies::new(earlier_name),
            communities: Mutex::default(),
            host: Host::default(),
            keyring_changes: watch::Sender::new(()),
            address_changes: watch::Sender::new(()),
            invitations: Mutex::new(Invitations::new(ComputerId(key.public()))),
            joining: tokio::sync::Mutex::new(()),
            net: OnceCell::new(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            key,
            options,
            identity_file,
        }));
        mesh.follow_setting(mesh.0.options.name.clone()).await?;
        mesh.set_placement(mesh.0.options.placement).await;
        if !mesh.own_peers().is_empty() {
            mesh.net().await?;
        }
        mesh.spawn(|mesh| async move {
            tokio::select! {
                () = mesh.announce_members() => {}
                () = events.closed() => mesh.0.stop.cancel(),
            }
        });
        Ok((mesh, receiver))
    }

    /// This computer. It never changes while the mesh runs.
    pub fn me(&self) -> ComputerId {
        ComputerId(self.0.key.public())
    }

    pub fn key(&self) -> &SecretKey {
        &self.0.key
    }

    /// The account, the members and the listening addresses.
    pub fn view(&self) -> View {
        let identity = self.0.identity_file.read();
        let listening = self.listening().iter().map(SocketAddr::to_string).collect();
        View {
            account: identity.keyring.account(),
            members: identity.members(self.me()),
            listening,
        }
    }

    /// Whether there is a link to `peer`.
    pub fn is_connected(&self, peer: ComputerId) -> bool {
        self.0.links.connection(peer).is_some()
    }

    /// The connection that carries the link to `peer`, for its route and round trip.
    pub fn link(&self, peer: ComputerId) -> Option<Connection> {
        self.0.links.connection(peer)
    }

    /// Why there is no link to `peer`, if it answered but refused to link.
    pub fn problem(&self, peer: ComputerId) -> Option<String> {
        self.0.links.problem(peer)
    }

    /// Queues `frame`, in order. It is dropped if there is no link or the link's queue is full, or
    /// if the roles forbid it.
    pub fn send(&self, to: ComputerId, frame: Frame) {
        if self.is_own_peer(to) && self.may_send(to, frame.kind) {
            self.0.links.send(to, frame);
        }
    }

    /// Which run of `peer`'s node is linked, if any.
    pub fn instance_of(&self, peer: ComputerId) -> Option<protocol::keyring::Instance> {
        self.0.links.instance(peer).map(|(instance, _)| instance)
    }

    /// Opens a stream. Fails at once without a link, and waits while either side has too many.
    pub async fn open(&self, to: ComputerId) -> io::Result<Stream> {
        let offline = || io::Error::new(io::ErrorKind::NotConnected, "the computer is offline");
        let connection = self.0.links.connection(to).filter(|_| self.is_own_peer(to));
        connection.ok_or_else(offline)?.open(Purpose::Data).await.map_err(|error| match error {
            OpenError::Io(error) => error,
            version => io::Error::other(version),
        })
    }

    /// Closes every link, and returns once the port and the folder are free.
    pub async fn stop(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
        if let Some(net) = self.0.net.get() {
            net.stop().await;
        }
        self.0.identity_file.close().await;
        self.0.address_file.save().await;
    }

    fn own_peers(&self) -> Vec<ComputerId> {
        self.0.identity_file.read().own_peers(self.me()).collect()
    }

    /// Whether `peer` is another computer of this keyring.
    pub fn is_own_peer(&self, peer: ComputerId) -> bool {
        self.0.identity_file.read().are_own_peers(self.me(), peer)
    }

    /// Whether `computer` is this one, or another of this keyring.
    pub fn is_own(&self, computer: ComputerId) -> bool {
        computer == self.me() || self.is_own_peer(computer)
    }

    async fn announce_members(&self) {
        let mut identity = self.0.identity_file.watch();
        loop {
            let members = identity.borrow_and_update().members(self.me());
            self.0.links.set_members(members).await;
            if identity.changed().await.is_err() {
                return;
            }
            self.0.keyring_changes.send_replace(());
        }
    }

    /// Runs a task until it ends or the mesh stops.
    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Self) -> F) {
        // Boxed, so that all tasks share one copy of the code that runs a task.
        let task = task(self.clone()).boxed();
        self.0.tasks.spawn(self.0.stop.clone().run_until_cancelled_owned(task));
    }
}

/// Runs `steps` to completion even if the caller is cancelled, for example by Ctrl-C.
async fn finish<T: Send + 'static>(
    steps: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(steps).await.map_err(|_| Error::Stopping)?
}

/// Ignores poisoning, because no panic can leave the state behind these locks half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
