//! Decides when a session's link counts as dead, and when its peer counts as gone.
//!
//! It counts ticks, so time that this computer spends asleep is not held against the peer.

use std::time::Duration;

use crate::time::Backoff;

/// How often each side sends a heartbeat, and calls [`Liveness::tick`].
pub const TICK: Duration = Duration::from_secs(1);
/// How long a session waits for a peer that it does not hear from.
pub const MAX_ABSENCE: Duration = Duration::from_mins(10);
/// How long a link may be silent. This doubles each time that it runs out, so that a link that is
/// only slow soon gets the time that it needs.
const PATIENCE: Backoff = Backoff { first: Duration::from_secs(5), max: Duration::from_secs(40) };
/// A link that lasts this long brings the patience back to its first value.
const STABLE_AFTER: Duration = Duration::from_mins(2);

/// How long the peer has been silent.
#[derive(Debug, Default)]
pub struct Liveness {
    /// Since the last byte, on any link.
    absence: Duration,
    /// Since the current link was dialled.
    link_age: Duration,
    timeouts: u32,
}

impl Liveness {
    /// A [`TICK`] has passed. Any byte counts as `heard`, since one frame may take a slow link
    /// longer than the patience.
    pub fn tick(&mut self, heard: bool) {
        self.absence = if heard { Duration::ZERO } else { self.absence + TICK };
        self.link_age += TICK;
        if self.link_age >= STABLE_AFTER {
            self.timeouts = 0;
        }
    }

    /// Whether the current link, or the attempt to open it, has been silent for too long.
    pub fn is_link_dead(&self) -> bool {
        self.absence.min(self.link_age) >= PATIENCE.delay(self.timeouts)
    }

    /// A new link is being dialled in place of the current one.
    pub fn redial(&mut self) {
        self.timeouts = self.timeouts.saturating_add(self.is_link_dead().into());
        self.link_age = Duration::ZERO;
    }

    pub fn is_peer_gone(&self) -> bool {
        self.absence >= MAX_ABSENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many silent ticks it takes until the link is given up.
    fn time_out(liveness: &mut Liveness) -> u32 {
        let mut ticks = 0;
        while !liveness.is_link_dead() {
            liveness.tick(false);
            ticks += 1;
        }
        liveness.redial();
        ticks
    }

    #[test]
    fn the_patience_grows_with_each_timeout_and_returns_on_a_stable_link() {
        let mut liveness = Liveness::default();
        assert_eq!([(); 5].map(|()| time_out(&mut liveness)), [5, 10, 20, 40, 40]);
        (0..120).for_each(|_| liveness.tick(true));
        assert_eq!(time_out(&mut liveness), 5);
    }

    #[test]
    fn a_trickle_of_bytes_keeps_a_link_and_a_closed_link_adds_no_patience() {
        let mut liveness = Liveness::default();
        for second in 0..60 {
            liveness.tick(second % 4 == 0);
            assert!(!liveness.is_link_dead());
        }
        liveness.redial();
        assert_eq!(time_out(&mut liveness), 5);
    }

    #[test]
    fn the_peer_is_gone_after_ten_minutes_however_often_it_was_dialled() {
        let mut liveness = Liveness::default();
        for _ in 0..600 {
            assert!(!liveness.is_peer_gone());
            liveness.tick(false);
            liveness.redial();
        }
        assert!(liveness.is_peer_gone());
    }
}
