//! The node's driver for [`protocol::sync`]: the accounting records on disk, links to members, and
//! gossip.
//!
//! It makes no decisions of its own. It reports events to the state machine, and carries out the
//! effects.

mod blocks;
mod effects;
mod gossip;
mod greeting;
mod journal;
mod links;
mod paying;
mod repair;
mod upkeep;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use net::mesh::{Event, Mesh};
use net::{Connection, Purpose, mesh};
use os::frames::Stream;
use os::{blocking, random};
use parking_lot::{Mutex, RwLock};
use protocol::accounting::Accounts;
use protocol::advert::Advert;
use protocol::codec::{DecodeError, Frame, Message};
use protocol::community::Signer;
use protocol::community::gossip::Notice;
use protocol::community::wire::Word;
use protocol::credits::Credits;
use protocol::ids::ComputerId;
use protocol::sync::{Context, Effect, MemberSync, Output, Step};
use protocol::time::Instant;
use store::settings::Settings;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::blocks::{encode as encode_block, read as read_blocks};
use self::journal::Journal;
pub use self::journal::{SaveError, damaged_copies, receipts};
use self::links::Links;
pub use self::repair::JoinError;

/// How long a node that stops waits for its last commit.
const LAST_COMMIT: Duration = Duration::from_secs(5);

/// A handle to the driver, cheap to clone.
#[derive(Clone)]
pub struct Communities(Arc<Shared>);

struct Shared {
    mesh: Mesh,
    settings: Arc<RwLock<Settings>>,
    state: Mutex<State>,
    journal: Journal,
    links: Links,
    /// Permits for the streams that members open.
    streams: Arc<Semaphore>,
    /// Notified for [`Effect::Changed`].
    changed: watch::Sender<()>,
    /// Notified for [`Effect::ListingArrived`].
    listed: watch::Sender<()>,
    /// The effects that wait for the journal, each with the position that it must reach.
    deferred: mpsc::Sender<(u64, Effect)>,
    /// Held while payments are being counted.
    settling: tokio::sync::Mutex<()>,
    events: mpsc::Sender<Event>,
    started: std::time::Instant,
    tasks: TaskTracker,
    stop: CancellationToken,
}

struct State {
    accounts: Accounts,
    sync: MemberSync,
}

impl Context for Shared {
    fn is_own_peer(&self, peer: ComputerId) -> bool {
        self.mesh.is_full_peer(peer)
    }
}

impl Communities {
    /// Opens the accounting records in `folder`, and goes online if this account is in any
    /// community. The returned events are like the mesh's, but about members' computers.
    pub async fn start(
        folder: PathBuf,
        mesh: Mesh,
        settings: Arc<RwLock<Settings>>,
    ) -> io::Result<(Self, mpsc::Receiver<Event>)> {
        let me = signer(&mesh, &settings);
        let opening = blocking::run(move || {
            Journal::open(&folder)
                .map(|(journal, files, records)| (journal, files, Accounts::restore(me, records)))
        });
        let (journal, files, accounts) = opening.await.map_err(|error| {
            io::Error::other(format!(
                "cannot open the communities' accounting records in pitchin's home: {error}"
            ))
        })?;
        let (events, receiver) = mpsc::channel(64);
        let (deferred, waiting) = mpsc::channel(effects::MAX_DEFERRED);
        let first_sequence = jiff::Timestamp::now().as_microsecond().try_into().unwrap_or(0);
        let links = Links::default();
        let guests = mesh.receive_guests(links.trust());
        let communities = Self(Arc::new(Shared {
            state: Mutex::new(State { accounts, sync: MemberSync::new(first_sequence) }),
            streams: Semaphore::new(greeting::MAX_STREAMS).into(),
            changed: watch::Sender::new(()),
            listed: watch::Sender::new(()),
            settling: tokio::sync::Mutex::new(()),
            started: std::time::Instant::now(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            mesh,
            settings,
            journal,
            links,
            deferred,
            events,
        }));
        if communities.read(|accounts| accounts.active().next().is_some()) {
            communities.0.mesh.go_online().await.map_err(io::Error::other)?;
        }
        communities.spawn(|it| async move { it.0.journal.run(files).await });
        communities.spawn(|it| it.answer_guests(guests));
        communities.spawn(|it| it.run_deferred(waiting));
        communities.spawn(Self::receive_gossip);
        communities.spawn(Self::run_upkeep);
        Ok((communities, receiver))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Accounts) -> T) -> T {
        read(&self.0.state.lock().accounts)
    }

    /// Changes the accounting records. The change is on disk after [`Self::saved`].
    pub fn write<T>(&self, change: impl FnOnce(&mut Accounts) -> T) -> T {
        self.step(|sync| change(sync.accounts()))
    }

    /// Changes the accounting records with this computer's current keyring and settings, and
    /// returns once the change is on disk.
    pub async fn update<T>(&self, change: impl FnOnce(&mut Accounts) -> T) -> Result<T, SaveError> {
        let me = signer(&self.0.mesh, &self.0.settings);
        let result = self.write(|accounts| {
            accounts.refresh(me.clone(), random::bytes());
            let result = change(accounts);
            accounts.refresh(me, random::bytes());
            result
        });
        self.confirm().await.map(|()| result)
    }

