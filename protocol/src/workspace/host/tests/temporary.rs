use super::*;

const ANN: Holder = Holder([1; 16]);
const BEN: Holder = Holder([2; 16]);

/// A host whose one temporary workspace has started at `second`, and has no use open.
fn started_at(second: u64) -> Host {
    let mut host = Host::default();
    let adopted = adopt(&mut host, 1, record("pool", Kind::Temporary));
    assert_eq!(adopted, [Effect::Answer(Ticket(1), Ok(vec![]))]);
    assert!(starts(&ask(&mut host, 2, Ask::Enter(Use::Stream))));
    assert_eq!(host.handle(at(second), Event::Tick), []);
    let started = host.handle(at(second), Event::Started(ID));
    assert_eq!(started, [Effect::Answer(Ticket(2), Ok(vec![]))]);
    host.handle(at(second), Event::Leave(ID, Ticket(2)));
    host
}

fn hold(host: &mut Host, second: u64, ticket: u64, holder: Holder) -> Option<Answer> {
    let hold = Event::Ask(ID, Ticket(ticket), Ask::Enter(Use::Hold(holder)));
    answer(&host.handle(at(second), hold), ticket)
}

#[test]
fn it_is_killed_and_erased_when_its_last_holder_releases_it() {
    let mut host = started_at(0);
    assert_eq!(host.spec(ID).unwrap().grace, Some(Duration::ZERO));
    hold(&mut host, 0, 3, ANN);
    hold(&mut host, 0, 4, BEN);
    assert_eq!(host.handle(at(0), Event::Release(ID, BEN)), []);
    assert_eq!(host.handle(at(0), Event::Leave(ID, Ticket(4))), []);
    assert_eq!(host.handle(at(0), Event::Release(ID, ANN)), [Effect::Stop(ID)]);
    assert_eq!(hold(&mut host, 0, 5, ANN), Some(Err(Failure::NotFound)));
    assert_eq!(finish_stop(&mut host), [Effect::Erase(ID)]);
    host.handle(at(0), Event::Erased(ID, Ok(vec![])));
    assert_eq!(host.spec(ID), None);
}

#[test]
fn it_waits_a_minute_for_its_first_hold_however_long_its_start_took() {
    let mut host = started_at(500);
    assert_eq!(host.handle(at(559), Event::Tick), []);
    assert_eq!(host.handle(at(560), Event::Tick), [Effect::Stop(ID)]);

    let mut never_started = Host::default();
    adopt(&mut never_started, 1, record("pool", Kind::Temporary));
    assert_eq!(never_started.handle(at(60), Event::Tick), [Effect::Erase(ID)]);
}

#[test]
fn it_outlasts_a_short_loss_of_the_link_but_not_a_long_one() {
    let mut host = started_at(0);
    hold(&mut host, 0, 3, ANN);
    assert_eq!(host.handle(at(DAY), Event::Tick), []);
    host.handle(at(DAY), Event::Leave(ID, Ticket(3)));
    assert_eq!(host.handle(at(DAY + 119), Event::Tick), []);
    assert_eq!(hold(&mut host, DAY + 119, 4, ANN), Some(Ok(vec![])));
    host.handle(at(2 * DAY), Event::Leave(ID, Ticket(4)));
    assert_eq!(host.handle(at(2 * DAY + 119), Event::Tick), []);
    assert_eq!(host.handle(at(2 * DAY + 120), Event::Tick), [Effect::Stop(ID)]);
}

#[test]
fn it_never_runs_a_second_time() {
    for is_asked_to_stop in [false, true] {
        let mut host = started_at(0);
        hold(&mut host, 0, 3, ANN);
        assert!(is_conflict(&configure(&mut host, 4, |it| it.network = true), 4));
        if is_asked_to_stop {
            ask(&mut host, 5, Ask::Stop);
        }
        assert_eq!(finish_stop(&mut host).last(), Some(&Effect::Erase(ID)));
        assert_eq!(hold(&mut host, 0, 6, ANN), Some(Err(Failure::NotFound)));
    }
}

#[test]
fn a_release_does_nothing_to_another_kind() {
    let mut host = running(Use::Hold(ANN));
    assert_eq!(host.handle(at(0), Event::Release(ID, ANN)), []);
}
