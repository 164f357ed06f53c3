//! Failing and unsuitable workers, evictions, and `--attempts`.

use std::num::NonZeroU32;

use super::*;
use crate::credits::Credits;
use crate::units::Cpus;

const BATCH: JobId = JobId([99; 6]);

impl Rig {
    pub(super) fn submit_item(&mut self, number: u8, attempts: u32) {
        let batch =
            Some(BatchBudget { id: BATCH, max_cost: None, paid: Credits::ZERO, at_once: 5 });
        let paid_placement = PaidPlacement { batch, ..PaidPlacement::default() };
        let attempts = NonZeroU32::new(attempts);
        let request = Request { paid_placement, attempts, ..Request::at_home(spec(1)) };
        self.feed(Event::Submit(Box::new(Job::new(job_id(number), number.into(), request))));
    }

    /// The number of the worker that has the job's latest open attempt.
    pub(super) fn worker_of(&self, job: u8) -> Option<u8> {
        Some(self.submitter.job(job_id(job))?.open.last()?.worker.0[0])
    }

    pub(super) fn tell(&mut self, job: u8, state: AttemptState) -> AttemptId {
        let open = self.submitter.job(job_id(job)).unwrap().open.last().unwrap().clone();
        self.feed(Event::Report(open.worker, Report { attempt: open.id, state }));
        open.id
    }

    pub(super) fn end(&mut self, job: u8, outcome: Box<Outcome>) {
        let attempt = self.tell(job, AttemptState::Finished(outcome));
        self.feed(Event::Collected(attempt, Collection::Saved));
    }

    pub(super) fn advertise(&mut self, worker: u8, change: impl FnOnce(&mut Advert)) {
        let sequence = self.submitter.fleet[&computer(worker)].advert(at(0)).unwrap().sequence + 1;
        let mut advert = Advert { sequence, ..advert(2) };
        change(&mut advert);
        self.feed(Event::Advert(computer(worker), Box::new(advert)));
    }

    fn error(&self) -> Option<ErrorCode> {
        Some(self.verdict()?.error.as_ref()?.0)
    }

    fn answer_lookup(&mut self, worker: u8, found: bool) {
        let program = Program { name: "jq".into(), search_path: None };
        assert!(self.effects.contains(&Effect::FindProgram(computer(worker), program.clone())));
        self.feed(Event::ProgramFound(computer(worker), program, found));
    }
}

fn fault() -> Box<Outcome> {
    outcome(Ending::Fault("disk error".into()))
}

fn missing_jq(ending: Ending) -> Box<Outcome> {
    Box::new(Outcome { missing_program: Some("jq".into()), ..*outcome(ending) })
}

fn out_of_memory(limit: Bytes) -> Box<Outcome> {
    let mut outcome = outcome(Ending::OutOfMemory);
    outcome.limits.memory = limit;
    outcome
}

#[test]
fn a_failing_worker_gets_one_probe_at_growing_intervals_until_it_recovers() {
    let mut rig = Rig::new();
    rig.advertise(2, |advert| advert.free.cpus = Cpus::ZERO);
    rig.submit_item(1, 3);
    rig.end(1, fault());
    (2..=7).for_each(|job| rig.submit_item(job, 3));
    for (probe, delay) in [(2, 1), (3, 2), (4, 4)] {
        let placed: Vec<_> = (1..=7).filter(|job| rig.worker_of(*job).is_some()).collect();
        assert_eq!(placed, [probe], "a job that it failed waits for the other worker");
        rig.end(probe, fault());
        rig.wait(delay - 1);
        assert_eq!(rig.worker_of(probe + 1), None);
        rig.wait(1);
    }
    let problem = rig.submitter.fleet[&computer(1)].failure().unwrap();
    assert!(problem.contains("4 attempts") && problem.contains("disk error"), "{problem}");
    rig.end(5, outcome(Ending::Exited(0)));
    assert_eq!([1, 2].map(|job| rig.worker_of(job)), [Some(1); 2]);
}

#[test]
fn a_probe_that_runs_long_lets_other_jobs_in() {
    let mut rig = Rig::new();
    rig.advertise(2, |advert| advert.free.cpus = Cpus::ZERO);
    rig.submit_item(1, 3);
    rig.end(1, fault());
    rig.submit_item(2, 3);
    rig.tell(2, AttemptState::Running);
    rig.wait(6);
    assert_eq!(rig.worker_of(1), None);
    rig.tell(2, AttemptState::Running);
    assert_eq!(rig.worker_of(1), Some(1));
}

#[test]
fn a_lone_broken_worker_fails_a_whole_queue_in_bounded_time() {
    let mut rig = Rig::new();
    rig.feed(Event::Disconnected(computer(2)));
    (1..=50).for_each(|job| rig.submit_item(job, 3));
    for _ in 0..31 {
        rig.wait(1);
        while let Some(job) = (1..=50).find(|job| rig.worker_of(*job).is_some()) {
            rig.end(job, fault());
        }
    }
    assert_eq!((rig.submitter.jobs().len(), rig.error()), (0, Some(ErrorCode::WorkerLost)));
}

