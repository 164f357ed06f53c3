//! Reuse never changes the answer: keys, cached results and warm builds. Also which inputs and
//! items a command stands for.

mod budget;
mod caches;
mod git;
mod items;
mod keys;
mod results;

use pitchin_tests::lab::{GATE, Lab, Node, Running};
use serde_json::json;

/// `COMMAND_AND_OPTIONS -- sh -c SCRIPT`.
fn sh<'a>(command_and_options: &'a str, script: &'a str) -> Vec<&'a str> {
    command_and_options.split(' ').chain(["--", "sh", "-c", script]).collect()
}

/// Leaves less than one of the two cores of `worker` free, with a job at its gate. Gives its id.
fn occupy(submitter: &Node, worker: &Node) -> String {
    let job = submitter.submit(sh("--cpus 1.5", GATE));
    worker.wait_at_gate(&job);
    job
}

/// Makes `path` a file of `size` bytes that starts with `word`, and always has the same time.
fn write_in_disguise(node: &Node, path: &str, word: &str, size: &str) {
    node.sh(&format!(
        "echo {word} > {path}; truncate -s {size} {path}; touch -d 2020-01-01 {path}"
    ))
    .ok();
}

const COPY: [&str; 4] = ["--", "sh", "-c", "echo working; cp in out/copy"];

#[test]
fn a_deterministic_job_runs_again_only_when_its_input_changes() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let run = |text: &str, out: &str| {
        laptop.write("in", text);
        let record =
            laptop.json([&["run", "--deterministic", "-f", "in", "-o", out], &COPY[..]].concat());
        assert_eq!(laptop.read(format!("{out}/copy")), text);
        assert_eq!(
            (&record["stdout"], &record["outputs"][0]["path"]),
            (&json!("working\n"), &json!("copy"))
        );
        (record["cached"].as_bool().unwrap(), desk.attempts_taken())
    };
    assert_eq!(run("one", "a"), (false, 1));
    laptop.sh("rm -r a").ok();
    laptop.stop();
    laptop.start().wait_to_see(&desk);
    assert_eq!(run("one", "b"), (true, 1));
    assert_eq!(run("two", "c"), (false, 2));
    assert_eq!(run("one", "d"), (true, 2));
}

#[test]
fn a_failure_is_never_cached() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    for _ in 0..2 {
        laptop.run(["run", "--deterministic", "--", "false"]).exits(1);
    }
    assert_eq!(laptop.attempts_taken(), 2);
}

#[test]
fn one_key_starts_one_job() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let keyed = |key, word| ["--json", "run", "--key", key, "--", "echo", word];
    let racing: Vec<Running> = (0..4).map(|_| laptop.spawn(keyed("nightly-1", "hi"))).collect();
    let mut ids: Vec<_> =
        racing.into_iter().map(|one| one.finish().ok().json()["job_id"].clone()).collect();
    laptop.stop();
    ids.push(laptop.run(keyed("nightly-1", "hi")).ok().json()["job_id"].clone());
    ids.dedup();
    assert_eq!((ids.len(), laptop.attempts_taken()), (1, 1));

    let elsewhere = ["run", "--key", "nightly-1", "-o", "elsewhere", "--", "echo", "hi"];
    laptop.run(elsewhere).ok().says("whose results go to").prints("hi");
    assert_eq!(laptop.run(keyed("nightly-1", "other")).json()["error"]["code"], "conflict");
    assert_eq!(laptop.run(keyed("short", "hi")).json()["error"]["code"], "usage");
    assert_ne!(laptop.run(keyed("nightly-2", "hi")).ok().json()["job_id"], ids[0]);
}
