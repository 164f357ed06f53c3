//! Standard output is data: it arrives whole and from one attempt, or the command fails.

use std::io::Read;
use std::process::Stdio;
use std::sync::mpsc;
use std::{fs, thread};

use pitchin_tests::images::noise;
use pitchin_tests::lab::{GATE, Lab, Node, PATIENCE, eventually, eventually_some};
use pitchin_tests::stand_ins::{MIRROR, serve};

const MIB: usize = 1 << 20;

/// `pitchin COMMAND_AND_OPTIONS -- sh -c SCRIPT`.
fn sh<'a>(command_and_options: &'a str, script: &'a str) -> Vec<&'a str> {
    command_and_options.split(' ').chain(["--", "sh", "-c", script]).collect()
}

/// A script whose first line differs on each attempt, and whose second repeats the first.
fn varying() -> String {
    format!("id=$(cat /proc/sys/kernel/random/uuid); echo \"first $id\"; {GATE}; echo \"last $id\"")
}

#[track_caller]
fn assert_one_attempt(text: &str) {
    let id = text.strip_prefix("first ").and_then(|rest| rest.lines().next()).unwrap_or_default();
    assert_eq!(text, format!("first {id}\nlast {id}"));
}

/// The id of the newest job, once there is one.
fn last_job(node: &Node) -> String {
    eventually_some("there is a job", || {
        Some(node.json(["job", "last"])["job_id"].as_str()?.into())
    })
}

/// The job of the item at `position`, once it has one.
fn item_job(node: &Node, batch: &str, position: usize) -> String {
    eventually_some("the item has a job", || {
        Some(node.json(["job", batch])["items"][position]["execution_id"].as_str()?.into())
    })
}

/// Kills `worker` while `job` waits at its gate there, and lets the next attempt finish.
fn restart_midway(worker: &Node, job: &str) {
    worker.wait_at_gate(job);
    worker.kill();
    worker.start().open_gate(job);
}

/// A node whose home is on a disk of `size`, which is mounted at `disk`.
fn on_small_disk(lab: &Lab, name: &str, size: &str) -> Node {
    let node = lab.node(name);
    node.mount_disk("disk", size);
    node.env("PITCHIN_HOME", node.dir().join("disk/home"));
    node
}

#[test]
fn five_gibibytes_pass_through_a_slow_reader_with_flat_memory() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    const BLOCKS: usize = 320;
    let block = noise("block", 16 * MIB);
    laptop.write("block", &block);
    let script = format!("for n in $(seq {BLOCKS}); do printf %04d $n; cat block; done");
    let mut run =
        laptop.pitchin(sh("run -f block", &script)).stdout(Stdio::piped()).spawn().unwrap();

    // The reader takes a block only when it is asked for one.
    let (mut pipe, (sender, blocks)) = (run.stdout.take().unwrap(), mpsc::sync_channel(0));
    let length = block.len() + 4;
    thread::spawn(move || {
        loop {
            let mut bytes = Vec::with_capacity(length);
            pipe.by_ref().take(length as u64).read_to_end(&mut bytes).unwrap();
            if bytes.is_empty() || sender.send(bytes).is_err() {
                break;
            }
        }
    });
    let stored = laptop.home().join(format!("jobs/{}/attempt-1/stdout", last_job(&laptop)));
    let stored = || fs::metadata(laptop.path(&stored)).map_or(0, |file| file.len() as usize);
    for number in 1..=BLOCKS {
        // It reads at a quarter of the job's pace, and so falls almost 4 GiB behind.
        eventually("the job is far ahead", || stored() >= (number * 4).min(BLOCKS) * length);
        let bytes = blocks.recv_timeout(PATIENCE).expect("a further block");
        let (label, rest) = bytes.split_at(4);
        assert!(label == format!("{number:04}").as_bytes() && rest == block, "block {number}");
    }
    assert!(blocks.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected));
    assert!(run.wait().unwrap().success());
    for node in [&laptop, &desk] {
        assert!(node.peak_memory() < 150 << 20, "{}: {} bytes", node.name(), node.peak_memory());
    }

    // Now that it is delivered, the history lets it go, and says so.
    eventually("it is deleted", || laptop.json(["job", "last"])["stdout"] == "");
    assert_eq!(laptop.run(["logs", "last"]).exits(125).says("was deleted").text(), "");
}

