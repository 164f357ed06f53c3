//! Findings that no lab can bring about. The lab's tests have the others.

use api::doctor::{Check, State, Subject};
use api::node::Link;
use os::cgroups::Hindrance;
use protocol::address::Reach;
use protocol::advert::Abilities;
use protocol::image::Platform;
use protocol::job::{Backend, Limit};
use protocol::port_mapping::Status;
use store::settings::Settings;

use super::network::{Facts, OwnPeer};
use super::*;

fn about(subject: Subject, checks: Vec<Check>) -> Check {
    checks.into_iter().find(|check| check.subject == subject).unwrap()
}

fn abilities(works: &[Backend], missing: &[(Backend, &str)]) -> Abilities {
    Abilities {
        platform: Platform::native(),
        backends: works.into(),
        missing: missing.iter().map(|(backend, why)| (*backend, why.to_string())).collect(),
        host_image: true,
        hard_limits: vec![Limit::Memory, Limit::Processes],
        gpus: 0,
        builtin_gpus: false,
        single_user: None,
        no_images: None,
    }
}

#[test]
fn each_hindrance_to_hard_limits_has_its_own_remedy() {
    let found = abilities(&[Backend::Builtin], &[]);
    for (hindrance, remedy) in [
        (Hindrance::NotDelegated, "pitchin service install"),
        (Hindrance::Withheld(vec!["cpu"]), "user@.service.d/delegate.conf"),
        (Hindrance::NotInKernel(vec!["cpu"]), "cgroup_enable=cpu"),
        (Hindrance::Version1, "unified_cgroup_hierarchy=1"),
    ] {
        let check =
            about(Subject::Limits, sandbox::check(&found, &Settings::default(), Some(hindrance)));
        assert_eq!(check.state, State::Warning);
        assert!(check.message.text.contains("a job's cpus: "), "{check:?}");
        assert!(check.fix.unwrap_or(check.message.text).contains(remedy));
    }
}

#[test]
fn a_missing_engine_matters_only_where_nothing_else_runs_jobs() {
    let missing = [(Backend::Engine, "none runs; start one (`systemctl start it`)")];
    let engine = |works: &[Backend], hindrance| {
        let found = abilities(works, &missing);
        about(Subject::Engine, sandbox::check(&found, &Settings::default(), hindrance))
    };
    assert_eq!(engine(&[Backend::Builtin], Some(Hindrance::NoManager)).state, State::Note);
    let alone = engine(&[], None);
    assert_eq!((alone.state, alone.fix.unwrap().as_str()), (State::Failed, "systemctl start it"));
}

#[test]
fn a_relay_and_another_release_are_told_with_the_next_step() {
    let answer = Some(("9.0.0".into(), -1000));
    let desk = OwnPeer { name: "desk".into(), link: Some(Link::Relayed), refusal: None, answer };
    let mut facts = Facts {
        listening: vec!["10.0.0.2:4100".parse().unwrap()],
        reach: Some(Reach::Internet),
        own_peers: vec![desk],
        ..Facts::default()
    };
    let found = |facts: &Facts, subject| about(subject, network::check(facts, "0.1.0"));
    assert!(found(&facts, Subject::Reach).fix.unwrap().contains("network.upnp true"));
    facts.mapping = Status::DoubleNat;
    assert_eq!(found(&facts, Subject::Reach).fix, None);
    facts.mapping = Status::Refused;
    assert!(found(&facts, Subject::Reach).fix.unwrap().contains("network.announce HOST:4100"));
    assert!(found(&facts, Subject::Versions).message.text.starts_with("desk runs 9.0.0"));
    assert_eq!(found(&facts, Subject::Clocks).state, State::Ok);
}
