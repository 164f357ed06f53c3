//! Where jobs run, and what they say while they wait.

use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some};
use serde_json::{Value, json};

fn gated(laptop: &Node, options: &[&str]) -> String {
    laptop.submit([options, &["--", "sh", "-c", GATE]].concat())
}

/// Each computer's name, reason and message.
fn reasons(record: &Value) -> Vec<String> {
    let line =
        |w: &Value| ["name", "reason", "message"].map(|key| w[key].as_str().unwrap()).join("|");
    record["waiting"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn four_jobs_fill_two_workers_and_a_fifth_says_why_it_waits() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk", "nas"]);
    let four = [(); 4].map(|()| gated(&laptop, &["--cpus", "1"]));
    let worker_of = |job: &str| {
        let record = laptop.wait_until(job, "running");
        workers.iter().find(|worker| record["ran_on"]["name"] == worker.name()).unwrap()
    };
    for job in &four {
        worker_of(job).wait_at_gate(job);
    }
    assert_eq!(workers.each_ref().map(Node::attempts_taken), [2, 2]);

    let fifth = laptop.submit(["--cpus", "1", "--", "echo", "my turn"]);
    let record = laptop.json(["job", &fifth]);
    assert_eq!(record["status"], "queued");
    let expected = [
        "desk|busy|busy: needs 1 core, has 0 free",
        "laptop|never_fits|runs no jobs (capacity.cpus is 0)",
        "nas|busy|busy: needs 1 core, has 0 free",
    ];
    assert_eq!(reasons(&record), expected);
    assert!(laptop.run(["job", &fifth]).ok().text().contains("needs 1 core, has 0 free"));

    let freed = worker_of(&four[0]);
    freed.open_gate(&four[0]);
    let record = laptop.json(["wait", &fifth]);
    assert_eq!(record["stdout"], "my turn\n");
    assert_eq!(record["ran_on"], json!({"name": freed.name(), "relation": "own"}));
}

#[test]
fn never_fitting_and_being_offline_are_told_apart() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let too_much = ["run", "--memory", "200TiB", "--", "true"];
    laptop.run(too_much).exits(125).says("desk: too small: needs 200 TiB of memory, has ");

    desk.stop();
    eventually("the desk is missed", || !laptop.sees(&desk));
    let record = laptop.json(too_much);
    assert_eq!((&record["error"]["code"], &record["attempts"]), (&json!("no_computer"), &json!(0)));
    laptop.run(["run", "--queue-timeout", "1s", "--", "true"]).exits(125).says("desk: offline");

    let job = laptop.submit(["--placement", "mine", "--", "echo", "back"]);
    assert_eq!(reasons(&laptop.json(["job", &job]))[0], "desk|offline|offline");
    desk.start();
    assert_eq!(laptop.json(["wait", &job])["stdout"], "back\n");
}

#[test]
fn on_names_the_only_computer() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    let hog = gated(&laptop, &["--on", "nas", "--cpus", "2"]);
    nas.wait_at_gate(&hog);
    let job = laptop.submit(["--on", "NAS", "--", "true"]);
    assert_eq!(reasons(&laptop.json(["job", &job])), ["nas|busy|busy: needs 1 core, has 0 free"]);
    assert_eq!(laptop.json(["run", "--dry-run", "--", "true"])["would_run_on"], "desk");
    laptop.run(["cancel", &hog]).ok();
    assert_eq!(laptop.json(["wait", &job])["ran_on"]["name"], "nas");
    assert_eq!(desk.attempts_taken(), 0);
    laptop.run(["run", "--on", "attic", "--", "true"]).says("no computer is called \"attic\"");
    laptop.run(["run", "--on", "bob/tower", "--", "true"]).says("a member's cannot be chosen");
}

#[test]
fn a_large_job_is_not_starved_by_small_ones() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let first = gated(&laptop, &[]);
    desk.wait_at_gate(&first);
    let large = gated(&laptop, &["--cpus", "2"]);
    // The large job could not start anyway, so a small one may use the idle core.
    let overtaker = gated(&laptop, &[]);
    desk.wait_at_gate(&overtaker);
    eventually("the large job has waited", || {
        laptop.json(["job", &large])["timings"]["queued_ms"].as_u64().unwrap() > 6000
    });

    let late = gated(&laptop, &[]);
    desk.open_gate(&first);
    let why = |job| reasons(&laptop.json(["job", job])).into_iter().next();
    eventually_some("the idle core is kept", || {
        why(&late).filter(|why| why.contains("waited longer"))
    });
    desk.open_gate(&overtaker);
    desk.wait_at_gate(&large);
    assert_eq!(laptop.json(["job", &late])["status"], "queued");
}
