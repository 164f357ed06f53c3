mod checkpoint;
mod faults;
mod paid_placement;
mod prefetch;
mod roles;

use std::time::Duration;

use super::*;
use crate::fixtures::{advert, at, computer, job_id, outcome, profile, spec};
use crate::hint::Notice;
use crate::job::{Ending, ErrorCode, JobSpec, Placement, Status};
use crate::placement::Obstacle;
use crate::resources::Resources;

const JOB: JobId = JobId([1; 6]);

/// A submitter with two-core workers 1 and 2, on a disk that writes at once.
struct Rig {
    submitter: Submitter,
    second: u64,
    effects: Vec<Effect>,
}

impl Rig {
    fn new() -> Self {
        Self::with(Vec::new())
    }

    fn with(on_disk: Vec<Job>) -> Self {
        let submitter = Submitter::new(computer(0), on_disk, Vec::new());
        let mut rig = Self { submitter, second: 10, effects: Vec::new() };
        rig.feed(Event::Members([1, 2].map(|n| (computer(n), format!("w{n}"))).into()));
        for worker in [1, 2].map(computer) {
            rig.feed(Event::Connected(worker));
            rig.feed(Event::Advert(worker, Box::new(advert(2))));
        }
        rig
    }

    /// After a crash that came before any verdict was on disk.
    fn restarted(self) -> Self {
        let on_disk = self.effects.into_iter().rev().find_map(|effect| match effect {
            Effect::Save(job) if job.verdict.is_none() => Some(*job),
            _ => None,
        });
        Self::with(on_disk.into_iter().collect())
    }

    fn feed(&mut self, event: Event) {
        for effect in self.submitter.handle(at(self.second), event) {
            self.effects.push(effect.clone());
            if let Effect::Save(job) = effect {
                self.feed(Event::Saved(job.id, job.revision));
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.second += 1;
            self.feed(Event::Tick);
        }
    }

    fn report(&mut self, worker: u8, number: u32, state: AttemptState) {
        self.feed(Event::Report(computer(worker), Report { attempt: attempt(number), state }));
    }

    fn offers(&self) -> u32 {
        self.submitter.job(JOB).unwrap().offers
    }

    fn verdict(&self) -> Option<&Verdict> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Done(job) => job.verdict.as_ref(),
            _ => None,
        })
    }
}

fn attempt(number: u32) -> AttemptId {
    AttemptId { job: JOB, number }
}

fn submit(number: u8, cores: u32) -> Event {
    let request = Request::at_home(spec(cores));
    Event::Submit(Box::new(Job::new(job_id(number), number.into(), request)))
}

fn finished(ending: Ending) -> AttemptState {
    AttemptState::Finished(outcome(ending))
}

#[test]
fn an_offer_waits_for_the_disk() {
    let mut submitter = Rig::new().submitter;
    let sends = |effects: Vec<Effect>| effects.iter().any(|e| matches!(e, Effect::Send(..)));
    assert!(!sends(submitter.handle(at(10), submit(1, 1))));
    assert!(!sends(submitter.handle(at(30), Event::Tick)));
    assert!(sends(submitter.handle(at(30), Event::Saved(JOB, 1))));
}

#[test]
fn a_restart_reuses_no_attempt_and_counts_one_that_outlived_a_tick() {
    for (seconds, taken) in [(0, 1), (1, 2)] {
        let mut rig = Rig::new();
        rig.feed(submit(1, 1));
        rig.report(1, 1, AttemptState::Running);
        rig.wait(seconds);
        let mut rig = rig.restarted();
        assert!(rig.effects.contains(&Effect::Send(computer(1), ToWorker::Ask(attempt(1)))));
        rig.report(1, 1, AttemptState::Unknown);
        rig.wait(1);
        let worker = rig.submitter.job(JOB).unwrap().open[0].worker;
        rig.feed(Event::Report(
            worker,
            Report { attempt: attempt(2), state: AttemptState::Running },
        ));
        assert_eq!((rig.offers(), rig.submitter.job(JOB).unwrap().taken), (2, taken));
    }
}

#[test]
fn a_fifth_job_waits_and_says_why() {
    let mut rig = Rig::new();
    (1..=5).for_each(|number| rig.feed(submit(number, 1)));
    let offered = rig.submitter.jobs().map(|job| job.offers);
    assert_eq!(offered.collect::<Vec<_>>(), [1, 1, 1, 1, 0]);
    let obstacles = rig.submitter.explain(at(10), job_id(5)).obstacles;
    assert!(matches!(obstacles[..], [(_, Obstacle::Busy(_)), (_, Obstacle::Busy(_))]));
}

