//! One link to a member's computer: the greeting, then frames and streams in both directions.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use net::mesh::{Event, Guest, MAX_FRAME_BYTES};
use net::{Connection, Purpose};
use os::frames;
use os::frames::Stream;
use protocol::address::Address;
use protocol::codec::Frame;
use protocol::community::wire::Word;
use protocol::ids::ComputerId;
use protocol::sync::GreetingError;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::Communities;

/// The time allowed for a greeting, and for the peer to read a last message.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// The rate limit of a link: this many frames in each [`PERIOD`].
const FRAMES_A_PERIOD: usize = 100;
const PERIOD: Duration = Duration::from_millis(100);
/// The most streams that all members together may have open here, so that own peers always find
/// room.
pub const MAX_STREAMS: usize = 128;
const MAX_STREAMS_A_LINK: usize = 32;

impl Communities {
    /// Dials `peer`, and returns when the dial has failed or the link has ended.
    pub(super) async fn dial(&self, peer: ComputerId, addresses: &[Address]) {
        let _trusted = self.0.links.vouch_for(peer);
        let greeting = async {
            let connection = self.0.mesh.visit(peer, addresses).await?;
            let mut stream = connection.open(Purpose::Member).await.map_err(io::Error::other)?;
            self.send_greeting(&mut stream, self.step(|sync| sync.hello(peer))).await?;
            self.read_greeting(peer, &mut stream).await?.map_err(io::Error::other)?;
            io::Result::Ok((connection, stream))
        };
        match timeout(HANDSHAKE_TIMEOUT, greeting).await {
            Ok(Ok((connection, stream))) => self.run_link(&connection, stream).await,
            _ => self.step(|sync| sync.dial_failed(peer)),
        }
    }

    pub(super) async fn answer_guests(self, mut guests: mpsc::Receiver<Guest>) {
        while let Some(guest) = guests.recv().await {
            self.spawn(|it| it.answer(guest));
        }
    }

    async fn answer(self, Guest { connection, purpose, mut stream }: Guest) {
        let peer = connection.peer();
        if purpose == Purpose::Invite {
            return self.admit(&connection, stream).await;
        }
        let greeting = async {
            if self.read_greeting(peer, &mut stream).await?.is_ok() {
                let trusted = self.0.links.vouch_for(peer);
                self.send_greeting(&mut stream, self.step(|sync| sync.hello(peer))).await?;
                return Ok(Some(trusted));
            }
            self.send_greeting(&mut stream, self.step(|sync| sync.dismissal(peer))).await?;
            // Wait for the caller to close, so that it has read the dismissal.
            connection.closed().await;
            io::Result::Ok(None)
        };
        if let Ok(Ok(Some(_trusted))) = timeout(HANDSHAKE_TIMEOUT, greeting).await {
            self.run_link(&connection, stream).await;
        }
    }

    async fn send_greeting(&self, stream: &mut Stream, word: Word) -> io::Result<()> {
        self.saved().await;
        frames::send(stream, &word).await
    }

    async fn read_greeting(
        &self,
        peer: ComputerId,
        stream: &mut Stream,
    ) -> io::Result<Result<(), GreetingError>> {
        let frame =
            frames::read(stream, MAX_FRAME_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.step(|sync| sync.accept_greeting(peer, &frame)))
    }

    async fn run_link(&self, connection: &Connection, stream: Stream) {
        let peer = connection.peer();
        tracing::info!(?peer, "linked to a member");
        // The table changes inside the step, so that the machine sees links in the same order.
        let outbox = self.step(|sync| {
            sync.linked(peer);
            self.0.links.add(connection)
        });
        self.0.events.send(Event::Connected(peer)).await.ok();
        let (reader, writer) = tokio::io::split(stream);
        let writing = async {
            write_frames(writer, outbox).await.ok();
            timeout(HANDSHAKE_TIMEOUT, connection.closed()).await.ok();
        };
        tokio::select! {
            () = writing => {}
            _ = self.read_frames(peer, reader) => {}
            () = self.accept_streams(connection) => {}
        }
        connection.close();
        let event = self.step(|sync| {
            if self.0.links.remove(connection) {
                // Frames may have been lost with this link, so the one that remains counts as new.
                sync.linked(peer);
                Event::Connected(peer)
            } else {
                sync.unlinked(peer);
                Event::Disconnected(peer)
            }
        });
        self.0.events.send(event).await.ok();
        tracing::info!(?peer, "the link to a member has ended");
    }

    async fn read_frames(
        &self,
        from: ComputerId,
        mut reader: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        loop {
            let next_period = Instant::now() + PERIOD;
            for _ in 0..FRAMES_A_PERIOD {
                let frame = frames::read(&mut reader, MAX_FRAME_BYTES).await?;
                let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
                if is_about_jobs(&frame) {
                    self.step(|sync| sync.want(from));
                }
                // Frames from a computer that has been dismissed are ignored. An own peer can
                // have this kind of link too, and its role holds here as on any other.
                if self.0.links.connection(from).is_some() && self.0.mesh.admits(from, frame.kind) {
                    self.0.events.send(Event::Frame { from, frame }).await.ok();
                }
            }
            sleep_until(next_period).await;
        }
    }

    async fn accept_streams(&self, connection: &Connection) {
        let (from, own) = (connection.peer(), Arc::new(Semaphore::new(MAX_STREAMS_A_LINK)));
        while let Some(incoming) = connection.incoming().await {
            let permits = [&own, &self.0.streams].map(|room| Arc::clone(room).try_acquire_owned());
            if let [Ok(one), Ok(other)] = permits
                && incoming.purpose == Purpose::Data
                && self.0.links.connection(from).is_some()
                && let Ok(stream) = incoming.accept().await
            {
                let stream = frames::holding(stream, [one, other]);
                self.0.events.send(Event::Stream { from, stream }).await.ok();
            }
        }
    }
}

fn is_about_jobs(frame: &Frame) -> bool {
    frame.kind.to_be_bytes()[0] == 0x02
}

async fn write_frames(
    mut writer: impl AsyncWrite + Unpin,
    mut outbox: mpsc::Receiver<Frame>,
) -> io::Result<()> {
    while let Some(frame) = outbox.recv().await {
        frames::write(&mut writer, &frame).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}
