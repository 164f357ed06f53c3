//! This computer among the members of its communities: the books on disk, links, and gossip.
//!
//! The decisions are `protocol::books`'s. Nothing that they sign or hand on leaves before it is on
//! disk, since a computer that forgot a tally would go on to contradict it.

mod blocks;
mod greeting;
mod journal;
mod links;
mod listings;
mod paying;
mod repair;
mod upkeep;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use protocol::books::{Books, Record};
use protocol::codec::{DecodeError, Frame, Message};
use protocol::community::gossip::Notice;
use protocol::community::wire::Word;
use protocol::community::{Entry, Signer};
use protocol::credits::Credits;
use protocol::ids::{CommunityId, ComputerId};
use protocol::time::Instant;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::blocks::{encode as encode_block, read as read_blocks};
use self::journal::Journal;
pub use self::journal::{damaged_copies, receipts};
use self::links::Links;
use self::listings::Listings;
pub use self::repair::JoinError;
use self::repair::Repairs;
use crate::frames::Stream;
use crate::mesh::{self, Event, Mesh};
use crate::net::{Connection, Purpose};
use crate::settings::Settings;
use crate::{blocking, random};

/// How long a node that stops waits for its last commit.
const LAST_COMMIT: Duration = Duration::from_secs(5);

/// A cheap handle.
#[derive(Clone)]
pub struct Communities(Arc<Shared>);

