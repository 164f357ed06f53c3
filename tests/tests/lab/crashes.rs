//! Either side is killed, and the job still gives one right result.

use std::fs;

use pitchin_tests::lab::{GATE, Lab, Node, eventually, marker};
use serde_json::json;

/// Sums its input, with a pause in the middle of its output.
fn summing_job(laptop: &Node) -> String {
    laptop.write("numbers", "20\n22\n");
    let script =
        format!("echo before; {GATE}; awk '{{s += $1}} END {{print s}}' numbers | tee out/sum");
    laptop.submit(["-f", "numbers", "-o", "results", "--", "sh", "-c", &script])
}

fn assert_summed(laptop: &Node, job: &str, attempts: u32) {
    let record = laptop.json(["wait", job]);
    assert_eq!(
        json!([record["status"], record["stdout"], record["attempts"]]),
        json!(["succeeded", "before\n42\n", attempts])
    );
    assert_eq!(laptop.read("results/sum"), "42\n");
    assert_eq!(fs::read_dir(laptop.path("results")).unwrap().count(), 1);
}

#[test]
fn a_killed_worker_leads_to_one_result_from_another() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    let job = summing_job(&laptop);
    let follower = laptop.spawn(["logs", "-f", &job]);
    follower.wait_for("before");
    let (victim, survivor) =
        if desk.attempt_folder(&job).is_some() { (desk, nas) } else { (nas, desk) };

    victim.kill();
    eventually("the job ends with its node", || victim.processes().is_empty());
    survivor.open_gate(&job);
    assert_summed(&laptop, &job, 2);
    assert_eq!(laptop.json(["job", &job])["ran_on"]["name"], survivor.name());
    assert_eq!(follower.finish().says("was lost").text(), "before\n42");
}

#[test]
fn a_killed_submitter_collects_its_result_without_a_second_run() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    let job = summing_job(&laptop);
    laptop.wait_until(&job, "running");
    laptop.kill();
    let worker = [&desk, &nas].into_iter().find(|w| w.attempt_folder(&job).is_some()).unwrap();
    worker.open_gate(&job);
    let result = worker.attempt_folder(&job).unwrap().join("result");
    eventually("the result waits on the worker", || result.exists());

    laptop.start();
    assert_summed(&laptop, &job, 1);
    assert_eq!(desk.attempts_taken() + nas.attempts_taken(), 1);
    eventually("the worker lets the result go", || worker.attempt_folder(&job).is_none());
}

#[test]
fn a_submitter_that_restarts_mid_job_takes_it_up_again() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let job = summing_job(&laptop);
    desk.wait_at_gate(&job);
    laptop.kill();
    laptop.start().wait_until(&job, "running");
    desk.open_gate(&job);
    assert_summed(&laptop, &job, 1);
    assert_eq!(desk.attempts_taken(), 1);
}

#[test]
fn a_worker_that_returns_keeps_its_attempt() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let job = summing_job(&laptop);
    laptop.wait_until(&job, "running");
    desk.unplug();
    laptop.wait_until(&job, "queued");
    desk.open_gate(&job);
    desk.plug();
    assert_summed(&laptop, &job, 1);
}

#[test]
fn a_restart_sweeps_its_own_leftovers_and_spares_undelivered_results() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    // A second node on the desk, with a job of its own that must not notice a thing.
    let second = |arguments: &str| desk.sh(&format!("pitchin --home second {arguments}")).ok();
    let bystander = second(&format!("run -d -- sh -c '{GATE}; echo unharmed'")).text();

    let (finished, secret) = (summing_job(&laptop), marker());
    let script = format!(
        "echo {secret} > out/a; tee out/run < /proc/sys/kernel/random/uuid
         sh -c 'sleep 1000; : {secret}' & {GATE}"
    );
    let doomed = laptop.submit(["-o", "again", "--", "sh", "-c", &script]);
    eventually("its first output is on the laptop", || {
        laptop.json(["job", &doomed])["stdout"] != ""
    });
    desk.wait_at_gate(&doomed);
    desk.wait_at_gate(&finished);
    laptop.stop();
    desk.open_gate(&finished);
    let result = desk.attempt_folder(&finished).unwrap().join("result");
    eventually("the result waits on the worker", || result.exists());

    desk.kill();
    let runs = |pid: &u32| {
        let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&command).contains(&secret)
    };
    eventually("the job and its child end with the node", || !desk.processes().iter().any(runs));
    desk.start();
    assert_eq!(desk.attempt_folder(&doomed), None);
    assert!(result.exists());

    desk.sh("until cd second/work/*/work; do sleep 0.1; done; touch go").ok();
    assert!(second(&format!("--json wait {bystander}")).text().contains(r#"unharmed\n"#));
    second("down");

    laptop.start();
    assert_summed(&laptop, &finished, 1);
    desk.open_gate(&doomed);
    assert_eq!(laptop.json(["wait", &doomed])["stdout"], laptop.read("again/run"));
    assert_eq!(desk.attempts_taken(), 3);
    desk.assert_nothing_remains(&secret);
}

#[test]
fn a_job_fails_after_three_lost_attempts() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let job = laptop.submit(["--", "sh", "-c", GATE]);
    for attempt in 1..=3 {
        eventually("the job runs again", || {
            let record = laptop.json(["job", &job]);
            record["status"] == "running" && record["attempts"] == attempt
        });
        desk.kill();
        desk.start();
    }
    laptop.run(["wait", &job]).exits(125).says("3 attempts were lost");
    assert_eq!(laptop.json(["job", &job])["error"]["code"], "worker_lost");
}
