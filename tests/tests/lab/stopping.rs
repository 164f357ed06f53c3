//! `down`: jobs are handed back, or waited for.

use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use rustix::process::Signal;
use serde_json::json;

fn is_draining(node: &Node) -> bool {
    node.json(["status"])["problems"].to_string().contains("--drain")
}

#[test]
fn a_job_outlives_more_hand_backs_than_it_could_losses() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let [sent, own] = [&laptop, &desk].map(|node| node.submit(["--", "sh", "-c", GATE]));
    for _ in 0..3 {
        desk.wait_at_gate(&sent);
        desk.wait_at_gate(&own);
        laptop.wait_until(&sent, "running");
        assert_eq!(desk.json(["down"])["handed_back"], 2);
        laptop.wait_until(&sent, "queued");
        desk.start();
    }
    for (submitter, job) in [(&laptop, &sent), (&desk, &own)] {
        desk.open_gate(job);
        assert_eq!(submitter.wait_until(job, "succeeded")["attempts"], 4);
    }
}

#[test]
fn a_drain_takes_no_new_job_and_ends_once_the_result_is_delivered() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let first =
        laptop.submit(["-o", "results", "--", "sh", "-c", &format!("{GATE}; echo a >out/a")]);
    desk.wait_at_gate(&first);

    let given_up = desk.spawn(["down", "--drain"]);
    eventually("it drains", || is_draining(&desk));
    given_up.signal(Signal::INT);
    eventually("it takes jobs again", || !is_draining(&desk));
    laptop.run(["run", "--", "true"]).ok();

    let down = desk.spawn(["down", "--drain", "--json"]);
    eventually("it drains", || is_draining(&desk));
    let second = laptop.submit(["--", "sh", "-c", GATE]);
    eventually("the job waits", || {
        laptop.json(["job", &second])["waiting"].to_string().contains("busy")
    });
    desk.open_gate(&first);
    assert_eq!(down.finish().ok().json()["handed_back"], 0);
    assert_eq!((desk.pid(), desk.attempts_taken()), (None, 2));
    assert_eq!(laptop.wait_until(&first, "succeeded")["attempts"], 1);
    assert_eq!(laptop.read("results/a"), "a\n");

    desk.start().wait_at_gate(&second);
    let late = desk.json(["down", "--drain", "--timeout", "0.1"]);
    assert_eq!(json!([late["stopped"], late["handed_back"]]), json!([true, 1]));
    desk.run(["down", "--timeout", "1h"]).exits(2).says("--drain");
}

/// logind's tool is a stand-in here, which notes its arguments and, as polkit does for a user with
/// no session, refuses the lock on sleep.
#[test]
fn a_computer_stays_awake_while_it_runs_or_feeds_jobs() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    for node in [&laptop, &desk] {
        let script = r#"#!/bin/sh
            [ "$1" = --what=idle ] || { echo "Access denied" >&2; exit 1; }
            shift 4; exec flock "$HOME/awake" "$@""#;
        node.write("script", script);
        node.sh("install script ../bin/systemd-inhibit && mkdir -p /run/systemd/seats").ok();
    }
    let is_awake = |node: &Node| node.sh("flock --nonblock ~/awake true").code != 0;
    let first = laptop.submit(["--cpus", "2", "--", "sh", "-c", GATE]);
    eventually("the worker stays awake", || is_awake(&desk));
    laptop.wait_until(&first, "running");
    eventually("a lone job lets its submitter sleep", || !is_awake(&laptop));
    laptop.submit(["--", "true"]);
    eventually("a queue does not", || is_awake(&laptop));
    laptop.set("power.stay_awake", "false");
    eventually("the setting does", || !is_awake(&laptop));
    desk.kill();
    eventually("the lock ends with the node", || !is_awake(&desk));
}
