use super::*;
use crate::job::privacy::Secret;
use crate::role::Role;

/// Worker 1 has `role`, and worker 2 is a relay.
fn rig(role: Role) -> Rig {
    let mut rig = Rig::new();
    rig.feed(Event::Roles([(computer(1), role), (computer(2), Role::Relay)].into()));
    rig
}

fn public() -> Request {
    Request { placement: Placement::Auto, ..Request::at_home(spec(1)) }
}

fn is_offered(rig: &Rig) -> bool {
    rig.effects.iter().any(|it| matches!(it, Effect::Send(_, ToWorker::Offer(_))))
}

#[test]
fn a_worker_gets_only_jobs_that_name_it_or_may_leave() {
    let private = Request::at_home(spec(1));
    let named = |number| Request { on: Some(computer(number)), ..private.clone() };
    let (mut secret, mut networked) = (public(), public());
    secret.privacy.declared = Some(Secret::File(".env".into()));
    networked.spec.network = true;
    let gets = |role, request: &Request| rig(role).submitter.plan(at(10), request.clone()).best;
    for request in [&private, &secret, &networked] {
        assert!(gets(Role::Full, request).is_some() && gets(Role::Worker, request).is_none());
    }
    assert!(gets(Role::Worker, &public()).is_some() && gets(Role::Worker, &named(1)).is_some());
    assert!(gets(Role::Relay, &public()).is_none() && gets(Role::Full, &named(2)).is_none());
}

#[test]
fn inputs_are_searched_before_a_worker_is_offered_them() {
    for found in [None, Some(Secret::File(".env".into()))] {
        let (mut rig, mut request) = (rig(Role::Worker), public());
        request.spec.input_entries = 1;
        rig.feed(Event::Submit(Box::new(Job::new(JOB, 1, request))));
        assert!(!is_offered(&rig));
        rig.feed(Event::Searched(JOB, Ok(found.clone())));
        assert_eq!(is_offered(&rig), found.is_none());
    }
}

#[test]
fn a_lowered_computer_loses_the_private_job_that_it_runs() {
    let mut rig = rig(Role::Full);
    rig.feed(submit(1, 1));
    rig.report(1, 1, AttemptState::Running);
    assert!(rig.submitter.offered(computer(1), attempt(1)).is_some());
    rig.feed(Event::Roles([(computer(1), Role::Worker)].into()));
    assert!(rig.submitter.offered(computer(1), attempt(1)).is_none());
}
