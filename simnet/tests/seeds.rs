//! The state machines keep every rule, and every rule can be seen to break.

use pitchin_simnet::{Bug, Rule, Run, Scenario, Tally};

const SEEDS: u64 = 240;

#[test]
fn every_rule_holds_through_every_kind_of_trouble() {
    let mut total = Tally::default();
    for seed in 0..SEEDS {
        match Run::of(&Scenario::new(seed)).play() {
            Ok(tally) => total.merge(tally),
            Err(violation) => {
                panic!("{violation}\nsee it with: cargo run -p pitchin-simnet -- replay {seed}")
            }
        }
    }
    let faults = ["crashes", "freezes", "cuts", "removals", "repeated jobs"];
    let verdicts = ["succeeded", "cancelled", "exit", "no_computer", "worker_lost"];
    for what in faults.into_iter().chain(verdicts) {
        assert!(total.of(what) > 0, "no seed reached {what:?}:\n{total}");
    }
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let trace = |seed| {
        let (scenario, mut lines) = (Scenario::new(seed), Vec::new());
        let traced = Run::of(&scenario).tracing(&mut |line| lines.push(line.to_string())).play();
        assert_eq!(traced, Run::of(&scenario).play(), "tracing changed the run");
        lines
    };
    for seed in 0..5 {
        let first = trace(seed);
        assert!(first == trace(seed), "seed {seed} gave two traces");
        assert!(first != trace(seed + 8), "two seeds gave one trace");
    }
}

macro_rules! planted {
    ($($test:ident: $bug:ident breaks $rule:ident,)+) => {
        $(#[test]
        fn $test() {
            let play = |seed| Run::of(&Scenario::new(seed)).planting(Some(Bug::$bug)).play();
            let mut violations = (0..SEEDS).filter_map(|seed| play(seed).err());
            assert!(violations.any(|violation| violation.rule == Rule::$rule));
        })+
    };
}

planted! {
    a_lost_job_is_caught: ShowBeforeSaving breaks NoJobLost,
    a_second_verdict_is_caught: ReviveFinishedJobs breaks OneVerdict,
    a_result_without_files_is_caught: SkipCollecting breaks TrueResult,
    an_unfair_verdict_is_caught: InventQueueTimeout breaks FairVerdict,
    an_early_release_is_caught: ReleaseBeforeVerdict breaks ResultKept,
    an_overfull_worker_is_caught: EraseWithoutStopping breaks Capacity,
    a_repeated_attempt_is_caught: RunRepeatedOffers breaks AttemptRunsOnce,
    a_repeated_job_is_caught: ForgetAttempts breaks JobRunsOnce,
    a_retried_failure_is_caught: BlameTheComputer breaks OwnFailureStands,
    the_wrong_computer_is_caught: IgnoreOn breaks OnIsObeyed,
    starving_is_caught: DropClaims breaks NoStarving,
    a_stuck_job_is_caught: ForgetKept breaks AllJobsEnd,
    leftovers_are_caught: LeaveResults breaks NothingLeft,
    a_garbled_frame_is_caught: TruncateFrames breaks FramesDecode,
}
