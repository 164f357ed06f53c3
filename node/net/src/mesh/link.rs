//! One link to an own peer: the greeting, then frames and streams in both directions.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use os::frames;
use os::frames::Stream;
use protocol::address::{self, Address};
use protocol::codec::Message;
use protocol::ids::ComputerId;
use protocol::keyring::Facts;
use protocol::keyring::wire::{Hello, LinkMessage};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::identity::Identity;
use super::links::{Outbox, Sessions};
use super::{Event, Guest, MAX_FRAME_BYTES, Mesh};
use crate::connection::MAX_DATA_STREAMS;
use crate::spares::SPARES;
use crate::{Connection, Incoming, OpenError, Purpose, Route};

/// The time limit for a greeting, or for the whole pairing exchange.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// The first byte of the frame kinds that the mesh handles itself.
const OWN_KINDS: u8 = 0x01;

/// The most streams that wait to be accepted on one link. A peer that keeps to its limits stays
/// below it.
const MAX_WAITING_STREAMS: usize = MAX_DATA_STREAMS + 2 * SPARES;

/// A link on which both sides have proved that they are in the keyring.
struct Greeted {
    stream: Stream,
    sessions: Sessions,
    /// The facts that this side's `Hello` contained.
    told: Facts,
}

impl Mesh {
    /// Sends the greeting on an outgoing connection, and starts the link if that succeeds.
    pub(super) async fn call(&self, connection: Connection) {
        match timeout(HANDSHAKE_TIMEOUT, self.greet(&connection)).await {
            Ok(Ok(Some(greeted))) => self.start_link(connection, greeted).await,
            Ok(Err(version @ (OpenError::PeerIsNewer | OpenError::PeerIsOlder))) => {
                self.0.links.set_problem(connection.peer(), version.to_string());
            }
            _ => {}
        }
    }

    /// Serves an incoming connection. Its first stream says what it is for.
    pub(super) async fn answer(&self, connection: Connection) {
        let is_exempt = || self.0.net.get().is_some_and(|net| net.is_exempt(connection.peer()));
        let incoming = loop {
            match timeout(HANDSHAKE_TIMEOUT, connection.incoming()).await {
                Ok(Some(incoming)) => break incoming,
                // A relay's connection may only carry circuits, and never open a stream.
                Err(_) if is_exempt() => {}
                _ => return,
            }
        };
        let talk = async {
            let greeted = match incoming.purpose {
                Purpose::Link => {
                    let stream = incoming.accept().await.ok()?;
                    self.greet_back(connection.peer(), stream).await.ok()?
                }
                Purpose::Pair => {
                    self.admit(connection.peer(), incoming.accept().await.ok()?).await.ok()?;
                    None
                }
                purpose @ (Purpose::Invite | Purpose::Member) => {
                    self.check_not_a_copy().ok()?;
                    self.close_if_copied(&connection);
                    let (stream, connection) = (incoming.accept().await.ok()?, connection.clone());
                    self.0.host.receive(Guest { connection, purpose, stream }).await;
                    return None;
                }
                Purpose::Data | Purpose::Spare => return None,
            };
            if greeted.is_none() {
                // Wait for the caller to close, so that it has read the last answer.
                connection.closed().await;
            }
            greeted
        };
        if let Ok(Some(greeted)) = timeout(HANDSHAKE_TIMEOUT, talk).await {
            self.start_link(connection, greeted).await;
        }
    }

    async fn greet(&self, connection: &Connection) -> Result<Option<Greeted>, OpenError> {
        let peer = connection.peer();
        let mut stream = connection.open(Purpose::Link).await?;
        let (ours, told) = self.say_hello(peer, &mut stream).await?;
        match receive(&mut stream).await? {
            // The other side is told the reason when it dials this one.
            LinkMessage::Hello(hello) if self.is_second_copy(peer, hello.instance).await => {
                return Ok(None);
            }
            LinkMessage::Hello(Hello { session: theirs, facts, instance }) => {
                self.merge(peer, facts).await?;
                let sessions = Sessions { ours, theirs, instance };
                return Ok(self.is_own_peer(peer).then_some(Greeted { stream, sessions, told }));
            }
            // A limited computer could otherwise stop this one from taking jobs.
            LinkMessage::Duplicate(()) if !self.trusts(peer) => return Ok(None),
            LinkMessage::Duplicate(()) => {
                self.give_way(peer).await;
                return Ok(None);
            }
            LinkMessage::Dismissed(Some(notice)) => self.merge(peer, notice).await?,
            _ => {}
        }
        let problem = "it has left this keyring; `pitchin keyring remove` forgets it";
        self.0.links.set_problem(peer, problem.into());
        Ok(None)
    }

