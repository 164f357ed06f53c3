//! Work of every kind that a release left unfinished carries on after the upgrade.

use std::fs;
use std::path::Path;

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::story::FOLDER;
use super::{recorded, releases, set_clock_after, to_record, unix_time};

const KEYED_BATCH: &str = "batch --key a-batch-key --range 1..2 -- echo {}";
const CACHED: &str = "run --deterministic -f poem -o cached -- sh -c 'wc -l poem | tee out/n'";

/// A laptop that submits, a desk that works, and a server that holds what is handed over.
struct Computers([Node; 3]);

impl Computers {
    fn new() -> Self {
        let lab = Lab::new();
        Self(["laptop", "desk", "nas"].map(|name| Self::node(&lab, name)))
    }

    fn node(lab: &Lab, name: &str) -> Node {
        let node = lab.node(name);
        node.env("PITCHIN_HOME", format!("{FOLDER}/home"));
        node.sh(&format!("mkdir -p {FOLDER}/work")).ok();
        node
    }

    #[track_caller]
    fn ask(&self, words: &str) -> Value {
        self.0[0].sh(&format!("cd {FOLDER}/work && pitchin --json {words}")).ok().json()
    }
}

#[test]
fn unfinished_work_of_every_release_carries_on() {
    if let Some(archive) = to_record("unfinished.tar.zst") {
        record(&archive);
    }
    recorded("unfinished.tar.zst").iter().for_each(|archive| carry_on(archive));
}

fn record(archive: &Path) {
    let computers = Computers::new();
    let [laptop, desk, nas] = &computers.0;
    for (node, cpus) in computers.0.iter().zip(["0", "1", "0"]) {
        node.set("capacity.cpus", cpus).set("sandbox.vm", "off").start();
    }
    laptop.pair(desk);
    laptop.pair(nas);
    nas.wait_to_see(desk);
    laptop.write(format!("{FOLDER}/work/poem"), "Many hands make light work.\n");

    computers.ask("run --keep -f poem --cache app:build -- cp poem build");
    computers.ask(CACHED);
    let keyed = computers.ask(KEYED_BATCH)["items"].take();
    let upload = json!({ "name": "note", "text": "remember" });
    let file = Assistant::on(laptop).call("files_upload", upload)["file_id"].take();

    // This job has the only core, so the rest wait behind it.
    let script = format!("{GATE}; echo finished | tee out/word");
    let finished = computers.ask(&format!("run -d -o waited -- sh -c '{script}'"))["job_id"].take();
    let work = desk.wait_at_gate(finished.as_str().unwrap());
    let batch = "batch -d --range 1..3 -f poem -o items -- sh -c 'cp poem out/{}'";
    let batch = computers.ask(batch)["batch_id"].take();
    let handed = "run -d --via nas -f poem -o handed -- sh -c 'wc -w poem > out/n'";
    let handed = computers.ask(handed)["job_id"].take();
    nas.stop();
    laptop.stop();
    desk.open_gate(finished.as_str().unwrap());
    eventually("the result is on disk", || work.with_file_name("result").exists());
    desk.stop();

    let mut all = tar::Builder::new(Vec::new());
    for node in &computers.0 {
        // Only this format keeps the exact modification times by which inputs are checked.
        let left_out = "--exclude 'node.*' --exclude '*.lock'";
        node.sh(&format!("tar -C {FOLDER} --format posix {left_out} -cf own.tar .")).ok();
        all.append_path_with_name(node.path("own.tar"), format!("{}.tar", node.name())).unwrap();
    }
    let all = all.into_inner().unwrap();
    assert!(!String::from_utf8_lossy(&all).contains("pitchin-lab"), "a home names this machine");
    fs::write(archive, zstd::encode_all(&all[..], 19).unwrap()).unwrap();
    let notes = json!({
        "unix_time": unix_time(),
        "keyed_execution": keyed[0]["execution_id"],
        "file": file,
        "finished": finished,
        "batch": batch,
        "handed": handed,
    });
    fs::write(archive.with_file_name("unfinished.json"), format!("{notes:#}\n")).unwrap();
}

fn notes_on(archive: &Path) -> Value {
    fs::read_to_string(archive.with_file_name("unfinished.json")).unwrap().parse().unwrap()
}