#[test]
fn an_event_tries_one_of_many_like_jobs_and_holds_up_no_other() {
    let mut rig = Rig::new();
    rig.feed(Event::Disconnected(computer(2)));
    let mut sequence = 1;
    let mut set_free = |rig: &mut Rig, cores| {
        sequence += 1;
        let advert = Advert { sequence, free: advert(cores).free, ..advert(4) };
        rig.feed(Event::Advert(computer(1), Box::new(advert)));
        let offered = rig.submitter.jobs().filter(|job| job.offers > 0);
        offered.map(|job| job.order).collect::<Vec<_>>()
    };
    set_free(&mut rig, 0);
    (1..=200).for_each(|number| rig.feed(submit(number, if number == 200 { 1 } else { 2 })));
    assert_eq!(rig.submitter.waiting.oldest_of_each_group(), [1, 200].into());
    assert_eq!(set_free(&mut rig, 1), [200]);
    // The offer to the small job is unanswered, and still counts against what is free.
    assert_eq!(set_free(&mut rig, 5), [1, 2, 200]);
}

#[test]
fn a_job_with_smaller_inputs_overtakes_a_like_one_at_the_next_tick() {
    let mut rig = Rig::new();
    rig.feed(Event::Disconnected(computer(2)));
    let mut busy = Advert { sequence: 2, free: advert(0).free, ..advert(2) };
    rig.feed(Event::Advert(computer(1), Box::new(busy.clone())));
    for (number, input_size) in [(2, Bytes::gib(50)), (3, Bytes::ZERO)] {
        let request = Request::at_home(JobSpec { input_size, ..spec(1) });
        rig.feed(Event::Submit(Box::new(Job::new(job_id(number), number.into(), request))));
    }
    busy.sequence = 3;
    busy.free = Resources { disk: Bytes::gib(20), ..advert(2).free };
    rig.feed(Event::Advert(computer(1), Box::new(busy)));
    rig.wait(1);
    assert_eq!(rig.submitter.jobs().map(|job| job.offers).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_job_that_never_fits_fails_at_once_with_numbers() {
    let mut rig = Rig::new();
    rig.feed(Event::Disconnected(computer(2)));
    rig.feed(submit(1, 64));
    let (code, Notice { text: message, .. }) = rig.verdict().unwrap().error.clone().unwrap();
    assert_eq!(code, ErrorCode::NoComputer);
    assert!(message.contains("w2: too small: needs 64 cores, has 2"), "{message}");
}

#[test]
fn the_jobs_own_failure_is_not_retried() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    rig.report(1, 1, finished(Ending::Exited(137)));
    rig.feed(Event::Collected(attempt(1), Collection::Saved));
    assert_eq!(rig.verdict().unwrap().error.as_ref().unwrap().0, ErrorCode::Exit);
}

#[test]
fn a_result_that_waits_to_be_saved_outlives_cancels_a_restart_and_silence_but_not_a_discard() {
    for is_discarded in [false, true] {
        let mut rig = Rig::new();
        rig.feed(submit(1, 1));
        rig.report(1, 1, finished(Ending::Exited(0)));
        rig.feed(Event::Unsaved(attempt(1)));
        rig.feed(Event::Cancel(JOB));
        let mut rig = rig.restarted();
        rig.feed(Event::Cancel(JOB));
        rig.wait(60);
        assert_eq!((rig.verdict(), rig.offers()), (None, 1));
        rig.report(1, 1, finished(Ending::Exited(0)));
        if is_discarded {
            rig.feed(Event::Discard(JOB));
        }
        rig.feed(Event::Collected(attempt(1), Collection::Saved));
        let status = rig.verdict().unwrap().status.as_str();
        assert_eq!(status, if is_discarded { "cancelled" } else { "succeeded" });
    }
}

#[test]
fn only_the_worker_with_the_result_keeps_the_workspace_of_a_debugged_job() {
    for debug in [false, true] {
        let mut rig = Rig::new();
        let request = Request::at_home(JobSpec { debug, ..spec(1) });
        rig.feed(Event::Submit(Box::new(Job::new(JOB, 1, request))));
        rig.report(1, 1, finished(Ending::Fault("disk error".into())));
        rig.report(2, 2, finished(Ending::Exited(1)));
        rig.feed(Event::Collected(attempt(2), Collection::Saved));
        let keeper = rig.effects.iter().find_map(|effect| match effect {
            Effect::Done(job) => Some(job.debug_workspace_keeper()),
            _ => None,
        });
        assert_eq!(keeper, Some(debug.then(|| computer(2))));
    }
}

#[test]
fn a_computers_fault_is_tried_three_times() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for (worker, number) in [(1, 1), (2, 2), (1, 3)] {
        assert_eq!(rig.verdict(), None);
        rig.report(worker, number, finished(Ending::Fault("disk error".into())));
    }
    let (code, Notice { text: message, .. }) = rig.verdict().unwrap().error.clone().unwrap();
    assert_eq!(code, ErrorCode::WorkerLost);
    assert!(message.contains("w2: disk error"), "{message}");
}

#[test]
fn patience_grows_with_the_time_run_and_a_late_result_still_wins() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for _ in 0..60 {
        rig.report(1, 1, AttemptState::Running);
        rig.wait(5);
    }
    rig.wait(60);
    assert_eq!(rig.offers(), 1);
    rig.wait(40);
    assert_eq!(rig.offers(), 2);
    rig.report(2, 2, AttemptState::Running);
    rig.report(1, 1, finished(Ending::Exited(0)));
    rig.feed(Event::Collected(attempt(1), Collection::Saved));
    assert_eq!(rig.verdict().unwrap().source.as_ref().unwrap().name, "w1");
    assert!(rig.effects.contains(&Effect::Send(computer(2), ToWorker::Release(attempt(2)))));
}