    async fn greet_back(
        &self,
        peer: ComputerId,
        mut stream: Stream,
    ) -> io::Result<Option<Greeted>> {
        let LinkMessage::Hello(Hello { session: theirs, facts, instance }) =
            receive(&mut stream).await?
        else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        if self.is_second_copy(peer, instance).await {
            // Until it knows that it is a copy, its facts could rename both copies after its own
            // host.
            if instance.was_refused {
                self.merge(peer, facts).await?;
            }
            frames::send(&mut stream, &LinkMessage::Duplicate(())).await?;
            return Ok(None);
        }
        self.merge(peer, facts.clone()).await?;
        if !self.is_own_peer(peer) {
            let keyring = &self.0.identity_file.read().keyring;
            // If the caller is a member, this computer is the removed one, which the caller may not
            // know yet.
            let notice = keyring.notice(if keyring.has(peer) { self.me() } else { peer }, &facts);
            frames::send(&mut stream, &LinkMessage::Dismissed(notice)).await?;
            return Ok(None);
        }
        let (ours, told) = self.say_hello(peer, &mut stream).await?;
        Ok(Some(Greeted { stream, sessions: Sessions { ours, theirs, instance }, told }))
    }

    async fn say_hello(&self, peer: ComputerId, stream: &mut Stream) -> io::Result<(u64, Facts)> {
        let session = self.0.links.session(peer).await;
        let facts = self.facts_for(peer)?;
        let hello = Hello { session, facts: facts.clone(), instance: self.0.copies.instance() };
        frames::send(stream, &LinkMessage::Hello(hello)).await?;
        Ok((session, facts))
    }

    fn facts_for(&self, peer: ComputerId) -> io::Result<Facts> {
        let identity = self.0.identity_file.read();
        let facts = identity.are_own_peers(self.me(), peer).then(|| identity.keyring.facts());
        facts.ok_or(io::ErrorKind::PermissionDenied.into())
    }

    async fn merge(&self, from: ComputerId, facts: Facts) -> io::Result<()> {
        let merged = self.0.identity_file.update(move |identity| {
            identity.keyring.merge(from, &facts);
            Ok(())
        });
        let warn = |error: &_| tracing::warn!(%error, "cannot save the keyring");
        merged.await.inspect_err(warn).map_err(io::Error::other)
    }

    async fn start_link(
        &self,
        connection: Connection,
        Greeted { stream, sessions, told }: Greeted,
    ) {
        if let Some(outbox) = self.0.links.add(&connection, sessions).await {
            self.spawn(
                |mesh| async move { mesh.run_link(&connection, stream, outbox, told).await },
            );
        }
    }

    async fn run_link(&self, connection: &Connection, stream: Stream, outbox: Outbox, told: Facts) {
        let peer = connection.peer();
        tracing::info!(?peer, route = ?connection.route(), "linked");
        let (reader, writer) = tokio::io::split(stream);
        let mut identity = self.0.identity_file.watch();
        // A change of role ends the link, and with it the streams that the old role has opened.
        let roles = |identity: &Identity| [self.me(), peer].map(|id| identity.keyring.role_of(id));
        let first = roles(&self.0.identity_file.read());
        tokio::select! {
            biased;
            _ = identity.wait_for(|it| !it.are_own_peers(self.me(), peer) || roles(it) != first) => {}
            _ = self.write_frames(peer, writer, outbox, told) => {}
            _ = self.read_frames(connection, reader) => {}
            () = self.accept_streams(connection) => {}
            () = connection.keep_spares() => {}
        }
        connection.close();
        self.0.links.remove(connection).await;
        tracing::info!(?peer, "the link has ended");
    }

