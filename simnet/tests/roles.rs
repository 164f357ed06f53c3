//! No limited or removed computer gets beyond its role, and every rule can be seen to break.

use pitchin_simnet::{Bug, Rule, Tally, play_roles};

const SEEDS: u64 = 40;

#[test]
fn every_rule_holds_against_limited_computers_and_a_thief() {
    let mut total = Tally::default();
    for seed in 0..SEEDS {
        match play_roles(seed, None) {
            Ok(tally) => total.merge(tally),
            Err(violation) => panic!("seed {seed}: {violation}"),
        }
    }
    let attacks = ["forged facts", "thefts", "refused thefts"];
    for what in ["lowerings", "removals", "jobs on workers"].into_iter().chain(attacks) {
        assert!(total.of(what) > 0, "no seed reached {what:?}:\n{total}");
    }
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, rule) in [
        (Bug::TrustLimitedFacts, Rule::OnlyFullComputersSign),
        (Bug::IgnoreRoles, Rule::JobsFollowRoles),
        (Bug::TakeAnyTally, Rule::RevokedSpendsNothing),
    ] {
        let breaks = |seed| play_roles(seed, Some(bug)).is_err_and(|it| it.rule == rule);
        assert!((0..SEEDS).any(breaks), "{bug:?} never broke {rule:?}");
    }
}
