//! Carries out the state machine's effects.

use protocol::accounting::Accounts;
use protocol::codec::Message;
use protocol::sync::Effect;
use tokio::sync::mpsc;

use super::Communities;

/// How many effects can wait for the disk. Further ones are dropped: a payment is sent again, and
/// anti-entropy makes up for missing gossip.
pub const MAX_DEFERRED: usize = 8192;

impl Communities {
    /// This runs under the state's lock, so anything that waits or needs the lock is spawned as a
    /// task.
    pub(super) fn carry_out(&self, accounts: &Accounts, effect: Effect) {
        match effect {
            Effect::Dial(peer, addresses) => {
                self.spawn(|it| async move { it.dial(peer, &addresses).await });
            }
            Effect::Close(peer) => self.0.links.close(peer),
            Effect::AllowGossip(peer, shared) => self.allow_gossip(accounts, peer, &shared),
            Effect::Greet(peer, hello, listing) => self.spawn(|it| async move {
                it.confirm().await.ok();
                it.0.links.send(peer, hello.to_frame());
                if let Some(listing) = listing {
                    it.0.links.send(peer, listing.to_frame());
                }
            }),
            Effect::Dismiss(peer, word) => self.spawn(|it| async move {
                it.confirm().await.ok();
                it.0.links.dismiss(peer, &word.to_frame());
            }),
            Effect::Send(to, word) => {
                self.try_send(to, word.to_frame());
            }
            Effect::SendListing(to, listing) => {
                self.0.links.send(to, listing.to_frame());
            }
            Effect::GossipListing(id, listing) => self.publish(accounts, id, &listing),
            Effect::SendOnceSaved(..) | Effect::GossipEntry(..) => {
                self.0.deferred.try_send((self.0.journal.position(), effect)).ok();
            }
            Effect::Repair(peer, id) => self.spawn(|it| async move { it.repair(peer, id).await }),
            Effect::ListingArrived => self.0.listed.send_replace(()),
            Effect::Changed => self.0.changed.send_replace(()),
        }
    }

    /// Carries out the effects that wait for the disk, in order.
    pub(super) async fn run_deferred(self, mut waiting: mpsc::Receiver<(u64, Effect)>) {
        while let Some((position, effect)) = waiting.recv().await {
            self.0.journal.saved(position).await;
            self.read(|accounts| match effect {
                Effect::SendOnceSaved(to, word) => self.carry_out(accounts, Effect::Send(to, word)),
                Effect::GossipEntry(id, entry) => self.publish(accounts, id, &entry),
                other => self.carry_out(accounts, other),
            });
        }
    }
}
