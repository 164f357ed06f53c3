mod temporary;

use super::*;
use crate::fixtures::{at, job_id, spec};
use crate::ids::Blake3;
use crate::job::Ending;
use crate::units::Cpus;
use crate::workspace::{Kind, WorkspaceSpec};

const ID: JobId = JobId([1; 6]);
const DAY: u64 = 24 * 3600;

fn record(name: &str, kind: Kind) -> Record {
    let workspace = Some(WorkspaceSpec { name: name.into(), kind, idle: None });
    Record::new(JobSpec { workspace, ..spec(2) }, Bytes::mib(1))
}

fn project() -> Kind {
    Kind::Project { path: "/src".into(), key: Blake3([0; 32]) }
}

fn host_with(record: Record) -> Host {
    let mut host = Host::default();
    host.restore(ID, record, false);
    host
}

/// A host whose one workspace runs, and has the use 1 open.
fn running(purpose: Use) -> Host {
    let mut host = host_with(record("dev", Kind::Named));
    ask(&mut host, 1, Ask::Enter(purpose));
    host.handle(at(0), Event::Started(ID));
    host.handle(at(0), Event::Saved(ID, Ok(())));
    host
}

fn ask(host: &mut Host, ticket: u64, ask: Ask) -> Vec<Effect> {
    host.handle(at(0), Event::Ask(ID, Ticket(ticket), ask))
}

fn adopt(host: &mut Host, id: u8, record: Record) -> Vec<Effect> {
    host.handle(at(0), Event::Ask(job_id(id), Ticket(id.into()), Ask::Adopt(Box::new(record))))
}

fn configure(host: &mut Host, ticket: u64, change: impl FnOnce(&mut Settings)) -> Vec<Effect> {
    let mut settings = Settings::of(host.spec(ID).unwrap());
    change(&mut settings);
    ask(host, ticket, Ask::Configure(Box::new(settings)))
}

fn finish_stop(host: &mut Host) -> Vec<Effect> {
    let mut effects = host.handle(at(0), Event::Ended(ID, explain(&Ending::Cancelled)));
    effects.extend(host.handle(at(0), Event::Cleared(ID)));
    effects
}

fn answer(effects: &[Effect], ticket: u64) -> Option<Answer> {
    effects.iter().find_map(|effect| match effect {
        Effect::Answer(to, answer) if *to == Ticket(ticket) => Some(answer.clone()),
        _ => None,
    })
}

fn is_conflict(effects: &[Effect], ticket: u64) -> bool {
    matches!(answer(effects, ticket), Some(Err(Failure::Conflict(_))))
}

fn starts(effects: &[Effect]) -> bool {
    effects.iter().any(|effect| matches!(effect, Effect::Start(..)))
}

#[test]
fn a_workspace_exists_only_once_its_record_is_saved() {
    let (mut host, dev) = (Host::default(), record("dev", Kind::Named));
    assert_eq!(adopt(&mut host, 1, dev.clone()), [Effect::Save(ID, Box::new(dev.clone()))]);
    assert!(host.list(at(0)).is_empty());
    assert_eq!(answer(&host.handle(at(0), Event::Saved(ID, Ok(()))), 1), Some(Ok(vec![])));
    assert_eq!(adopt(&mut host, 1, dev.clone()), [Effect::Answer(Ticket(1), Ok(vec![]))]);
    assert!(is_conflict(&adopt(&mut host, 2, dev), 2));
    assert_eq!(host.list(at(0)).len(), 1);
}

#[test]
fn an_adoption_that_cannot_be_saved_leaves_nothing() {
    let mut host = Host::default();
    adopt(&mut host, 1, record("dev", Kind::Named));
    let refusal = Effect::Answer(Ticket(1), Err(Failure::Fault("full".into())));
    let effects = host.handle(at(0), Event::Saved(ID, Err("full".into())));
    assert_eq!(effects, [refusal, Effect::Erase(ID)]);
    host.handle(at(0), Event::Erased(ID, Ok(vec![])));
    assert_eq!(host.spec(ID), None);
}

