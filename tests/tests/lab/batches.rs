//! `pitchin batch`, with runs counted at the workers.

use std::collections::BTreeSet;
use std::fs;

use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

/// `pitchin batch OPTIONS -- sh -c SCRIPT`.
pub fn batch<'a>(options: &'a str, script: &'a str) -> Vec<&'a str> {
    ["batch"].into_iter().chain(options.split(' ')).chain(["--", "sh", "-c", script]).collect()
}

pub fn column(record: &Value, field: &str) -> Value {
    record["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Each file under `folder`, as `PATH=CONTENT`.
pub fn tree(node: &Node, folder: &str) -> String {
    let list =
        "find . -type f | LC_ALL=C sort | while read -r f; do echo \"${f#./}=$(cat \"$f\")\"; done";
    node.sh(&format!("cd {folder} && {list}")).ok().text().replace('\n', " ")
}

/// The job of the item at `position`, once it runs.
fn running(laptop: &Node, batch: &str, position: usize) -> String {
    let item = || laptop.json(["job", batch])["items"][position].clone();
    eventually("the item runs", || item()["state"] == "running");
    item()["execution_id"].as_str().unwrap().into()
}

#[test]
fn a_thousand_files_use_every_computer_and_a_retry_runs_only_the_failures() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk", "nas"]);
    let runs = || workers.each_ref().map(Node::attempts_taken);
    let jobs = || BTreeSet::from_iter(workers.iter().flat_map(Node::jobs_taken)).len();
    let is_bad = |n: usize| n % 250 == 7;
    let paths: Vec<_> = (0..1000).map(|n| format!("in/{n:03}.txt")).collect();
    for (n, path) in paths.iter().enumerate() {
        laptop.write(path, if is_bad(n) { "bad\n".into() } else { format!("{n}\n") });
    }
    let options = format!("--out done --each {}", paths.join(" "));
    let id = laptop.run(batch(&format!("-d {options}"), "grep -v bad {} && cp {} out/{stem}.copy"));
    let id = id.ok().text();
    for step in 1..=10 {
        eventually("a further tenth has run", || runs().iter().sum::<usize>() >= step * 100);
    }
    laptop.run(["wait", &id]).exits(1).says("996 succeeded, 4 failed");
    let good: Vec<_> = (0..1000).filter(|n| !is_bad(*n)).map(|n| n.to_string()).collect();
    assert_eq!(
        laptop.run(["logs", &id]).says("item 257 (in/257.txt) failed").text(),
        good.join("\n")
    );
    assert!(runs().iter().all(|&runs| runs > 100), "{:?}", runs());
    assert_eq!(jobs(), 1000);
    // The offers that a stalled worker leaves unanswered go to the other too: two for each stall.
    assert!(runs().iter().sum::<usize>() <= 1006, "{:?}", runs());
    assert_eq!(laptop.json(["jobs"])["jobs"].as_array().unwrap().len(), 1);

    (0..1000).filter(|n| is_bad(*n)).for_each(|n| laptop.write(&paths[n], format!("fixed {n}\n")));
    let again = laptop.run(["retry", "last"]).ok().text();
    assert_eq!(again, "fixed 7\nfixed 257\nfixed 507\nfixed 757");
    assert_eq!(jobs(), 1004);
    assert_eq!(fs::read_dir(laptop.path("done")).unwrap().count(), 1000);
    assert_eq!(laptop.read("done/999.copy"), "999\n");
    laptop.run(["retry", &id]).exits(125).says("nothing to retry");
}

#[test]
fn a_value_stays_text() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let values = ["a'; touch out/x; '", "$(id)", "\"; touch out/x; \"", "-n", "two  words *"];
    laptop.write("values", values.join("\n"));
    let script = r#"printf '%s|' {} '{}' "{}" "$V"; echo "${NONE}{print}""#;
    let expected = values.map(|value| format!("{}{{print}}", format!("{value}|").repeat(4)));
    assert_eq!(
        laptop.run(batch("--lines values -e V={} -o r", script)).ok().text(),
        expected.join("\n")
    );
    assert!(!laptop.path("r").exists());

    laptop.write("$(id) it's.txt", "one\n");
    laptop.write("-n", "two\n");
    assert_eq!(
        laptop.run(["batch", "--each", "$(id) it's.txt", "./-n", "--", "cat", "{}"]).ok().text(),
        "one\ntwo"
    );
}

