//! `cancel --all`, `wait` with several ids, `retry --again`, and what a record says a job was given.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some, marker};
use serde_json::{Value, json};

use crate::batches::{batch, column};

/// It prints something else each time that it really runs.
const RANDOM: &str = "cat /proc/sys/kernel/random/uuid";

fn id(record: &Value) -> String {
    record["job_id"].as_str().unwrap_or_else(|| panic!("no job: {record}")).into()
}

fn each(reply: &Value, field: &str) -> Vec<String> {
    let records = reply["jobs"].as_array().unwrap_or_else(|| panic!("no jobs: {reply}"));
    records.iter().map(|record| record[field].as_str().unwrap().into()).collect()
}

fn status(node: &Node, job: &str) -> String {
    node.json(["job", job])["status"].as_str().unwrap().into()
}

#[test]
fn cancel_all_stops_what_was_started_here_and_nothing_else() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    assert_eq!(laptop.run(["cancel", "--all"]).ok().text(), "There is nothing to cancel.");
    let done = id(&laptop.json(["run", "--", "true"]));
    let long = |options: &[&str]| laptop.submit([options, &["--", "sleep", "1000"]].concat());
    let running = long(&["--cpus=2"]);
    laptop.wait_until(&running, "running");
    let (queued, tagged, handed) = (long(&[]), long(&["--tag=t"]), long(&["--via=desk"]));
    let many = laptop.run(batch("-d --range 1..5", "sleep 1000")).ok().text();
    let desks_own = desk.submit(["--", "sleep", "1000"]);

    assert_eq!(each(&desk.json(["cancel", "--all"]), "job_id"), [desks_own.as_str()]);
    let ran = laptop.run(["cancel", "--all", "--tag", "t"]).ok();
    assert_eq!(ran.text(), format!("Job {tagged} was cancelled."));

    let desks_own = desk.submit(["--", "sleep", "1000"]);
    let reply = laptop.run(["cancel", "--all", "--json"]).ok().json();
    let (mut cancelled, mut expected) =
        (each(&reply, "job_id"), [running, queued.clone(), handed, many]);
    cancelled.sort();
    expected.sort();
    assert_eq!((cancelled, &reply["errors"]), (expected.into(), &json!([])));
    assert_eq!(each(&reply, "status"), ["cancelled"; 4]);
    assert_eq!(laptop.json(["job", &queued])["attempts"], 0);
    assert_eq!(status(&laptop, &done), "succeeded");
    desk.wait_until(&desks_own, "running");

    for words in ["cancel", "cancel --all last", "cancel --tag t", "cancel --tag t last"] {
        laptop.run(words.split(' ')).exits(2);
    }
}

#[test]
fn cancel_all_goes_on_past_a_holder_that_is_off() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let handed = laptop.submit(["--via=desk", "--", "sleep", "1000"]);
    desk.stop();
    let queued = laptop.submit(["--", "true"]);
    let reply = laptop.run(["cancel", "--all", "--json"]).exits(125).json();
    assert_eq!((each(&reply, "job_id"), id(&reply["errors"][0])), (vec![queued], handed));
}

#[test]
fn wait_ends_after_all_its_ids_with_the_code_of_the_first_that_failed() {
    let desk = Lab::new().node("desk");
    desk.start();
    let good = desk.submit(["--", "echo", "fine"]);
    let bad = desk.submit(["--", "sh", "-c", "exit 3"]);
    let many = desk.run(batch("-d --range 0..1", "exit {}")).ok().text();
    let ran = desk.run(["wait", &good, &many, &bad]).exits(1);
    let ran = ran.says(&format!("Job {bad} exited with 3")).says(&format!("Batch {many}"));
    assert!(ran.stdout.is_empty() && !ran.stderr.contains(&good), "{ran:?}");
    assert_eq!(desk.run(["wait", &good, &good[..8]]).ok().stderr, "");

    let slow = desk.submit(["--", "sh", "-c", GATE]);
    desk.run(["wait", &slow, "ffffffffffff"]).exits(125).says("there is no job");
    let waiter = desk.spawn(["wait", "--json", &bad, &slow, &many, &good]);
    desk.open_gate(&slow);
    let reply = waiter.finish().exits(3).json();
    assert_eq!(each(&reply, "status"), ["failed", "succeeded", "failed", "succeeded"]);
    assert_eq!(column(&reply["jobs"][2], "state"), json!(["succeeded", "failed"]));
    assert_eq!(reply["jobs"][3], desk.json(["wait", &good]));
}

