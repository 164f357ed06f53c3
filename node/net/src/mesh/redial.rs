//! Keeps a link to each own peer, by redialling with exponential backoff.
//!
//! The backoff is cut short by a new address, an mDNS answer, a change of this computer's network,
//! or its waking from sleep. An own peer that restarts dials by itself. While a link is relayed, a
//! direct one is attempted.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::time::Backoff;
use tokio::sync::{Notify, broadcast};
use tokio::time::{Instant, interval, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Mesh;
use crate::{Found, Net, Route};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(250), max: Duration::from_secs(15) };

/// A dial runs at least this long before it is restarted, so that a flood of addresses cannot stop
/// all dials.
const SHORTEST_DIAL: Duration = Duration::from_secs(1);

/// The period of the check for sleep. A gap of [`SLEPT`] on the wall clock means that the computer
/// slept.
const TICK: Duration = Duration::from_secs(1);
const SLEPT: Duration = Duration::from_secs(5);

/// After sleep or a change of network, a link has this long to show that it still works.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// The task that dials one own peer. Dropping this ends it.
struct Dialler {
    nudge: Arc<Notify>,
    _stop: DropGuard,
}

impl Mesh {
    /// Runs a dialler for each own peer, and wakes it when it should try again.
    pub(super) async fn keep_linked(&self, net: &Net, mut lan: Option<broadcast::Receiver<Found>>) {
        let mut diallers = BTreeMap::new();
        let (mut identity, mut listening) = (self.0.identity_file.watch(), net.listening());
        let mut addresses = net.addresses();
        addresses.mark_changed();
        let (mut ticks, mut last_tick) = (interval(TICK), SystemTime::now());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        identity.mark_changed();
        loop {
            let moved = tokio::select! {
                biased;
                Ok(()) = identity.changed() => {
                    self.match_diallers(&mut diallers);
                    false
                }
                Ok(()) = addresses.changed() => {
                    self.0.address_file.news.send_replace(());
                    self.0.address_changes.send_replace(());
                    false
                }
                Ok(()) = listening.changed() => true,
                _ = ticks.tick() => {
                    let last = std::mem::replace(&mut last_tick, SystemTime::now());
                    last.elapsed().is_ok_and(|gap| gap > SLEPT)
                }
                (peer, socket) = next_found(&mut lan) => {
                    if let Some(dialler) = diallers.get(&peer).filter(|_| !self.is_connected(peer)) {
                        self.0.address_file.edit(|known| known.book.hint(peer, &[Address::Ip(socket)]));
                        dialler.nudge.notify_one();
                    }
                    false
                }
            };
            if moved {
                self.0.address_changes.send_replace(());
                diallers.values().for_each(|dialler| dialler.nudge.notify_one());
                self.probe_links().await;
            }
        }
    }

    fn match_diallers(&self, diallers: &mut BTreeMap<ComputerId, Dialler>) {
        self.0
            .address_file
            .edit(|known| known.book.retain(|id| self.0.identity_file.read().keyring.has(id)));
        diallers.retain(|&id, _| self.is_own_peer(id));
        for peer in self.own_peers() {
            diallers.entry(peer).or_insert_with(|| {
                let (nudge, stop) = (Arc::new(Notify::new()), CancellationToken::new());
                let dialler = Dialler { nudge: nudge.clone(), _stop: stop.clone().drop_guard() };
                self.spawn(|mesh| async move {
                    stop.run_until_cancelled(mesh.keep_dialling(peer, &nudge)).await;
                });
                dialler
            });
        }
    }

    async fn keep_dialling(&self, peer: ComputerId, nudge: &Notify) {
        let Some(net) = self.0.net.get() else { return };
        let mut backoff = BACKOFF.first;
        loop {
            if self.is_connected(peer) {
                let since = Instant::now();
                self.follow_link(net, peer).await;
                if since.elapsed() > SHORTEST_DIAL {
                    backoff = BACKOFF.first;
                }
            }
            let addresses = self.0.address_file.read().book.of(peer).to_vec();
            let news = async |at_least| {
                sleep(at_least).await;
                let mut address_file = self.0.address_file.watch();
                tokio::select! {
                    () = nudge.notified() => {}
                    _ = address_file.wait_for(|known| known.book.of(peer) != addresses) => {}
                }
            };
            let dialled = tokio::select! {
                dialled = net.reach(peer, &addresses) => dialled,
                () = news(SHORTEST_DIAL) => continue,
            };
            if let Ok((connection, address)) = dialled
                && self.0.links.route(peer).is_none_or(|linked| {
                    linked == Route::Relayed && connection.route() == Route::Direct
                })
            {
                self.0.address_file.edit(|known| known.book.confirm(peer, address.as_slice()));
                self.call(connection).await;
            }
            tokio::select! {
                () = sleep(backoff) => {}
                () = news(BACKOFF.first) => {}
                () = self.0.links.until_other_than(peer, None) => {}
            }
            backoff = BACKOFF.after(backoff);
        }
    }

    /// Returns once there is no link to `peer`. Meanwhile, moves a relayed one to a direct route.
    async fn follow_link(&self, net: &Net, peer: ComputerId) {
        let mut address_file = self.0.address_file.watch();
        while let Some(route) = self.0.links.route(peer) {
            let addresses = address_file.borrow_and_update().book.of(peer).to_vec();
            let relayed = route == Route::Relayed;
            let news = async {
                drop(address_file.wait_for(|known| known.book.of(peer) != addresses).await)
            };
            tokio::select! {
                () = self.0.links.until_other_than(peer, Some(route)) => continue,
                () = news, if relayed => continue,
                () = net.find_direct_route(peer, &addresses), if relayed => {}
            }
            if let Ok((connection, _)) = net.reach(peer, &[]).await {
                self.call(connection).await;
            }
        }
    }

    /// Closes each link that no longer works, which is then redialled.
    async fn probe_links(&self) {
        let links = self.own_peers().into_iter().filter_map(|peer| self.0.links.connection(peer));
        join_all(links.map(async |connection| {
            if timeout(PROBE_TIMEOUT, connection.versions()).await.is_err() {
                connection.close();
            }
        }))
        .await;
    }
}

/// The next computer that mDNS finds. Never returns if mDNS is off.
pub(super) async fn next_found(lan: &mut Option<broadcast::Receiver<Found>>) -> Found {
    while let Some(receiver) = lan {
        match receiver.recv().await {
            Ok(found) => return found,
            Err(broadcast::error::RecvError::Lagged(_)) => {}
            Err(broadcast::error::RecvError::Closed) => break,
        }
    }
    pending().await
}