#[test]
fn a_sheet_gives_the_same_batch_as_a_spreadsheet_saves_it() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let saved = "\u{feff}Spring runs;\r\n;\r\nName;Rate\r\nZoë;0,5\r\n\r\n../up;2\r\n";
    laptop.write("saved.csv", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    laptop.write("clean.csv", "name,rate\nZoë,\"0,5\"\n../up,2\n");
    for name in ["clean", "saved"] {
        let options = format!("--items {name}.csv --out {name}/{{name}}");
        let record = laptop.json(batch(&options, "echo {position} {rate} | tee out/log"));
        assert_eq!(column(&record, "state"), json!(["succeeded", "refused"]));
        assert_eq!(column(&record, "rows"), json!([["0 0,5"], []]));
        assert_eq!(tree(&laptop, name), "Zoë/log=0 0,5");
    }
    laptop.write("old.csv", b"name\nZo\xeb\n");
    laptop.run(batch("--items old.csv", "echo {name}")).exits(2).says("line 2: this is not UTF-8");
}

#[test]
fn outputs_merge_and_can_be_saved_again() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let script = "mkdir out/all; echo {} | tee out/log > out/all/{}; [ {} != 7 ]";
    laptop.run(batch("--range 5..7 --out r", script)).exits(1).says("item 2 (7) failed");
    let merged = "0/log=5 1/log=6 all/5=5 all/6=6 failed/2/all/7=7 failed/2/log=7";
    assert_eq!(tree(&laptop, "r"), merged);
    laptop.run(["job", "last"]).ok().prints("2 succeeded, 1 failed");
    laptop.run(["save", "last", "copy"]).ok().prints("6 files");
    assert_eq!(tree(&laptop, "copy"), merged);

    let job = laptop.json(["job", "last"])["items"][2]["execution_id"].as_str().unwrap().to_owned();
    laptop.run(["retry", &job]).exits(125).says("is an item of batch");
    laptop.run(["rm", "last"]).ok();
    laptop.run(["job", &job]).says("there is no job");
    assert_eq!(fs::read_dir(laptop.path(laptop.home().join("jobs"))).unwrap().count(), 0);

    laptop
        .run(batch("--range 5..5 --out r", "mkdir out/all; echo new > out/all/5"))
        .exits(1)
        .says("already exists");
    assert_eq!(laptop.read("r/all/5"), "5\n");
}

#[test]
fn a_retry_that_succeeds_clears_what_failed_but_for_what_the_person_changed() {
    let laptop = Lab::new().node("laptop");
    let script = "mkdir out/in; echo {} > out/in/{}; ln -s in out/to{}; grep -q {} good";
    laptop.write("good", "");
    laptop.run(batch("--range 5..6 -f good --out r", script)).exits(1);
    laptop.write("good", "5");
    laptop.run(["retry", "last"]).exits(1);
    assert_eq!(laptop.sh("ls r/failed | cut -c1-2").text(), "1\n1-");
    laptop.write("r/failed/1/in/6", "7\n");
    laptop.write("good", "6");
    laptop.run(["retry", "last"]).ok();
    let left = laptop.sh("cd r; find failed in | sort | xargs").text();
    assert_eq!(left, "failed failed/1 failed/1/in failed/1/in/6 in in/5 in/6");

    laptop.run(batch("--range 5..5 -f good --out s", script)).exits(1);
    laptop.write("good", "5");
    laptop.run(["retry", "last"]).ok();
    assert_eq!(laptop.sh("ls s | xargs").text(), "in to5");
}

#[test]
fn what_an_item_left_behind_is_told() {
    let laptop = Lab::new().node("laptop");
    let script = "[ {} = 5 ] || mkfifo out/pipe out/tube";
    laptop.run(batch("--range 5..6", script)).ok().says("item 1 (6): left behind ").says("1 more");
    let notes = column(&laptop.json(["job", "last"]), "notes");
    assert!(!notes[0].to_string().contains("left") && notes[1].to_string().contains("left behind"));
}

#[test]
fn a_batch_loses_no_item_with_its_worker() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("word", "item");
    let script = format!("[ {{}} != 2 ] || {{ {GATE}; }}; echo $(cat word) {{}} > out/{{}}");
    let id = laptop.run(batch("-d --range 1..3 --concurrency 1 -f word -o r", &script)).ok().text();
    let job = running(&laptop, &id, 1);
    desk.kill();
    desk.start().open_gate(&job);
    laptop.run(["wait", &id]).ok();
    assert_eq!(tree(&laptop, "r"), "1=item 1 2=item 2 3=item 3");
    assert_eq!(desk.attempts_taken(), 4);
    desk.assert_nothing_remains("item 2");
}

