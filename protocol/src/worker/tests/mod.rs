mod lent;
mod prefetch;
mod workspaces;

use super::*;
use crate::fixtures::{at, computer, job_id, outcome, profile, spec};
use crate::job::Ending;
use crate::units::Cpus;
use crate::wire::Claim;

fn key(submitter: u8, job: u8) -> Key {
    Key { submitter: computer(submitter), attempt: AttemptId { job: job_id(job), number: 1 } }
}

fn worker(cores: u32) -> Worker {
    worker_with(profile(cores))
}

fn worker_with(profile: Profile) -> Worker {
    let mut worker = Worker::new(profile, Vec::new(), Tombstones::default());
    worker.handle(at(0), Event::Members((1..=3).map(computer).collect()));
    worker
}

fn tell(worker: &mut Worker, second: u64, key: Key, message: ToWorker) -> Vec<Effect> {
    worker.handle(at(second), Event::Message(key.submitter, message))
}

/// What was granted, if the offer began anything.
fn offer(worker: &mut Worker, second: u64, key: Key, spec: JobSpec) -> Option<Grant> {
    let offer = ToWorker::Offer(Box::new(Offer { attempt: key.attempt, spec, deal: None }));
    tell(worker, second, key, offer).into_iter().find_map(|effect| match effect {
        Effect::Begin(_, _, grant) => Some(grant),
        _ => None,
    })
}

fn end(worker: &mut Worker, second: u64, key: Key) -> Vec<Effect> {
    worker.handle(at(second), Event::Ended(key, outcome(Ending::Exited(0))))
}

fn reported(effects: &[Effect]) -> Option<&AttemptState> {
    effects.iter().find_map(|effect| match effect {
        Effect::Report(_, report) => Some(&report.state),
        _ => None,
    })
}

#[test]
fn a_repeated_offer_runs_nothing_before_or_after_release() {
    let (mut worker, key) = (worker(4), key(1, 1));
    assert!(offer(&mut worker, 0, key, spec(1)).is_some());
    assert!(offer(&mut worker, 0, key, spec(1)).is_none());
    assert!(
        tell(&mut worker, 1, key, ToWorker::Release(key.attempt)).contains(&Effect::Erase(key))
    );
    worker.handle(at(1), Event::Erased(key));
    assert!(offer(&mut worker, 2, key, spec(1)).is_none());
}

#[test]
fn an_own_result_is_reported_while_it_is_written_down() {
    let (mut worker, key) = (worker(1), key(1, 1));
    offer(&mut worker, 0, key, spec(1));
    let effects = end(&mut worker, 1, key);
    assert!(effects.contains(&Effect::Keep(key, outcome(Ending::Exited(0)))));
    assert!(matches!(reported(&effects), Some(AttemptState::Finished(_))));
    assert!(worker.result(key).is_some());
    assert_eq!(reported(&worker.handle(at(2), Event::Kept(key))), None);
}

#[test]
fn one_submitter_cannot_touch_the_attempt_of_another() {
    let mut worker = worker(1);
    offer(&mut worker, 0, key(1, 1), spec(1));
    assert_eq!(tell(&mut worker, 1, key(2, 1), ToWorker::Release(key(1, 1).attempt)), []);
}

#[test]
fn an_uncollected_result_is_erased_in_the_end() {
    let results = vec![(key(1, 1), outcome(Ending::Exited(0)))];
    let mut worker = Worker::new(profile(1), results, Tombstones::default());
    let erase = Effect::Erase(key(1, 1));
    assert!(!worker.handle(at(335 * 3600), Event::Tick).contains(&erase));
    assert!(worker.handle(at(337 * 3600), Event::Tick).contains(&erase));
}

#[test]
fn an_unstated_limit_is_the_whole_capacity_and_reserves_one_core() {
    let mut worker = worker(2);
    let modest = JobSpec { wants: Default::default(), ..spec(1) };
    let limits = offer(&mut worker, 0, key(1, 1), modest.clone()).unwrap().limits;
    assert_eq!((limits.cpus, limits.memory), (Cpus::cores(2), Bytes::gib(8)));
    assert!(offer(&mut worker, 0, key(1, 2), modest.clone()).is_some());
    assert!(offer(&mut worker, 0, key(1, 3), modest).is_none());
}