#[test]
fn large_stdout_is_whole_from_run_from_logs_and_from_the_cache() {
    let desk = Lab::new().node("desk");
    let job = "--deterministic -- head -c 200000000 /dev/zero";
    let whole = "cmp - <(head -c 200000000 /dev/zero)";
    for command in [format!("run {job}"), "logs last".into(), format!("run {job}")] {
        let ran = desk.sh(&format!("set -o pipefail; pitchin {command} | {whole}"));
        assert_eq!(ran.ok().stderr, "");
    }
    let record = desk.json(["job", "last"]);
    assert!(record["cached"] == true && record["dropped_bytes"] == 0, "{}", record["notes"]);
}

#[test]
fn a_record_holds_only_the_jobs_own_lines_and_says_where_some_are_left_out() {
    let desk = Lab::new().node("desk");
    let record = desk.json(["run", "--", "seq", "100000"]);
    let gap = record["stdout_gap"].as_u64().expect("a gap") as usize;
    let (head, tail) = record["stdout"].as_str().unwrap().split_at(gap);
    let whole = String::from_utf8(desk.run(["logs", "last"]).ok().stdout).unwrap();
    assert!(head.ends_with('\n') && whole.starts_with(head), "{head}");
    assert!(whole.ends_with(&format!("\n{tail}")) && record["truncated"] == true, "{tail}");
}

#[test]
fn stdout_past_the_disk_limit_or_into_the_reserve_fails_the_job() {
    let lab = Lab::new();
    let desk = on_small_disk(&lab, "desk", "200m");
    desk.sh("pitchin run --disk 140m -- yes >/dev/null").exits(125).says("140 MiB of disk");
    desk.sh("pitchin logs last >/dev/null").exits(125).says("incomplete");
    desk.run(["rm", "last"]).ok();

    desk.sh("pitchin run -- yes >/dev/null").exits(125).says("incomplete");
    assert_eq!(desk.json(["job", "last"])["error"]["code"], "disk_limit");
    let free = desk.sh("df -m --output=avail disk | tail -1").text();
    assert!(free.trim().parse::<u64>().unwrap() >= 9, "{free} MiB are free");
}

#[test]
fn stdout_waits_for_space_on_the_submitter_and_a_cancel_ends_the_wait() {
    let lab = Lab::new();
    let (laptop, desk) = (on_small_disk(&lab, "laptop", "100m"), lab.node("desk"));
    laptop.set("capacity.cpus", "0").pair(&desk);
    laptop.sh("head -c 70m /dev/zero > disk/filler").ok();
    let run = laptop.spawn(["run", "--", "head", "-c", "40m", "/dev/zero"]);
    eventually("it waits", || {
        laptop.json(["job", "last"])["waiting"][0]["reason"] == "cannot_save"
    });
    run.wait_for("cannot write the job's logs");
    laptop.sh("rm disk/filler").ok();
    assert!(run.finish().ok().stdout == vec![0; 40 * MIB]);

    let job =
        laptop.submit(sh("-o kept", "touch out/made; head -c 80m /dev/zero; exec sleep 1000"));
    eventually("it waits", || laptop.json(["job", &job])["waiting"][0]["reason"] == "cannot_save");
    assert_eq!(laptop.json(["cancel", &job])["status"], "cancelled");
    assert_eq!(laptop.read("kept/made"), "");
    laptop.sh("pitchin logs last >/dev/null").exits(125).says("incomplete");
}

#[test]
fn stdout_that_cannot_be_written_fails_the_command() {
    let desk = Lab::new().node("desk");
    for redirection in [">/dev/full", ">&-"] {
        for command in
            ["run -- echo 42", "logs last", "--json logs last", "batch --range 1..2 -- echo {}"]
        {
            desk.sh(&format!("pitchin {command} {redirection}")).exits(125).says("cannot write");
        }
    }
}

