//! Gossip among the connections that are admitted to a topic.
//!
//! A single gossipsub would reveal every topic to every peer, and let it subscribe to any. So each
//! topic has its own gossipsub, outside the swarm, which knows only the admitted connections.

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
use super::handle::{ConnectionHandle, MAX_EARLY_STREAMS};

/// The largest message. A larger one is not published.
pub const MAX_GOSSIP_BYTES: usize = 60 << 10;

/// The size of the queue behind [`Gossip::next`]. While it is full, no more messages are read.
const QUEUED_INCOMING: usize = 64;

type TopicId = [u8; 32];

/// A handle to this computer's gossip, cheap to clone.
#[derive(Clone)]
pub struct Gossip(Arc<Shared>);

struct Shared {
    topics: watch::Sender<BTreeMap<TopicId, Arc<Topic>>>,
    admitted: Mutex<BTreeMap<ConnectionId, watch::Sender<BTreeSet<TopicId>>>>,
    heard: mpsc::Sender<GossipMessage>,
    incoming: tokio::sync::Mutex<mpsc::Receiver<GossipMessage>>,
    stop: CancellationToken,
}

impl Gossip {
    pub(super) fn new(stop: CancellationToken) -> Self {
        let (heard, incoming) = mpsc::channel(QUEUED_INCOMING);
        let (topics, admitted) = Default::default();
        Self(Arc::new(Shared { topics, admitted, heard, incoming: incoming.into(), stop }))
    }

    /// Subscribes to `topic`, and starts to forward its messages.
    pub fn join(&self, topic: [u8; 32]) {
        self.0.topics.send_modify(|topics| {
            topics.entry(topic).or_insert_with(|| Arc::new(Topic::new(topic)));
        });
    }

    /// Undoes [`Self::join`].
    pub fn leave(&self, topic: [u8; 32]) {
        self.0.topics.send_modify(|topics| drop(topics.remove(&topic)));
    }

    /// Lets `connection` take part in exactly these topics. Messages flow once both sides have
    /// joined a topic and admitted each other, in any order.
    pub fn admit(&self, connection: &Connection, topics: Vec<[u8; 32]>) {
        let handle = connection.handle();
        let mut all = self.0.admitted.lock();
        let admitted = all.entry(handle.id).or_insert_with(|| {
            let (sender, receiver) = watch::channel(BTreeSet::new());
            let (gossip, handle) = (self.clone(), handle.clone());
            tokio::spawn(async move {
                handle.closed.run_until_cancelled(gossip.serve(&handle, receiver)).await;
                gossip.0.admitted.lock().remove(&handle.id);
            });
            sender
        });
        admitted.send_replace(topics.into_iter().collect());
    }

    /// Sends `bytes` to the current subscribers of `topic`. They are dropped if there is none, if a
    /// queue is full, or if the same bytes were seen in the last minute.
    pub fn publish(&self, topic: [u8; 32], bytes: Vec<u8>) {
        if let Some(topic) = self.0.topics.borrow().get(&topic) {
            topic.publish(bytes);
        }
    }

    /// The next message from another computer, or `None` once the stack has stopped.
    pub async fn next(&self) -> Option<GossipMessage> {
        let next = async { self.0.incoming.lock().await.recv().await };
        self.0.stop.run_until_cancelled(next).await.flatten()
    }

    /// Keeps one connection subscribed to each topic that is both joined and admitted.
    async fn serve(
        &self,
        handle: &ConnectionHandle,
        mut admitted: watch::Receiver<BTreeSet<TopicId>>,
    ) {
        let mut joined = self.0.topics.subscribe();
        let (mut subscriptions, mut early) =
            (BTreeMap::<TopicId, TopicSubscription>::new(), BTreeMap::new());
        let (mut streams, mut arriving) = (handle.gossip.lock().await, FuturesUnordered::new());
        loop {
            let mut wanted = joined.borrow_and_update().clone();
            wanted.retain(|id, _| admitted.borrow().contains(id));
            subscriptions.retain(|id, subscription| {
                wanted.get(id).is_some_and(|topic| subscription.is_at(topic))
            });
            for (id, topic) in wanted {
                let take = || TopicSubscription::take(topic, handle.clone(), self.0.heard.clone());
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
