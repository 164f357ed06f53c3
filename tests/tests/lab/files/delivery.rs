//! Results on their last step: into a folder that holds other files, or that has no room.

use pitchin_tests::lab::{GATE, eventually, eventually_some, marker};
use serde_json::json;

use super::*;

/// `pitchin COMMAND_AND_OPTIONS -- sh -c SCRIPT`.
pub fn sh<'a>(command_and_options: &'a str, script: &'a str) -> Vec<&'a str> {
    command_and_options.split(' ').chain(["--", "sh", "-c", script]).collect()
}

/// Each file under `folder`, as `PATH=CONTENT`.
pub fn tree(node: &Node, folder: &str) -> String {
    let list =
        "find . -type f | LC_ALL=C sort | while read -r f; do echo \"${f#./}=$(cat \"$f\")\"; done";
    node.sh(&format!("cd {folder} && {list}")).ok().text().replace('\n', " ")
}

/// Leaves no room on the disk that is mounted at `folder`.
pub fn fill(node: &Node, folder: &str) {
    node.sh(&format!("cat /dev/zero >> {folder}/filler")).says("No space");
}

/// Waits until a job or a batch waits for `reason`, and returns what it says about that.
#[track_caller]
pub fn waits_for(node: &Node, id: &str, reason: &str) -> String {
    eventually_some(&format!("{id} waits for {reason}"), || {
        let record = node.json(["job", id]);
        let has_ended =
            ["succeeded", "failed", "cancelled"].iter().any(|it| record["status"] == *it);
        assert!(!has_ended && record["totals"]["failed"].as_u64() <= Some(0), "{record:#}");
        let why = record["waiting"].as_array()?.iter().find(|why| why["reason"] == reason)?;
        why["message"].as_str().map(String::from)
    })
}

const NAMED_LIKE_POSITIONS: &str = "mkdir out/{}; echo a{} > out/{}/log; echo b{} > out/log";
const ALL_EIGHT: &str =
    "0/1/log=a1 0/log=b1 1/2/log=a2 1/log=b2 2/3/log=a3 2/log=b3 3/log=b4 4/log=a4";

#[test]
fn a_batch_never_replaces_its_own_results() {
    let lab = Lab::new();
    let (laptop, _desk) = lab.laptop_with(["desk"]);
    for options in ["-o new --overwrite", "-o plain", "-o far --overwrite --via desk"] {
        let command = format!("batch --range 1..4 {options}");
        laptop.run(sh(&command, NAMED_LIKE_POSITIONS)).ok();
        let folder = options.split(' ').nth(1).unwrap();
        assert_eq!(tree(&laptop, folder), ALL_EIGHT, "{options}");
        laptop.run(["save", "last", &format!("{folder}-copy")]).ok();
        assert_eq!(tree(&laptop, &format!("{folder}-copy")), ALL_EIGHT, "{options}");
        laptop.run(["save", "last", folder, "--overwrite"]).ok();
        let contents = format!("find {folder} -type f -exec cat {{}} + | sort -u | wc -l");
        assert_eq!(laptop.sh(&contents).text(), "8", "{options}");
    }
}

#[test]
fn a_retry_after_a_restart_replaces_no_other_result_and_files_make_way_for_folders() {
    let laptop = Lab::new().node("laptop");
    laptop.write("ready", "");
    let script = "case {} in 0) echo a > out/log; echo b > out/0;; 1) echo c > out/log;; \
                  2) test -s ready || exit; mkdir out/0; echo d > out/0/log;; esac";
    laptop.run(sh("batch --range 0..2 -o r -f ready", script)).exits(1);
    laptop.stop();
    laptop.write("ready", "yes");
    laptop.run(["retry", "last", "--overwrite"]).ok();
    assert_eq!(tree(&laptop, "r"), "0/0=b 0/log=a 1/log=c 2/0/log=d");
}

/// A laptop with a full disk at `small`, and its worker.
fn with_a_full_folder() -> (Node, Node) {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    laptop.mount_disk("small", "1m");
    fill(&laptop, "small");
    (laptop, desk)
}

#[test]
fn save_sends_a_batch_that_has_no_room_elsewhere_with_the_results_that_it_had_saved() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    laptop.mount_disk("small", "1m");
    let script = format!("[ {{}} != 2 ] || {{ {GATE}; }}; {NAMED_LIKE_POSITIONS}");
    let command = "batch -d --range 1..4 --concurrency 1 -o small/r";
    let batch = laptop.run(sh(command, &script)).ok().text();
    let second =
        || laptop.json(["job", &batch])["items"][1]["execution_id"].as_str().map(String::from);
    let second = eventually_some("the second item starts", second);
    desk.wait_at_gate(&second);
    fill(&laptop, "small");
    desk.open_gate(&second);

    let why = waits_for(&laptop, &batch, "cannot_save");
    assert!(why.contains(&format!("pitchin save {batch} DIR")), "{why}");
    assert_eq!(laptop.json(["save", &batch, "roomy"])["output_count"], 8);
    assert_eq!(tree(&laptop, "roomy"), ALL_EIGHT);
    let record = laptop.json(["wait", &batch]);
    assert_eq!(record["output_path"], json!(laptop.dir().join("roomy")), "{record:#}");
    assert_eq!((&record["status"], desk.attempts_taken()), (&json!("succeeded"), 4));
}

