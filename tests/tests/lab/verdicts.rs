//! Each way in which a job can end is told apart, with its cause, after one attempt.

use pitchin_tests::lab::{GATE, Lab, Node};
use serde_json::{Value, json};

const START: &str = "echo started; echo partial > out/a";

/// Runs `script` after [`START`], and checks that the logs and the partial output came back.
fn ending(laptop: &Node, options: &[&str], script: &str) -> Value {
    let script = format!("{START}; {script}");
    let ran = laptop.run([&["--json", "run"], options, &["--", "sh", "-c", &script]].concat());
    let record = ran.json();
    assert_eq!((&record["stdout"], &record["attempts"]), (&json!("started\n"), &json!(1)));
    assert_eq!(laptop.read(format!("{}/a", record["output_path"].as_str().unwrap())), "partial\n");
    json!([ran.code, record["error"]["code"], record["exit_code"]])
}

#[test]
fn an_exit_a_kill_for_memory_and_a_timeout_are_different_outcomes() {
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    assert_eq!(ending(&laptop, &[], "exit 3"), json!([3, "exit", 3]));
    assert_eq!(ending(&laptop, &[], "exit 137"), json!([137, "exit", 137]));
    let child_hogs = "tail /dev/zero; exit 0";
    assert_eq!(
        ending(&laptop, &["--memory", "32m"], child_hogs),
        json!([137, "out_of_memory", null])
    );
    assert_eq!(ending(&laptop, &["--timeout", "3s"], "sleep 1000"), json!([124, "timeout", null]));
}

#[test]
fn a_cancelled_job_gives_back_what_it_had() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let job = laptop.submit(["-o", "results", "--", "sh", "-c", &format!("{START}; {GATE}")]);
    desk.wait_at_gate(&job);
    laptop.wait_until(&job, "running");
    let record = laptop.json(["cancel", &job]);
    assert_eq!((&record["status"], &record["stdout"]), (&json!("cancelled"), &json!("started\n")));
    assert_eq!(laptop.read("results/a"), "partial\n");
}

#[test]
fn a_misspelt_program_or_image_is_tried_once_and_named() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    for (arguments, exit, code, cause) in [
        (&["run", "--", "pyhton"][..], 127, "command_not_found", "pyhton"),
        (&["run", "127.0.0.1:1/no-such:1", "--", "true"], 125, "image", "no-such"),
    ] {
        laptop.run(arguments).exits(exit).says(cause);
        let record = laptop.json(["job", "last"]);
        assert_eq!((&record["error"]["code"], &record["attempts"]), (&json!(code), &json!(1)));
    }
    assert_eq!(desk.attempts_taken() + nas.attempts_taken(), 2);
}

#[test]
fn a_retry_takes_new_limits_and_the_same_input() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let script = "cat; head -c 60m /dev/zero | tail > /dev/null";
    laptop.sh(&format!("echo piped | pitchin run -i --memory 16m -- sh -c '{script}'")).exits(137);
    let first = laptop.json(["job", "last"])["job_id"].clone();
    let record = laptop.json(["retry", "last", "--memory", "512m"]);
    assert_eq!(
        json!([record["status"], record["stdout"], record["retry_of"]]),
        json!(["succeeded", "piped\n", first])
    );
    laptop.run(["retry", "last"]).says("nothing to retry");
}
