//! The libp2p handler of one connection. It passes streams to and from the [`Connection`].
//!
//! [`Connection`]: super::Connection

use std::convert::Infallible;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::stream::FuturesUnordered;
use futures::{AsyncWriteExt, FutureExt, StreamExt};
use libp2p::Stream;
use libp2p::core::upgrade::{InboundUpgrade, ReadyUpgrade, UpgradeInfo};
use libp2p::swarm::handler::{ConnectionEvent, FullyNegotiatedInbound};
use libp2p::swarm::{
    ConnectionHandler, ConnectionHandlerEvent, StreamUpgradeError, SubstreamProtocol,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::protocols::{Purpose, VERSIONS, gossip_id, notes_id};

/// Generous, because a new stream queues behind bulk data. A dead link is noticed much sooner.
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(120);

const MAX_VERSION_ANSWERS: usize = 4;

/// A request to open a stream with this protocol id.
pub(super) type Request = (String, Reply);
type Reply = oneshot::Sender<Result<Stream, StreamUpgradeError<Infallible>>>;

/// The handler asks for its connection to be closed.
#[derive(Debug)]
pub(super) struct Close;

/// The queues for the peer's streams. A stream is dropped if its queue is full.
pub(super) struct Inboxes {
    pub incoming: mpsc::Sender<(Purpose, Stream)>,
    pub gossip: mpsc::Sender<Stream>,
    pub notes: mpsc::Sender<Stream>,
}

pub(super) struct Handler {
    version: u8,
    requests: mpsc::Receiver<Request>,
    inboxes: Inboxes,
    answers: FuturesUnordered<BoxFuture<'static, io::Result<()>>>,
    /// `None` once closing has been requested.
    closing: Option<BoxFuture<'static, ()>>,
    _closed: DropGuard,
}

impl Handler {
    pub fn new(
        version: u8,
        requests: mpsc::Receiver<Request>,
        inboxes: Inboxes,
        closed: CancellationToken,
    ) -> Self {
        let closing = Some(closed.clone().cancelled_owned().boxed());
        let answers = FuturesUnordered::new();
        Self { version, requests, inboxes, answers, closing, _closed: closed.drop_guard() }
    }

    fn take(&mut self, id: &str, mut stream: Stream) {
        let version = self.version;
        match Purpose::ALL.into_iter().find(|purpose| purpose.id(version) == id) {
            Some(purpose) => drop(self.inboxes.incoming.try_send((purpose, stream))),
            None if id == gossip_id(version) => drop(self.inboxes.gossip.try_send(stream)),
            None if id == notes_id(version) => drop(self.inboxes.notes.try_send(stream)),
            None if self.answers.len() < MAX_VERSION_ANSWERS => {
                self.answers.push(Box::pin(async move {
                    stream.write_all(&[version, version]).await?;
                    stream.close().await
                }));
            }
            None => {}
        }
    }
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Close;
    type InboundProtocol = Offered;
    type OutboundProtocol = ReadyUpgrade<String>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Reply;

    fn listen_protocol(&self) -> SubstreamProtocol<Offered> {
        SubstreamProtocol::new(Offered(self.version), ()).with_timeout(NEGOTIATION_TIMEOUT)
    }

    fn connection_keep_alive(&self) -> bool {
        true
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<ReadyUpgrade<String>, Reply, Close>> {
        if self.closing.take_if(|closing| closing.poll_unpin(cx).is_ready()).is_some() {
            return Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(Close));
        }
        while let Poll::Ready(Some(_)) = self.answers.poll_next_unpin(cx) {}
        let Poll::Ready(Some((id, reply))) = self.requests.poll_recv(cx) else {
            return Poll::Pending;
        };
        let protocol =
            SubstreamProtocol::new(ReadyUpgrade::new(id), reply).with_timeout(NEGOTIATION_TIMEOUT);
        Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol })
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<Offered, ReadyUpgrade<String>, (), Reply>,
    ) {
        match event {
            ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound {
                protocol: (id, stream),
                ..
            }) => self.take(&id, stream),
            ConnectionEvent::FullyNegotiatedOutbound(done) => {
                drop(done.info.send(Ok(done.protocol)))
            }
            ConnectionEvent::DialUpgradeError(failed) => drop(failed.info.send(Err(failed.error))),
            _ => {}
        }
    }
}

/// Every protocol of one version, and [`VERSIONS`].
pub(super) struct Offered(u8);

impl UpgradeInfo for Offered {
    type Info = String;
    type InfoIter = Vec<String>;

    fn protocol_info(&self) -> Vec<String> {
        let ids = Purpose::ALL.iter().map(|purpose| purpose.id(self.0));
        ids.chain([gossip_id(self.0), notes_id(self.0), VERSIONS.into()]).collect()
    }
}

impl InboundUpgrade<Stream> for Offered {
    type Output = (String, Stream);
    type Error = Infallible;
    type Future = future::Ready<Result<Self::Output, Infallible>>;

    fn upgrade_inbound(self, stream: Stream, id: String) -> Self::Future {
        future::ok((id, stream))
    }
}
