//! Connects the state machine to the gossip transport, which has one topic for each community.

use std::collections::BTreeSet;

use net::Judgement;
use os::random;
use protocol::accounting::Accounts;
use protocol::codec::Message;
use protocol::community::{Community, Rejection};
use protocol::ids::{CommunityId, ComputerId};

use super::Communities;

impl Communities {
    pub(super) async fn receive_gossip(self) {
        let mut changes = self.changes();
        while self.0.mesh.gossip().is_none() && changes.changed().await.is_ok() {}
        let Some(gossip) = self.0.mesh.gossip() else { return };
        while let Some(message) = gossip.next().await {
            let validated = self.step(|sync| {
                let id = sync.accounts().active().find(|it| it.topic() == message.topic)?.id();
                Some(sync.receive_gossip(id, &message.bytes))
            });
            message.judge(match validated {
                Some(Ok(())) => Judgement::Forward,
                Some(Err(Rejection::Invalid)) => Judgement::Reject,
                Some(Err(Rejection::Stale | Rejection::Unfounded | Rejection::TooMany)) | None => {
                    Judgement::Ignore
                }
            });
        }
    }

    /// Subscribes to the topics of the communities that this computer is in, and to no others.
    pub(super) fn update_topics(&self, joined: &mut BTreeSet<[u8; 32]>) {
        let Some(gossip) = self.0.mesh.gossip() else { return };
        let wanted: BTreeSet<_> =
            self.read(|accounts| accounts.active().map(Community::topic).collect());
        wanted.difference(joined).for_each(|topic| gossip.join(*topic));
        joined.difference(&wanted).for_each(|topic| gossip.leave(*topic));
        *joined = wanted;
    }

    pub(super) fn allow_gossip(
        &self,
        accounts: &Accounts,
        peer: ComputerId,
        shared: &[CommunityId],
    ) {
        if let Some((gossip, connection)) = self.0.mesh.gossip().zip(self.connection(peer)) {
            let topics =
                shared.iter().filter_map(|id| accounts.community(*id)).map(Community::topic);
            gossip.admit(&connection, topics.collect());
        }
    }

    pub(super) fn publish(&self, accounts: &Accounts, id: CommunityId, message: &impl Message) {
        if let Some((gossip, community)) = self.0.mesh.gossip().zip(accounts.community(id))
            && let Some(sealed) = community.seal(message, random::bytes())
        {
            gossip.publish(community.topic(), sealed);
        }
    }
}
