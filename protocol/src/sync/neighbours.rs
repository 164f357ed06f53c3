//! The few members that a computer stays linked to, so that gossip reaches the whole community.
//!
//! They are chosen by rendezvous hashing, which gives each computer its own order of preference.
//! With an order that all shared, such as nearness of ids, the links would split into clusters.

use super::Step;
use crate::community::Community;
use crate::ids::{Blake3, CommunityId, ComputerId};

/// How many computers of each community a node dials.
pub(super) const NEIGHBOURS: usize = 8;
/// How many candidates are ranked at first. More are ranked only if too few of those answer.
pub(super) const FIRST_CANDIDATES: usize = 32;

/// The start of this computer's order of preference in one community. It is kept between reviews,
/// because working it out takes a hash of every member.
#[derive(Default)]
pub(super) struct Ranking {
    best: Vec<ComputerId>,
    /// How many computers the community had then. Cards are never deleted, so the count changes
    /// whenever the set does.
    out_of: usize,
}

impl Ranking {
    /// The computer at `rank`, which may have left the community.
    fn get(&mut self, me: ComputerId, community: &Community, rank: usize) -> Option<ComputerId> {
        let computers = community.known_computers();
        let total = computers.len();
        if rank < total && (total != self.out_of || rank >= self.best.len()) {
            let score = |peer: ComputerId| Blake3::of([me.0, peer.0].as_flattened());
            let mut scored: Vec<_> = computers.map(|peer| (score(peer), peer)).collect();
            let kept = FIRST_CANDIDATES.max(2 * rank).min(total);
            scored.select_nth_unstable(kept - 1);
            scored.truncate(kept);
            scored.sort_unstable();
            self.best = scored.iter().map(|(_, peer)| *peer).collect();
            self.out_of = total;
        }
        self.best.get(rank).copied()
    }
}

impl Step<'_> {
    /// Keeps the best [`NEIGHBOURS`] computers that are not in backoff linked or being dialled.
    pub(super) fn dial_neighbours(&mut self, id: CommunityId) {
        let Some(community) = self.view.community(id) else { return };
        let (ranking, me) = (self.state.rankings.entry(id).or_default(), self.view.me());
        let links = &mut self.state.links;
        let mut found = 0;
        for peer in (0..).map_while(|rank| ranking.get(me, community, rank)) {
            let is_linked = links.linked.get(&peer).is_some_and(|link| link.shared.contains(&id));
            let is_neighbour = is_linked
                || self.view.card(id, peer).is_some_and(|card| {
                    links.ensure_dialled(self.now, peer, &card.addresses, &mut self.effects)
                });
            found += usize::from(is_neighbour);
            if found == NEIGHBOURS {
                return;
            }
        }
    }
}