    /// Returns once every change so far is on disk, or fails if a commit does.
    pub async fn confirm(&self) -> Result<(), SaveError> {
        self.0.journal.confirm().await
    }

    /// Why changes cannot be saved, while that is so.
    pub fn problem(&self) -> Option<String> {
        self.0.journal.problem().map(|error| error.to_string())
    }

    /// Resolves once every change so far is on disk.
    pub fn saved(&self) -> impl Future<Output = ()> + use<> {
        self.0.journal.saved(self.0.journal.position())
    }

    /// Sets what this computer has free for members.
    pub fn list(&self, advert: Option<Advert>) {
        self.step(|sync| sync.set_listing(advert));
    }

    /// See [`MemberSync::take_listings`].
    pub fn take_listings(&self, lends: impl Fn(ComputerId) -> bool) -> Vec<(ComputerId, Advert)> {
        self.0.state.lock().sync.take_listings(self.now(), lends)
    }

    /// Wakes when there is something for [`Self::take_listings`].
    pub fn new_listings(&self) -> watch::Receiver<()> {
        self.0.listed.subscribe()
    }

    /// Wakes after the accounting records have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    /// Listens, so that members can reach this computer.
    pub async fn go_online(&self) -> Result<(), mesh::Error> {
        self.0.mesh.go_online().await
    }

    /// Queues `frame` for an own peer or a member's computer. Without a link it is dropped, and a
    /// member's computer is dialled.
    pub fn send(&self, to: ComputerId, frame: Frame) {
        if !self.try_send(to, frame) {
            self.step(|sync| sync.want(to));
        }
    }

    /// Opens a stream to an own peer or a member's computer. Fails at once without a link.
    pub async fn open(&self, to: ComputerId) -> io::Result<Stream> {
        if self.0.mesh.is_own_peer(to) {
            return self.0.mesh.open(to).await;
        }
        let Some(connection) = self.connection(to) else {
            self.step(|sync| sync.want(to));
            return Err(io::ErrorKind::NotConnected.into());
        };
        connection.open(Purpose::Data).await.map_err(io::Error::other)
    }

    /// The link to a member's computer.
    pub fn connection(&self, to: ComputerId) -> Option<Connection> {
        self.0.links.connection(to)
    }

    /// How many computers of members are linked.
    pub fn linked(&self) -> usize {
        self.0.links.count()
    }

    /// Records a new link to an own peer or a member's computer.
    pub fn connected(&self, peer: ComputerId) {
        self.step(|sync| sync.connected(peer));
    }

    /// Handles a frame from an own peer or a member's computer, if it is about communities.
    pub fn hear(&self, from: ComputerId, frame: &Frame) -> Result<(), DecodeError> {
        if let Some(word) = Word::from_frame(frame)?
            && let Err(reason) = self.step(|sync| sync.receive(from, word))
        {
            tracing::debug!(peer = ?from, ?reason, "ignored an invalid payment");
        }
        if let Some(Notice::Listing(listing)) = Notice::from_frame(frame)? {
            self.step(|sync| sync.receive_listing(from, &listing));
        }
        Ok(())
    }

    /// Saves what is left to save, and closes every link.
    pub async fn stop(&self) {
        tokio::time::timeout(LAST_COMMIT, self.0.journal.confirm()).await.ok();
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Runs one step of the state machine, queues its records and carries out its effects.
    fn step<T>(&self, act: impl FnOnce(&mut Step<'_>) -> T) -> T {
        let mut state = self.0.state.lock();
        let State { accounts, sync } = &mut *state;
        let mut step = sync.step(self.now(), accounts, &*self.0);
        let result = act(&mut step);
        let Output { records, effects } = step.finish();
        if !records.is_empty() {
            self.0.journal.add(&records, || accounts.records());
        }
        // Still under the lock, so that the effects of two steps cannot be reordered.
        for effect in effects {
            self.carry_out(accounts, effect);
        }
        result
    }

    /// Returns false if `to` is a member's computer that has no link.
    fn try_send(&self, to: ComputerId, frame: Frame) -> bool {
        if self.0.mesh.is_own_peer(to) {
            self.0.mesh.send(to, frame);
            return true;
        }
        self.0.links.send(to, frame)
    }

    fn now(&self) -> Instant {
        Instant::START + self.0.started.elapsed()
    }

    /// Runs a task until it ends or the node stops.
    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Self) -> F) {
        // Boxed, so that all tasks share one copy of the code that runs a task.
        let task = task(self.clone()).boxed();
        self.0.tasks.spawn(self.0.stop.clone().run_until_cancelled_owned(task));
    }
}

fn signer(mesh: &Mesh, settings: &RwLock<Settings>) -> Signer {
    let (keyring, addresses, rules) = (mesh.keyring(), mesh.own_addresses(), &settings.read().lend);
    let lends = rules.enabled.then(|| rules.trust.unwrap_or(Credits::MAX));
    Signer { key: mesh.key().clone(), keyring, addresses, lends }
}

/// Unix time by this computer's clock, which is never compared with another's.
pub fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}
