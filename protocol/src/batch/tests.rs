use super::*;
use crate::credits::Credits;
use crate::ids::Blake3;
use crate::image::ImageRef;
use crate::job::JobSpec;
use crate::submitter::{Job, Request, Verdict};

const BATCH: JobId = JobId([1; 6]);
const OTHER: JobId = JobId([2; 6]);
const KEY: Blake3 = Blake3([3; 32]);

fn credits(amount: u32) -> Credits {
    Credits::from_number(amount.into()).unwrap()
}

fn bounds(concurrency: u32, max_cost: Option<u32>) -> Bounds {
    Bounds { concurrency: NonZeroU32::new(concurrency), max_cost: max_cost.map(credits) }
}

fn job_id(position: usize) -> JobId {
    let [_, _, id @ ..] = (position as u64).to_be_bytes();
    JobId(id)
}

fn ended(position: usize, status: Status, error: Option<ErrorCode>, charged: u32) -> ItemEvent {
    let request = Request::at_home(JobSpec::new(ImageRef::Host, Vec::new()));
    let error = error.map(|code| (code, "why".into()));
    ItemEvent::JobEnded(Box::new(Job {
        verdict: Some(Verdict { status, error, source: None, verified: false }),
        charged: credits(charged),
        ..Job::new(job_id(position), 0, request)
    }))
}

/// A batch, and what it has written.
struct Driver {
    batch: Batch,
    items: Vec<Item>,
    record: Record,
    runs: BTreeMap<usize, Run>,
}

impl Driver {
    fn new(bounds: Bounds, items: Vec<Item>) -> Self {
        let (record, runs) = (Record::new(bounds), BTreeMap::new());
        Self { batch: Batch::new(BATCH, record, items.clone(), runs.clone()), items, record, runs }
    }

    fn plain(bounds: Bounds, count: usize) -> Self {
        Self::new(bounds, vec![Item::default(); count])
    }

    fn restart(&mut self) {
        self.batch = Batch::new(BATCH, self.record, self.items.clone(), self.runs.clone());
    }

    /// Saves at once what `event` changes, and returns the actions.
    fn feed(&mut self, event: Event) -> Vec<(usize, Action)> {
        let mut actions = Vec::new();
        for effect in self.batch.handle(event) {
            match effect {
                Effect::Save(revision, record) => {
                    self.record = record;
                    actions.extend(self.feed(Event::Saved(revision)));
                }
                Effect::SaveRun(position, run) => drop(self.runs.insert(position, *run)),
                Effect::Item(position, action) => actions.push((position, action)),
                Effect::Interrupt => {}
            }
        }
        actions
    }

    fn tell(&mut self, position: usize, event: ItemEvent) -> Vec<(usize, Action)> {
        self.feed(Event::Item(position, event))
    }

    /// Prepares each job that `event` starts, and returns the positions that are submitted.
    fn started_by(&mut self, event: Event) -> Vec<usize> {
        let mut started = Vec::new();
        for (position, action) in self.feed(event) {
            let answer = match action {
                Action::Prepare => ItemEvent::JobPrepared(job_id(position)),
                Action::Place { .. } => ItemEvent::Placed(Placed::default()),
                Action::Submit(..) => {
                    started.push(position);
                    continue;
                }
                other => panic!("{other:?} was not expected"),
            };
            started.extend(self.started_by(Event::Item(position, answer)));
        }
        started
    }

    fn tick(&mut self, cores: usize) -> Vec<usize> {
        self.started_by(Event::Tick { cores })
    }

    fn end(&mut self, position: usize, status: Status, charged: u32) -> Vec<usize> {
        self.started_by(Event::Item(position, ended(position, status, None, charged)))
    }

    fn final_status(&mut self) -> Status {
        self.feed(Event::Released);
        self.batch.status()
    }
}

#[test]
fn it_keeps_as_many_queued_as_there_are_cores() {
    let mut driver = Driver::plain(Bounds::default(), MAX_ITEMS);
    assert_eq!(driver.tick(3), [0, 1, 2]);
    assert_eq!(driver.started_by(Event::Item(1, ItemEvent::Moved(Status::Preparing))), [3]);
    assert_eq!(driver.tell(1, ItemEvent::Moved(Status::Running)), []);
    assert_eq!(driver.tick(4), [4]);
    for position in 0..MAX_ITEMS {
        assert!(driver.batch.active().len() <= 5 && driver.batch.status() == Status::Running);
        driver.end(position, Status::Succeeded, 0);
    }
    assert_eq!(driver.final_status(), Status::Succeeded);
}

