//! The state machines keep every rule, and every rule can be seen to break.

use pitchin_simnet::{Bug, Climate, Rule, Run, Scenario, Tally, measure_trade};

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
    let faults =
        ["crashes", "freezes", "cuts", "removals", "repeated jobs", "attempts on broken workers"];
    let verdicts = ["succeeded", "cancelled", "exit", "no_computer", "worker_lost"];
    let trade = ["receipts", "verified", "over_budget", "evictions", "repairs", "agreed"];
    let churn = [
        "newcomers",
        "departures",
        "bans",
        "denied reads",
        "appointments",
        "removed stewards",
        "forgiven debts",
    ];
    let lies = ["refused bills", "unpaid jobs", "contradictions", "overdrawn"];
    let handovers =
        ["taken", "collected", "withdrawn", "withdrawn too late", "expired results", "lost"];
    let batches = ["succeeded batches", "failed batches", "cancelled batches"];
    let items = ["retried items", "reused items", "items without room"];
    for what in
        [&faults[..], &handovers, &batches, &items, &verdicts, &trade, &churn, &lies].concat()
    {
        assert!(total.of(what) > 0, "no seed reached {what:?}:\n{total}");
    }
}

#[test]
fn every_rule_holds_while_items_wait_on_their_workers() {
    let mut total = Tally::default();
    for seed in 0..4 * SEEDS {
        let scenario = Scenario::new(seed);
        if scenario.climate == Climate::QuickBatch {
            total.merge(Run::of(&scenario).play().unwrap_or_else(|violation| {
                panic!("{violation}\nsee it with: cargo run -p pitchin-simnet -- replay {seed}")
            }));
        }
    }
    for what in ["prefetched attempts", "paused prefetching", "crashes", "cancelled batches"] {
        assert!(total.of(what) > 0, "no seed reached {what:?}:\n{total}");
    }
}

#[test]
fn every_rule_holds_among_a_thousand_nodes() {
    let tally = Run::of(&Scenario::crowd(0, 1000, 4)).play().unwrap_or_else(|violation| {
        panic!("{violation}\nsee it with: cargo run -p pitchin-simnet -- crowd 1000")
    });
    for what in ["crashes", "receipts", "newcomers", "departures", "agreed"] {
        assert!(tally.of(what) > 0, "the run never reached {what:?}:\n{tally}");
    }
}

#[test]
fn idle_gossip_stays_under_five_kilobytes_a_second() {
    // It has long reached its plateau at this size, the least at which lenders are cheap extras.
    let figures = Run::of(&Scenario::steady(0, 101, 0.0)).measure(|| 0).unwrap();
    assert!((1000.0..5000.0).contains(&figures.gossip_rate), "{figures:?}");
}

#[test]
fn ten_thousand_who_each_pay_for_a_job_an_hour_stay_under_five_kilobytes_a_second() {
    let traffic = measure_trade(0, 10_000).unwrap();
    assert!(traffic.gossip_rate > 500.0 && traffic.direct_rate > 1000.0, "{traffic:?}");
    assert!(traffic.gossip_rate + traffic.direct_rate < 5000.0, "{traffic:?}");
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let trace = |seed| {
        let (scenario, mut lines) = (Scenario::new(seed), Vec::new());
        let traced = Run::of(&scenario).tracing(&mut |line| lines.push(line.to_string())).play();
        assert_eq!(traced, Run::of(&scenario).play(), "tracing changed the run");
        lines
    };
    for seed in [0, 1, 2, 3, 4, 6, 9, 10] {
        let first = trace(seed);
        assert!(first == trace(seed), "seed {seed} gave two traces");
        assert!(first != trace(seed + 12), "two seeds gave one trace");
    }
}

/// Whether `bug` breaks `rule` in some seed of `climate`, or else in one with no community.
fn breaks(bug: Bug, rule: Rule, climate: Option<Climate>) -> bool {
    let is_chosen = |it: &Scenario| climate.map_or(!it.has_communities(), |of| it.climate == of);
    let mut scenarios = (0..4 * SEEDS).map(Scenario::new).filter(is_chosen);
    scenarios.any(|it| Run::of(&it).planting(Some(bug)).play().is_err_and(|it| it.rule == rule))
}

macro_rules! planted {
    ($($test:ident: $bug:ident breaks $rule:ident $(in $climate:ident)?,)+) => {
        $(#[test]
        fn $test() {
            assert!(breaks(Bug::$bug, Rule::$rule, None $(.or(Some(Climate::$climate)))?));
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
    a_job_failed_by_a_broken_worker_is_caught: BlameTheJob breaks HealthyWorkerIsUsed in Broken,
    a_second_run_of_a_single_attempt_is_caught: IgnoreAttempts breaks AtMostOnce,
    the_wrong_computer_is_caught: IgnoreOn breaks OnIsObeyed,
    starving_is_caught: DropClaims breaks NoStarving,
    a_stuck_job_is_caught: ForgetEnded breaks AllJobsEnd,
    leftovers_are_caught: LeaveResults breaks NothingLeft,
    a_garbled_frame_is_caught: TruncateFrames breaks FramesDecode,
    a_private_job_that_leaves_is_caught: IgnoreMine breaks MineStaysHome in Trade,
    a_second_charge_is_caught: TallyTwice breaks ChargedOnce in Trade,
    a_charge_past_the_quote_is_caught: TrustBills breaks WithinQuote in Liars,
    overspending_is_caught: IgnoreBudgets breaks WithinBudget in Trade,
    endless_unpaid_work_is_caught: SkipVetting breaks RiskIsBounded in Liars,
    balances_that_do_not_add_up_are_caught: ForgetLeavers breaks ZeroSum in Churn,
    minting_is_caught: CountEverything breaks WithinLine in Liars,
    an_unsaved_tally_is_caught: SendBeforeSaving breaks TalliesStand in Trade,
    a_lost_payment_is_caught: PayOnlyOnce breaks PaymentsArrive in Trade,
    ledgers_that_differ_are_caught: SkipRepairs breaks LedgersAgree in Trade,
    a_skipped_read_check_is_caught: TrustOwnPeers breaks EntriesStayPrivate in Trade,
    stewards_that_differ_are_caught: DropMandates breaks StewardsAgree in Churn,
    a_debt_forgiven_twice_is_caught: ForgiveTwice breaks ForgivenOnce in Churn,
    a_second_start_is_caught: IgnoreHistory breaks StartsOnce in Handovers,
    an_early_safe_to_close_is_caught: PromiseBeforeSaving breaks SafeToClose in Handovers,
    an_early_ack_is_caught: AcknowledgeBeforeSaving breaks ResultReachesOrigin in Handovers,
    an_early_expiry_is_caught: ExpireEarly breaks ResultReachesOrigin in Handovers,
    a_start_after_withdrawal_is_caught: SendAfterCancel breaks WithdrawnStops in Handovers,
    files_that_are_held_for_ever_are_caught: SkipReviews breaks HandoversEnd in Handovers,
    a_repeated_item_is_caught: OverlookJobs breaks ItemRunsOnce in Batches,
    a_repeated_key_is_caught: IgnoreKeys breaks KeyRunsOnce in Batches,
    an_item_without_its_verdict_is_caught: SkipSavingEnds breaks ItemEndsWithJob in Batches,
    too_many_items_at_once_are_caught: IgnoreConcurrency breaks WithinConcurrency in Batches,
    a_start_after_a_cancel_is_caught: ForgetCancel breaks CancelStopsBatch in Batches,
    a_stuck_batch_is_caught: SkipResuming breaks BatchesEnd in Batches,
}
