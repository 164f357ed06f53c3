//! A worker's workspaces keep every rule, and every rule can be seen to break.

use pitchin_simnet::{Bug, Rule, Tally, play_workspaces};

const SEEDS: u64 = 200;

#[test]
fn every_rule_holds_through_failures_crashes_and_jumps_in_time() {
    let mut total = Tally::default();
    for seed in 0..SEEDS {
        match play_workspaces(seed, None) {
            Ok(tally) => total.merge(tally),
            Err(violation) => panic!("seed {seed}: {violation}"),
        }
    }
    let requests = ["adoptions", "uses", "stops", "removals", "changes of settings", "refusals"];
    let unasked = ["idle stops", "restarts", "evictions", "deaths", "crashes"];
    let temporary = ["releases", "unheld stops"];
    for what in requests.into_iter().chain(unasked).chain(temporary) {
        assert!(total.of(what) > 0, "no seed reached {what:?}:\n{total}");
    }
}

#[test]
fn each_planted_bug_is_caught() {
    for (bug, rule) in [
        (Bug::RestoreAsProject, Rule::NamedWorkspaceStays),
        (Bug::DropStreamUses, Rule::UseIsSafe),
        (Bug::ForgetStarted, Rule::RequestsAreAnswered),
        (Bug::ForgetLeave, Rule::CoresFollowCommands),
        (Bug::ForgetRelease, Rule::TemporaryWorkspaceGoes),
        (Bug::LeaveRecords, Rule::WorkspacesAreUnique),
    ] {
        let breaks = |seed| play_workspaces(seed, Some(bug)).is_err_and(|it| it.rule == rule);
        assert!((0..SEEDS).any(breaks), "{bug:?} never broke {rule:?}");
    }
}
