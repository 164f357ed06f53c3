use super::*;
use crate::availability::Closed;
use crate::credits::Credits;
use crate::deal::Deal;
use crate::fixtures::signer;
use crate::ids::{Blake3, CommunityId};
use crate::job::Placement;
use crate::lending::LocalTime;
use crate::placement::Obstacle;
use crate::submitter::Request;

fn rules() -> Rules {
    Rules { enabled: true, soft_limits: true, host_image: true, ..Rules::default() }
}

fn lender(change: impl FnOnce(&mut Rules)) -> Worker {
    let mut rules = rules();
    change(&mut rules);
    let mut worker = worker(4);
    worker.handle(at(0), Event::Lending(Box::new(rules), Signals::default()));
    worker
}

fn guest(job: u8) -> Key {
    Key { submitter: signer(9).party().computer, ..key(0, job) }
}

/// Offers a member's one-core job, and starts it if it is taken.
fn hire(worker: &mut Worker, job: u8, change: impl FnOnce(&mut JobSpec)) -> AttemptState {
    let (Key { submitter, attempt }, request) = (guest(job), Request::at_home(spec(1)));
    let mut spec = Request { placement: Placement::Auto, ..request }.for_members().unwrap();
    change(&mut spec);
    let parties = (signer(9).party(), signer(0).party());
    let deal = Some(Deal::new(CommunityId([1; 32]), parties, (attempt, &spec), Blake3([2; 32])));
    let effects = worker.handle(
        at(job.into()),
        Event::Hire(submitter, Box::new(Offer { attempt, spec, deal }), Ok(())),
    );
    worker.handle(at(job.into()), Event::Started(guest(job)));
    reported(&effects).unwrap().clone()
}

#[test]
fn a_member_gets_nothing_for_free_and_nothing_that_is_the_owners() {
    assert_eq!(offer(&mut lender(|_| ()), 0, guest(1), spec(1)), None);
    let is_refused = |state| matches!(state, AttemptState::Refused(_));
    assert!(!is_refused(hire(&mut lender(|_| ()), 1, |_| ())));
    assert!(is_refused(hire(&mut lender(|_| ()), 1, |spec| spec.network = true)));
    let refusal = hire(&mut lender(|_| ()), 1, |spec| {
        spec.image = crate::image::ImageRef::Registry { name: "alpine".into() };
        spec.setup = Some("true".into());
    });
    assert!(refusal == AttemptState::Refused(crate::placement::Refusal::OwnJobsOnly));
    let folder = || vec!["data".parse().unwrap()];
    assert!(is_refused(hire(&mut lender(|_| ()), 1, |spec| spec.mounts = folder())));
    assert!(is_refused(hire(&mut lender(|_| ()), 1, |spec| spec.caches = folder())));
    assert!(is_refused(hire(&mut lender(|_| ()), 1, |spec| spec.wants.memory = None)));
    assert!(is_refused(hire(&mut lender(|rules| rules.host_image = false), 1, |_| ())));
    assert!(is_refused(hire(&mut lender(|rules| rules.enabled = false), 1, |_| ())));
    let blocked = [signer(9).party().account].into();
    assert!(is_refused(hire(&mut lender(|rules| rules.blocked = blocked), 1, |_| ())));
}

#[test]
fn members_get_half_and_make_way_for_an_own_job_that_lasts() {
    let mut worker = lender(|_| ());
    let taken = [1, 2, 3].map(|job| hire(&mut worker, job, |_| ()) == AttemptState::Preparing);
    assert_eq!(taken, [true, true, false]);
    assert!(offer(&mut worker, 5, key(1, 1), spec(3)).is_some());
    let mut stopped = |second| {
        let effects = worker.handle(at(second), Event::Tick);
        [1, 2].map(|job| effects.contains(&Effect::Stop(guest(job))))
    };
    assert_eq!([stopped(14), stopped(15)], [[false, false], [false, true]]);
    let kept = end(&mut worker, 16, guest(2));
    assert!(
        kept.iter()
            .any(|it| matches!(it, Effect::Keep(_, it) if matches!(it.ending, Ending::Fault(_))))
    );
    assert!(!kept.iter().any(|it| matches!(it, Effect::Worked(..))));
}