#[test]
fn a_second_attempt_that_prints_something_else_fails_the_command() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let run = laptop.spawn(sh("run", &varying()));
    run.wait_for("first ");
    let job = last_job(&laptop);
    let follower = laptop.spawn(["logs", "-f", &job]);
    follower.wait_for("first ");
    restart_midway(&desk, &job);
    for command in [run, follower] {
        let printed = command.finish().exits(125).says(&format!("`pitchin logs {job}`")).text();
        assert_eq!(printed.lines().count(), 1, "{printed}");
    }
    assert_one_attempt(&laptop.run(["logs", &job]).ok().text());
}

#[test]
fn a_holder_that_restarts_never_splices_two_attempts() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let run = laptop.spawn(sh("run --via desk", &varying()));
    run.wait_for("first ");
    let job = last_job(&laptop);
    // The origin asks again only when the second attempt has ended.
    laptop.freeze();
    restart_midway(&desk, &job);
    desk.run(["wait", &job]).ok();
    laptop.thaw();
    let printed = run.finish().exits(125).says("a lost attempt").text();
    assert_eq!(printed.lines().count(), 1, "{printed}");
    assert_one_attempt(&laptop.run(["logs", &job]).ok().text());
    assert_eq!(desk.sh("find $PITCHIN_HOME/jobs -name undelivered").ok().text(), "");
}

#[test]
fn a_batch_prints_only_the_final_attempt_of_an_item() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let script = format!(": {{}}; {}", varying());
    let batch = laptop.spawn(sh("batch --range 1..1", &script));
    let job = item_job(&laptop, &last_job(&laptop), 0);
    eventually("the first line has arrived", || laptop.json(["job", &job])["stdout"] != "");
    restart_midway(&desk, &job);
    assert_one_attempt(&batch.finish().ok().text());
}

#[test]
fn output_stays_until_it_is_delivered_and_then_the_oldest_item_goes() {
    let desk = Lab::new().node("desk");
    desk.set("history.jobs", "100");
    let unread = desk.submit(["--", "echo", "unread"]);
    desk.run(["wait", &unread]).ok();
    desk.sh(&format!("pitchin logs {unread} >/dev/full")).exits(125);
    desk.run(["run", "--", "echo", "read"]).ok();
    let read = last_job(&desk);

    let large = desk.run(sh("batch -d --range 1..21", ": {}; head -c 100m /dev/zero")).ok().text();
    desk.run(["wait", &large]).ok();
    for range in ["1..50", "1..30"] {
        desk.run(["batch", "--range", range, "--", "true", "{}"]).ok();
    }
    let is_forgotten = |job: &str| desk.json(["job", job])["error"]["code"] == "not_found";
    eventually("the history is trimmed", || is_forgotten(&read));

    let [first, second] = [0, 1].map(|position| item_job(&desk, &large, position));
    let count = format!("set -o pipefail; pitchin logs {large} | wc -c");
    assert_eq!(desk.sh(&count).ok().text(), (2100 * MIB).to_string());
    eventually("the oldest item goes", || desk.json(["job", &first])["stdout"] == "");
    assert_ne!(desk.json(["job", &second])["stdout"], "");
    desk.run(["logs", &first]).exits(125).says("was deleted");
    let rest = desk.sh(&count).exits(125).says("missing for 1 of 21 items; item 0");
    assert_eq!(rest.text(), (2000 * MIB).to_string());

    assert_eq!(desk.run(["logs", &unread]).ok().text(), "unread");
    eventually("it is forgotten once it is read", || is_forgotten(&unread));
}

#[test]
fn rows_of_a_web_task_stay_until_they_are_read() {
    let desk = Lab::new().node("desk");
    desk.set("history.jobs", "100").set("web.enabled", "true").set("web.allow", "127.0.0.1");
    desk.write("site/index.html", "<p>An apple.</p>");
    desk.write("urls", format!("{MIRROR}/index.html\n"));
    let _site = serve(&desk, &desk.dir().join("site"));
    let [as_text, as_json] = [(); 2].map(|()| {
        let batch = desk.run(["batch", "-d", "--task", "fetch", "--lines", "urls"]).ok().text();
        desk.run(["wait", &batch]).ok();
        batch
    });
    desk.run(["run", "--", "echo", "read"]).ok();
    let read = last_job(&desk);
    for _ in 0..2 {
        desk.run(["batch", "--range", "1..50", "--", "true", "{}"]).ok();
    }
    // Asking for a batch's record as JSON would read its rows.
    let is_forgotten = |job: &str| desk.run(["job", job]).stderr.contains("there is no");
    eventually("the history is trimmed", || is_forgotten(&read));

    desk.run(["logs", &as_text]).ok().prints("index.html");
    assert!(desk.json(["job", &as_json])["items"][0]["rows"].to_string().contains("index.html"));
    eventually("both are forgotten", || is_forgotten(&as_text) && is_forgotten(&as_json));
}

