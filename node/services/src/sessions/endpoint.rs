//! What both sides of a session do alike: share a channel between their loops, and serve a link.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use os::frames;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::codec::{Frame, Message};
use protocol::workspace::session::{Channel, MAX_FRAME_BYTES, Packet, TICK, Violation};
use tokio::io::{AsyncRead, BufReader};
use tokio::sync::Notify;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::io::InspectReader;

/// One side of a session.
#[derive(Default)]
pub(super) struct Endpoint {
    channel: Mutex<Channel>,
    changed: Notify,
    /// Whether a byte has arrived since the last heartbeat.
    heard: AtomicBool,
}

impl Endpoint {
    /// Changes the channel, and wakes the loops that wait for it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Channel) -> T) -> T {
        let result = change(&mut self.channel.lock());
        self.changed.notify_waiters();
        result
    }

    /// Tries `step` after each change to the channel, until it gives a value. Cancel-safe.
    pub async fn when<T>(&self, step: impl Fn(&mut Channel) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let result = step(&mut self.channel.lock());
            if let Some(value) = result {
                self.changed.notify_waiters();
                return value;
            }
            changed.await;
        }
    }

    /// Queues a heartbeat. Returns whether the peer has been heard since the last one.
    pub fn heartbeat(&self) -> bool {
        self.update(Channel::heartbeat);
        self.heard.swap(false, Ordering::Relaxed)
    }

    /// The next message of the family `M` from `source`, once the window has room for it. Other
    /// kinds are skipped, and the stream's end is an error.
    pub async fn read<M: Message>(
        &self,
        source: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<(M, Frame)> {
        self.when(|channel| channel.has_room().then_some(())).await;
        loop {
            let frame = frames::read(source, MAX_FRAME_BYTES).await?;
            let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
            if let Some(message) = M::from_frame(&frame).map_err(io::Error::other)? {
                return Ok((message, frame));
            }
        }
    }

    /// Exchanges packets on `link` until it breaks, or until the peer breaks the protocol.
    pub async fn serve(&self, link: Stream) -> Result<(), Violation> {
        self.update(Channel::relink);
        let (reader, mut writer) = tokio::io::split(link);
        let mut reader = BufReader::new(InspectReader::new(reader, |bytes: &[u8]| {
            self.heard.fetch_or(!bytes.is_empty(), Ordering::Relaxed);
        }));
        let receive = async {
            while let Ok(packet) = frames::receive::<Packet>(&mut reader).await {
                self.update(|channel| channel.receive(packet))?;
            }
            Ok::<_, Violation>(())
        };
        let send = async {
            while frames::send(&mut writer, &self.when(Channel::next_packet).await).await.is_ok() {}
        };
        tokio::select! {
            biased;
            received = receive => received,
            () = send => Ok(()),
        }
    }
}

/// Fires at each [`TICK`]. It does not make up for time in which the process was stopped.
pub(super) fn ticks() -> Interval {
    let mut ticks = interval_at(Instant::now() + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
