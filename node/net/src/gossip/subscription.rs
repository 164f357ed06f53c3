//! One connection's subscription to one topic: a stream each way, driven by gossipsub's handler.
//!
//! A stream starts with the topic and a flag that says whether its opener has reset its state. If
//! so, the other side resets too, and confirms that with a stream whose flag is clear.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncReadExt, AsyncWriteExt};
use libp2p::Stream;
use libp2p::swarm::handler::{
    ConnectionEvent, FullyNegotiatedInbound, FullyNegotiatedOutbound, InboundUpgradeSend,
    OutboundUpgradeSend, UpgradeInfoSend,
};
use libp2p::swarm::{ConnectionHandler, ConnectionHandlerEvent};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::topic::{Handler, Topic, TopicPeer};
use super::{GossipMessage, TopicId};
use crate::handle::ConnectionHandle;
use crate::protocols::gossip_id;

/// How often gossipsub is polled while nothing arrives. Its heartbeat is once a second.
const TICK: Duration = Duration::from_millis(500);

/// The delay before each reset, so that a peer cannot keep this side busy with resets.
const PAUSE: Duration = Duration::from_millis(200);

/// A stream that the peer has opened.
pub(super) struct Arrival {
    pub topic: TopicId,
    reset: bool,
    stream: Stream,
}

impl Arrival {
    pub async fn read(mut stream: Stream) -> io::Result<Self> {
        let mut header = [0; 33];
        stream.read_exact(&mut header).await?;
        let [topic @ .., reset] = header;
        Ok(Self { topic, reset: reset != 0, stream })
    }
}

/// Dropping it leaves the topic.
pub(super) struct TopicSubscription {
    topic: Arc<Topic>,
    arrivals: mpsc::Sender<Arrival>,
    _task: AbortOnDropHandle<()>,
}

impl TopicSubscription {
    pub fn take(
        topic: Arc<Topic>,
        handle: ConnectionHandle,
        heard: mpsc::Sender<GossipMessage>,
    ) -> Self {
        let (sender, arrivals) = mpsc::channel(4);
        let mut talk = Session { topic: topic.clone(), handle, heard, arrivals };
        let task = tokio::spawn(async move {
            let mut asked = None;
            loop {
                asked = talk.run(asked).await;
                sleep(PAUSE).await;
            }
        });
        Self { topic, arrivals: sender, _task: AbortOnDropHandle::new(task) }
    }

    pub fn is_at(&self, topic: &Arc<Topic>) -> bool {
        Arc::ptr_eq(&self.topic, topic)
    }

    pub fn give(&self, arrival: Arrival) {
        let _ = self.arrivals.try_send(arrival);
    }
}

struct Session {
    topic: Arc<Topic>,
    handle: ConnectionHandle,
    heard: mpsc::Sender<GossipMessage>,
    arrivals: mpsc::Receiver<Arrival>,
}

impl Session {
    /// Runs until its stream fails, or until the peer resets. In that validation, returns the peer's new
    /// stream.
    async fn run(&mut self, asked: Option<Stream>) -> Option<Stream> {
        let mut ours = self.handle.negotiate(gossip_id(self.handle.version)).await.ok()??;
        ours.write_all(&[&self.topic.id[..], &[asked.is_none().into()]].concat()).await.ok()?;
        ours.flush().await.ok()?;
        let theirs = match asked {
            Some(stream) => stream,
            None => self.arrivals.recv().await?.stream,
        };
        let (peer, mut handler) = TopicPeer::enter(self.topic.clone(), self.handle.peer)?;
        read_from(&mut handler, theirs).await?;

        let (mut ours, mut ticks) = (Some(ours), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut report = None;
            tokio::select! {
                _ = ticks.tick() => {}
                Some(arrival) = self.arrivals.recv() => match arrival {
                    Arrival { reset: true, stream, .. } => return Some(stream),
                    Arrival { stream, .. } => read_from(&mut handler, stream).await?,
                },
                event = poll_fn(|cx| handler.poll(cx)) => match event {
                    ConnectionHandlerEvent::NotifyBehaviour(event) => report = Some(event),
                    ConnectionHandlerEvent::OutboundSubstreamRequest { protocol } => {
                        let (upgrade, info) = protocol.into_upgrade();
                        let id = upgrade.protocol_info().next()?;
                        let protocol = upgrade.upgrade_outbound(ours.take()?, id).await.ok()?;
                        let done = FullyNegotiatedOutbound { protocol, info };
                        handler.on_connection_event(ConnectionEvent::FullyNegotiatedOutbound(done));
                    }
                    _ => {}
                },
            }
            for message in peer.hear(report) {
                self.heard.send(message).await.ok()?;
            }
            if let Some(until) = peer.resting_until() {
                sleep_until(until).await;
            }
        }
    }
}

async fn read_from(handler: &mut Handler, stream: Stream) -> Option<()> {
    let (upgrade, info) = handler.listen_protocol().into_upgrade();
    let id = upgrade.protocol_info().next()?;
    let protocol = upgrade.upgrade_inbound(stream, id).await.ok()?;
    let done = FullyNegotiatedInbound { protocol, info };
    handler.on_connection_event(ConnectionEvent::FullyNegotiatedInbound(done));
    Some(())
}