#[test]
fn logs_of_a_batch_exits_as_the_batch_does() {
    let desk = Lab::new().node("desk");
    let id = desk.run(sh("batch -d --range 1..2", "echo {}; [ {} = 1 ]")).ok().text();
    assert_eq!(desk.run(["logs", "-f", &id]).exits(1).says("1 failed").text(), "1\n2");
    assert_eq!(desk.run(["logs", &id]).exits(1).text(), "1\n2");
    assert_eq!(desk.run(["--json", "logs", "-f", &id]).exits(1).json()["stdout"], "1\n2\n");

    let id = desk.run(sh("batch -d --range 1..2", "exec sleep 100{}")).ok().text();
    desk.run(["logs", &id]).ok();
    desk.run(["cancel", &id]).ok();
    desk.run(["logs", "-f", &id]).exits(130);
}

/// Has the next lender that takes `job` print `answer`, and end once `meanwhile` has returned.
fn answer_with(lenders: &mut Vec<Node>, job: &str, answer: &str, meanwhile: impl Fn()) -> Node {
    let taker = eventually_some("a further lender takes the job", || {
        lenders.iter().position(|lender| lender.attempt_folder(job).is_some())
    });
    let lender = lenders.remove(taker);
    fs::write(lender.wait_at_gate(job).join("answer"), answer).unwrap();
    meanwhile();
    lender.open_gate(job);
    lender
}

#[test]
fn a_result_that_may_be_outvoted_is_held_back() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let mut lenders = Vec::from(["bob", "carol", "dave"].map(|it| lab.member(it, &alice, "600")));
    alice.set("capacity.cpus", "0");
    lenders.iter().for_each(|lender| alice.wait_for_lender(lender.lend()));

    let script = format!("{GATE}; cat answer");
    let run = alice.spawn(sh("run --deterministic", &script));
    let job = last_job(&alice);
    let shows_nothing = || {
        assert_eq!(alice.run(["logs", &job]).ok().text(), "");
        assert_eq!(alice.json(["job", &job])["stdout"], "");
    };
    let _done = ["wrong\n", "right\n", "right\n"]
        .map(|answer| answer_with(&mut lenders, &job, answer, shows_nothing));
    assert_eq!(run.finish().ok().says("the result on").text(), "right");
}

#[test]
fn results_that_nobody_could_settle_are_never_printed() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let mut lenders = Vec::from(["bob", "carol", "dave"].map(|it| lab.member(it, &alice, "600")));
    alice.set("capacity.cpus", "0");
    lenders.iter().for_each(|lender| alice.wait_for_lender(lender.lend()));

    let script = format!("{GATE}; cat answer");
    let job = alice.submit(sh("--deterministic", &script));
    let _done = ["a", "b", "c"].map(|answer| answer_with(&mut lenders, &job, answer, || ()));
    let record = alice.wait_until(&job, "failed");
    assert!(record["error"]["code"] == "mismatch" && record["stdout"] == "", "{record:#}");
    assert_eq!(alice.run(["logs", &job]).text(), "");
}

#[test]
fn a_follower_is_told_of_no_check_that_did_not_happen() {
    let lab = Lab::new();
    let [alice, _bob] = lab.borrower_and_lender();
    let batch = alice.run(["batch", "--range", "1..4", "--", "echo", "{}"]).ok();
    let logs = alice.run(["logs", "last"]).ok();
    assert!(!logs.stderr.contains("running on"), "{logs:?}");
    for ran in [batch, logs] {
        let ran = ran.says("on bob/bob").says("member");
        assert!(ran.text() == "1\n2\n3\n4" && !ran.stderr.contains("checking"), "{ran:?}");
    }
}
