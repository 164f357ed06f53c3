//! The background task that runs the state machine's review after each change and each tick.

use std::collections::BTreeSet;

use os::random;
use protocol::sync::TICK;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{Communities, signer};

/// The task sleeps this many times as long as it has worked, to bound its share of a core.
const SLEEP_FACTOR: u32 = 10;

impl Communities {
    pub(super) async fn run_upkeep(self) {
        let mesh = &self.0.mesh;
        let mut changes = self.changes();
        let mut keyring = mesh.keyring_changes();
        let mut addresses = mesh.address_changes();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut topics = BTreeSet::new();
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = keyring.changed() => {}
                Ok(()) = addresses.changed() => self.step(|sync| sync.network_changed()),
                _ = ticks.tick() => self.step(|sync| sync.tick()),
            }
            let me = signer(mesh, &self.0.settings);
            let started = Instant::now();
            self.write(|accounts| accounts.refresh(me, random::bytes()));
            self.update_topics(&mut topics);
            let own = mesh.view().members.into_iter().map(|member| member.id);
            let own_peers: Vec<_> =
                own.filter(|id| mesh.is_full_peer(*id) && mesh.is_connected(*id)).collect();
            self.step(|sync| sync.review(&own_peers));
            let worked = started.elapsed();
            self.settle().await;
            sleep((worked * SLEEP_FACTOR).min(TICK)).await;
        }
    }
}
