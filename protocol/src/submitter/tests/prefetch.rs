//! Quick items that are sent ahead of need.

use super::*;
use crate::advert::Prefetch;
use crate::batch::ItemEvent;
use crate::wire::Claim;

impl Rig {
    /// Worker 1 has just finished four items that took `run_time`, and both workers are now full.
    fn after_items_of(run_time: Duration) -> Self {
        let mut rig = Self::new();
        rig.fill(2, Prefetch::Idle);
        for job in 101..=104 {
            rig.submit_item(job, 3);
            let mut result = outcome(Ending::Exited(0));
            result.usage.run_time = run_time;
            rig.end(job, result);
        }
        rig.fill(1, Prefetch::Idle);
        rig.effects.clear();
        rig
    }

    fn after_quick_items() -> Self {
        Self::after_items_of(Duration::from_millis(5))
    }

    fn fill(&mut self, worker: u8, prefetch: Prefetch) {
        self.advertise(worker, |it| (it.free, it.prefetch) = (advert(0).free, prefetch));
    }

    /// The numbers of the jobs that were sent to wait on worker 1.
    fn prefetched(&self) -> Vec<u8> {
        let job = |effect: &Effect| match effect {
            Effect::Send(to, ToWorker::Prefetch(offer)) if *to == computer(1) => {
                Some(offer.attempt.job.0[0])
            }
            _ => None,
        };
        self.effects.iter().filter_map(job).collect()
    }

    fn claims(&self) -> Vec<Option<Claim>> {
        let claim = |effect: &Effect| match effect {
            Effect::Send(_, ToWorker::Claim(claim)) => Some(*claim),
            _ => None,
        };
        self.effects.iter().filter_map(claim).collect()
    }
}

#[test]
fn a_worker_is_sent_about_as_many_items_as_it_has_just_finished() {
    let mut rig = Rig::after_quick_items();
    (1..=5).for_each(|job| rig.submit_item(job, 3));
    assert_eq!(rig.prefetched(), [1, 2, 3]);
    assert_eq!(rig.worker_of(4), None, "worker 2 has shown no pace");
    let progress = |job| ItemEvent::progress_of(&rig.submitter, at(10), job_id(job));
    assert_eq!(progress(3), Some(ItemEvent::Prefetched));
    assert_eq!(progress(4), Some(ItemEvent::Moved(Status::Queued)));
    rig.tell(1, AttemptState::Preparing);
    assert_eq!(rig.prefetched(), [1, 2, 3, 4]);
}

#[test]
fn nothing_is_sent_ahead_for_slow_items_an_old_pace_or_a_single_attempt() {
    for (millis, pause, attempts) in [(1000, 0, 3), (5, 1, 3), (5, 0, 1)] {
        let mut rig = Rig::after_items_of(Duration::from_millis(millis));
        rig.wait(pause);
        rig.submit_item(1, attempts);
        assert_eq!(rig.worker_of(1), None);
    }
}

#[test]
fn an_item_that_waited_in_vain_costs_no_attempt_and_ends_the_prefetching() {
    let mut rig = Rig::after_quick_items();
    rig.submit_item(1, 3);
    rig.tell(1, AttemptState::Refused(Obstacle::Claimed.into()));
    assert_eq!((rig.worker_of(1), rig.submitter.job(JOB).unwrap().taken), (None, 0));
    rig.advertise(1, |_| ());
    assert_eq!((rig.worker_of(1), rig.prefetched()), (Some(1), vec![1]));
}

#[test]
fn another_job_claims_a_prefetching_worker_at_once_and_keeps_its_claim() {
    let mut rig = Rig::after_quick_items();
    rig.fill(1, Prefetch::Active);
    rig.submit_item(1, 3);
    assert_eq!(rig.claims(), []);
    rig.feed(submit(2, 1));
    rig.fill(1, Prefetch::Paused);
    rig.submit_item(3, 3);
    assert_eq!(rig.prefetched(), [1]);
    rig.wait(1);
    let claimants = rig.claims().into_iter().map(|claim| claim.map(|claim| claim.job));
    assert_eq!(claimants.collect::<Vec<_>>(), [Some(job_id(2)); 2]);
}

#[test]
fn saves_are_grouped_only_while_the_worker_has_items_to_go_on_with() {
    let mut rig = Rig::after_quick_items();
    let may_wait = |rig: &Rig, job| {
        rig.submitter.save_may_wait(at(10), rig.submitter.job(job_id(job)).unwrap())
    };
    rig.submit_item(1, 3);
    assert!(!may_wait(&rig, 1));
    (2..=3).for_each(|job| rig.submit_item(job, 3));
    rig.feed(submit(4, 1));
    assert!(may_wait(&rig, 3) && !may_wait(&rig, 4));
}