#[test]
fn cancelling_does_not_wait_for_a_dead_worker() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    rig.report(1, 1, AttemptState::Running);
    rig.feed(Event::Cancel(JOB));
    assert_eq!(rig.verdict(), None);
    rig.wait(7);
    assert_eq!(rig.verdict().unwrap().status, Status::Cancelled);
}

#[test]
fn only_the_worker_that_was_asked_can_answer() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    rig.report(2, 1, finished(Ending::Exited(0)));
    assert_eq!(rig.submitter.job(JOB).unwrap().status(), Status::Queued);
}

#[test]
fn a_claim_stands_until_the_offer_is_answered() {
    let mut rig = Rig::new();
    let advertise = |rig: &mut Rig, sequence, cores| {
        let (valid_for, free) = (Duration::from_hours(9), profile(cores).capacity);
        let advert = Advert { sequence, valid_for, free, ..advert(2) };
        rig.feed(Event::Advert(computer(1), Box::new(advert)));
    };
    let claims = |rig: &mut Rig| {
        let claims = rig.effects.drain(..).filter_map(|effect| match effect {
            Effect::Send(_, ToWorker::Claim(claim)) => Some(claim.map(|claim| claim.job)),
            _ => None,
        });
        claims.collect::<Vec<_>>()
    };
    rig.feed(Event::Disconnected(computer(2)));
    advertise(&mut rig, 2, 1);
    rig.feed(submit(1, 2));
    rig.wait(3);
    assert_eq!(claims(&mut rig), [Some(JOB)]);
    advertise(&mut rig, 3, 2);
    rig.wait(1);
    assert_eq!((rig.offers(), claims(&mut rig)), (1, vec![Some(JOB)]));
    rig.report(1, 1, AttemptState::Refused(crate::placement::Refusal::ShuttingDown));
    rig.feed(Event::Tick);
    assert_eq!(claims(&mut rig), [Some(JOB)], "a refusal is no reason to give way");
    rig.wait(1);
    rig.report(1, 2, AttemptState::Preparing);
    rig.wait(1);
    assert_eq!(claims(&mut rig), [Some(JOB), None]);
}

#[test]
fn a_crash_between_the_last_loss_and_the_verdict_earns_no_fourth_attempt() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for (worker, number) in [(1, 1), (2, 2), (1, 3)] {
        rig.report(worker, number, finished(Ending::Fault("disk error".into())));
    }
    let mut rig = rig.restarted();
    assert_eq!(rig.offers(), 3);
    rig.wait(1);
    assert_eq!(rig.verdict().unwrap().error.as_ref().unwrap().0, ErrorCode::WorkerLost);
}

#[test]
fn an_interrupted_attempt_is_set_aside_and_is_no_loss_even_if_its_worker_goes_first() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for _ in 0..2 {
        rig.report(1, 1, finished(Ending::Interrupted));
    }
    assert!(rig.effects.iter().any(|effect| matches!(effect, Effect::SetAside(..))));
    assert_eq!((rig.offers(), rig.submitter.job(JOB).unwrap().handed_back), (1, 1));

    let digest = crate::ids::Blake3([0; 32]);
    rig.feed(Event::Collected(attempt(1), Collection::Aside(digest)));
    let job = rig.submitter.job(JOB).unwrap();
    assert_eq!((job.offers, job.lost(), job.results().count()), (2, 0, 0));
}

#[test]
fn an_interrupted_job_runs_again_soon_if_its_worker_goes_or_its_files_find_no_room() {
    for has_room in [true, false] {
        let mut rig = Rig::new();
        rig.feed(submit(1, 1));
        for _ in 0..200 {
            rig.report(1, 1, AttemptState::Running);
            rig.wait(1);
        }
        rig.report(1, 1, finished(Ending::Interrupted));
        if has_room {
            rig.wait(lifecycle::LEAST_PATIENCE.as_secs() + 1);
        } else {
            rig.feed(Event::Unsaved(attempt(1)));
        }
        let job = rig.submitter.job(JOB).unwrap();
        assert!(job.runner().is_none_or(|runner| runner.id == attempt(2)), "{job:?}");
        assert_eq!((job.lost(), job.notes.len()), (0, usize::from(!has_room)));
        assert_eq!(job.open.iter().any(|open| open.id == attempt(1)), has_room);
    }
}

#[test]
fn an_attempt_that_is_handed_back_is_not_one_of_the_three() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for number in 1..=8 {
        assert_eq!(rig.verdict(), None);
        let worker = rig.submitter.job(JOB).unwrap().open[0].worker;
        let end = if number <= 5 { AttemptState::HandedBack } else { AttemptState::Unknown };
        for state in [AttemptState::Running, end] {
            rig.feed(Event::Report(worker, Report { attempt: attempt(number), state }));
        }
    }
    let (_, Notice { text: message, .. }) = rig.verdict().unwrap().error.as_ref().unwrap();
    assert!(message.starts_with("3 attempts were lost"), "{message}");
}
