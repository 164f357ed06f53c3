//! Only the keyring reaches a workspace.

use pitchin_tests::lab::{GATE, marker};
use protocol::codec::Message;
use protocol::workspace::exec::{self, Program};
use protocol::workspace::wire::{Failure, Reply, Request, SessionId, Target};

use super::*;
use crate::communities::rogue::{self, Rogue, ticket};
use crate::keyring::hostile::Hostile;

const FETCH: &str = "curl -fsS http://127.0.0.1:8080/file";

/// Starts `box`, which has `secret` in a file and serves that on its loopback. Returns its id.
fn start_box(node: &Node, secret: &str) -> String {
    node.write("file", secret);
    let started = node.json(["workspace", "start", "--name", "box", "-f", "file"]);
    node.run(["exec", "-d", "box", "--", "busybox", "httpd", "-f", "-p", "8080"]).ok();
    eventually("it serves the file", || exec_script(node, "box", FETCH).text() == secret);
    started["workspace_id"].as_str().unwrap().into()
}

#[track_caller]
fn assert_shut_out(node: &Node, id: &str) {
    assert!(workspaces(node).is_empty());
    for target in ["box", id] {
        exec_script(node, target, "touch planted").exits(125);
        node.run(["cp", &format!("{target}:file"), "stolen"]).exits(125);
        node.run(["workspace", "rm", target]).exits(125);
    }
}

#[track_caller]
fn assert_untouched(owner: &Node, secret: &str) {
    assert_eq!(
        exec_script(owner, "box", &format!("[ ! -e planted ] && {FETCH}")).ok().text(),
        secret
    );
}

#[test]
fn a_member_reaches_no_workspace_and_cannot_enter_even_its_own_job() {
    let (lab, secret) = (Lab::new(), marker());
    let ([alice, bob], host) = (lab.borrower_and_lender(), lab.host("rogues"));
    let id = start_box(&bob, &secret);
    assert_shut_out(&alice, &id);

    let lent = alice.submit(["--", "sh", "-c", GATE]);
    bob.wait_at_gate(&lent);
    exec_script(&alice, &lent, "true").exits(125);
    exec_script(&bob, &lent, "true").exits(125);

    let spy = Rogue::join(&host, "spy", rogue::Target::of(&alice), &ticket(&alice, []));
    let (mut link, id) = (spy.link(rogue::Target::of(&bob)), id.parse().unwrap());
    let mut requests = vec![Request::List(()), Request::Stop(id), Request::Remove(id)];
    requests.push(Request::MergeAndExec((SessionId([2; 16]), id, Box::default())));
    requests.push(Request::Await(SessionId([2; 16])));
    for target in [Target::Workspace(id), Target::Job(lent.parse().unwrap())] {
        let program = Program::Words(vec!["touch".into(), "planted".into()]);
        let command = Box::new(exec::Command { program, ..Default::default() });
        requests.extend([
            Request::Exec((SessionId([1; 16]), target, command)),
            Request::Connect((target, 8080)),
            Request::Files(target),
            Request::Hold(target),
        ]);
    }
    for request in requests {
        for frame in link.fetch(&request) {
            let reply = Reply::from_frame(&frame);
            assert!(matches!(reply, Ok(Some(Reply::Failed(_)))), "{request:?} got {reply:?}");
        }
    }
    assert_untouched(&bob, &secret);
}

#[test]
fn another_job_and_a_removed_computer_reach_no_workspace() {
    let ((laptop, [desk]), secret) = (Lab::new().laptop_with(["desk"]), marker());
    let id = start_box(&laptop, &secret);

    let stored = desk.sh(&format!("grep -rlF -D skip {secret} $PITCHIN_HOME")).text();
    let stored = stored.lines().next().unwrap();
    let probes = format!("{FETCH}; cat '{stored}' /work/file /proc/*/root/work/file; echo tried");
    for options in [&["run"][..], &["run", "--network"]] {
        let job = laptop.run([options, &["--", "sh", "-c", &probes]].concat());
        assert_eq!(job.ok().text(), "tried");
    }
    laptop.run(["workspace", "start", "--name", "other"]).ok();
    assert_eq!(exec_script(&laptop, "other", &probes).ok().text(), "tried");
    laptop.run(["workspace", "rm", "other"]).ok();

    // The laptop made the workspace, and has a command in it.
    let script = format!("{PAUSE}; touch planted");
    let command = Paused::reach(laptop.pitchin(["exec", "-i", "box", "--", "sh", "-c", &script]));
    desk.run(["keyring", "remove", "laptop"]).ok();
    eventually("the laptop is out", || laptop.json(["keyring", "ls"])["removed"] == true);
    let _client = command.resume();
    assert_shut_out(&laptop, &id);
    assert_untouched(&desk, &secret);
}

#[test]
fn a_lone_computer_brings_its_workspaces_to_a_keyring_and_no_further() {
    let lab = Lab::new();
    let [desk, laptop, stranger] = ["desk", "laptop", "stranger"].map(|name| lab.node(name));
    for node in [&desk, &laptop, &stranger] {
        node.start();
    }
    let started = desk.json(["workspace", "start", "--name", "box"]);
    laptop.pair(&desk);
    exec_script(&laptop, "box", "true").ok();

    laptop.run(["keyring", "remove", "desk"]).ok();
    eventually("the desk is out", || desk.json(["keyring", "ls"])["removed"] == true);
    stranger.pair(&desk);
    assert_shut_out(&stranger, started["workspace_id"].as_str().unwrap());
    exec_script(&desk, "box", "true").ok();
}

#[test]
fn a_request_that_its_resume_has_overtaken_starts_no_command() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let started = desk.json(["workspace", "start", "--name", "box"]);
    let id = started["workspace_id"].as_str().unwrap().parse().unwrap();
    let origin = Hostile::replace(&laptop, &desk);
    let ask = |request: Request| Reply::from_frame(&origin.answer(&request)).unwrap().unwrap();
    let program = Program::Words(vec!["true".into()]);
    let command = Box::new(exec::Command { program, ..Default::default() });
    let start = |session| Request::Exec((session, Target::Workspace(id), command.clone()));
    let (late, timely) = (SessionId([1; 16]), SessionId([2; 16]));

    assert_eq!(ask(Request::Resume(late)), Reply::Failed(Failure::NotFound));
    for request in [start(late), Request::MergeAndExec((late, id, command.clone()))] {
        let reply = ask(request);
        assert!(matches!(reply, Reply::Failed(Failure::Conflict(_))), "{reply:?}");
    }
    for request in [start(timely), Request::Resume(timely), start(timely)] {
        let reply = ask(request);
        assert!(matches!(reply, Reply::Done(_)), "{reply:?}");
    }
}