#[test]
fn gpus_are_reserved_one_by_one() {
    let mut two_gpus = profile(8);
    two_gpus.abilities.backends.push(crate::job::Backend::Engine);
    two_gpus.capacity.gpus = 2;
    let mut worker = worker_with(two_gpus);
    let mut job = spec(1);
    job.wants.gpus = Some(1);
    let gpus = |worker: &mut Worker, id| offer(worker, 0, key(1, id), job.clone()).map(|g| g.gpus);
    assert_eq!([1, 2, 3].map(|id| gpus(&mut worker, id)), [Some(vec![0]), Some(vec![1]), None]);
    end(&mut worker, 0, key(1, 1));
    assert_eq!(gpus(&mut worker, 4), Some(vec![0]));
}

#[test]
fn a_claim_holds_only_against_overtakers() {
    let mut worker = worker(4);
    let claim = |worker: &mut Worker, second: u64| {
        let needs = spec(4).reservation(&profile(4).capacity);
        let waited = Duration::from_secs(second - 10);
        let claim = ToWorker::Claim(Some(Claim { job: job_id(9), needs, waited }));
        tell(worker, second, key(2, 9), claim);
    };
    offer(&mut worker, 0, key(1, 1), spec(1));
    claim(&mut worker, 20);
    assert!(offer(&mut worker, 20, key(1, 2), spec(1)).is_some(), "an older job is in the way");
    end(&mut worker, 21, key(1, 1));
    claim(&mut worker, 22);
    assert!(offer(&mut worker, 22, key(1, 3), spec(1)).is_none(), "only an overtaker is left");
    assert!(offer(&mut worker, 40, key(1, 4), spec(1)).is_some(), "the claim was not renewed");
}

#[test]
fn a_claim_ends_when_its_job_is_admitted() {
    let mut worker = worker(4);
    let (needs, waited) = (spec(2).reservation(&profile(4).capacity), Duration::from_secs(5));
    let claim = ToWorker::Claim(Some(Claim { job: job_id(9), needs, waited }));
    tell(&mut worker, 10, key(2, 9), claim);
    assert!(offer(&mut worker, 10, key(1, 1), spec(1)).is_none());
    assert!(offer(&mut worker, 10, key(2, 9), spec(2)).is_some());
    assert!(offer(&mut worker, 10, key(1, 2), spec(1)).is_some());
}

#[test]
fn an_attempt_that_was_called_unknown_never_begins() {
    let (mut worker, key) = (worker(1), key(1, 1));
    let answer = tell(&mut worker, 0, key, ToWorker::Ask(key.attempt));
    assert_eq!(reported(&answer), Some(&AttemptState::Unknown));
    assert!(offer(&mut worker, 1, key, spec(1)).is_none());
}

#[test]
fn the_result_of_a_long_job_is_kept_for_the_full_time() {
    let (mut worker, key, day) = (worker(1), key(1, 1), 24 * 3600);
    offer(&mut worker, 0, key, spec(1));
    worker.handle(at(0), Event::Started(key));
    end(&mut worker, 4 * day, key);
    worker.handle(at(4 * day), Event::Kept(key));
    assert!(!worker.handle(at(6 * day), Event::Tick).contains(&Effect::Erase(key)));
}

#[test]
fn shared_inputs_go_when_their_batch_ends_or_after_a_while_but_never_in_use() {
    let mut worker = worker(2);
    let mut share = |second, job: u8| {
        let shared = Some(crate::job::SharedInputs { id: job_id(job), entries: 1, size: Bytes(1) });
        offer(&mut worker, second, key(1, job), JobSpec { shared, ..spec(1) });
        worker.handle(at(second), Event::Started(key(1, job)));
    };
    share(0, 1);
    share(0, 2);
    let erased = |worker: &mut Worker, second| {
        let effects = worker.handle(at(second), Event::Tick);
        [1, 2].map(|job| {
            effects.contains(&Effect::EraseSet(SetKey { submitter: computer(1), id: job_id(job) }))
        })
    };
    tell(&mut worker, 1, key(1, 1), ToWorker::Unshare(job_id(1)));
    assert_eq!(erased(&mut worker, 3600), [false, false]);
    for job in [1, 2] {
        end(&mut worker, 3600, key(1, job));
        worker.handle(at(3600), Event::Kept(key(1, job)));
    }
    assert_eq!(erased(&mut worker, 3601), [true, false]);
    assert_eq!(erased(&mut worker, 4300), [false, true]);
}

