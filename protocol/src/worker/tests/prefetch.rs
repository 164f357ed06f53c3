//! Offers that wait for room.

use super::*;
use crate::advert::Prefetch;

fn prefetch(worker: &mut Worker, key: Key) -> Vec<Effect> {
    let offer = Offer { attempt: key.attempt, spec: spec(1), deal: None };
    tell(worker, 0, key, ToWorker::Prefetch(Box::new(offer)))
}

/// A one-core worker that runs job 1, and on which jobs 2 and 3 wait.
fn busy_worker() -> Worker {
    let mut worker = worker(1);
    assert_eq!(begun(&prefetch(&mut worker, key(1, 1))), [key(1, 1)]);
    for job in [2, 3, 2] {
        let effects = prefetch(&mut worker, key(1, job));
        assert!(begun(&effects).is_empty() && reported(&effects).is_none());
    }
    worker
}

fn begun(effects: &[Effect]) -> Vec<Key> {
    let key = |effect: &Effect| match effect {
        Effect::Begin(key, ..) => Some(*key),
        _ => None,
    };
    effects.iter().filter_map(key).collect()
}

/// The numbers of the jobs that were refused.
fn refused(effects: &[Effect]) -> Vec<u8> {
    let job = |effect: &Effect| match effect {
        Effect::Report(_, Report { attempt, state: AttemptState::Refused(_) }) => {
            Some(attempt.job.0[0])
        }
        _ => None,
    };
    effects.iter().filter_map(job).collect()
}

#[test]
fn the_next_offer_begins_as_one_ends_and_needs_no_advert() {
    let mut worker = busy_worker();
    for (ended, next) in [(1, vec![key(1, 2)]), (2, vec![key(1, 3)])] {
        let effects = end(&mut worker, 0, key(1, ended));
        assert_eq!(begun(&effects), next);
        assert!(!effects.iter().any(|effect| matches!(effect, Effect::Advertise(_))));
    }
    assert!(begun(&end(&mut worker, 0, key(1, 3))).is_empty(), "the repeat of job 2 is dropped");
}

#[test]
fn an_offer_that_its_submitter_has_given_up_never_begins() {
    let attempt = key(1, 2).attempt;
    for message in [ToWorker::Release(attempt), ToWorker::Cancel(attempt), ToWorker::Ask(attempt)] {
        let mut worker = busy_worker();
        tell(&mut worker, 0, key(1, 2), message);
        assert_eq!(begun(&end(&mut worker, 0, key(1, 1))), [key(1, 3)]);
    }
}

#[test]
fn offers_are_returned_after_a_long_wait_a_fault_or_a_shutdown() {
    let fault = Event::Ended(key(1, 1), outcome(Ending::Fault("disk error".into())));
    for (second, event) in
        [(1, Event::Tick), (0, fault), (0, Event::Draining(true)), (0, Event::HandBack)]
    {
        let effects = busy_worker().handle(at(second), event);
        assert!(refused(&effects) == [2, 3] && begun(&effects).is_empty(), "{effects:?}");
    }
}

#[test]
fn only_an_own_computers_offer_waits() {
    assert_eq!(refused(&prefetch(&mut busy_worker(), key(9, 4))), [4]);
}

#[test]
fn a_claim_pauses_prefetching_and_gets_the_next_free_core() {
    let mut worker = busy_worker();
    let state = |worker: &Worker| worker.advert().unwrap().prefetch;
    assert_eq!(state(&worker), Prefetch::Active);
    let needs = spec(1).reservation(&profile(1).capacity);
    let claim = Claim { job: job_id(9), needs, waited: Duration::ZERO };
    tell(&mut worker, 0, key(2, 9), ToWorker::Claim(Some(claim)));
    assert_eq!(state(&worker), Prefetch::Paused);
    assert!(begun(&end(&mut worker, 0, key(1, 1))).is_empty());
    assert!(offer(&mut worker, 0, key(2, 9), spec(1)).is_some());
    assert_eq!(begun(&end(&mut worker, 0, key(2, 9))), [key(1, 2)]);
    assert_eq!(state(&worker), Prefetch::Active);
}
