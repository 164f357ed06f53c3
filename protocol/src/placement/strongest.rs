//! Which own computer a project's workspace goes to.
//!
//! A workspace stays for weeks, so it goes by what a computer has, and not by what is free now.

use std::cmp::Reverse;

use super::{Obstacle, suits};
use crate::advert::Profile;
use crate::ids::ComputerId;
use crate::job::JobSpec;

/// The `computers` that could run `spec`, the best first: most cores, then most memory. A tie goes
/// to `me`. One whose disk is full comes after all others.
pub fn strongest_first<'a>(
    spec: &JobSpec,
    me: ComputerId,
    computers: impl IntoIterator<Item = (ComputerId, &'a Profile)>,
) -> Vec<ComputerId> {
    let ranked = computers.into_iter().filter_map(|(id, profile)| {
        let has_room = match suits(spec, profile) {
            Err(obstacle) if obstacle.is_lasting() => return None,
            fit => !matches!(fit, Err(Obstacle::DiskFull(_))),
        };
        Some((Reverse((has_room, profile.capacity.cpus, profile.capacity.memory, id == me)), id))
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{computer, profile, spec};
    use crate::units::Bytes;

    /// The order of computers 0, 1 and so on, as computer 1 sees it.
    fn order(spec: &JobSpec, profiles: &[Profile]) -> Vec<u8> {
        let computers = (0..).map(computer).zip(profiles);
        strongest_first(spec, computer(1), computers).iter().map(|id| id.0[0]).collect()
    }

    #[test]
    fn cores_count_before_memory_and_a_tie_stays_here() {
        let mut roomy = profile(4);
        roomy.capacity.memory = Bytes::gib(64);
        assert_eq!(order(&spec(1), &[profile(4), profile(4), roomy, profile(16)]), [3, 2, 1, 0]);
    }

    #[test]
    fn one_that_can_never_run_it_is_left_out_and_a_full_one_comes_last() {
        let mut no_host_image = profile(64);
        no_host_image.abilities.host_image = false;
        let mut full = Profile { disk_when_empty: Bytes::gib(100), ..profile(32) };
        full.capacity.disk = Bytes::ZERO;
        assert_eq!(order(&spec(2), &[no_host_image, profile(1), full, profile(2)]), [3, 2]);
    }
}
