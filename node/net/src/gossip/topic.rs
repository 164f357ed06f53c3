//! One topic's gossipsub, and the messages that await validation.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use libp2p::core::ConnectedPoint;
use libp2p::gossipsub::{
    self, ConfigBuilder, IdentTopic, IdentityTransform, MessageAcceptance, MessageAuthenticity,
    MessageId, TopicHash, ValidationMode, Version, WhitelistSubscriptionFilter,
};
use libp2p::swarm::behaviour::ConnectionEstablished;
use libp2p::swarm::{
    ConnectionClosed, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerOutEvent,
    ToSwarm,
};
use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;
use protocol::community::gossip::FANOUT;
use protocol::ids::ComputerId;
use tokio::time::Instant;

use super::{MAX_GOSSIP_BYTES, TopicId};

/// The size of the send queue for one peer.
const QUEUED_MESSAGES: usize = 128;

/// The rate limit for reading one peer, which bounds what it can put in the caches.
const BYTES_PER_SECOND: f64 = 512.0 * 1024.0;
const BURST: Duration = Duration::from_secs(1);

/// What each message costs in the rate limit, in addition to its bytes.
const OVERHEAD_BYTES: usize = 512;

/// How long reading from a peer pauses after one of its messages is rejected.
const PENALTY: Duration = Duration::from_secs(1);

/// The topic's name inside its gossipsub, where it is the only one.
const NAME: &str = "t";

type Gossipsub = gossipsub::Behaviour<IdentityTransform, WhitelistSubscriptionFilter>;
pub(super) type Handler = THandler<Gossipsub>;
type Report = THandlerOutEvent<Gossipsub>;

pub(super) struct Topic {
    pub id: TopicId,
    gossipsub: Mutex<Gossipsub>,
}

impl Topic {
    pub fn new(id: TopicId) -> Self {
        let config = ConfigBuilder::default()
            .protocol_id("/pitchin/gossip", Version::V1_1)
            .validation_mode(ValidationMode::Anonymous)
            .validate_messages()
            .message_id_fn(|message| MessageId::new(&blake3::hash(&message.data).as_bytes()[..20]))
            .max_publish_messages(16)
            .connection_handler_queue_len(QUEUED_MESSAGES)
            .heartbeat_initial_delay(Duration::ZERO)
            .mesh_outbound_min(0)
            .mesh_n(FANOUT.usual)
            .mesh_n_low(FANOUT.fewest)
            .mesh_n_high(FANOUT.most)
            .gossip_lazy(FANOUT.offered)
            .build()
            .expect("the mesh's sizes are in order");
        let only = WhitelistSubscriptionFilter([TopicHash::from_raw(NAME)].into());
        let mut gossipsub =
            Gossipsub::new_with_subscription_filter(MessageAuthenticity::Anonymous, config, only)
                .expect("messages are sent and checked as anonymous");
        gossipsub.subscribe(&IdentTopic::new(NAME)).expect("the filter lets it through");
        Self { id, gossipsub: Mutex::new(gossipsub) }
    }

    pub fn publish(&self, bytes: Vec<u8>) {
        if bytes.len() > MAX_GOSSIP_BYTES {
            tracing::warn!(bytes = bytes.len(), "a message is too large for gossip");
        } else if let Err(error) = self.gossipsub.lock().publish(IdentTopic::new(NAME), bytes) {
            tracing::debug!(%error, "dropped a message for gossip");
        }
    }
}

/// Registers a peer with a topic's gossipsub, until this is dropped.
pub(super) struct TopicPeer {
    topic: Arc<Topic>,
    computer: ComputerId,
    /// A random id, so that a computer's second connection or second try starts with no state.
    alias: PeerId,
    /// The state of the rate limit: when the peer's bytes so far will be paid off.
    paid: Arc<Mutex<Instant>>,
}

impl TopicPeer {
    pub fn enter(topic: Arc<Topic>, computer: ComputerId) -> Option<(Self, Handler)> {
        let (alias, nowhere) = (PeerId::random(), Multiaddr::empty());
        let mut gossipsub = topic.gossipsub.lock();
        let handler =
            gossipsub.handle_established_inbound_connection(only(), alias, &nowhere, &nowhere);
        gossipsub.on_swarm_event(FromSwarm::ConnectionEstablished(ConnectionEstablished {
            peer_id: alias,
            connection_id: only(),
            endpoint: &endpoint(),
            failed_addresses: &[],
            other_established: 0,
        }));
        drop(gossipsub);
        let paid = Arc::new(Mutex::new(Instant::now()));
        Some((Self { topic, computer, alias, paid }, handler.ok()?))
    }