    async fn write_frames(
        &self,
        peer: ComputerId,
        mut writer: impl AsyncWrite + Unpin,
        mut outbox: Outbox,
        mut told: Facts,
    ) -> io::Result<()> {
        let (mut identity, mut news) =
            (self.0.identity_file.watch(), self.0.address_file.news.subscribe());
        let mut placements = self.0.placements.current.subscribe();
        identity.mark_changed();
        placements.mark_changed();
        news.mark_changed();
        loop {
            // Facts go first, because the receiver drops the addresses of computers that it does
            // not know.
            tokio::select! {
                biased;
                Ok(()) = identity.changed() => {
                    let facts = self.facts_for(peer)?;
                    if facts != told {
                        frames::send(&mut writer, &LinkMessage::Facts(facts.clone())).await?;
                        told = facts;
                        placements.mark_changed();
                    }
                }
                Ok(()) = placements.changed() => {
                    let all = placements.borrow_and_update().clone();
                    if self.is_full_peer(peer) {
                        frames::send(&mut writer, &LinkMessage::Placements(all)).await?;
                    }
                }
                Ok(()) = news.changed() => {
                    let mut all: Vec<_> = self.0.address_file.read().book.entries().collect();
                    all.push((self.me(), self.own_addresses()));
                    frames::send(&mut writer, &LinkMessage::Addresses(all)).await?;
                }
                queued = outbox.recv() => {
                    let Some((frame, _share)) = queued else { return Ok(()) };
                    frames::write(&mut writer, &frame).await?;
                    writer.flush().await?;
                }
            }
        }
    }

    async fn read_frames(
        &self,
        connection: &Connection,
        mut reader: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let from = connection.peer();
        let (mut claimed, mut first) = (Vec::new(), true);
        while let Some(frame) = frames::read(&mut reader, MAX_FRAME_BYTES).await? {
            // The first frame shows that the other side has accepted this link too.
            if std::mem::take(&mut first) {
                self.0.copies.note_linked(from);
                if connection.route() == Route::Direct {
                    self.0.links.retire_relayed(from).await;
                }
            }
            if !self.admits(from, frame.kind) {
                tracing::debug!(peer = ?from, ?frame, "dropped a message that its role forbids");
                continue;
            }
            if frame.kind.to_be_bytes()[0] != OWN_KINDS {
                self.0.links.deliver(connection, Event::Frame { from, frame }).await;
                continue;
            }
            match LinkMessage::from_frame(&frame).map_err(io::Error::other)? {
                Some(LinkMessage::Facts(facts)) => self.merge(from, facts).await?,
                Some(LinkMessage::Addresses(all)) => self.note_addresses(from, all, &mut claimed),
                Some(LinkMessage::Placements(all)) => self.merge_placements(&all).await,
                _ => {}
            }
        }
        Ok(())
    }

    /// Merges received addresses. `claimed` holds those that `from` last gave for itself on this
    /// link.
    fn note_addresses(
        &self,
        from: ComputerId,
        all: Vec<(ComputerId, Vec<Address>)>,
        claimed: &mut Vec<Address>,
    ) {
        for (computer, addresses) in all.into_iter().filter(|(id, _)| self.is_own_peer(*id)) {
            let addresses = address::distinct(&addresses);
            if computer == from && addresses != *claimed {
                self.0.address_file.edit(|known| known.book.confirm(from, &addresses));
                self.0.address_file.news.send_replace(());
                *claimed = addresses;
            } else if !self.is_connected(computer) {
                self.0.address_file.edit(|known| known.book.hint(computer, &addresses));
            }
        }
    }

    async fn accept_streams(&self, connection: &Connection) {
        let mut waiting = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = waiting.next() => {}
                incoming = connection.incoming(), if waiting.len() < MAX_WAITING_STREAMS => {
                    let Some(incoming) = incoming else { return };
                    waiting.push(self.accept_stream(connection, incoming));
                }
            }
        }
    }

    async fn accept_stream<'a>(&'a self, connection: &'a Connection, incoming: Incoming<'a>) {
        if incoming.purpose.is_data()
            && let Ok(stream) = incoming.accept().await
        {
            let event = Event::Stream { from: connection.peer(), stream };
            self.0.links.deliver(connection, event).await;
        }
    }
}

/// The next message of the family `M`, with a lower size limit than [`frames::receive`] has.
pub(super) async fn receive<M: Message>(stream: &mut Stream) -> io::Result<M> {
    loop {
        let frame = frames::read(stream, Facts::MAX_BYTES).await?;
        let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
        if let Some(message) = M::from_frame(&frame).map_err(io::Error::other)? {
            return Ok(message);
        }
    }
}