#[test]
fn a_draining_worker_takes_nothing_and_waits_only_for_linked_submitters() {
    let (mut worker, first) = (worker(4), key(1, 1));
    offer(&mut worker, 0, first, spec(1));
    let effects = worker.handle(at(0), Event::Draining(true));
    assert!(matches!(&effects[..], [Effect::Advertise(advert)] if advert.free.cpus == Cpus::ZERO));
    assert!(offer(&mut worker, 0, key(1, 2), spec(1)).is_none());
    assert_eq!(worker.workload(at(0), |_| false).running, 1);
    end(&mut worker, 1, first);
    worker.handle(at(1), Event::Kept(first));
    assert_eq!([true, false].map(|is| worker.workload(at(1), |_| is).is_idle()), [false, true]);
    worker.handle(at(2), Event::Draining(false));
    assert!(offer(&mut worker, 2, key(1, 3), spec(1)).is_some());
}

#[test]
fn what_is_handed_back_leaves_no_result_and_nothing_reopens_the_worker() {
    let (mut worker, first) = (worker(4), key(1, 1));
    offer(&mut worker, 0, first, spec(1));
    let effects = worker.handle(at(0), Event::HandBack);
    assert!(effects.contains(&Effect::Stop(first)));
    assert_eq!(reported(&effects), Some(&AttemptState::HandedBack));
    assert_eq!(end(&mut worker, 1, first), []);
    assert_eq!(worker.workload(at(1), |_| true).returning, 1);
    tell(&mut worker, 1, first, ToWorker::Release(first.attempt));
    assert!(worker.workload(at(1), |_| true).is_idle());
    worker.handle(at(2), Event::Draining(false));
    assert!(offer(&mut worker, 2, key(1, 2), spec(1)).is_none());
}

#[test]
fn a_running_command_is_handed_back_only_once_it_has_ended_and_only_for_the_shutdown() {
    let mut worker = worker(4);
    let [interrupted, cancelled, late] = [1, 2, 3].map(|job| key(1, job));
    for key in [interrupted, cancelled, late] {
        offer(&mut worker, 0, key, JobSpec { grace: Some(Duration::from_mins(5)), ..spec(1) });
        worker.handle(at(0), Event::Started(key));
    }
    tell(&mut worker, 0, cancelled, ToWorker::Cancel(cancelled.attempt));
    let effects = worker.handle(at(1), Event::HandBack);
    assert!(effects.contains(&Effect::Stop(interrupted)) && reported(&effects).is_none());
    assert_eq!(worker.workload(at(1), |_| true).grace, Duration::from_mins(5));

    let mut end = |key, ending| {
        reported(&worker.handle(at(2), Event::Ended(key, outcome(ending)))).cloned().unwrap()
    };
    assert_eq!(end(interrupted, Ending::Cancelled), AttemptState::HandedBack);
    assert!(matches!(end(cancelled, Ending::Cancelled), AttemptState::Finished(_)));
    assert!(matches!(end(late, Ending::Timeout), AttemptState::Finished(_)));
}

#[test]
fn the_owner_cancels_an_own_job_unless_it_ends_by_itself_first() {
    let mut worker = worker(4);
    for (job, ending, reported_as) in [
        (1, Ending::Cancelled, Ending::CancelledByOwner),
        (2, Ending::Exited(0), Ending::Exited(0)),
    ] {
        let key = key(1, job);
        offer(&mut worker, 0, key, spec(1));
        assert_eq!(Vec::from_iter(worker.unfinished()), [(key, crate::job::Status::Preparing)]);
        assert!(worker.handle(at(1), Event::CancelHere(key)).contains(&Effect::Stop(key)));
        let effects = worker.handle(at(2), Event::Ended(key, outcome(ending)));
        assert_eq!(reported(&effects), Some(&AttemptState::Finished(outcome(reported_as))));
        assert_eq!(worker.handle(at(2), Event::CancelHere(key)), []);
    }
}
