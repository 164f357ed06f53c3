//! What the simulator does not reach: retries, removals, failing disks and the length of pauses.

use std::time::Duration;

use super::holder::{self, Holder, Refusal, Reply, Request, Work};
use super::origin::{self, Failure, Origin, Report};
use super::{LIFETIME, PART_LIFETIME, State};
use crate::ids::JobId;
use crate::job::Status::{self, Failed, Running, Succeeded};

/// Serves `request` with a sound disk. Returns the reply, and the record unless it was discarded.
/// [`holder::Effect::Apply`] empties the history.
fn serve(
    record: holder::Record,
    request: Request,
    statuses: &[Status],
    has_results: bool,
) -> (Reply, Option<holder::Record>) {
    use holder::{Effect, Event};
    let mut work = Work { statuses: statuses.into(), has_results };
    let (mut holder, mut on_disk) = (Holder::new(record), Some(record));
    let mut effect = holder.begin(request);
    loop {
        let mut event = Event::Done;
        match effect {
            Effect::Reply(reply) => return (reply, on_disk),
            Effect::LookUp => event = Event::Found(!statuses.is_empty()),
            Effect::Inspect => event = Event::Inspected(work.clone()),
            Effect::Save(record) => on_disk = Some(record),
            Effect::Discard => on_disk = None,
            Effect::Apply => work.statuses.clear(),
            _ => {}
        }
        effect = holder.handle(event);
    }
}

fn started() -> holder::Record {
    holder::Record { started: true, ..holder::Record::default() }
}

#[test]
fn files_stay_while_they_run_wait_or_may_be_retried_and_no_longer() {
    let fate = |statuses: &[Status], has_results, passed| {
        let review = Request::Review { passed, is_surplus: false, has_origin: true };
        match serve(holder::Record::default(), review, statuses, has_results).1 {
            Some(record) if record.expired => "expire",
            Some(record) if record.released => "release",
            Some(record) if record.idle == passed => "wait",
            Some(_) => "in use",
            None => "discard",
        }
    };
    let nearly = LIFETIME - Duration::from_secs(1);
    assert_eq!(fate(&[Failed, Running], true, LIFETIME), "in use");
    assert_eq!(fate(&[Succeeded], true, nearly), "wait");
    assert_eq!(fate(&[Succeeded], true, LIFETIME), "expire");
    assert_eq!(fate(&[Failed], false, nearly), "wait");
    assert_eq!(fate(&[Failed], false, LIFETIME), "release");
    assert_eq!(fate(&[Failed, Succeeded], false, Duration::ZERO), "release");
    assert_eq!(fate(&[], false, Duration::ZERO), "wait");
    assert_eq!(fate(&[], false, PART_LIFETIME), "discard");
}

#[test]
fn an_id_is_remembered_while_its_origin_may_offer_it_again() {
    let is_kept = |confirmed, has_origin| {
        let record = holder::Record { released: true, confirmed, ..started() };
        let review = Request::Review { passed: Duration::ZERO, is_surplus: true, has_origin };
        serve(record, review, &[Succeeded], false).1.is_some()
    };
    assert!(is_kept(false, true));
    assert!(!is_kept(true, true) && !is_kept(false, false));
}

#[test]
fn a_retry_needs_the_inputs_and_renews_their_lifetime() {
    let old = holder::Record { idle: LIFETIME / 2, ..started() };
    assert_eq!(serve(old, Request::Retry, &[Failed], false), (Reply::Done, Some(started())));
    let released = holder::Record { released: true, ..old };
    let refused = Reply::Refused(Refusal::InputsReleased);
    assert_eq!(serve(released, Request::Retry, &[Failed], false).0, refused);
}

#[test]
fn a_removal_deletes_no_result_that_an_origin_could_collect() {
    let remove = |has_result, has_origin| Request::Remove { has_result, has_origin };
    let refused = (Reply::Refused(Refusal::ResultsWait), Some(started()));
    assert_eq!(serve(started(), remove(false, true), &[Succeeded], true), refused);
    assert_eq!(serve(started(), remove(true, true), &[Failed, Running], true), refused);
    let released = (Reply::Done, Some(holder::Record { released: true, ..started() }));
    assert_eq!(serve(started(), remove(false, true), &[Failed], false), released);
    assert_eq!(serve(started(), remove(true, false), &[Succeeded], true), released);
}

#[test]
fn a_holder_waits_for_a_failing_disk_rather_than_guess_whether_it_has_started() {
    use holder::{Effect, Event};
    let mut holder = Holder::new(holder::Record::default());
    assert_eq!(holder.begin(Request::Withdraw), Effect::LookUp);
    assert!(matches!(holder.handle(Event::Failed), Effect::Sleep(_)));
    assert_eq!(holder.handle(Event::Done), Effect::LookUp);
    assert_eq!(holder.handle(Event::Found(true)), Effect::Save(started()));
    assert!(matches!(holder.handle(Event::Failed), Effect::Sleep(_)));
    assert_eq!(holder.handle(Event::Done), Effect::LookUp);
    assert_eq!(holder.handle(Event::Found(true)), Effect::Save(started()));
    assert_eq!(holder.handle(Event::Done), Effect::Reply(Reply::Started(true)));
}

#[test]
fn pauses_double_up_to_a_limit_and_a_waiting_caller_resets_them() {
    use origin::{Effect, Event};
    let (mut origin, _) = Origin::start(origin::Record::NEW);
    let sleep = |millis| Some(Effect::Sleep(Duration::from_millis(millis)));
    for millis in [100, 200, 400, 500, 500] {
        assert_eq!(origin.handle(Event::Failed(Failure::Unreachable)), sleep(millis));
        assert_eq!(origin.handle(Event::Done), Some(Effect::Offer));
    }
    assert_eq!(origin.handle(Event::Wake), None);
    assert_eq!(origin.handle(Event::Started(false)), Some(Effect::Offer));
    assert_eq!(origin.handle(Event::Started(false)), sleep(100));
    assert_eq!(origin.handle(Event::Wake), Some(Effect::Offer));
}

#[test]
fn a_result_is_acknowledged_until_the_holder_replies() {
    use origin::{Effect, Event};
    let state = State::Uncollected;
    let (mut origin, first) = Origin::start(origin::Record { state, ..origin::Record::NEW });
    assert_eq!(first, Effect::CleanUp);
    assert_eq!(origin.handle(Event::Done), Some(Effect::Visit(Vec::new())));
    let report = Report { state, closed: false, has_news: false, has_results: true };
    assert_eq!(origin.handle(Event::Visited(report)), Some(Effect::Collect));
    let acks = vec![(JobId([1; 6]), None)];
    assert_eq!(origin.handle(Event::Collected(acks.clone())), Some(Effect::Visit(acks.clone())));
    origin.handle(Event::Failed(Failure::Unreachable));
    assert_eq!(origin.handle(Event::Done), Some(Effect::Visit(acks)));
    origin.handle(Event::Visited(Report { has_results: false, ..report }));
    assert_eq!(origin.handle(Event::Done), Some(Effect::Visit(Vec::new())));
}