#[test]
fn items_that_wait_for_a_computer_that_is_off_hold_up_no_others() {
    let mut driver = Driver::plain(Bounds::default(), 1000);
    driver.tick(2);
    for position in 0..MAX_STALLED {
        assert_eq!(driver.started_by(Event::Item(position, ItemEvent::Stalled)), [position + 2]);
    }
    assert_eq!(driver.tell(MAX_STALLED, ItemEvent::Stalled), []);
}

#[test]
fn an_item_that_waits_on_a_worker_makes_way_until_it_comes_back() {
    let mut driver = Driver::plain(Bounds::default(), 10);
    driver.tick(2);
    assert_eq!(driver.started_by(Event::Item(0, ItemEvent::Prefetched)), [2]);
    assert_eq!(driver.batch.state(0), State::Queued);
    driver.tell(0, ItemEvent::Moved(Status::Queued));
    assert_eq!(driver.tell(1, ItemEvent::Prefetched), []);
}

#[test]
fn identical_items_run_once_and_answer_at_each_position() {
    let prints = [Some(1), Some(2), None, Some(1), None].map(|n| n.map(|n| Blake3([n; 32])));
    assert_eq!(originals(&prints), [None, None, None, Some(0), None]);
    let repeat = Item { same_as: Some(0), ..Item::default() };
    let mut driver = Driver::new(Bounds::default(), vec![Item::default(), repeat]);
    assert_eq!(driver.tick(8), [0]);
    driver.end(0, Status::Succeeded, 4);
    let Record { counts, charged, .. } = driver.batch.record();
    assert_eq!((driver.batch.state(1), charged), (State::Succeeded, credits(4)));
    assert_eq!(counts.of(State::Succeeded), 2);
}

#[test]
fn a_retry_after_a_cancel_runs_only_what_did_not_succeed() {
    let mut items = vec![Item::default(); 5];
    items[2].is_refused = true;
    let mut driver = Driver::new(bounds(1, None), items);
    driver.tick(8);
    driver.end(0, Status::Succeeded, 0);
    driver.end(1, Status::Failed, 0);
    assert_eq!(driver.feed(Event::Cancel), [(3, Action::Cancel(job_id(3)))]);
    assert_eq!(driver.final_status(), Status::Running);
    assert!(driver.end(3, Status::Cancelled, 0).is_empty());
    assert_eq!(
        (driver.final_status(), driver.batch.state(4)),
        (Status::Cancelled, State::NotStarted)
    );
    assert_eq!(driver.started_by(Event::Retry(bounds(1, None), BTreeMap::new())), [1]);
    assert_eq!(driver.end(1, Status::Succeeded, 0), [3]);
    assert_eq!(driver.end(3, Status::Succeeded, 0), [4]);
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
    let mut driver = Driver::plain(bounds(0, Some(70)), 3);
    let done = Run { state: Some(State::Succeeded), charged: credits(20), ..Run::default() };
    driver.runs.insert(0, done);
    driver.restart();
    driver.tick(8);
    driver.end(1, Status::Succeeded, 5);
    driver.started_by(Event::Item(2, ended(2, Status::Failed, Some(ErrorCode::OverBudget), 0)));
    let budget =
        BatchBudget { id: BATCH, max_cost: Some(credits(70)), paid: credits(25), at_once: 5 };
    assert_eq!((driver.batch.state(2), driver.batch.budget()), (State::NotStarted, budget));
    assert_eq!(driver.feed(Event::Resume(bounds(8, None))), [(2, Action::Prepare)]);
    let submit = Action::Submit(OTHER, BatchBudget { max_cost: None, at_once: 8, ..budget });
    assert_eq!(driver.tell(2, ItemEvent::JobPrepared(OTHER)), [(2, submit)]);
}

#[test]
fn jobs_are_submitted_in_input_order_whichever_is_prepared_first() {
    let mut driver = Driver::plain(Bounds::default(), 2);
    driver.feed(Event::Tick { cores: 2 });
    assert_eq!(driver.tell(1, ItemEvent::JobPrepared(job_id(1))), []);
    assert_eq!(driver.started_by(Event::Item(0, ItemEvent::JobPrepared(job_id(0)))), [0, 1]);
}

#[test]
fn an_end_is_shown_only_once_it_is_on_disk() {
    let mut driver = Driver::plain(Bounds::default(), 1);
    driver.tick(1);
    driver.end(0, Status::Succeeded, 0);
    let effects = driver.batch.handle(Event::Released);
    let [Effect::Save(revision, _)] = effects[..] else { panic!("{effects:?}") };
    assert_eq!(driver.batch.status(), Status::Running);
    driver.feed(Event::Saved(revision));
    assert_eq!(driver.batch.status(), Status::Succeeded);
    driver.feed(Event::Misplaced(job_id(0), "the name is taken".into()));
    assert_eq!((driver.record.status, driver.batch.state(0)), (Status::Failed, State::Failed));
}