#[test]
fn at_the_limit_only_a_projects_workspace_makes_room() {
    let mut host = host_with(record("cache", project()));
    for id in 2..=MAX_WORKSPACES as u8 {
        host.restore(job_id(id), record(&format!("w{id}"), Kind::Named), false);
    }
    assert!(adopt(&mut host, 250, record("a", Kind::Named)).contains(&Effect::Erase(ID)));
    assert!(is_conflict(&adopt(&mut host, 251, record("b", Kind::Named)), 251));
}

#[test]
fn cores_are_reserved_only_while_a_command_runs() {
    let mut host = running(Use::Stream);
    let cores = |count| Resources { cpus: Cpus::cores(count), ..Resources::default() };
    assert!(ask(&mut host, 2, Ask::Enter(Use::Command)).contains(&Effect::Reserve(ID, cores(2))));
    assert_eq!(host.workload(Workload::default()).running, 1);
    assert_eq!(host.handle(at(1), Event::Leave(ID, Ticket(2))), [Effect::Reserve(ID, cores(0))]);
}

#[test]
fn neither_an_open_use_nor_a_busy_process_is_idle() {
    let stops = |host: &mut Host, second, cpu| {
        let sample = Event::CpuTime(ID, Some(Duration::from_secs(cpu)));
        host.handle(at(second), sample).contains(&Effect::Stop(ID))
    };
    let mut host = running(Use::Stream);
    assert!(!stops(&mut host, 4000, 0));
    host.handle(at(4000), Event::Leave(ID, Ticket(1)));
    assert!(!stops(&mut host, 6000, 1000));
    assert!(!stops(&mut host, 7799, 1001));
    assert!(stops(&mut host, 7800, 1001));
}

#[test]
fn a_failed_sample_does_not_show_that_a_workspace_is_idle() {
    let mut host = running(Use::Stream);
    host.handle(at(1), Event::Leave(ID, Ticket(1)));
    assert!(!host.handle(at(4000), Event::CpuTime(ID, None)).contains(&Effect::Stop(ID)));
    let idle = Event::CpuTime(ID, Some(Duration::from_secs(1)));
    assert!(host.handle(at(4001), idle).contains(&Effect::Stop(ID)));
}

#[test]
fn a_request_during_a_stop_starts_the_workspace_again() {
    let mut host = running(Use::Command);
    assert_eq!(ask(&mut host, 2, Ask::Stop), [Effect::Stop(ID)]);
    assert_eq!(ask(&mut host, 3, Ask::Enter(Use::Command)), []);
    let effects = finish_stop(&mut host);
    assert!(answer(&effects, 2) == Some(Ok(vec![])) && starts(&effects));
    assert_eq!(answer(&host.handle(at(0), Event::Started(ID)), 3), Some(Ok(vec![])));
}

#[test]
fn a_removal_does_not_wait_for_a_start() {
    let mut host = host_with(record("dev", Kind::Named));
    assert!(starts(&ask(&mut host, 1, Ask::Enter(Use::Command))));
    let effects = ask(&mut host, 2, Ask::Remove);
    assert!(is_conflict(&effects, 1) && effects.contains(&Effect::Stop(ID)));
    ask(&mut host, 3, Ask::Enter(Use::Stream));
    assert_eq!(finish_stop(&mut host), [Effect::Erase(ID)]);
    let effects = host.handle(at(0), Event::Erased(ID, Ok(vec![])));
    assert_eq!(answer(&effects, 2), Some(Ok(vec![])));
    assert_eq!(answer(&effects, 3), Some(Err(Failure::NotFound)));
}

#[test]
fn a_start_that_fails_is_not_repeated() {
    let mut host = host_with(record("dev", Kind::Named));
    ask(&mut host, 1, Ask::Enter(Use::Command));
    let effects = host.handle(at(0), Event::Ended(ID, "no engine".into()));
    let failure = Failure::Fault("cannot start the workspace dev: no engine".into());
    assert_eq!(answer(&effects, 1), Some(Err(failure)));
    assert!(!starts(&host.handle(at(0), Event::Cleared(ID))));
}

