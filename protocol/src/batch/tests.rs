use super::Effect::{Reset, Start, Stop};
use super::*;
use crate::ids::Blake3;

fn credits(amount: u32) -> Credits {
    Credits::from_number(amount.into()).unwrap()
}

fn item() -> Item {
    Item { same_as: None, charged: Credits::ZERO, state: None }
}

fn bounds(concurrency: u32, max_cost: Option<u32>) -> Bounds {
    Bounds { concurrency: NonZeroU32::new(concurrency), max_cost: max_cost.map(credits) }
}

fn succeed(batch: &mut Batch, position: usize, charged: u32) -> Vec<Effect> {
    batch.handle(Event::Ended(position, State::Succeeded, credits(charged)))
}

#[test]
fn it_keeps_as_many_queued_as_there_are_cores() {
    let mut batch = Batch::new(Bounds::default(), vec![item(); MAX_ITEMS]);
    assert_eq!(batch.handle(Event::Cores(3)), [Start(0), Start(1), Start(2)]);
    assert_eq!(batch.handle(Event::Moved(1, State::Preparing)), [Start(3)]);
    assert_eq!(batch.handle(Event::Moved(1, State::Running)), []);
    assert_eq!(batch.handle(Event::Cores(4)), [Start(4)]);
    for position in 0..MAX_ITEMS {
        assert!(batch.active().count() <= 5 && batch.status() == Status::Running);
        succeed(&mut batch, position, 0);
    }
    assert_eq!(batch.status(), Status::Succeeded);
}

#[test]
fn items_that_wait_for_a_computer_that_is_off_hold_up_no_others() {
    let mut batch = Batch::new(Bounds::default(), vec![item(); 1000]);
    batch.handle(Event::Cores(2));
    for position in 0..MAX_STALLED {
        assert_eq!(batch.handle(Event::Stalled(position)), [Start(position + 2)]);
    }
    assert_eq!(batch.handle(Event::Stalled(MAX_STALLED)), []);
}

#[test]
fn identical_items_run_once_and_answer_at_each_position() {
    let prints = [Some(1), Some(2), None, Some(1), None].map(|n| n.map(|n| Blake3([n; 32])));
    assert_eq!(originals(&prints), [None, None, None, Some(0), None]);
    let mut batch =
        Batch::new(Bounds::default(), vec![item(), Item { same_as: Some(0), ..item() }]);
    assert_eq!(batch.handle(Event::Cores(8)), [Start(0)]);
    succeed(&mut batch, 0, 4);
    assert_eq!((batch.state(1), batch.charged()), (State::Succeeded, credits(4)));
    assert_eq!(batch.counts().of(State::Succeeded), 2);
}

#[test]
fn a_retry_after_a_cancel_runs_only_what_did_not_succeed() {
    let refused = Item { state: Some(State::Refused), ..item() };
    let mut batch = Batch::new(bounds(1, None), vec![item(), item(), refused, item(), item()]);
    batch.handle(Event::Cores(8));
    succeed(&mut batch, 0, 0);
    batch.handle(Event::Ended(1, State::Failed, Credits::ZERO));
    assert_eq!(batch.handle(Event::Cancel), [Stop(3)]);
    assert_eq!(batch.status(), Status::Running);
    assert_eq!(batch.handle(Event::Ended(3, State::Cancelled, Credits::ZERO)), []);
    assert_eq!((batch.status(), batch.state(4)), (Status::Cancelled, State::NotStarted));
    assert_eq!(
        batch.handle(Event::Retry(bounds(1, None))),
        [Reset(1), Reset(3), Reset(4), Start(1)]
    );
}

#[test]
fn a_call_is_the_same_for_one_utc_day_and_a_key_for_ever() {
    let (call, item) = (Blake3([1; 32]), Blake3([2; 32]));
    assert_eq!(Scope::of_day(call, 86_400), Scope::of_day(call, 172_799));
    assert_ne!(Scope::of_day(call, 86_399).run(item), Scope::of_day(call, 86_400).run(item));
    let keyed = |key| Scope::of_key(key).map(|scope| scope.run(item));
    assert_ne!(keyed("nightly:1").unwrap(), keyed("nightly:2").unwrap());
    for bad in ["short", "has a space", &"k".repeat(201)] {
        assert_eq!(keyed(bad), Err(KeyError));
    }
}

#[test]
fn each_job_is_told_what_the_batch_may_still_spend_after_a_restart_too() {
    let done = Item { state: Some(State::Succeeded), charged: credits(20), ..item() };
    let mut batch = Batch::new(bounds(0, Some(70)), vec![done, item(), item()]);
    batch.handle(Event::Cores(8));
    succeed(&mut batch, 1, 5);
    batch.handle(Event::Ended(2, State::NotStarted, Credits::ZERO));
    let (id, paid) = (JobId([1; 6]), credits(25));
    assert_eq!(batch.share(id), Share { id, max_cost: Some(credits(70)), paid, at_once: 5 });
    assert_eq!(batch.handle(Event::Resume(bounds(8, None))), [Reset(2), Start(2)]);
    assert_eq!(batch.share(id), Share { id, max_cost: None, paid, at_once: 8 });
}