#[test]
fn wait_keeps_the_ending_of_a_job_that_is_removed_meanwhile() {
    let desk = Lab::new().node("desk");
    let bad = desk.start().submit(["--", "sh", "-c", "exit 3"]);
    let slow = desk.submit(["--", "sh", "-c", GATE]);
    let waiter = desk.spawn(["wait", &slow, &bad]);
    waiter.wait_for(&format!("Job {bad} exited with 3"));
    desk.run(["rm", &bad]).ok();
    desk.open_gate(&slow);
    waiter.finish().exits(3);
}

#[test]
fn again_runs_a_job_that_its_key_and_the_cache_would_answer() {
    let desk = Lab::new().node("desk");
    desk.start();
    let run = |options: &str| {
        let script = format!("(cat; {RANDOM}) | tee out/made");
        desk.sh(&format!(
            "echo piped | pitchin run --json -i --deterministic {options} -- sh -c '{script}'"
        ))
        .ok()
        .json()
    };
    let first = run("--key only-once -o r");
    desk.run(["retry", "last"]).exits(125).says("add --again");
    let second = desk.run(["retry", "--again", "--overwrite", "--json", "last"]).ok().json();
    assert!(second["stdout"].as_str().unwrap().starts_with("piped\n"), "{second}");
    assert!(
        second["stdout"] != first["stdout"] && second["retry_of"] == first["job_id"],
        "{second}"
    );
    assert_eq!((desk.attempts_taken(), &second["stdout"]), (2, &json!(desk.read("r/made"))));

    assert_eq!(id(&run("--key only-once -o r")), id(&first));
    let cached = run("");
    assert!(cached["cached"] == true && cached["stdout"] == second["stdout"], "{cached}");
    assert_eq!(desk.json(["retry", "--again", "last"])["cached"], false);

    desk.run(["retry", "--again", &id(&first)]).exits(125).says("add --overwrite");
    assert_eq!(second["stdout"], desk.read("r/made"));
}

#[test]
fn rm_deletes_the_standard_input_that_the_history_kept() {
    let (desk, piped) = (Lab::new().node("desk"), marker());
    desk.start().sh(&format!("echo {piped} | pitchin run -i -- true")).ok();
    let is_kept = || desk.sh(&format!("grep -rq {piped} $PITCHIN_HOME/jobs")).code == 0;
    assert!(is_kept());
    desk.run(["rm", "last"]).ok();
    eventually("the input is deleted", || !is_kept());
}

#[test]
fn again_runs_every_item_in_a_new_batch() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let script = format!("(cat; {RANDOM}) | tee out/{{}}");
    let options = "--json -i --deterministic --key only-once --range 1..2";
    let run = || {
        laptop.sh(&format!("echo piped | pitchin batch {options} -- sh -c '{script}'")).ok().json()
    };
    let first = run();
    laptop.run(["retry", "last"]).exits(125).says("add --again");
    let printed = laptop.run(["retry", "--again", "--timeout", "1h", "last"]).ok().text();
    let second = laptop.json(["job", "last"]);
    let made =
        |record: &Value, name: &str| laptop.read(format!("pitchin-out/{}/{name}", id(record)));
    assert_eq!(printed + "\n", made(&second, "1") + &made(&second, "2"));
    assert!(made(&second, "1").starts_with("piped\n") && made(&second, "1") != made(&first, "1"));
    assert_eq!(second["given"]["limits"]["timeout_ms"], 3_600_000);
    assert_eq!((id(&run()), desk.attempts_taken()), (id(&first), 4));

    let too_large = laptop.run(["retry", "--again", "--memory", "9999g", &id(&first)]);
    too_large.exits(125).says("no computer can run this batch");

    laptop.run(batch("--via desk --range 1..1", "true")).ok();
    laptop.run(["retry", "--again", "last"]).exits(125).says("run the command again");
}

