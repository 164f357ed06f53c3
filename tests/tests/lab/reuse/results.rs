//! The result cache holds only what is known to be the answer for its key.

use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use serde_json::json;

use super::{occupy, sh, write_in_disguise};

/// Edits an input of `size` in disguise while its job waits for `worker`, and then restores it.
fn edit_while_queued(laptop: &Node, worker: &Node, command: &str, size: &str) {
    let options = format!("{command} --deterministic -f data");
    let script = format!("head -n 1 data # {command}");
    let blocker = occupy(laptop, worker);
    write_in_disguise(laptop, "data", "one", size);
    let job = laptop.run(sh(&format!("{options} -d"), &script)).ok().text();
    // A batch lists an item's inputs when its turn comes.
    eventually("the inputs are hashed", || {
        let record = laptop.json(["job", &job]);
        record["items"].is_null() || record["items"][0]["execution_id"].is_string()
    });
    write_in_disguise(laptop, "data", "two", size);
    if command.contains("--keep") {
        // A small job overtakes it, after which the worker has the edited file under a known hash.
        laptop.run(sh("run --keep --cpus 0.5 -f data", "true")).ok();
    }
    worker.open_gate(&blocker);
    let first = laptop.json(["wait", &job]);

    write_in_disguise(laptop, "data", "one", size);
    assert_eq!(laptop.run(sh(&options, &script)).ok().text(), "one", "{command}");
    assert!(first.to_string().contains("data changed after it was listed"), "{first:#}");
}

#[test]
fn an_input_that_is_edited_in_disguise_while_its_job_waits_poisons_no_result() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    edit_while_queued(&laptop, &desk, "run", "2M");
    edit_while_queued(&laptop, &desk, "batch --range 1..1", "2M");
}

#[test]
fn a_disguised_edit_is_also_noticed_in_a_local_copy_and_in_a_kept_input() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.set("capacity.cpus", "2");
    edit_while_queued(&laptop, &laptop, "run", "2M");
    edit_while_queued(&laptop, &laptop, "run --keep", "17M");
}

#[test]
fn a_members_result_is_cached_only_once_another_account_has_confirmed_it() {
    let lab = Lab::new();
    let [alice, bob] = lab.borrower_and_lender();
    let run = |options: &str| {
        let options = format!("run --deterministic --overwrite -o results {options}");
        let record = alice.json(sh(options.trim(), "echo 42 | tee out/answer"));
        assert_eq!(record["stdout"], "42\n", "{record:#}");
        json!([record["cached"], record["verified"], record["ran_on"]["name"] == "alice"])
    };
    assert_eq!(run(""), json!([false, false, false]));
    assert_eq!(alice.sh("find $PITCHIN_HOME -name answer -path '*/results/*'").text(), "");
    assert_eq!(run(""), json!([false, false, false]));
    assert_eq!(bob.attempts_taken(), 2);

    let carol = lab.member("carol", &alice, "600");
    alice.wait_for_lender(carol.lend());
    assert_eq!(run(""), json!([false, true, false]));
    assert_eq!(run(""), json!([true, true, false]));

    alice.set("capacity.cpus", "1");
    assert_eq!(run("--placement mine"), json!([false, false, true]));
    assert_eq!(run("--placement mine"), json!([true, false, true]));
}

#[test]
fn one_computers_programs_do_not_answer_for_anothers() {
    let (laptop, _workers) = Lab::new().laptop_with(["desk", "nas"]);
    let run_on = |name| laptop.json(["run", "--deterministic", "--on", name, "--", "true"]);
    assert_eq!(run_on("desk")["cached"], false);
    let other = run_on("nas");
    assert!(other["cached"] == false && other["ran_on"]["name"] == "nas", "{other:#}");
    assert_eq!(run_on("desk")["cached"], true);
}

#[test]
fn an_old_out_folder_among_the_inputs_is_not_returned_as_a_result() {
    let (laptop, _desk) = Lab::new().laptop_with(["desk"]);
    laptop.write("out/yesterday", "old");
    for run in ["run", "run --via desk"] {
        let record = laptop.json(sh(&format!("{run} -f ."), "echo new > out/today"));
        assert_eq!(record["output_count"], 1, "{record:#}");
        assert_eq!(record["skipped"][0]["path"], "out", "{record:#}");
        let named = format!("{run} -f . -f out");
        assert_eq!(laptop.run(sh(&named, "cat out/yesterday")).ok().text(), "old");
    }
}

#[test]
fn a_cached_result_that_the_disk_damaged_is_made_again() {
    let desk = Lab::new().node("desk");
    let run = |out: &str| {
        let record = desk.json(sh(&format!("run --deterministic -o {out}"), "echo right > out/a"));
        assert_eq!(desk.read(format!("{out}/a")), "right\n");
        record["cached"] == true
    };
    assert_eq!([run("first"), run("second")], [false, true]);
    // The same size and time, and then no file at all.
    desk.sh("a=$(find $PITCHIN_HOME/results -name a); echo wrong > $a; touch -r first/a $a").ok();
    assert_eq!([run("third"), run("fourth")], [false, true]);
    desk.sh("find $PITCHIN_HOME/results -name a -delete").ok();
    assert!(!run("fifth"));
}

#[test]
fn a_result_of_the_host_image_is_reused_only_while_its_computers_programs_are_unchanged() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    let install = |word| {
        let tool = "/usr/local/sbin/tool";
        desk.sh(&format!("echo 'echo {word}' > {tool}; touch -d 2020-01-01 {tool}")).ok();
    };
    desk.mount_disk("/usr/local/sbin", "1m");
    laptop.set("capacity.cpus", "0").start().pair(desk.start());
    let is_cached = |word: &str| {
        let record = laptop.json(sh("run --deterministic", ". /usr/local/sbin/tool"));
        assert_eq!(record["stdout"], format!("{word}\n"), "{record:#}");
        record["cached"] == true
    };
    for word in ["old", "new"] {
        install(word);
        assert!(!is_cached(word));
        // A job that follows a change closely may not be known to have come after it.
        eventually("the result is reused", || is_cached(word));
    }

    // This job's result comes from a program that is gone by the time the job ends.
    let script = format!(". /usr/local/sbin/tool; {GATE}");
    for (word, next) in [("new\n", "end"), ("end\n", "end")] {
        let job = laptop.submit(sh("--deterministic", &script));
        assert_eq!(laptop.json(["job", &job])["cached"], false);
        desk.wait_at_gate(&job);
        install(next);
        desk.open_gate(&job);
        assert_eq!(laptop.json(["wait", &job])["stdout"], word);
    }
}
