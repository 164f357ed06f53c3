//! This computer's relay reservations, through which others can reach it.
//!
//! They are kept even if AutoNAT succeeded, because some routers admit only hosts that this
//! computer has dialled. A reservation is never cancelled before its connection ends: libp2p panics
//! if the cancellation races with the relay's answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use libp2p::Swarm;
use libp2p::core::transport::ListenerId;
use protocol::address::Address;
use protocol::ids::ComputerId;
use protocol::reach::MAX_RELAYS;
use tokio::time::Instant;

use super::ids;
use super::stack::Behaviour;

/// The delay before a relay that refused or disconnected is asked again.
const PAUSE: Duration = Duration::from_secs(2);

/// A neighbour that will relay for this computer.
pub(super) struct Offer {
    pub relay: ComputerId,
    pub at: Address,
    pub own_peer: bool,
}

enum Reservation {
    Asked(ListenerId),
    Held(ListenerId),
    Lost(Instant),
}

#[derive(Default)]
pub(super) struct Relays(BTreeMap<ComputerId, Reservation>);

impl Relays {
    /// Makes reservations at the best offers, and returns the relayed addresses that are ready.
    pub fn keep(&mut self, swarm: &mut Swarm<Behaviour>, mut offers: Vec<Offer>) -> Vec<Address> {
        self.0.retain(|_, it| !matches!(it, Reservation::Lost(when) if when.elapsed() > PAUSE));
        offers.retain(|offer| !matches!(self.0.get(&offer.relay), Some(Reservation::Lost(_))));
        offers.sort_by_key(|Offer { relay, at, own_peer }| {
            Reverse((at.reach(), *own_peer, self.0.contains_key(relay)))
        });
        let (mut taken, mut addresses) = (Vec::new(), Vec::new());
        for Offer { relay, at, .. } in offers {
            if taken.len() == MAX_RELAYS || taken.contains(&relay) {
                continue;
            }
            taken.push(relay);
            let ask = || match swarm.listen_on(ids::circuit(relay)) {
                Ok(listener) => Reservation::Asked(listener),
                Err(_) => Reservation::Lost(Instant::now()),
            };
            if let Reservation::Held(_) = self.0.entry(relay).or_insert_with(ask) {
                addresses.push(Address::relayed(relay, &at));
            }
        }
        addresses
    }

    pub fn granted(&mut self, listener: ListenerId) {
        self.set(listener, Reservation::Held(listener));
    }

    pub fn lost(&mut self, listener: ListenerId) {
        self.set(listener, Reservation::Lost(Instant::now()));
    }

    fn set(&mut self, listener: ListenerId, new: Reservation) {
        let is_it = |it: &&mut Reservation| match it {
            Reservation::Asked(id) | Reservation::Held(id) => *id == listener,
            Reservation::Lost(_) => false,
        };
        if let Some(reservation) = self.0.values_mut().find(is_it) {
            *reservation = new;
        }
    }
}
