//! One link to a member's computer: the greeting, then frames both ways and streams, until it ends.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use protocol::address::Address;
use protocol::codec::{Frame, Message};
use protocol::community::wire::Word;
use protocol::ids::ComputerId;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::Communities;
use crate::frames::{self, Stream};
use crate::mesh::{Event, Guest, MAX_FRAME_BYTES};
use crate::net::{Connection, Purpose};

/// For a greeting, and for a last word to be read.
pub const TALK_TIMEOUT: Duration = Duration::from_secs(20);
/// A link is read no faster than this many frames in [`PERIOD`].
const FRAMES_A_PERIOD: usize = 100;
const PERIOD: Duration = Duration::from_millis(100);
/// The streams that all members together may have open here, so that siblings always find room.
pub const MAX_STREAMS: usize = 128;
const MAX_STREAMS_A_LINK: usize = 32;

impl Communities {
    /// Dials `peer`, and returns when the link has ended, with whether there was one.
    pub(super) async fn call(&self, peer: ComputerId, addresses: &[Address]) -> bool {
        let _trusted = self.0.links.vouch_for(peer);
        let greeting = async {
            let connection = self.0.mesh.visit(peer, addresses).await?;
            let mut stream = connection.open(Purpose::Member).await.map_err(io::Error::other)?;
            self.say(&mut stream, Word::Hello(self.read(|books| books.introduction(peer)))).await?;
            let is_welcome = self.hear_greeting(peer, &mut stream).await?;
            io::Result::Ok(is_welcome.then_some((connection, stream)))
        };
        let Ok(Ok(Some((connection, stream)))) = timeout(TALK_TIMEOUT, greeting).await else {
            return false;
        };
        self.run_link(&connection, stream).await;
        true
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
            if self.hear_greeting(peer, &mut stream).await? {
                let trusted = self.0.links.vouch_for(peer);
                self.say(&mut stream, Word::Hello(self.read(|books| books.introduction(peer))))
                    .await?;
                return Ok(Some(trusted));
            }
            self.say(&mut stream, Word::Dismissed(self.read(|books| books.introduction(peer))))
                .await?;
            // The caller hangs up once it has read that.
            connection.closed().await;
            io::Result::Ok(None)
        };
        if let Ok(Ok(Some(_trusted))) = timeout(TALK_TIMEOUT, greeting).await {
            self.run_link(&connection, stream).await;
        }
    }

    async fn say(&self, stream: &mut Stream, word: Word) -> io::Result<()> {
        self.saved().await;
        frames::send(stream, &word).await
    }

    /// Returns whether `peer` said hello, and shares a community with this computer.
    async fn hear_greeting(&self, peer: ComputerId, stream: &mut Stream) -> io::Result<bool> {
        let frame =
            frames::read(stream, MAX_FRAME_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let (credentials, is_hello) = match Word::from_frame(&frame) {
            Ok(Some(Word::Hello(credentials))) => (credentials, true),
            Ok(Some(Word::Dismissed(credentials))) => (credentials, false),
            _ => return Ok(false),
        };
        Ok(self.write(|books| {
            books.examine(credentials);
            is_hello && books.shared_with(peer).next().is_some()
        }))
    }

    async fn run_link(&self, connection: &Connection, stream: Stream) {
        let peer = connection.peer();
        tracing::info!(?peer, "linked to a member");
        let outbox = self.0.links.add(connection);
        self.0.events.send(Event::Connected(peer)).await.ok();
        let (reader, writer) = tokio::io::split(stream);
        let writing = async {
            write_frames(writer, outbox).await.ok();
            timeout(TALK_TIMEOUT, connection.closed()).await.ok();
        };
        tokio::select! {
            () = writing => {}
            _ = self.read_frames(peer, reader) => {}
            () = self.accept_streams(connection) => {}
        }
        connection.close();
        // Frames may have been lost with it, so a link that remains starts afresh.
        let event =
            if self.0.links.remove(connection) { Event::Connected } else { Event::Disconnected };
        self.0.events.send(event(peer)).await.ok();
        self.0.changed.send_replace(());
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
                    self.0.links.want(from);
                }
                // One that has been dismissed is no longer heard.
                if self.0.links.connection(from).is_some() {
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
