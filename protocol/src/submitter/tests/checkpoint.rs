use super::*;

#[test]
fn snapshots_come_only_from_the_attempt_that_leads_and_runs() {
    let sources = |rig: &Rig| {
        [1, 2].map(|number| rig.submitter.job(JOB).unwrap().takes_snapshots_from(attempt(number)))
    };
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    assert_eq!(sources(&rig), [false, false]);
    rig.report(1, 1, AttemptState::Running);
    assert_eq!(sources(&rig), [true, false]);

    rig.feed(Event::Disconnected(computer(1)));
    for second in 0..LEAST_PATIENCE.as_secs() + 2 {
        let advert = Advert { sequence: 10 + second, ..advert(2) };
        rig.feed(Event::Advert(computer(2), Box::new(advert)));
        rig.wait(1);
    }
    assert!(!rig.submitter.job(JOB).unwrap().hears_from(attempt(1)));
    rig.report(2, 2, AttemptState::Running);
    rig.report(1, 1, AttemptState::Running);
    assert_eq!(sources(&rig), [false, true]);
}

#[test]
fn notes_are_saved_once_each_and_are_bounded() {
    let mut rig = Rig::new();
    rig.feed(submit(1, 1));
    for number in [0, 0].into_iter().chain(1..100) {
        rig.feed(Event::Note(JOB, number.to_string().into()));
    }
    let rig = rig.restarted();
    let notes = &rig.submitter.job(JOB).unwrap().notes;
    assert_eq!((notes.len(), notes[1].text.as_str()), (20, "1"));
}