#[test]
fn one_attempt_means_that_nothing_which_may_have_run_is_offered_again() {
    let ran = |ending| {
        let backend = Some(crate::job::Backend::Builtin);
        AttemptState::Finished(Box::new(Outcome { backend, ..*outcome(ending) }))
    };
    for (end, error) in [
        (Some(AttemptState::HandedBack), ErrorCode::WorkerLost),
        (Some(AttemptState::Unknown), ErrorCode::WorkerLost),
        (Some(ran(Ending::Fault("killed".into()))), ErrorCode::WorkerLost),
        (Some(ran(Ending::Evicted)), ErrorCode::OutOfMemory),
        (None, ErrorCode::WorkerLost),
    ] {
        for was_heard in [false, true] {
            let mut rig = Rig::new();
            rig.submit_item(1, 1);
            for state in was_heard.then_some(AttemptState::Running).into_iter().chain(end.clone()) {
                rig.tell(1, state);
            }
            rig.feed(Event::Collected(attempt(1), Collection::Saved));
            rig.wait(30);
            assert_eq!(rig.error(), Some(error), "{end:?}");
            assert!(
                !rig.effects.iter().any(|it| matches!(it, Effect::Save(job) if job.offers > 1))
            );
        }
    }
}

#[test]
fn a_single_attempt_is_not_offered_again_to_a_worker_that_may_have_restarted() {
    let mut rig = Rig::new();
    rig.submit_item(1, 1);
    rig.effects.clear();
    rig.feed(Event::Connected(computer(1)));
    assert_eq!(rig.effects, [Effect::Send(computer(1), ToWorker::Ask(attempt(1)))]);
}

#[test]
fn a_single_attempt_that_never_started_goes_elsewhere() {
    let mut rig = Rig::new();
    rig.submit_item(1, 1);
    rig.end(1, fault());
    assert_eq!(rig.worker_of(1), Some(2));
    rig.end(1, fault());
    assert_eq!(rig.error(), Some(ErrorCode::WorkerLost));
}

#[test]
fn a_missing_program_moves_a_job_and_its_batch_only_if_another_worker_has_it() {
    for ending in [Ending::CommandNotFound("no jq".into()), Ending::Exited(127)] {
        let mut rig = Rig::new();
        rig.submit_item(1, 3);
        rig.end(1, missing_jq(ending.clone()));
        rig.answer_lookup(2, true);
        (2..=3).for_each(|job| rig.submit_item(job, 3));
        assert_eq!([1, 2, 3].map(|job| rig.worker_of(job)), [Some(2), Some(2), None]);

        let mut rig = Rig::new();
        rig.submit_item(1, 3);
        rig.end(1, missing_jq(ending.clone()));
        rig.answer_lookup(2, false);
        rig.feed(Event::Collected(attempt(1), Collection::Saved));
        assert_eq!(rig.verdict().unwrap().outcome().unwrap().ending, ending);
    }
}

#[test]
fn running_out_of_unstated_memory_moves_a_job_only_to_a_clearly_larger_worker() {
    for (gib, moves) in [(8, false), (16, true)] {
        let mut rig = Rig::new();
        rig.advertise(2, |advert| advert.profile.capacity.memory = Bytes::gib(gib));
        rig.submit_item(1, 3);
        rig.end(1, out_of_memory(Bytes::gib(8)));
        rig.submit_item(2, 3);
        let expected = if moves { [Some(2), Some(2)] } else { [None, Some(1)] };
        assert_eq!([1, 2].map(|job| rig.worker_of(job)), expected);
        if moves {
            rig.end(1, out_of_memory(Bytes::gib(gib)));
            rig.submit_item(3, 3);
            assert_eq!(rig.worker_of(3), Some(1), "an item that fits nowhere teaches nothing");
        }
        assert_eq!(rig.error(), Some(ErrorCode::OutOfMemory));
    }
}

#[test]
fn an_eviction_makes_the_job_and_its_batch_reserve_memory() {
    let used = |ending, mib| {
        let mut outcome = outcome(ending);
        outcome.usage.peak_memory = Bytes::mib(mib);
        outcome
    };
    let estimate = |rig: &Rig, job| {
        let spec = &rig.submitter.job(job_id(job)).unwrap().request.spec;
        spec.memory_estimate.map(|size| size.0 >> 20)
    };
    let mut rig = Rig::new();
    (1..=6).for_each(|job| rig.submit_item(job, 2));
    rig.end(1, used(Ending::Evicted, 200));
    rig.end(1, used(Ending::Evicted, 300));
    rig.submit_item(7, 2);
    assert_eq!([1, 6, 7].map(|job| estimate(&rig, job)), [Some(800); 3]);
    rig.end(1, used(Ending::Exited(0), 400));
    assert_eq!((rig.verdict().unwrap().status, estimate(&rig, 7)), (Status::Succeeded, Some(450)));
}
