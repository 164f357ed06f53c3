//! Tells two running nodes with the same key apart, which is what a copied home leads to.
//!
//! A restart and a move also show a new instance of a known key. So an instance is refused only
//! while the one that it would replace still answers on its link.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::ComputerId;

/// One run of a node. Of two with the same key, the lesser keeps the links. Every own peer thus
/// chooses the same one, whatever its clock says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instance {
    /// Whether it has been refused as a copy. It then loses even to a restarted rival, for as long
    /// as [`Refusals`] says.
    pub was_refused: bool,
    /// When it started, in milliseconds of Unix time by its own clock.
    pub started: u64,
    /// Random, and the same for the whole run.
    pub nonce: u64,
}

impl Instance {
    /// Whether it must be refused if `linked`, which has the same key, is still running.
    pub fn gives_way_to(self, linked: Self) -> bool {
        self.nonce != linked.nonce && linked < self
    }
}

/// What an instance knows about being refused as a copy. Times are from a monotonic clock.
#[derive(Debug, Default)]
pub struct Refusals {
    /// When each own peer last refused it.
    latest: BTreeMap<ComputerId, Duration>,
    was_refused: bool,
    /// Since when it has been linked with no refusal in force.
    accepted_since: Option<Duration>,
}

impl Refusals {
    /// How long a refusal stays in force. A copy dials, and is refused again, at least every 15 s.
    pub const LIFETIME: Duration = Duration::from_secs(40);
    /// How long an instance must be linked with no refusal before it stops giving way.
    pub const PROBATION: Duration = Duration::from_mins(5);

    /// The value for [`Instance::was_refused`].
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// The own peers whose refusal is in force.
    pub fn own_peers(&self) -> impl Iterator<Item = ComputerId> {
        self.latest.keys().copied()
    }

    /// Records a refusal. Returns whether that sets [`Self::was_refused`].
    pub fn add(&mut self, own_peer: ComputerId, now: Duration) -> bool {
        self.latest.insert(own_peer, now);
        self.accepted_since = None;
        !std::mem::replace(&mut self.was_refused, true)
    }

    /// Drops the refusal of an own peer that has linked. Returns whether there was one.
    pub fn remove(&mut self, own_peer: ComputerId) -> bool {
        self.latest.remove(&own_peer).is_some()
    }

    /// Drops the refusals that were not repeated in time, and returns the own peers that had made
    /// them.
    pub fn expire(&mut self, now: Duration) -> Vec<ComputerId> {
        let is_old = |_: &_, at: &mut Duration| now.saturating_sub(*at) >= Self::LIFETIME;
        self.latest.extract_if(.., is_old).map(|(own_peer, _)| own_peer).collect()
    }

    /// Records whether any own peer is linked now. Returns whether that clears
    /// [`Self::was_refused`].
    pub fn check_probation(&mut self, is_linked: bool, now: Duration) -> bool {
        let is_accepted = is_linked && self.latest.is_empty();
        self.accepted_since = is_accepted.then(|| self.accepted_since.unwrap_or(now));
        self.accepted_since.is_some_and(|since| now.saturating_sub(since) >= Self::PROBATION)
            && std::mem::take(&mut self.was_refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_PEER: ComputerId = ComputerId([1; 32]);

    #[test]
    fn a_refusal_expires_unless_it_is_repeated() {
        let (mut refusals, at) = (Refusals::default(), Duration::from_secs);
        assert!(refusals.add(OWN_PEER, at(0)) && !refusals.add(OWN_PEER, at(30)));
        assert!(refusals.expire(at(60)).is_empty() && refusals.own_peers().eq([OWN_PEER]));
        assert_eq!(refusals.expire(at(70)), [OWN_PEER]);
        assert!(refusals.own_peers().next().is_none() && refusals.was_refused());
    }

    #[test]
    fn an_instance_stops_giving_way_after_five_minutes_linked_with_no_refusal() {
        let (mut refusals, at) = (Refusals::default(), Duration::from_mins);
        let stays = |refusals: &mut Refusals, is_linked, minutes: [u64; 2]| {
            minutes.iter().all(|now| !refusals.check_probation(is_linked, at(*now)))
        };
        refusals.add(OWN_PEER, at(0));
        assert!(stays(&mut refusals, true, [0, 10]), "a refusal is in force");
        refusals.remove(OWN_PEER);
        assert!(stays(&mut refusals, false, [10, 20]), "it is not linked");
        assert!(stays(&mut refusals, true, [20, 24]));
        refusals.add(OWN_PEER, at(24));
        refusals.remove(OWN_PEER);
        assert!(stays(&mut refusals, true, [25, 29]), "a new refusal restarts the wait");
        assert!(refusals.check_probation(true, at(30)) && !refusals.was_refused());
        assert!(refusals.add(OWN_PEER, at(31)));
    }

    #[test]
    fn the_later_start_gives_way_and_keeps_doing_so_when_the_other_restarts() {
        let run = |started, nonce| Instance { was_refused: false, started, nonce };
        let (original, copy, restarted) = (run(1, 9), run(2, 8), run(3, 7));
        assert!(copy.gives_way_to(original) && !original.gives_way_to(copy));
        let refused = Instance { was_refused: true, ..copy };
        assert!(refused.gives_way_to(restarted) && !restarted.gives_way_to(refused));
        assert!(!refused.gives_way_to(copy), "a second link of the same run is no copy");
    }
}