#[test]
fn only_the_next_user_is_told_of_a_death_or_a_crash() {
    let mut died = running(Use::Command);
    died.handle(at(0), Event::Ended(ID, explain(&Ending::OutOfMemory)));
    died.handle(at(0), Event::Cleared(ID));
    let mut crashed = Host::default();
    crashed.restore(ID, record("dev", Kind::Named), true);
    for (mut host, words) in [(died, "ran out of memory"), (crashed, "not stopped cleanly")] {
        ask(&mut host, 2, Ask::Enter(Use::Command));
        ask(&mut host, 3, Ask::Enter(Use::Command));
        let effects = host.handle(at(0), Event::Started(ID));
        assert!(answer(&effects, 2).unwrap().unwrap()[0].text.contains(words));
        assert_eq!(answer(&effects, 3), Some(Ok(vec![])));
    }
}

#[test]
fn variables_change_at_once_and_limits_only_with_a_restart() {
    let mut host = running(Use::Command);
    let effects = configure(&mut host, 2, |it| it.env = [("A".into(), "1".into())].into());
    assert!(matches!(&effects[..], [Effect::Save(_, record)] if record.spec.env["A"] == "1"));
    assert_eq!(answer(&host.handle(at(0), Event::Saved(ID, Ok(()))), 2), Some(Ok(vec![])));

    assert!(is_conflict(&configure(&mut host, 3, |it| it.network = true), 3));
    host.handle(at(0), Event::Leave(ID, Ticket(1)));
    assert!(is_conflict(&configure(&mut host, 4, |it| it.wants.memory = Some(Bytes(1))), 4));
    assert_eq!(configure(&mut host, 5, |it| it.network = true), [Effect::Stop(ID)]);
    finish_stop(&mut host);
    assert_eq!(answer(&host.handle(at(0), Event::Saved(ID, Ok(()))), 5), Some(Ok(vec![])));
    assert!(host.spec(ID).unwrap().network);
}

#[test]
fn only_a_cache_expires_and_its_age_survives_a_restart() {
    let assistants = Kind::Assistant { origin: crate::ids::ComputerId([1; 32]), folder: None };
    for (kind, expires) in
        [(project(), true), (assistants, true), (Kind::Named, false), (Kind::Debug, false)]
    {
        let unused_for = Duration::from_secs(13 * DAY);
        let mut host = host_with(Record { unused_for, ..record("dev", kind) });
        assert_eq!(host.handle(at(DAY - 1), Event::Tick), []);
        assert_eq!(host.handle(at(DAY), Event::Tick) == [Effect::Erase(ID)], expires);
    }
}

#[test]
fn the_disk_budget_spares_a_workspace_in_use() {
    let mut host = host_with(record("dev", project()));
    let is_leased = |host: &Host| host.candidates(at(0), SystemTime::UNIX_EPOCH)[0].is_leased;
    assert!(!is_leased(&host));
    ask(&mut host, 1, Ask::Enter(Use::Stream));
    assert!(is_leased(&host));
    assert_eq!(host.handle(at(0), Event::Evict(ID)), []);
}

#[test]
fn a_drain_refuses_new_commands_and_a_shutdown_stops_everything() {
    let mut host = running(Use::Command);
    host.handle(at(0), Event::DrainBegan);
    assert!(is_conflict(&ask(&mut host, 2, Ask::Enter(Use::Command)), 2));
    assert_eq!(answer(&ask(&mut host, 3, Ask::Enter(Use::Stream)), 3), Some(Ok(vec![])));
    assert_eq!(host.handle(at(0), Event::ShutDown), [Effect::Stop(ID)]);
    assert!(is_conflict(&ask(&mut host, 4, Ask::Enter(Use::Stream)), 4));
}

#[test]
fn only_a_jobs_own_failure_leaves_a_workspace() {
    let job = JobSpec { debug: true, ..spec(1) };
    let kept = job.debug_workspace(ID, &Ending::Exited(1)).unwrap();
    assert_eq!(kept.check(), Ok(()));
    assert_eq!(kept.workspace.unwrap().name, "010101010101");
    for ending in [Ending::Exited(0), Ending::Cancelled, Ending::Evicted, Ending::DiskLimit] {
        assert_eq!(job.debug_workspace(ID, &ending), None);
    }
    assert_eq!(spec(1).debug_workspace(ID, &Ending::Exited(1)), None);
}