    /// Passes an event of the peer's handler to gossipsub, if there is one, and returns the new
    /// messages.
    pub fn hear(&self, report: Option<Report>) -> Vec<GossipMessage> {
        let mut gossipsub = self.topic.gossipsub.lock();
        if let Some(report) = report {
            charge(&self.paid, cost(&report));
            gossipsub.on_connection_handler_event(self.alias, only(), report);
        }
        let mut heard = Vec::new();
        while let Poll::Ready(event) = gossipsub.poll(&mut Context::from_waker(Waker::noop())) {
            if let ToSwarm::GenerateEvent(gossipsub::Event::Message {
                message, message_id, ..
            }) = event
            {
                heard.push((message_id, message.data));
            }
        }
        drop(gossipsub);
        heard.into_iter().map(|(id, bytes)| self.message(id, bytes)).collect()
    }

    /// When the rate limit next allows reading from the peer, if that is in the future.
    pub fn resting_until(&self) -> Option<Instant> {
        self.paid.lock().checked_sub(BURST).filter(|&until| until > Instant::now())
    }

    fn message(&self, id: MessageId, bytes: Vec<u8>) -> GossipMessage {
        let (topic, alias, paid) = (self.topic.clone(), self.alias, self.paid.clone());
        let validation = PendingValidation { topic, id, alias, paid, judgement: Judgement::Ignore };
        GossipMessage { topic: self.topic.id, from: self.computer, bytes, validation }
    }
}

impl Drop for TopicPeer {
    fn drop(&mut self) {
        self.topic.gossipsub.lock().on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
            peer_id: self.alias,
            connection_id: only(),
            endpoint: &endpoint(),
            cause: None,
            remaining_established: 0,
        }));
    }
}

/// The one connection that each alias has.
fn only() -> ConnectionId {
    ConnectionId::new_unchecked(0)
}

fn endpoint() -> ConnectedPoint {
    ConnectedPoint::Listener { local_addr: Multiaddr::empty(), send_back_addr: Multiaddr::empty() }
}

fn cost(report: &Report) -> Duration {
    let Report::Message { rpc, invalid_messages } = report else { return Duration::ZERO };
    let items = 1 + rpc.control_msgs.len() + rpc.subscriptions.len() + invalid_messages.len();
    let bytes = rpc.messages.iter().map(gossipsub::RawMessage::raw_protobuf_len).sum::<usize>();
    Duration::from_secs_f64((bytes + items * OVERHEAD_BYTES) as f64 / BYTES_PER_SECOND)
}

fn charge(paid: &Mutex<Instant>, cost: Duration) {
    let mut paid = paid.lock();
    *paid = Instant::now().max(*paid) + cost;
}

/// The result of validating a [`GossipMessage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Judgement {
    /// It is valid, and is forwarded.
    Forward,
    /// It is dropped, with no penalty for its sender.
    Ignore,
    /// No honest peer would have sent it. It is dropped, and its sender is read more slowly.
    Reject,
}

/// A received message, which is not forwarded until it is judged. Dropping it ignores it.
pub struct GossipMessage {
    pub topic: [u8; 32],
    /// The neighbour that forwarded it, which need not be its author.
    pub from: ComputerId,
    /// The payload, not yet validated.
    pub bytes: Vec<u8>,
    validation: PendingValidation,
}

impl GossipMessage {
    /// Reports the result of validation. After five seconds, gossipsub can no longer forward the
    /// message.
    pub fn judge(mut self, judgement: Judgement) {
        self.validation.judgement = judgement;
    }
}

/// Reports the judgement to gossipsub when it is dropped.
struct PendingValidation {
    topic: Arc<Topic>,
    id: MessageId,
    alias: PeerId,
    paid: Arc<Mutex<Instant>>,
    judgement: Judgement,
}

impl Drop for PendingValidation {
    fn drop(&mut self) {
        let acceptance = match self.judgement {
            Judgement::Forward => MessageAcceptance::Accept,
            Judgement::Ignore => MessageAcceptance::Ignore,
            Judgement::Reject => {
                charge(&self.paid, PENALTY);
                MessageAcceptance::Reject
            }
        };
        let mut gossipsub = self.topic.gossipsub.lock();
        gossipsub.report_message_validation_result(&self.id, &self.alias, acceptance);
    }
}