#[test]
fn a_batch_goes_on_after_a_crash_and_runs_nothing_twice() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("word", "item");
    let script = format!("[ {{}} != 3 ] || {{ {GATE}; }}; echo $(cat word) {{}} | tee out/same");
    let id = laptop.run(batch("-d --range 1..6 --concurrency 1 -f word -o r", &script)).ok().text();
    let job = running(&laptop, &id, 2);
    assert_eq!(desk.attempts_taken(), 3);
    laptop.kill();
    desk.open_gate(&job);
    laptop.start();
    let printed = laptop.run(["logs", "-f", &id]).ok().text();
    assert_eq!(printed, (1..=6).map(|n| format!("item {n}")).collect::<Vec<_>>().join("\n"));
    let saved: Vec<_> = (0..6).map(|n| format!("{n}/same=item {}", n + 1)).collect();
    assert_eq!((tree(&laptop, "r"), desk.attempts_taken()), (saved.join(" "), 6));
}

#[test]
fn ctrl_c_cancels_and_a_retry_runs_the_rest() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.write("pause", "600");
    let script = "echo at {} | tee /dev/stderr; [ {} != 2 ] || sleep $(cat pause)";
    let command = laptop.spawn(batch("--range 1..4 --concurrency 1 -f pause", script));
    command.wait_for("at 2");
    command.signal(Signal::INT);
    command.finish().exits(130);
    let states = json!(["succeeded", "cancelled", "not_started", "not_started"]);
    laptop.stop();
    assert_eq!(column(&laptop.json(["job", "last"]), "state"), states);
    laptop.write("pause", "0");
    assert_eq!(laptop.run(["retry", "last"]).ok().text(), "at 2\nat 3\nat 4");
}

#[test]
fn a_shared_file_goes_to_each_worker_once() {
    const SIZE: u64 = 4 << 20;
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    laptop.sh(&format!("head -c {SIZE} /dev/urandom > model")).ok();
    let before = laptop.bytes_sent();
    let printed = laptop.run(batch("--range 1..8 -f model", "wc -c < model")).ok().text();
    assert_eq!(printed, vec![SIZE.to_string(); 8].join("\n"));
    assert!((SIZE..2 * SIZE).contains(&(laptop.bytes_sent() - before)));
}

#[test]
fn repeated_items_all_run_unless_there_is_a_key_or_they_are_deterministic() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.write("items", "a\nb\na\n");
    let runs = |options: &str| {
        let before = laptop.attempts_taken();
        assert_eq!(laptop.run(batch(options, "echo {}")).ok().text(), "a\nb\na");
        laptop.attempts_taken() - before
    };
    assert_eq!([runs("--lines items"), runs("--lines items")], [3, 3]);
    assert_eq!(
        [runs("--lines items --key nightly-1"), runs("--lines items --key nightly-1")],
        [2, 0]
    );
    assert_eq!(
        [runs("--lines items --deterministic"), runs("--lines items --deterministic")],
        [2, 0]
    );

    let piped = laptop.sh("echo in | pitchin batch -i --range 1..2 -- sed s/$/{}/");
    assert_eq!(piped.ok().text(), "in1\nin2");
}

#[test]
fn what_is_too_large_or_wrong_is_refused_before_anything_runs() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.run(batch("--range 0..100000", "true")).exits(2).says("at most 100000");
    laptop.run(batch("--each *.mov", "true")).exits(125).says("a pattern must match some files");
    laptop.run(batch("--lines /dev/zero", "true")).exits(2).says("larger than 32 MiB");
    laptop.run(batch("--range 1..9 --on nobody", "true")).exits(125).says("no computer is called");
    laptop.run(batch("--range 1..9 --cpus 9999", "true")).exits(125).says("no computer can run");
    laptop.run(batch("--range 1..9 --key short", "true")).exits(2).says("8 to 200");
    laptop.run(batch("--range 1..9 --lines x", "true")).exits(2);
    assert_eq!(laptop.json(["jobs"])["jobs"], json!([]));
}

#[test]
fn the_largest_batch_starts_a_window_at_a_time() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.set("capacity.cpus", "2");
    let id = laptop.run(batch("-d --range 1..100000", "sleep 600")).ok().text();
    let totals = || laptop.json(["jobs"])["jobs"][0]["totals"].clone();
    eventually("both cores are busy", || totals()["running"] == 2);
    laptop.run(["cancel", &id]).ok();
    let totals = totals();
    assert!(totals["not_started"].as_u64() >= Some(99_996), "{totals}");
    assert_eq!(totals["items"], 100_000);
}

#[test]
fn a_csv_has_every_row_or_is_refused() {
    let desk = Lab::new().node("desk");
    let csv = |rows: &str| {
        let record = desk.json(batch("--range 1..1", &format!("seq {rows}")));
        desk.sh(&format!("curl -sS --fail-with-body {}", record["csv_url"]))
    };
    assert_eq!(csv("10000").ok().text().lines().count(), 10_001);
    csv("10001").exits(22).prints("more rows than a CSV can hold");
}