fn unpack(archive: &Path, node: &Node) {
    node.write("all.tar", zstd::decode_all(fs::File::open(archive).unwrap()).unwrap());
    node.sh(&format!("tar -xOf all.tar {}.tar | tar -C {FOLDER} -x", node.name())).ok();
}

fn carry_on(archive: &Path) {
    let notes = notes_on(archive);
    let computers = Computers::new();
    let [laptop, desk, _] = &computers.0;
    for node in &computers.0 {
        unpack(archive, node);
        set_clock_after(node, &notes["unix_time"]);
        kill_during_migration(node);
        node.start();
    }
    let wait = |what: &str| computers.ask(&format!("wait {}", notes[what].as_str().unwrap()));
    let saved = |path: &str| laptop.read(format!("{FOLDER}/work/{path}"));

    let finished = wait("finished");
    assert!(finished["stdout"] == "finished\n" && finished["attempts"] == 1, "{finished:#}");
    assert_eq!(saved("waited/word"), "finished\n");
    assert_eq!(wait("batch")["totals"]["succeeded"], 3);
    assert_eq!(saved("items/3"), saved("poem"));
    assert_eq!(wait("handed")["via"]["state"], "collected");
    assert_eq!(saved("handed/n"), "5 poem\n");

    assert_eq!(computers.ask(KEYED_BATCH)["items"][0]["execution_id"], notes["keyed_execution"]);
    // It is not known which programs gave the cached result, so the job runs again.
    assert_eq!(computers.ask(&CACHED.replace("-o cached", "-o again"))["cached"], false);
    assert_eq!(saved("again/n"), "1 poem\n");
    let kept = desk.json(["cache", "ls"])["caches"].take();
    let kinds: Vec<_> = kept.as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert!(kinds.contains(&&json!("input")) && kinds.contains(&&json!("cache")), "{kept:#}");
    assert_eq!(computers.ask("run --cache app:build -- cat build/poem")["stdout"], saved("poem"));
    let read = Assistant::on(laptop).call("files_read", json!({ "file_id": notes["file"] }));
    assert_eq!(read["text"], "remember");
    computers.0.iter().for_each(|node| assert_eq!(node.json(["status"])["problems"], json!([])));
}

#[test]
fn work_that_the_first_release_queued_leaves_only_if_it_has_no_secret() {
    let (lab, archive) = (Lab::new(), releases().join("0.1.0/unfinished.tar.zst"));
    let notes = notes_on(&archive);
    let [laptop, nas] = ["laptop", "nas"].map(|name| Computers::node(&lab, name));
    let bob = lab.node("bob");
    for node in [&laptop, &nas, &bob] {
        set_clock_after(node, &notes["unix_time"]);
    }
    unpack(&archive, &laptop);
    unpack(&archive, &nas);
    // The held job's manifest has a copy of its input, and this text is just as long.
    let edit = "s/Many hands make light work./API_KEY=hunter2hunter2hunte/";
    nas.sh(&format!("sed -i '{edit}' {FOLDER}/home/jobs/*/inputs/manifest")).ok();

    nas.start();
    laptop.start().run(["community", "create", "makers"]).ok();
    // The desk never returns with this job's result, so it would go to Bob too, after a while.
    let cancel = laptop.spawn(["cancel", notes["finished"].as_str().unwrap()]);
    bob.start().run(["join", &laptop.invite(["--line", "600"])]).ok();
    cancel.finish().ok();
    nas.wait_for_lender(bob.lend());
    let batch = laptop.json(["wait", notes["batch"].as_str().unwrap()]);
    assert_eq!(batch["totals"]["succeeded"], 3);
    let held = nas.json(["job", notes["handed"].as_str().unwrap()]);
    assert!(held["waiting"].to_string().contains("credentials file poem"), "{held:#}");
    assert_eq!(bob.attempts_taken(), 3);
}

/// Kills the node as soon as it has begun to upgrade its home, or has started with no need to.
fn kill_during_migration(node: &Node) {
    let starting = node.spawn(["up", "--foreground"]);
    let has_begun =
        || ["migration", "node.sock"].iter().any(|it| node.path(node.home().join(it)).exists());
    eventually("the node has begun", has_begun);
    starting.signal(Signal::KILL);
    starting.finish();
    eventually("it is gone", || node.processes().is_empty());
}