#[test]
fn cancel_keeps_a_batchs_finished_results_across_a_restart() {
    let (laptop, desk) = with_a_full_folder();
    let command = "batch -d --range 1..3 --concurrency 2 -o small/r";
    let batch = laptop.run(sh(command, "echo {} > out/{}.txt")).ok().text();
    eventually("two results wait", || {
        let items = laptop.json(["job", &batch])["items"].take();
        let waits = |job| laptop.json(["job", job])["waiting"][0]["reason"] == "cannot_save";
        (0..2).all(|item| items[item]["execution_id"].as_str().is_some_and(waits))
    });
    for _ in 0..2 {
        laptop.run(["cancel", &batch]).ok().says("results are kept");
    }
    laptop.stop();
    waits_for(laptop.start(), &batch, "cannot_save");
    laptop.run(["save", &batch, "roomy"]).ok();
    assert_eq!(tree(&laptop, "roomy"), "1.txt=1 2.txt=2");
    let totals = laptop.json(["job", &batch])["totals"].take();
    assert_eq!(json!([totals["succeeded"], totals["not_started"]]), json!([2, 1]));
    assert_eq!(desk.attempts_taken(), 2);
}

#[test]
fn cancel_keeps_a_result_that_waits_for_room_and_rm_then_discards_it() {
    let ((laptop, desk), secret) = (with_a_full_folder(), marker());
    let script = format!("echo {secret} > out/result");
    let cancelled = |command| {
        let id = laptop.run(sh(command, &script)).ok().text();
        waits_for(&laptop, &id, "cannot_save");
        laptop.run(["rm", &id]).exits(125).says("cancel");
        laptop.run(["cancel", &id]).ok().says("results are kept");
        id
    };
    for command in ["run -d -o small/dropped", "batch -d --range 1..1 -o small/dropped"] {
        laptop.run(["rm", &cancelled(command)]).ok();
    }
    let job = cancelled("run -d -o small/kept");
    laptop.sh("rm small/filler").ok();
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 1);
    assert_eq!(tree(&laptop, "small"), format!("kept/result={secret}"));
    desk.assert_nothing_remains(&secret);
}

#[test]
fn cancel_returns_and_keeps_handed_over_results_that_have_no_room() {
    let (laptop, _desk) = with_a_full_folder();
    let job = laptop.run(sh("run -d --via desk -o small/r", "echo far > out/f")).ok().text();
    laptop.spawn(["wait", &job]).wait_for("pitchin save");
    laptop.run(["cancel", &job]).ok().says("pitchin save");
    laptop.run(["save", &job, "roomy"]).ok();
    assert_eq!(tree(&laptop, "roomy"), "f=far");
}

#[test]
fn a_file_that_is_replaced_keeps_its_mode_and_its_owner() {
    let laptop = Lab::new().node("laptop");
    let prepare = "for d in run batch save; do mkdir $d; echo old | tee $d/private > $d/program; \
                   chmod 600 $d/private; chmod 755 $d/program; chown 4321:4321 $d/private; done";
    laptop.sh(prepare).ok();
    let script = "echo new | tee out/private > out/program";
    laptop.run(sh("run -o run --overwrite", script)).ok();
    laptop.run(["save", "last", "save", "--overwrite"]).ok();
    laptop.run(sh("batch --range 1..1 -o batch --overwrite", script)).ok();
    for folder in ["run", "batch", "save"] {
        assert_eq!(tree(&laptop, folder), "private=new program=new");
        let rights = laptop.sh(&format!("stat -c '%a %u:%g' {folder}/*")).text();
        assert_eq!(rights, "600 4321:4321\n755 0:0", "{folder}");
    }

    laptop.set("capacity.cpus", "1").run(["mcp", "install", "codex"]).ok();
    laptop.write("receipts.jsonl", "");
    let files = "$PITCHIN_HOME/config.toml receipts.jsonl ~/.codex/config.toml";
    laptop.sh(&format!("echo > ~/.codex/config.toml; chown :4321 {files}; chmod 640 {files}")).ok();
    laptop.set("capacity.cpus", "2").run(["mcp", "install", "codex"]).ok();
    laptop.run(["receipts", "export", "receipts.jsonl", "--overwrite"]).ok();
    assert_eq!(laptop.sh(&format!("stat -c '%a %g' {files} | uniq")).text(), "640 4321");
}