#[test]
fn a_job_that_its_submitter_drops_is_unpaid_work() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |_| ());
    let effects = tell(&mut worker, 121, guest(1), ToWorker::Release(guest(1).attempt));
    let unpaid = Work::Unbilled(Credits::whole(2));
    assert!(effects.iter().any(|it| matches!(it, Effect::Worked(_, work) if *work == unpaid)));
}

#[test]
fn so_is_one_that_ends_in_a_fault_after_it_has_run() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |_| ());
    let fault = crate::fixtures::outcome(Ending::Fault("its outputs cannot be read".into()));
    let (effects, unpaid) =
        (worker.handle(at(181), Event::Ended(guest(1), fault)), Work::Unbilled(Credits::whole(3)));
    assert!(effects.iter().any(|it| matches!(it, Effect::Worked(_, work) if *work == unpaid)));
}

#[test]
fn a_members_result_is_reported_only_once_it_is_on_disk() {
    let (mut worker, key) = (lender(|_| ()), guest(1));
    hire(&mut worker, 1, |_| ());
    assert_eq!(reported(&end(&mut worker, 2, key)), None);
    let answer = tell(&mut worker, 2, key, ToWorker::Ask(key.attempt));
    assert_eq!((reported(&answer), worker.result(key)), (Some(&AttemptState::Running), None));
    let effects = worker.handle(at(3), Event::Kept(key));
    assert!(matches!(reported(&effects), Some(AttemptState::Finished(_))));
}

#[test]
fn a_members_grace_is_short_and_time_past_its_timeout_counts_as_unpaid_work() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |spec| {
        spec.grace = Some(JobSpec::MAX_GRACE);
        spec.wants.timeout = Some(Duration::from_secs(1));
    });
    assert_eq!(worker.workload(at(1), |_| true).grace, JobSpec::DEFAULT_GRACE);
    let rate = worker.open_terms()[0].price.rate;
    let mut late = crate::fixtures::outcome(Ending::Timeout);
    late.usage.run_time = Duration::from_secs(11);
    let effects = worker.handle(at(12), Event::Ended(guest(1), late));
    let unpaid = effects.iter().filter_map(|effect| match effect {
        Effect::Worked(_, Work::Unbilled(worth)) => Some(*worth),
        _ => None,
    });
    assert_eq!(unpaid.collect::<Vec<_>>(), [rate.cost(1), rate.cost(10)]);
}

#[test]
fn a_job_that_is_killed_for_the_owners_memory_costs_nothing() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |_| ());
    let mut evicted = crate::fixtures::outcome(Ending::Evicted);
    evicted.usage.run_time = Duration::from_mins(3);
    let effects = worker.handle(at(181), Event::Ended(guest(1), evicted));
    assert!(!effects.iter().any(|it| matches!(it, Effect::Worked(..))));
}

#[test]
fn a_job_that_the_owner_cancels_costs_nothing_and_is_not_taken_again() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |_| ());
    assert!(worker.handle(at(60), Event::CancelHere(guest(1))).contains(&Effect::Stop(guest(1))));
    let effects = end(&mut worker, 61, guest(1));
    assert!(!effects.iter().any(|it| matches!(it, Effect::Worked(..))));
    worker.handle(at(61), Event::Kept(guest(1)));
    let result = worker.result(guest(1)).unwrap();
    assert!(result.ending == Ending::CancelledByOwner && result.bill.is_none());

    let (Key { submitter, attempt }, spec) = (guest(1), spec(1));
    let attempt = AttemptId { number: 2, ..attempt };
    let parties = (signer(9).party(), signer(0).party());
    let deal = Some(Deal::new(CommunityId([1; 32]), parties, (attempt, &spec), Blake3([2; 32])));
    let again = Event::Hire(submitter, Box::new(Offer { attempt, spec, deal }), Ok(()));
    let effects = worker.handle(at(62), again);
    assert_eq!(reported(&effects), Some(&AttemptState::Refused(Refusal::CancelledByOwner)));
    assert_eq!(hire(&mut worker, 63, |_| ()), AttemptState::Preparing);
}

#[test]
fn what_a_job_saves_when_the_owner_stops_it_is_kept_and_costs_nothing() {
    for event in [Event::HandBack, Event::Reclaim, Event::CancelHere(guest(1))] {
        let mut worker = lender(|_| ());
        hire(&mut worker, 1, |_| ());
        worker.handle(at(600), event);
        let mut saved = crate::fixtures::outcome(Ending::Cancelled);
        (saved.output_entries, saved.usage.run_time) = (1, Duration::from_mins(10));
        worker.mark_interruption(guest(1), &mut saved);
        assert_eq!(saved.ending, Ending::Interrupted);
        let effects = worker.handle(at(601), Event::Ended(guest(1), saved.clone()));
        assert!(effects.contains(&Effect::Keep(guest(1), saved)));
        assert!(!effects.iter().any(|it| matches!(it, Effect::Worked(..))));
    }
}

