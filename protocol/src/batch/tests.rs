use proptest::prelude::*;

use super::Effect::{OverBudget, Reset, Start, Stop};
use super::*;
use crate::ids::Blake3;

fn credits(amount: u32) -> Credits {
    Credits::from_number(amount.into()).unwrap()
}

fn item(quote: u32) -> Item {
    Item { same_as: None, quote: credits(quote), charged: Credits::ZERO, state: None }
}

fn bounds(concurrency: u32, max_cost: Option<u32>) -> Bounds {
    Bounds { concurrency: NonZeroU32::new(concurrency), max_cost: max_cost.map(credits) }
}

fn succeed(batch: &mut Batch, position: usize, charged: u32) -> Vec<Effect> {
    batch.handle(Event::Ended(position, State::Succeeded, credits(charged)))
}

#[test]
fn it_keeps_as_many_queued_as_there_are_cores() {
    let mut batch = Batch::new(Bounds::default(), vec![item(0); MAX_ITEMS]);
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
    let mut batch = Batch::new(Bounds::default(), vec![item(0); 1000]);
    batch.handle(Event::Cores(2));
    for position in 0..MAX_STALLED {
        assert_eq!(batch.handle(Event::Stalled(position)), [Start(position + 2)]);
    }
    assert_eq!(batch.handle(Event::Stalled(MAX_STALLED)), []);
}

#[test]
fn five_paid_runs_go_at_once_unless_a_concurrency_is_stated() {
    for (concurrency, quote, expected) in [(0, 1, 5), (0, 0, 20), (8, 1, 8), (2, 0, 2)] {
        let mut batch = Batch::new(bounds(concurrency, None), vec![item(quote); 20]);
        assert_eq!(batch.handle(Event::Cores(64)).len(), expected);
    }
}

#[test]
fn nothing_starts_if_charged_and_held_and_its_quote_could_pass_the_cap() {
    let mut batch = Batch::new(bounds(0, Some(70)), [30, 30, 30, 30, 5].map(item).into());
    assert_eq!(batch.handle(Event::Cores(64)), [Start(0), Start(1)]);
    assert_eq!(succeed(&mut batch, 0, 10), [Start(2)]);
    assert_eq!(succeed(&mut batch, 1, 30), []);
    assert_eq!(succeed(&mut batch, 2, 20), [OverBudget(3), Start(4)]);
    succeed(&mut batch, 4, 5);
    assert_eq!((batch.status(), batch.charged()), (Status::Failed, credits(65)));
    assert_eq!(batch.state(3), State::NotStarted);

    assert_eq!(batch.handle(Event::Resume(bounds(0, Some(94)))), [Reset(3), OverBudget(3)]);
    assert_eq!(batch.handle(Event::Resume(bounds(0, Some(95)))), [Reset(3), Start(3)]);
}

#[test]
fn identical_items_run_once_and_answer_at_each_position() {
    let prints = [Some(1), Some(2), None, Some(1), None].map(|n| n.map(|n| Blake3([n; 32])));
    assert_eq!(originals(&prints), [None, None, None, Some(0), None]);
    let mut batch =
        Batch::new(Bounds::default(), vec![item(9), Item { same_as: Some(0), ..item(9) }]);
    assert_eq!(batch.handle(Event::Cores(8)), [Start(0)]);
    succeed(&mut batch, 0, 4);
    assert_eq!((batch.state(1), batch.charged()), (State::Succeeded, credits(4)));
    assert_eq!(batch.counts().of(State::Succeeded), 2);
}

#[test]
fn a_retry_after_a_cancel_runs_only_what_did_not_succeed() {
    let refused = Item { state: Some(State::Refused), ..item(0) };
    let mut batch = Batch::new(bounds(1, None), vec![item(0), item(0), refused, item(0), item(0)]);
    batch.handle(Event::Cores(8));
    succeed(&mut batch, 0, 0);
    batch.handle(Event::Ended(1, State::Failed, Credits::ZERO));
    assert_eq!(batch.handle(Event::Cancel), [Stop(3)]);
    assert_eq!(batch.status(), Status::Running);
    assert_eq!(batch.handle(Event::Ended(3, State::Cancelled, Credits::ZERO)), []);
    assert_eq!((batch.status(), batch.state(4)), (Status::Cancelled, State::NotStarted));
    assert_eq!(batch.handle(Event::Retry), [Reset(1), Reset(3), Reset(4), Start(1)]);
}

#[test]
fn a_restart_keeps_the_holds_and_the_charges() {
    let done = Item { state: Some(State::Succeeded), charged: credits(20), ..item(30) };
    let running = Item { state: Some(State::Running), ..item(30) };
    let mut batch = Batch::new(bounds(0, Some(70)), vec![done, running, item(30)]);
    assert_eq!(batch.handle(Event::Cores(8)), []);
    assert_eq!(succeed(&mut batch, 1, 20), [Start(2)]);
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

proptest! {
    #[test]
    fn the_cap_holds_in_whatever_order_runs_end(
        quotes in prop::collection::vec(0..40u32, 1..30),
        cap in 0..300u32,
        draws in prop::collection::vec((any::<usize>(), 0..=100u32), 30),
    ) {
        let items = quotes.iter().map(|quote| item(*quote)).collect();
        let mut batch = Batch::new(bounds(0, Some(cap)), items);
        batch.handle(Event::Cores(4));
        for (which, percent) in draws {
            let active: Vec<_> = batch.active().collect();
            let held = active.iter().map(|position| quotes[*position]).sum();
            prop_assert!(batch.charged() + credits(held) <= credits(cap));
            let Some(&position) = active.get(which % active.len().max(1)) else { break };
            succeed(&mut batch, position, quotes[position] * percent / 100);
        }
        prop_assert!(batch.status().is_final() && batch.charged() <= credits(cap));
        for position in (0..quotes.len()).filter(|p| batch.state(*p) == State::NotStarted) {
            prop_assert!(batch.charged() + credits(quotes[position]) > credits(cap));
        }
    }
}