#[test]
fn a_restart_after_a_cancel_stops_the_jobs_on_disk_and_replaces_no_other() {
    let mut driver = Driver::plain(Bounds::default(), 3);
    driver.tick(2);
    driver.feed(Event::Cancel);
    driver.restart();
    let (first, second) = (job_id(0), job_id(1));
    let found = [(0, Action::FindJob(first)), (1, Action::FindJob(second))];
    assert_eq!(driver.feed(Event::Tick { cores: 8 }), found);
    let stopped = [(0, Action::Follow(first)), (0, Action::Cancel(first))];
    assert_eq!(driver.tell(0, ItemEvent::JobFound(true)), stopped);
    assert_eq!(driver.tell(1, ItemEvent::JobFound(false)), []);
    assert_eq!(driver.batch.record().counts.of(State::NotStarted), 2);
}

#[test]
fn an_item_without_room_repeats_its_step_at_each_tick() {
    let mut driver = Driver::plain(Bounds::default(), 1);
    let (tick, full) = (Event::Tick { cores: 1 }, ItemEvent::Postponed(Some("full".into())));
    let prepare = driver.feed(tick.clone());
    assert_eq!(driver.tell(0, full.clone()), []);
    assert_eq!(driver.feed(tick.clone()), prepare);
    assert_eq!(driver.batch.without_room().collect::<Vec<_>>(), [(0, "full")]);
    driver.tell(0, ItemEvent::JobPrepared(job_id(0)));
    assert_eq!(driver.batch.without_room().count(), 0);

    let place = driver.tell(0, ended(0, Status::Succeeded, None, 0));
    driver.tell(0, full);
    // A finished result is kept through a cancel.
    assert_eq!(driver.feed(Event::Cancel), []);
    assert_eq!((driver.batch.state(0), driver.feed(tick)), (State::Collecting, place));
    driver.tell(0, ItemEvent::Placed(Placed::default()));
    assert_eq!(driver.final_status(), Status::Succeeded);
}

#[test]
fn an_item_whose_key_is_taken_ends_as_the_other_does_and_runs_itself_on_a_retry() {
    let mut driver =
        Driver::new(Bounds::default(), vec![Item { key: Some(KEY), ..Item::default() }]);
    let claim = |may_reuse| [(0, Action::ClaimKey { key: KEY, may_reuse })];
    assert_eq!(driver.feed(Event::Tick { cores: 1 }), claim(true));
    assert_eq!(driver.tell(0, ItemEvent::KeyTaken(OTHER, 7)), [(0, Action::Mirror(OTHER, 7))]);
    let theirs =
        Box::new(Run { execution: Some(job_id(7)), charged: credits(9), ..Run::default() });
    driver.tell(0, ItemEvent::Mirrored(State::Running, theirs.clone()));

    // However often it restarts, it never takes the other's job for its own.
    for _ in 0..2 {
        driver.restart();
        assert_eq!(driver.feed(Event::Tick { cores: 1 }), claim(true));
    }
    driver.tell(0, ItemEvent::KeyTaken(OTHER, 7));
    driver.tell(0, ItemEvent::Mirrored(State::Failed, theirs));
    assert_eq!((driver.final_status(), driver.record.charged), (Status::Failed, Credits::ZERO));
    assert_eq!(driver.feed(Event::Retry(Bounds::default(), BTreeMap::new())), claim(false));
}

#[test]
fn a_web_task_runs_again_after_a_restart_and_is_interrupted_by_a_cancel() {
    let mut driver = Driver::plain(Bounds::default(), 1);
    driver.feed(Event::Tick { cores: 1 });
    assert_eq!(driver.tell(0, ItemEvent::WebTaskPrepared(OTHER)), [(0, Action::RunWebTask(OTHER))]);
    driver.restart();
    driver.feed(Event::Tick { cores: 1 });
    assert_eq!(driver.tell(0, ItemEvent::JobFound(false)), [(0, Action::Prepare)]);
    driver.tell(0, ItemEvent::WebTaskPrepared(OTHER));
    assert_eq!(driver.batch.handle(Event::Cancel).last(), Some(&Effect::Interrupt));
    driver.tell(0, ItemEvent::Interrupted);
    assert_eq!(driver.batch.state(0), State::Cancelled);
}
