//! What a node does for its communities by itself: after each change, and each second.

use std::collections::BTreeSet;
use std::time::Duration;

use protocol::address::Address;
use protocol::books::{Books, FORGIVE_EVERY};
use protocol::codec::Message;
use protocol::community::Community;
use protocol::community::wire::Word;
use protocol::ids::{Blake3, ComputerId};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{Communities, signer};
use crate::random;

const TICK: Duration = Duration::from_secs(1);
/// How many ticks pass before a payment is sent again.
const PAY_AGAIN_TICKS: u64 = 3;
/// How many computers of each community a node dials, so that gossip reaches all.
const NEIGHBOURS: usize = 8;
/// Upkeep rests this many times as long as it has worked, which in a large community is long.
const REST: u32 = 10;

impl Communities {
    pub(super) async fn keep_up(self) {
        let mesh = &self.0.mesh;
        let (mut changes, mut keyring, mut addresses) =
            (self.changes(), mesh.keyring_changes(), mesh.address_changes());
        let (mut ticks, mut count) = (interval(TICK), 0_u64);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut topics = BTreeSet::new();
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = keyring.changed() => {}
                Ok(()) = addresses.changed() => self.0.links.forget_failures(),
                _ = ticks.tick() => {
                    count += 1;
                    if count.is_multiple_of(PAY_AGAIN_TICKS) {
                        self.pay_again(None);
                    }
                    if count.is_multiple_of(FORGIVE_EVERY.as_secs() / TICK.as_secs()) {
                        self.write(Books::forgive);
                    }
                }
            }
            let me = signer(mesh, &self.0.settings);
            let started = Instant::now();
            self.write(|books| books.keep_up(me, random::bytes()));
            self.join_topics(&mut topics);
            self.greet_again().await;
            self.dial();
            self.send_summaries();
            self.gossip_listings();
            let worked = started.elapsed();
            self.settle().await;
            sleep((worked * REST).min(TICK)).await;
        }
    }

    fn join_topics(&self, joined: &mut BTreeSet<[u8; 32]>) {
        let Some(gossip) = self.0.mesh.gossip() else { return };
        let wanted: BTreeSet<_> = self.read(|books| books.active().map(Community::topic).collect());
        wanted.difference(joined).for_each(|topic| gossip.join(*topic));
        joined.difference(&wanted).for_each(|topic| gossip.leave(*topic));
        *joined = wanted;
    }

    /// Keeps each link in step with the communities that its two ends share.
    async fn greet_again(&self) {
        for peer in self.0.links.linked() {
            let (shared, topics): (BTreeSet<_>, Vec<_>) = self
                .read(|books| books.shared_with(peer).map(|(it, _)| (it.id(), it.topic())).unzip());
            if !self.0.links.greet_for(peer, &shared) && !shared.is_empty() {
                continue;
            }
            if let Some((gossip, connection)) = self.0.mesh.gossip().zip(self.connection(peer)) {
                gossip.admit(&connection, topics);
            }
            let credentials = self.read(|books| books.introduction(peer));
            // A full disk must not keep a banned member linked.
            self.confirm().await.ok();
            if shared.is_empty() {
                self.0.links.dismiss(peer, &Word::Dismissed(credentials));
            } else {
                self.0.links.send(peer, Word::Hello(credentials).to_frame());
                self.list_to(peer);
            }
        }
    }

    /// Dials the computers that jobs need, and a random few of those that may answer.
    fn dial(&self) {
        let me = self.0.mesh.me();
        // Each node has an order of its own. Under one that they shared, such as nearness of ids,
        // the links would fall apart into clusters.
        let distance = |peer: &ComputerId| Blake3::of(&[me.0, peer.0].concat());
        let wanted = self.0.links.wanted();
        self.read(|books| {
            for peer in wanted {
                let card = books.shared_with(peer).find_map(|(community, _)| community.card(peer));
                card.map(|(_, card)| self.try_dial(peer, &card.addresses));
            }
            for community in books.active() {
                let others =
                    community.computers().filter(|(party, _)| party.account != books.account());
                let mut others: Vec<_> =
                    others.map(|(party, card)| (party.computer, card)).collect();
                others.sort_by_cached_key(|(peer, _)| distance(peer));
                others
                    .iter()
                    .filter(|(peer, card)| self.try_dial(*peer, &card.addresses))
                    .take(NEIGHBOURS)
                    .count();
            }
        });
    }

    /// Returns whether `peer` is linked or being dialled.
    fn try_dial(&self, peer: ComputerId, addresses: &[Address]) -> bool {
        let claim = self.0.links.claim_dial(peer, addresses);
        if claim == Some(true) {
            let addresses = addresses.to_vec();
            self.spawn(|it| async move {
                let worked = it.call(peer, &addresses).await;
                it.0.links.dialled(peer, addresses, worked);
            });
        }
        claim.is_some()
    }
}