#[test]
fn no_job_starts_that_could_outlast_the_lending_hours_and_members_are_told_why() {
    let minutes = Duration::from_mins;
    let at_minute = |minute: u32, timeout: u64| {
        let mut worker = worker(4);
        let rules = Rules { hours: "9-17".parse().ok(), ..rules() };
        let time = LocalTime { second: minute * 60, change: None };
        let effects =
            worker.handle(at(0), Event::Lending(Box::new(rules), Signals { time, load: None }));
        let listed = effects.into_iter().find_map(|effect| match effect {
            Effect::List(listing) => listing,
            _ => None,
        });
        let state = hire(&mut worker, 1, |spec| spec.wants.timeout = Some(minutes(timeout)));
        (state, listed.unwrap().availability)
    };
    let refused = |obstacle: Obstacle| AttemptState::Refused(obstacle.into());
    assert_eq!(at_minute(16 * 60 + 30, 30).0, AttemptState::Preparing);

    let (state, listed) = at_minute(16 * 60 + 31, 30);
    assert_eq!(state, refused(Obstacle::HoursEnd { timeout: minutes(30), left: minutes(29) }));
    assert_eq!((listed.closed, listed.time_left), (None, Some(minutes(30))));

    let (state, listed) = at_minute(17 * 60, 1);
    assert_eq!(state, refused(Obstacle::Closed(Closed::Hours)));
    assert_eq!(listed.closed, Some(Closed::Hours));

    let too_long = Obstacle::HoursTooShort { timeout: minutes(481), longest: minutes(480) };
    assert_eq!(at_minute(9 * 60, 481).0, refused(too_long));
}

#[test]
fn gpus_are_lent_only_when_asked_and_an_own_job_takes_one_back_at_once() {
    let with_gpus = |rules: Rules| {
        let mut profile = crate::fixtures::profile(4);
        (profile.capacity.gpus, profile.abilities.gpus) = (2, 2);
        profile.abilities.builtin_gpus = true;
        let mut worker = worker_with(profile);
        worker.handle(at(0), Event::Lending(Box::new(rules), Signals::default()));
        worker
    };
    let one_gpu = |spec: &mut JobSpec| spec.wants.gpus = Some(1);
    let unlent = AttemptState::Refused(Obstacle::NoLentGpu.into());
    assert_eq!(hire(&mut with_gpus(rules()), 1, one_gpu), unlent);

    let mut worker = with_gpus(Rules { gpus: 1, ..rules() });
    assert_eq!(hire(&mut worker, 1, one_gpu), AttemptState::Preparing);
    assert!(matches!(hire(&mut worker, 2, one_gpu), AttemptState::Refused(_)));
    assert_eq!(worker.workload(at(2), |_| true).grace, Duration::ZERO);
    assert_eq!(worker.earned(at(61), guest(1)), Credits::whole(11));

    for (job, gpu, is_stopped) in [(1, 1, false), (2, 0, true)] {
        let (own, mut spec) = (key(1, job), spec(1));
        one_gpu(&mut spec);
        let offer = Box::new(Offer { attempt: own.attempt, spec, deal: None });
        let effects = tell(&mut worker, 70, own, ToWorker::Offer(offer));
        assert!(effects.iter().any(|it| matches!(it, Effect::Begin(.., it) if it.gpus == [gpu])));
        assert_eq!(effects.contains(&Effect::Stop(guest(1))), is_stopped);
    }
}

#[test]
fn only_the_named_members_jobs_are_reclaimed_and_they_cost_nothing() {
    let mut worker = lender(|_| ());
    hire(&mut worker, 1, |_| ());
    let stopped = [8, 9].map(|member| {
        let event = Event::ReclaimFrom(signer(member).party().account);
        worker.handle(at(60), event).contains(&Effect::Stop(guest(1)))
    });
    assert_eq!(stopped, [false, true]);
    assert!(!end(&mut worker, 61, guest(1)).iter().any(|it| matches!(it, Effect::Worked(..))));
}
