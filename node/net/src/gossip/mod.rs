//! Gossip among the connections that are admitted to a topic.
//!
//! One gossipsub would tell every peer of every topic, and let it subscribe to any. So each topic
//! has a gossipsub of its own, outside the swarm, which knows only the admitted connections.

mod subscription;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use libp2p::swarm::ConnectionId;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use self::subscription::{Arrival, TopicSubscription};
use self::topic::Topic;
pub use self::topic::{GossipMessage, Judgement};
use super::Connection;
use super::port::Port;

/// The largest message. A larger one is not published.
pub const MAX_RUMOUR_BYTES: usize = 60 << 10;

/// Rumours that wait for [`Gossip::next`]. While it is full, no more are read.
const QUEUED_RUMOURS: usize = 64;

/// The streams that one connection can offer for topics to which it is not admitted yet.
pub(super) const MAX_EARLY_STREAMS: usize = 32;

type TopicId = [u8; 32];

/// A handle to this computer's gossip, cheap to clone.
#[derive(Clone)]
pub struct Gossip(Arc<Shared>);

struct Shared {
    topics: watch::Sender<BTreeMap<TopicId, Arc<Topic>>>,
    admitted: Mutex<BTreeMap<ConnectionId, watch::Sender<BTreeSet<TopicId>>>>,
    heard: mpsc::Sender<GossipMessage>,
    rumours: tokio::sync::Mutex<mpsc::Receiver<GossipMessage>>,
    stop: CancellationToken,
}

impl Gossip {
    pub(super) fn new(stop: CancellationToken) -> Self {
        let (heard, rumours) = mpsc::channel(QUEUED_RUMOURS);
        let (topics, admitted) = Default::default();
        Self(Arc::new(Shared { topics, admitted, heard, rumours: rumours.into(), stop }))
    }

    /// Starts to hear `topic`, and to pass it on.
    pub fn join(&self, topic: [u8; 32]) {
        self.0.topics.send_modify(|topics| {
            topics.entry(topic).or_insert_with(|| Arc::new(Topic::new(topic)));
        });
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, topic: [u8; 32]) {
        self.0.topics.send_modify(|topics| drop(topics.remove(&topic)));
    }

    /// Lets `connection` take part in these topics and no others, for as long as it lasts. A topic
    /// flows once both sides have joined it and admitted each other, in any order.
    pub fn admit(&self, connection: &Connection, topics: Vec<[u8; 32]>) {
        let port = connection.port();
        let mut all = self.0.admitted.lock();
        let admitted = all.entry(port.id).or_insert_with(|| {
            let (sender, receiver) = watch::channel(BTreeSet::new());
            let (gossip, port) = (self.clone(), port.clone());
            tokio::spawn(async move {
                port.closed.run_until_cancelled(gossip.serve(&port, receiver)).await;
                gossip.0.admitted.lock().remove(&port.id);
            });
            sender
        });
        admitted.send_replace(topics.into_iter().collect());
    }

    /// Sends `bytes` to those who hear `topic` now. They are dropped if there is nobody, if a queue
    /// is full, or if the same bytes went round in the last minute.
    pub fn publish(&self, topic: [u8; 32], bytes: Vec<u8>) {
        if let Some(topic) = self.0.topics.borrow().get(&topic) {
            topic.publish(bytes);
        }
    }

    /// The next message from another computer, or `None` once the stack has stopped.
    pub async fn next(&self) -> Option<GossipMessage> {
        let next = async { self.0.rumours.lock().await.recv().await };
        self.0.stop.run_until_cancelled(next).await.flatten()
    }

    /// Keeps one connection seated at each topic that is both joined and admitted.
    async fn serve(&self, port: &Port, mut admitted: watch::Receiver<BTreeSet<TopicId>>) {
        let mut joined = self.0.topics.subscribe();
        let (mut subscriptions, mut early) =
            (BTreeMap::<TopicId, TopicSubscription>::new(), BTreeMap::new());
        let (mut streams, mut arriving) = (port.gossip.lock().await, FuturesUnordered::new());
        loop {
            let mut wanted = joined.borrow_and_update().clone();
            wanted.retain(|id, _| admitted.borrow().contains(id));
            subscriptions.retain(|id, subscription| {
                wanted.get(id).is_some_and(|topic| subscription.is_at(topic))
            });
            for (id, topic) in wanted {
                let take = || TopicSubscription::take(topic, port.clone(), self.0.heard.clone());
                let subscription = subscriptions.entry(id).or_insert_with(take);
                early.remove(&id).into_iter().for_each(|arrival| subscription.give(arrival));
            }
            while early.len() > MAX_EARLY_STREAMS {
                early.pop_last();
            }
            tokio::select! {
                Ok(()) = joined.changed() => {}
                Ok(()) = admitted.changed() => {}
                Some(stream) = streams.recv(), if arriving.is_empty() => {
                    arriving.push(Arrival::read(stream));
                }
                Some(arrival) = arriving.next() => {
                    early.extend(arrival.map(|arrival| (arrival.topic, arrival)));
                }
            }
        }
    }
}
