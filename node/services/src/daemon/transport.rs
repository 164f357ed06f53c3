//! One interface for reaching any computer: this one, an own peer, or a member's.

use std::io;
use std::net::SocketAddr;

use content::transfer;
use net::bulk::BulkConnections;
use net::mesh::{Event, Mesh};
use net::{Connection, bulk};
use os::frames;
use os::frames::Stream;
use protocol::codec::{Frame, Message};
use protocol::files::bulk::Ask;
use protocol::ids::ComputerId;
use protocol::units::Bytes;
use tokio::sync::mpsc;

use crate::images;
use crate::membership::Communities;

const LOOPBACK_FRAMES: usize = 4096;
const LOOPBACK_STREAM_BYTES: usize = 256 << 10;

pub(super) struct Transport {
    pub mesh: Mesh,
    pub communities: Communities,
    /// Which workers have recently been sent which kept inputs and image layers.
    pub uploads: (transfer::Uploads, images::Uploads),
    bulk: BulkConnections,
    loopback: mpsc::Sender<Event>,
}

impl Transport {
    /// Also returns the receiver of the loopback, on which this computer's messages to itself
    /// arrive.
    pub fn new(
        mesh: Mesh,
        communities: Communities,
        listen: Option<SocketAddr>,
    ) -> (Self, mpsc::Receiver<Event>) {
        let (loopback, from_self) = mpsc::channel(LOOPBACK_FRAMES);
        let bulk = BulkConnections::new(mesh.me(), listen.map(|address| address.ip()));
        (Self { mesh, communities, uploads: Default::default(), bulk, loopback }, from_self)
    }

    pub fn me(&self) -> ComputerId {
        self.mesh.me()
    }

    /// Sends without waiting. The frame may be lost, since every message is repeated as long as it
    /// matters.
    pub fn send(&self, to: ComputerId, frame: Frame) {
        if to == self.me() {
            self.loopback.try_send(Event::Frame { from: to, frame }).ok();
        } else {
            self.communities.send(to, frame);
        }
    }

    pub async fn open(&self, to: ComputerId, opening: impl Message) -> io::Result<Stream> {
        self.open_for(to, opening, Bytes::ZERO).await
    }

    /// Opens a stream for a transfer of about `size`, on a bulk connection if that is worthwhile
    /// and possible.
    pub async fn open_for(
        &self,
        to: ComputerId,
        opening: impl Message,
        size: Bytes,
    ) -> io::Result<Stream> {
        if !self.mesh.may_send(to, opening.to_frame().kind) {
            let why = "the roles of the two computers do not allow that";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        let mut stream: Stream = if to == self.me() {
            let (near, far) = tokio::io::duplex(LOOPBACK_STREAM_BYTES);
            let event = Event::Stream { from: to, stream: Box::new(far) };
            self.loopback.send(event).await.map_err(|_| io::ErrorKind::NotConnected)?;
            Box::new(near)
        } else {
            let link = (size >= bulk::WORTHWHILE).then(|| self.direct_link(to)).flatten();
            self.bulk.open(self.communities.open(to).await?, link).await?
        };
        frames::send(&mut stream, &opening).await?;
        Ok(stream)
    }

    /// Answers the bulk handshake on a stream that began with `ask`, and returns the stream to use.
    pub async fn answer(&self, from: ComputerId, ask: Ask, stream: Stream) -> io::Result<Stream> {
        self.bulk.answer(stream, ask, self.direct_link(from)).await
    }

    pub fn is_linked(&self, peer: ComputerId) -> bool {
        peer == self.me() || self.connection(peer).is_some()
    }

    fn connection(&self, peer: ComputerId) -> Option<Connection> {
        self.mesh.link(peer).or_else(|| self.communities.connection(peer))
    }

    fn direct_link(&self, peer: ComputerId) -> Option<bulk::Link> {
        let connection = self.connection(peer)?;
        Some(bulk::Link { peer, address: connection.remote()?.ip(), closed: connection.closing() })
    }

    pub fn tell(&self, to: ComputerId, message: &impl Message) {
        self.send(to, message.to_frame());
    }
}
