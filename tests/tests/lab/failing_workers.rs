//! One computer's fault, or its being unsuitable, costs a job at most one attempt.

use std::fs;

use pitchin_tests::lab::{GATE, Lab, Node, Ran, eventually};
use serde_json::{Value, json};

/// Makes the folder that holds the jobs' folders read-only, or writable again.
fn set_work_folder(worker: &Node, mode: &str) {
    let script = r#"mountpoint -q "$1" || mount --bind "$1" "$1"; mount -o "remount,bind,$2" "$1""#;
    let mut command = worker.root_command("sh");
    Ran::of(command.args(["-ec", script, "sh"]).arg(worker.home().join("work")).arg(mode)).ok();
}

/// Gives this worker alone a program that prints its arguments.
fn install(worker: &Node, name: &str) {
    worker.mount_disk("/usr/local/sbin", "1m");
    let path = format!("/usr/local/sbin/{name}");
    worker.write(&path, "#!/bin/sh\necho \"$@\"\n");
    worker.sh(&format!("chmod +x {path}")).ok();
}

/// A laptop, and workers that are prepared before their nodes start.
fn laptop_with<const N: usize>(
    lab: &Lab,
    names: [&str; N],
    prepare: impl FnOnce(&[Node; N]),
) -> (Node, [Node; N]) {
    let (laptop, []) = lab.laptop_with([]);
    let workers = names.map(|name| lab.node(name));
    prepare(&workers);
    for worker in &workers {
        laptop.pair(worker.start());
    }
    (laptop, workers)
}

/// Gives the first worker so many more cores that it is chosen whenever it has room.
fn prefer_first([first, second]: &[Node; 2]) {
    first.set("capacity.cpus", "64");
    second.set("capacity.cpus", "1");
}

/// Runs a batch of `count` items, `at_once` at a time, and checks that each printed its number.
#[track_caller]
fn count_to(laptop: &Node, count: usize, at_once: usize, command: &[&str]) {
    let (range, at_once) = (format!("1..{count}"), at_once.to_string());
    let options = ["batch", "--range", &range, "--concurrency", &at_once, "--"];
    let numbers: Vec<_> = (1..=count).map(|number| number.to_string()).collect();
    assert_eq!(laptop.run([&options, command].concat()).ok().text(), numbers.join("\n"));
}

fn problem(viewer: &Node, name: &str) -> Value {
    let status = viewer.json(["status"]);
    let mut computers = status["computers"].as_array().unwrap().iter();
    computers.find(|computer| computer["name"] == name).unwrap()["problem"].clone()
}

#[test]
fn a_broken_worker_fails_no_item_is_named_and_is_used_again_once_repaired() {
    let lab = Lab::new();
    let (laptop, [desk, _nas]) = laptop_with(&lab, ["desk", "nas"], |workers| {
        prefer_first(workers);
        workers.iter().for_each(|worker| _ = worker.set("sandbox.vm", "off"));
    });
    set_work_folder(&desk, "ro");
    count_to(&laptop, 30, 4, &["echo", "{}"]);
    assert!(desk.attempts_taken() < 20, "it took {}", desk.attempts_taken());

    laptop.run(["status"]).ok().prints("desk cannot run jobs").prints("Read-only file system");
    laptop.run(["doctor"]).prints("desk is backed off").prints("Read-only file system");
    desk.run(["status"]).ok().prints("desk cannot run jobs: cannot make a job's folder");
    desk.run(["doctor"]).exits(1).prints("cannot make a job's folder").prints("in a row");

    set_work_folder(&desk, "rw");
    assert_eq!(problem(&desk, "desk"), Value::Null);
    eventually("a probe finds it repaired", || {
        laptop.json(["run", "--", "true"])["ran_on"]["name"] == "desk"
    });
    assert_eq!(problem(&laptop, "desk"), Value::Null);
}

#[test]
fn a_job_waits_for_a_busy_worker_rather_than_return_to_one_whose_mount_is_gone() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = laptop_with(&lab, ["desk", "nas"], |workers| {
        prefer_first(workers);
        for worker in workers {
            worker.write("data/a", "found");
            worker.set("mounts.data", worker.dir().join("data").to_str().unwrap());
        }
    });
    let busy = laptop.submit(["--on", "nas", "--", "sh", "-c", GATE]);
    nas.wait_at_gate(&busy);
    fs::remove_dir_all(desk.path("data")).unwrap();
    let job = laptop.submit(["--mount", "data:/data", "--", "cat", "/data/a"]);
    eventually("it has left the broken worker", || {
        let record = laptop.json(["job", &job]);
        assert_ne!(record["status"], "failed", "{record:#}");
        record["waiting"][0]["reason"] == "failing"
    });
    nas.open_gate(&busy);
    let record = laptop.wait_until(&job, "succeeded");
    assert_eq!(json!([record["stdout"], record["attempts"]]), json!(["found", 2]));
}

#[test]
fn a_lone_broken_worker_fails_every_item_with_the_cause() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    set_work_folder(&desk, "ro");
    let ran = laptop.run(["batch", "--range", "1..12", "--", "echo", "{}"]);
    ran.exits(1).says("12 failed").says("Read-only file system");
}