struct Shared {
    mesh: Mesh,
    settings: Arc<RwLock<Settings>>,
    books: Mutex<Books>,
    journal: Journal,
    links: Links,
    /// Room for the streams that members open.
    streams: Arc<Semaphore>,
    listings: Mutex<Listings>,
    repairs: Mutex<Repairs>,
    /// Touched after each change to the books, and when there is something to do about a peer.
    changed: watch::Sender<()>,
    /// Touched when a listing has come.
    listed: watch::Sender<()>,
    /// What this computer has signed, for gossip. Repair makes up for any that does not fit.
    signed: mpsc::Sender<(CommunityId, Entry)>,
    /// Held while payments are being counted.
    settling: tokio::sync::Mutex<()>,
    events: mpsc::Sender<Event>,
    started: std::time::Instant,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Communities {
    /// Opens the books in `folder`, and goes online if this account belongs anywhere. The events
    /// are about members' computers, in the form of the mesh's.
    pub async fn start(
        folder: PathBuf,
        mesh: Mesh,
        settings: Arc<RwLock<Settings>>,
    ) -> io::Result<(Self, mpsc::Receiver<Event>)> {
        let me = signer(&mesh, &settings);
        let opening = blocking::run(move || {
            Journal::open(&folder)
                .map(|(journal, files, records)| (journal, files, Books::restore(me, records)))
        });
        let (journal, files, books) = opening.await.map_err(|error| {
            io::Error::other(format!(
                "cannot open the communities' books in pitchin's home: {error}"
            ))
        })?;
        let ((events, receiver), (signed, to_gossip)) = (mpsc::channel(64), mpsc::channel(256));
        let links = Links::default();
        let guests = mesh.receive_guests(links.trust());
        let communities = Self(Arc::new(Shared {
            books: Mutex::new(books),
            listings: Mutex::new(Listings::new()),
            streams: Semaphore::new(greeting::MAX_STREAMS).into(),
            repairs: Mutex::default(),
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
            signed,
            events,
        }));
        if communities.read(|books| books.active().next().is_some()) {
            communities.0.mesh.go_online().await.map_err(io::Error::other)?;
        }
        communities.spawn(|it| async move { it.0.journal.run(files).await });
        communities.spawn(|it| it.answer_guests(guests));
        communities.spawn(|it| it.gossip(to_gossip));
        communities.spawn(Self::keep_up);
        Ok((communities, receiver))
    }

    /// Reads the books.
    pub fn read<T>(&self, read: impl FnOnce(&Books) -> T) -> T {
        read(&self.0.books.lock())
    }

    /// Changes the books. The change is on disk after [`Self::saved`].
    pub fn write<T>(&self, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut books = self.0.books.lock();
        let result = change(&mut books);
        let changes = books.take_changes();
        if changes.is_empty() {
            return result;
        }
        self.0.journal.add(&changes, || books.records());
        for record in &changes {
            let Record::Entry((id, frame)) = record else { continue };
            match Entry::from_frame(frame) {
                Ok(Some(Entry::Secret(_))) => self.0.repairs.lock().hurry(),
                Ok(Some(entry)) if entry.is_news_from(self.0.mesh.me()) => {
                    self.0.signed.try_send((*id, entry)).ok();
                }
                _ => {}
            }
        }
        self.0.changed.send_replace(());
        result
    }

    /// Changes the books as this computer now is, and returns once that is on disk.
    pub async fn enact<T>(&self, change: impl FnOnce(&mut Books) -> T) -> Result<T, String> {
        let me = signer(&self.0.mesh, &self.0.settings);
        let result = self.write(|books| {
            books.keep_up(me.clone(), random::bytes());
            let result = change(books);
            books.keep_up(me, random::bytes());
            result
        });
        self.confirm().await.map(|()| result)
    }

    /// Returns once every change so far is on disk, or with the reason why it cannot be just now.
    pub async fn confirm(&self) -> Result<(), String> {
        self.0.journal.confirm().await
    }

    /// Why changes are waiting, while they cannot be saved.
    pub fn problem(&self) -> Option<String> {
        self.0.journal.problem()
    }

    /// Resolves once every change so far is on disk.
    pub fn saved(&self) -> impl Future<Output = ()> + use<> {
        self.0.journal.saved()
    }

    /// Wakes when there is something for [`Self::take_listings`].
    pub fn new_listings(&self) -> watch::Receiver<()> {
        self.0.listed.subscribe()
    }

    /// Wakes after the books have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    /// Listens, so that members can reach this computer.
    pub async fn go_online(&self) -> Result<(), mesh::Error> {
        self.0.mesh.go_online().await
    }

    /// Queues `frame` for a sibling or a member's computer. Without a link it is dropped, and a
    /// member's computer is dialled.
    pub fn send(&self, to: ComputerId, frame: Frame) {
        if self.0.mesh.is_sibling(to) {
            self.0.mesh.send(to, frame);
        } else if !self.0.links.send(to, frame) {
            self.want(to);
        }
    }

    /// Opens a stream to either. Fails at once without a link.
    pub async fn open(&self, to: ComputerId) -> io::Result<Stream> {
        if self.0.mesh.is_sibling(to) {
            return self.0.mesh.open(to).await;
        }
        let Some(connection) = self.connection(to) else {
            self.want(to);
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
        self.0.links.linked().len()
    }

    /// Takes note of a new link to a sibling or a member's computer.
    pub fn connected(&self, peer: ComputerId) {
        self.0.repairs.lock().start_afresh(peer);
        self.list_to(peer);
        self.pay_again(Some(peer));
        self.0.changed.send_replace(());
    }

    /// Takes a frame from either, if it is about communities.
    pub fn hear(&self, from: ComputerId, frame: &Frame) -> Result<(), DecodeError> {
        match Word::from_frame(frame)? {
            Some(Word::Hello(credentials) | Word::Dismissed(credentials)) => {
                self.write(|books| books.examine(credentials));
            }
            Some(Word::Summary((id, root))) => self.compare(from, id, root),
            Some(Word::Payment(payment)) => self.receive(from, *payment),
            Some(Word::Acknowledged(id)) => self.write(|books| books.acknowledge(from, id)),
            None => {}
        }
        if let Some(Notice::Listing(listing)) = Notice::from_frame(frame)? {
            self.hear_listing(from, &listing);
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

    fn want(&self, peer: ComputerId) {
        if self.0.links.want(peer) {
            self.0.changed.send_replace(());
        }
    }

    fn now(&self) -> Instant {
        Instant::START + self.0.started.elapsed()
    }

    /// Runs a task until it ends or the node stops.
    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce(Self) -> F) {
        self.0.tasks.spawn(self.0.stop.clone().run_until_cancelled_owned(task(self.clone())));
    }
}

fn signer(mesh: &Mesh, settings: &RwLock<Settings>) -> Signer {
    let (keyring, addresses, rules) = (mesh.keyring(), mesh.own_addresses(), &settings.read().lend);
    let lends = rules.enabled.then(|| rules.trust.unwrap_or(Credits::MAX));
    Signer { key: mesh.key().clone(), keyring, addresses, lends }
}

/// Seconds since 1970 by this computer's clock, which is compared with no other.
pub fn unix_time() -> i64 {
    jiff::Timestamp::now().as_second()
}