#[test]
fn a_batch_that_was_handed_over_gets_no_hint_to_add_again() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let held = laptop.run(batch("-d --via desk --range 1..1", GATE)).ok().text();
    let item =
        eventually_some("the item runs", || each(&desk.json(["jobs", "--here"]), "job_id").pop());
    // The holder keeps the inputs until the results are collected.
    laptop.stop();
    desk.open_gate(&item);
    desk.wait_until(&held, "succeeded");
    let ran = desk.run(["retry", &held]).exits(125).says("has nothing to retry");
    assert!(!ran.says("run the command again").stderr.contains("--again"));
}

#[test]
fn a_record_names_the_files_variables_and_limits_but_no_value() {
    let ((laptop, [desk]), value) = (Lab::new().laptop_with(["desk"]), marker());
    laptop.write("data/a.csv", "");
    laptop.write("item", "");
    laptop.env("PASSED", &value);
    let options = format!(
        "-f data/a.csv:in/ -e PASSED -e STATED={value} --memory 64m --timeout 1h --attempts 2"
    );
    let source = laptop.sh("realpath data/a.csv").text();
    for start in ["run", "run --via desk", "batch --each item", "batch --via desk --each item"] {
        let record = laptop.sh(&format!("pitchin --json {start} {options} -- true")).ok().json();
        let expected = json!({
            "files": [{ "path": "in/a.csv", "source": source, "setup": false }], "file_count": 1,
            "stdin": false, "env": ["PASSED", "STATED"], "env_count": 2,
            "limits": {
                "cpus": null, "memory_bytes": 64 << 20, "disk_bytes": null, "gpus": null,
                "timeout_ms": 3_600_000, "grace_ms": null, "queue_timeout_ms": null,
                "attempts": 2, "max_cost": null
            }
        });
        assert_eq!(record["given"], expected, "{start}");
        let shown = laptop.run(["job", "last"]).ok().prints("in/a.csv, from data/a.csv");
        let shown = shown.prints("PASSED, STATED").prints("memory 64 MiB, timeout 1h, attempts 2");
        assert!(!format!("{record}{shown:?}").contains(&value), "{start}");
        if start == "batch --each item" {
            let job = laptop.json(["job", record["items"][0]["execution_id"].as_str().unwrap()]);
            assert_eq!(job["given"]["files"][0]["path"], "item");
        } else if start.contains("--via") {
            assert!(desk.json(["job", &id(&record)])["given"]["files"][0]["source"].is_null());
        }
    }
    let listed = laptop.json(["jobs"]);
    assert!(listed["jobs"].as_array().unwrap().iter().all(|job| job.get("given").is_none()));
}

#[test]
fn an_assistant_sees_a_little_of_what_a_job_was_given_and_only_when_it_asks() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());
    let env = Value::from_iter((0..30).map(|number| (format!("V{number:02}"), "value")));
    let answer =
        assistant.call("run_job", json!({ "image": "host", "command": "true", "env": env }));
    assert!(answer.get("given").is_none(), "{answer}");
    let given = &assistant.call("get_job", json!({ "job_id": id(&answer) }))["given"];
    assert_eq!((given["env"].as_array().unwrap().len(), &given["env_count"]), (10, &json!(30)));

    desk.write("private", "");
    for start in [&["run"][..], &["batch", "--range", "1..1"]] {
        let persons = desk.json([start, &["-f", "private", "--", "true"]].concat());
        let answer = assistant.call("get_job", json!({ "job_id": id(&persons) }));
        assert!(answer.get("given").is_none(), "{answer}");
    }
}
