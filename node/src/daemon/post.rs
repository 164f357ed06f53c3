//! Reaches any computer in one way: this one, a sibling, or a member's.

use std::io;

use protocol::codec::{Frame, Message};
use protocol::ids::ComputerId;
use protocol::wire::Opening;
use tokio::sync::mpsc;

use crate::community::Communities;
use crate::frames::{self, Stream};
use crate::mesh::{Event, Mesh};

const LOOPBACK_FRAMES: usize = 4096;
const LOOPBACK_STREAM_BYTES: usize = 256 << 10;

pub(super) struct Post {
    pub mesh: Mesh,
    pub communities: Communities,
    loopback: mpsc::Sender<Event>,
}

impl Post {
    /// Also gives what this computer sends to itself, in the form in which a peer's would come.
    pub fn new(mesh: Mesh, communities: Communities) -> (Self, mpsc::Receiver<Event>) {
        let (loopback, from_self) = mpsc::channel(LOOPBACK_FRAMES);
        (Self { mesh, communities, loopback }, from_self)
    }

    pub fn me(&self) -> ComputerId {
        self.mesh.me()
    }

    /// Never waits, and may lose the frame: every message is repeated for as long as it matters.
    pub fn send(&self, to: ComputerId, frame: Frame) {
        if to == self.me() {
            self.loopback.try_send(Event::Frame { from: to, frame }).ok();
        } else {
            self.communities.send(to, frame);
        }
    }

    pub async fn open(&self, to: ComputerId, opening: Opening) -> io::Result<Stream> {
        let mut stream: Stream = if to == self.me() {
            let (near, far) = tokio::io::duplex(LOOPBACK_STREAM_BYTES);
            let event = Event::Stream { from: to, stream: Box::new(far) };
            self.loopback.send(event).await.map_err(|_| io::ErrorKind::NotConnected)?;
            Box::new(near)
        } else {
            self.communities.open(to).await?
        };
        frames::send(&mut stream, &opening).await?;
        Ok(stream)
    }

    pub fn tell(&self, to: ComputerId, message: &impl Message) {
        self.send(to, message.to_frame());
    }
}