#[test]
fn items_go_to_the_worker_that_has_their_program() {
    let lab = Lab::new();
    let (laptop, [desk, _nas]) = laptop_with(&lab, ["desk", "nas"], |workers| {
        prefer_first(workers);
        install(&workers[1], "rare-tool");
    });
    for command in [&["rare-tool", "{}"][..], &["sh", "-c", "rare-tool {}"]] {
        let before = desk.attempts_taken();
        count_to(&laptop, 12, 2, command);
        let wasted = desk.attempts_taken() - before;
        assert!((1..=4).contains(&wasted), "{command:?} tried it {wasted} times");
    }

    laptop.write("script", "#!/usr/local/sbin/rare-tool interpreted\n");
    laptop.sh("chmod +x script").ok();
    let record = laptop.json(["run", "--attempts", "1", "-f", "script", "--", "./script"]);
    assert_eq!(record["stdout"], "interpreted ./script\n", "{record:#}");
    assert!(record["notes"].to_string().contains("desk has no program"), "{record:#}");

    // None of these would do better on the other worker.
    for script in ["exit 127", "no-such-tool", "echo 'sh: 1: cat: not found' >&2; exit 127"] {
        let record = laptop.json(["run", "--", "sh", "-c", script]);
        assert_eq!(json!([record["exit_code"], record["attempts"]]), json!([127, 1]), "{script}");
    }
}

#[test]
fn items_that_state_no_size_go_to_the_worker_that_is_large_enough() {
    let lab = Lab::new();
    let (laptop, [desk, _nas]) = laptop_with(&lab, ["desk", "nas"], |workers| {
        prefer_first(workers);
        workers[0].set("capacity.memory", "32m").set("capacity.disk", "8m");
    });
    for script in [
        "head -c 48m /dev/zero | tail >/dev/null && echo {}",
        "head -c 12m /dev/zero >a && echo {}",
    ] {
        let before = desk.attempts_taken();
        count_to(&laptop, 5, 1, &["sh", "-c", script]);
        assert_eq!(desk.attempts_taken() - before, 1, "{script}");
    }
    let record = laptop.json(["run", "--memory", "16m", "--", "tail", "/dev/zero"]);
    assert_eq!(json!([record["error"]["code"], record["attempts"]]), json!(["out_of_memory", 1]));
}

#[test]
fn with_one_attempt_a_job_never_runs_again_after_a_stop_a_crash_or_silence() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = laptop_with(&lab, ["desk", "nas"], prefer_first);
    let faults: [fn(&Node); 3] = [
        |desk| {
            desk.stop();
            desk.start();
        },
        |desk| {
            desk.kill();
            desk.start();
        },
        |desk| desk.unplug(),
    ];
    for (earlier, fault) in faults.into_iter().enumerate() {
        eventually("the job would go to the desk", || {
            laptop.json(["run", "--dry-run", "--", "true"])["would_run_on"] == "desk"
        });
        let job = laptop.submit(["--attempts", "1", "--", "sh", "-c", GATE]);
        desk.wait_at_gate(&job);
        fault(&desk);
        laptop.run(["wait", &job]).exits(125).says("allows only one attempt");
        assert_eq!((desk.attempts_taken(), nas.attempts_taken()), (earlier + 1, 0));
    }
}

#[test]
fn the_record_names_the_member_who_was_outvoted() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    alice.set("capacity.cpus", "0");
    let lenders = ["bob", "carol", "dave"].map(|name| lab.member(name, &alice, "600"));
    lenders.iter().for_each(|lender| alice.wait_for_lender(lender.lend()));

    let script = format!("{GATE}; cat answer");
    let job = alice.submit(["--deterministic", "--timeout", "2m", "--", "sh", "-c", &script]);
    let mut waiting: Vec<_> = lenders.iter().collect();
    let order = ["41", "42", "42"].map(|answer| {
        let has_job = |lender: &&Node| lender.attempt_folder(&job).is_some();
        eventually("a further lender takes it", || waiting.iter().any(has_job));
        let lender = waiting.remove(waiting.iter().position(has_job).unwrap());
        fs::write(lender.wait_at_gate(&job).join("answer"), answer).unwrap();
        lender.open_gate(&job);
        format!("{0}/{0}", lender.name())
    });
    let record = alice.wait_until(&job, "succeeded");
    let [liar, second, third] = order;
    let note = format!("{liar} gave a different result, and was outvoted by {second} and {third}");
    assert!(record["notes"].as_array().unwrap().contains(&json!(note)), "{record:#}");
    assert_eq!(json!([record["stdout"], record["verified"]]), json!(["42", true]));
}

#[test]
fn a_folder_that_cannot_be_erased_at_the_start_is_erased_once_that_is_possible() {
    let desk = Lab::new().node("desk");
    desk.start().stop();
    let leftover = desk.home().join("work/leftover");
    desk.write(leftover.join("work/input"), "private");
    set_work_folder(&desk, "ro");
    desk.start();
    assert!(desk.path(&leftover).exists());
    set_work_folder(&desk, "rw");
    eventually("the folder is erased", || !desk.path(&leftover).exists());
}
