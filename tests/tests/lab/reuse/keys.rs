//! An idempotency key stands for the contents of a job's files too.

use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some};
use serde_json::{Value, json};

use super::{occupy, sh, write_in_disguise};

#[test]
fn a_key_conflicts_once_a_file_has_changed_and_not_for_a_touch_or_its_own_results() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    for (key, command) in [
        ("plain-job", "run"),
        ("job-via-desk", "run --via desk"),
        ("batch-via-desk", "batch --via desk --range 1..1"),
    ] {
        let options = format!("{command} --key {key} -f {key}:. -o {key}/results");
        let run = || laptop.run(sh(&options, "head -n 1 a | tee out/first"));
        let (a, before) = (format!("{key}/a"), desk.attempts_taken());
        laptop.sh(&format!("mkdir {key}")).ok();
        write_in_disguise(&laptop, &a, "one", "2M");
        run().ok().prints("one");
        assert_eq!(laptop.read(format!("{key}/results/first")), "one\n");

        write_in_disguise(&laptop, &a, "two", "2M");
        run().exits(125).says("its input files have changed");
        write_in_disguise(&laptop, &a, "one", "2M");
        laptop.sh(&format!("touch {a}")).ok();
        run().ok().prints("one");

        laptop.write(format!("{key}/results/added"), "");
        run().exits(125).says("its input files have changed");
        assert_eq!(desk.attempts_taken(), before + 1, "{key}");
    }
}

#[test]
fn a_hand_over_whose_key_has_no_hash_notices_a_deleted_input() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let cases = [("top-folder", "gone"), ("inner-folder", "sub/gone")];
    let run =
        |key: &str| laptop.run(sh(&format!("run --via desk --key {key} -f {key}:."), "ls -R"));
    for (key, file) in cases {
        laptop.write(format!("{key}/{file}"), "text");
        run(key).ok().prints("gone");
    }
    // This leaves the records as release 0.1.0 wrote them.
    laptop.stop();
    for handed in laptop.sh("ls $PITCHIN_HOME/handed").ok().text().lines() {
        let path = laptop.home().join(format!("handed/{handed}/record.json"));
        let mut record: Value = laptop.read(&path).parse().unwrap();
        record["key"].as_object_mut().unwrap().remove("files").unwrap();
        laptop.write(path, record.to_string());
    }
    laptop.start().wait_to_see(&desk);
    for (key, file) in cases {
        run(key).ok().prints("gone");
        laptop.sh(&format!("rm {key}/{file}")).ok();
        run(key).exits(125).says("its input files have changed");
    }
}

#[test]
fn a_key_does_not_depend_on_detaching_or_on_how_a_variable_was_typed() {
    let (laptop, [_desk]) = Lab::new().laptop_with(["desk"]);
    laptop.env("WHO", "Ada");
    for command in [
        "run --key plain-job",
        "run --via desk --key job-via-desk",
        "batch --range 1..1 --key plain-batch",
    ] {
        let [first, again] = ["--detach --env WHO=Ada", "--env WHO"]
            .map(|options| laptop.json(sh(&format!("{command} {options}"), "true")));
        assert!(first["job_id"].is_string(), "{first:#}");
        assert_eq!(again["job_id"], first["job_id"], "{command}: {again:#}");
    }
}

#[test]
fn a_keyed_job_never_runs_on_other_contents_than_its_key_stands_for() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let blocker = occupy(&laptop, &desk);
    write_in_disguise(&laptop, "a", "one", "2M");
    let job = laptop.submit(sh("--key only-once -f a", "head -n 1 a"));
    write_in_disguise(&laptop, "a", "two", "2M");
    desk.open_gate(&blocker);
    assert_eq!(laptop.json(["wait", &job])["error"]["code"], "input");
}

#[test]
fn a_queued_job_without_a_key_fails_for_an_edit_in_disguise_and_not_for_a_backup() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    for size in ["2M", "17M"] {
        let blocker = occupy(&laptop, &desk);
        let [edited, backed_up] = ["a", "b"].map(|name| {
            write_in_disguise(&laptop, name, "one", size);
            laptop.submit(sh(&format!("-f {name}:in"), "head -n 1 in"))
        });
        write_in_disguise(&laptop, "a", "two", size);
        laptop.sh("chmod 600 a; ln -f a link").ok();
        if size == "17M" {
            wait_for_hash(&laptop, &format!("jobs/{backed_up}/inputs"));
        }
        laptop.sh("tar --atime-preserve -cf backup.tar b; chmod u+r b; touch b").ok();
        desk.open_gate(&blocker);
        assert_eq!(laptop.json(["wait", &edited])["error"]["code"], "input", "{size}");
        assert_eq!(laptop.json(["wait", &backed_up])["stdout"], "one\n", "{size}");
    }
}

/// Waits until the one large input in the manifest in `folder` of the home has been hashed.
fn wait_for_hash(node: &Node, folder: &str) {
    let baseline = node.path(node.home().join(folder).join("manifest.baseline"));
    eventually("the input is hashed", || baseline.metadata().is_ok_and(|it| it.len() > 0));
}

#[test]
fn an_item_that_changes_before_its_turn_does_not_answer_for_the_earlier_contents() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.write("first", "wait\n");
    laptop.write("second", "one\n");
    let script = format!("if grep -q wait {{}}; then {GATE}; fi; cat {{}}");
    let options = "batch -d --key only-once --concurrency 1 --each first second";
    let batch = laptop.run(sh(options, &script)).ok().text();
    let item = |position: usize| laptop.json(["job", &batch])["items"][position].take();
    let first = eventually_some("the first item has a job", || {
        item(0)["execution_id"].as_str().map(String::from)
    });
    laptop.write("second", "two\n");
    laptop.open_gate(&first);
    laptop.run(["wait", &batch]).exits(1);
    assert_eq!(item(1)["error"]["code"], "input");

    laptop.run(["retry", &batch]).ok();
    assert_eq!(item(1)["rows"], json!(["two"]));
}

#[test]
fn a_retry_with_changed_files_does_not_answer_for_the_earlier_contents() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    // The file that changes belongs to one item, or is shared by both.
    for (key, changing, runs) in [("one-item", "second", 1), ("all-items", "shared", 2)] {
        for name in ["first", "second", "shared"] {
            laptop.write(name, "old\n");
        }
        let options = format!("batch --key {key} -f shared --each first second");
        let call = || laptop.run(sh(&options, "cat {} shared; grep -q new {} shared"));
        assert_eq!(call().exits(1).text(), "old\nold\nold\nold");
        let batch = laptop.json(["job", "last"])["batch_id"].as_str().unwrap().to_owned();

        // With the same files a retry keeps the key.
        laptop.run(["retry", &batch]).exits(1);
        call().exits(1);
        assert_eq!(laptop.json(["job", "last"])["batch_id"], *batch);

        laptop.write(changing, "new\n");
        laptop.run(["retry", &batch]).prints("new");
        laptop.write(changing, "old\n");
        let before = desk.attempts_taken();
        for _ in 0..2 {
            assert_eq!(call().exits(1).text(), "old\nold\nold\nold", "{key}");
            assert_eq!(desk.attempts_taken(), before + runs, "{key}");
        }
    }
}
