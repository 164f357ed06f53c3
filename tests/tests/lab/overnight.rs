//! `--via`: work that goes on while the computer that started it is off.

use std::fs;
use std::io::Write;

use pitchin_tests::images::{TestImage, noise};
use pitchin_tests::lab::{GATE, Lab, Node, Running, eventually, eventually_some, marker};
use pitchin_tests::stand_ins::import;
use rustix::process::Signal;
use serde_json::{Value, json};

const SAFE: &str = "safe to close";

/// `pitchin COMMAND_AND_OPTIONS -- sh -c SCRIPT`.
fn sh<'a>(command_and_options: &'a str, script: &'a str) -> Vec<&'a str> {
    command_and_options.split(' ').chain(["--", "sh", "-c", script]).collect()
}

/// Each file under `folder`, as `PATH=CONTENT`.
fn tree(node: &Node, folder: &str) -> String {
    let list =
        "find . -type f | LC_ALL=C sort | while read -r f; do echo \"${f#./}=$(cat \"$f\")\"; done";
    node.sh(&format!("cd {folder} && {list}")).text().replace('\n', " ")
}

/// The inputs and results that `holder` has of hand-overs.
fn held_files(holder: &Node) -> String {
    holder.sh("find $PITCHIN_HOME/held -type f ! -name 'record.json*'").text()
}

/// Lets past their gates the jobs that wait at one on `workers`, and says how many did.
fn open_gates(workers: &[&Node]) -> usize {
    let folders = workers.iter().flat_map(|it| fs::read_dir(it.path(it.home().join("work"))));
    let works = folders.flatten().flatten().map(|attempt| attempt.path().join("work"));
    // A rename, so that a job whose folder is being erased is not counted a second time.
    works.filter(|work| fs::rename(work.join("at-gate"), work.join("go")).is_ok()).count()
}

/// The newest line of `jobs`.
fn newest(node: &Node) -> Value {
    eventually_some("a job is listed", || node.json(["jobs"])["jobs"].get(0).cloned())
}

#[test]
fn an_ffmpeg_batch_finishes_on_two_others_after_the_laptop_is_killed_and_comes_home() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    desk.wait_to_see(&nas);
    nas.wait_to_see(&desk);
    // It has the most cores, and must get none of the work.
    laptop.set("capacity.cpus", "8");
    let clip = |n| format!("-frames:v {n} -c:v mjpeg clips/{n}.mov");
    let clips = (1..=5).map(clip).collect::<Vec<_>>().join(" ");
    laptop.sh(&format!("mkdir clips && ffmpeg -v error -f lavfi -i testsrc=s=32x32 {clips}")).ok();

    let script = format!("{GATE}; ffmpeg -nostdin -v error -i {{}} out/{{stem}}.webm");
    let each = "--each clips/1.mov clips/2.mov clips/3.mov clips/4.mov clips/5.mov";
    let command = laptop.spawn(sh(&format!("batch --via desk --out webm {each}"), &script));
    command.wait_for(SAFE);
    laptop.kill();
    drop(command);
    laptop.sh("rm -r clips").ok();

    let listed = newest(&nas);
    assert_eq!(
        (&listed["via"]["holder"], &listed["via"]["origin"]),
        (&json!("desk"), &json!("laptop"))
    );
    let id = listed["job_id"].as_str().unwrap();
    eventually("both have a part", || desk.attempts_taken() > 0 && nas.attempts_taken() > 0);
    let mut opened = 0;
    eventually("every clip has started", || {
        opened += open_gates(&[&desk, &nas]);
        opened == 5
    });
    let ended = nas.run(["wait", &id[..6], "--json"]).ok().json();
    assert_eq!(
        (&ended["totals"]["succeeded"], &ended["via"]["state"]),
        (&json!(5), &json!("uncollected"))
    );
    assert_eq!(ended["results_page"], Value::Null);
    nas.run(["rm", id]).exits(125).says("wait on desk for laptop");
    assert!(!laptop.path("webm").exists() && held_files(&desk).contains("5.webm"));

    // No command asks for them.
    laptop.start();
    eventually("the holder has deleted its copies", || held_files(&desk).is_empty());
    assert_eq!(laptop.sh("ls -A webm | xargs").text(), "1.webm 2.webm 3.webm 4.webm 5.webm");
    let inputs: String = (1..=5).map(|n| format!(" -i webm/{n}.webm")).collect();
    let maps: String = (0..5).map(|n| format!(" -map {n}")).collect();
    let frames = format!(
        "ffmpeg -v error {inputs} {maps} -f framecrc - | grep -o '^[0-9]' | sort | uniq -c | xargs"
    );
    assert_eq!(laptop.sh(&frames).ok().text(), "1 0 2 1 3 2 4 3 5 4");
    assert_eq!([&laptop, &desk, &nas].map(Node::attempts_taken).iter().sum::<usize>(), 5);
    assert_eq!(laptop.attempts_taken(), 0);

    assert_eq!(laptop.json(["wait", "last"])["status"], "succeeded");
    desk.stop();
    let known = laptop.run(["job", id, "--json"]).ok().says("desk is offline").json();
    assert_eq!(
        (&known["status"], &known["via"]["state"]),
        (&json!("succeeded"), &json!("collected"))
    );
    assert_eq!(laptop.json(["save", id, "copy"])["output_count"], 5);
}

#[test]
fn a_holder_that_is_killed_midway_loses_nothing_and_runs_nothing_twice() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    desk.set("capacity.cpus", "0").wait_to_see(&nas);
    import(&laptop, "box", &TestImage::busybox());
    laptop.write("project/word", "word");
    laptop.write("project/junk", "");

    let script = format!(
        "echo {{}}; echo began {{}} >&2; {GATE}; test ! -e junk && cat word - > out/w{{}}; echo {{}} > out/log"
    );
    laptop.write("script", &script);
    let options = "--via desk --range 1..4 --concurrency 1 -f project:. --exclude /junk -i -o r";
    let line = format!("printf +in | pitchin batch box {options} -- sh -c \"$(cat script)\"");
    let command = Running::start(laptop.command("sh").args(["-c", &line]));
    command.wait_for(SAFE);
    eventually("the first item ends", || open_gates(&[&nas]) == 1);
    eventually("its result comes while the rest run", || laptop.path("r/w1").exists());
    command.wait_for("began 2");
    eventually("so does its stdout", || command.printed().starts_with("1\n"));

    desk.kill();
    eventually("the second item ends", || open_gates(&[&nas]) == 1);
    command.wait_for("desk is out of reach");
    desk.start();
    for _ in 0..2 {
        eventually("a further item ends", || open_gates(&[&nas]) == 1);
    }
    assert_eq!(command.finish().ok().text(), "1\n2\n3\n4");
    assert_eq!(nas.attempts_taken(), 4);
    let merged = "0/log=1 1/log=2 2/log=3 3/log=4 w1=word+in w2=word+in w3=word+in w4=word+in";
    assert_eq!(tree(&laptop, "r"), merged);
    eventually("the holder has deleted its copies", || held_files(&desk).is_empty());
}

#[test]
fn a_hand_over_that_is_cut_short_resumes_and_one_that_is_repeated_runs_once() {
    const SIZE: usize = 12 << 20;
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("large", noise("large", SIZE));
    let job = sh("run -d --via desk --key overnight -f large -o r", "cp large out/; echo done");

    laptop.limit_rate("1mbit");
    let command = laptop.spawn(sh("run --via desk -f large", "true"));
    eventually("it is being sent", || held_files(&desk).contains("large"));
    assert_eq!(laptop.json(["jobs"])["jobs"][0]["via"]["state"], "sending");
    command.signal(Signal::INT);
    command.finish().exits(130).says("cancelled before desk had it");
    assert_eq!(desk.sh("ls $PITCHIN_HOME/held").text(), "");

    let command = laptop.spawn(&job);
    eventually("it is being sent", || held_files(&desk).contains("large"));
    let sending = laptop.json(["job", "last"]);
    assert_eq!(
        (&sending["status"], &sending["via"]["state"]),
        (&json!("queued"), &json!("sending"))
    );
    let id = sending["job_id"].as_str().unwrap();
    laptop.sh(&format!("cp -a $PITCHIN_HOME/handed/{id} as-it-was")).ok();
    laptop.kill();
    assert!(!command.finish().exits(125).says("do not repeat it").stderr.contains(SAFE));

    // As if three quarters had arrived by then.
    let part = desk.path(desk.home().join(format!("held/{id}/inputs/00000000/large")));
    let mut part = fs::File::options().write(true).open(part).unwrap();
    part.write_all(&noise("large", SIZE)[..SIZE / 4 * 3]).unwrap();
    let before = laptop.bytes_sent();
    laptop.unlimit_rate();
    laptop.start();
    assert_eq!(laptop.run(&job).ok().says(SAFE).text(), id);
    assert_eq!(laptop.json(["wait", id])["stdout"], "done\n");
    laptop.sh("cmp large r/large").ok();
    assert!(laptop.bytes_sent() - before < SIZE as u64 * 3 / 4);

    // As if the holder's word that it had started had never come.
    laptop.stop();
    laptop.sh(&format!("cp -a as-it-was/. $PITCHIN_HOME/handed/{id}")).ok();
    assert_eq!(laptop.start().json(["wait", id])["status"], "succeeded");
    assert_eq!(desk.attempts_taken(), 1);
    laptop.run(sh("run --via desk --key overnight", "true")).exits(125).says("a different one");
}

#[test]
fn any_own_computer_cancels_and_retries_and_results_replace_nothing() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    nas.set("capacity.cpus", "0").wait_to_see(&desk);
    let secret = marker();
    laptop.write("word", &secret);

    let script = format!("echo begun; {GATE}; cp word out/");
    let first = laptop.submit(sh("--via desk -f word", &script));
    desk.wait_at_gate(&first);
    eventually("its log is read", || nas.run(["logs", &first]).ok().text() == "begun");
    assert_eq!(nas.json(["cancel", &first])["status"], "cancelled");
    let second = nas.run(["retry", "-d", &first]).ok().text();
    desk.open_gate(&second);
    let word = format!("pitchin-out/{second}/word");
    eventually("the retry's result comes", || laptop.path(&word).exists());
    assert_eq!(laptop.read(&word), secret);
    assert_eq!(
        laptop.json(["wait", &second])["ran_on"],
        json!({"name": "desk", "relation": "own"})
    );
    desk.assert_nothing_remains(&secret);
    nas.run(["retry", &first]).exits(125).says("no longer has the inputs");

    let own = desk.json(["run", "--", "echo", "private"]);
    nas.run(["logs", own["job_id"].as_str().unwrap()]).exits(125).says("there is no job");

    laptop.write("r/2/n", "mine");
    let script = "echo {} > out/n; test {} != 3 || ! mkdir /seen/once";
    let batch = sh("batch --via desk --range 1..3 -o r/{} --cache seen:/seen", script);
    laptop.run(batch).exits(1).says("item 1 failed: n already exists").says("item 2 (3) failed");
    let record = laptop.json(["job", "last"]);
    let (id, clashed) = (record["batch_id"].as_str().unwrap(), &record["items"][1]);
    assert_eq!(
        (&clashed["state"], &clashed["error"]["code"]),
        (&json!("failed"), &json!("output"))
    );
    let aside = clashed["execution_id"].as_str().unwrap();
    assert_eq!(tree(&laptop, "r"), format!("1/n=1 2/{aside}/n=2 2/n=mine 3/failed/2/n=3"));
    assert_eq!(laptop.json(["retry", id, "--overwrite"])["totals"]["succeeded"], 3);
    assert_eq!(tree(&laptop, "r"), format!("1/n=1 2/{aside}/n=2 2/n=2 3/n=3"));
    laptop.run(["rm", id]).ok();
    nas.run(["job", id]).exits(125).says("there is no job");

    let clash = sh("run --via desk -f word -o r/1", "echo new > out/n");
    laptop.run(clash).exits(125).says("already exists");
    assert_eq!(laptop.read("r/1/n"), "1\n");
    assert!(held_files(&desk).ends_with("/word"), "its input stays for a retry");
    laptop.run(["rm", "last"]).ok();
    assert_eq!(held_files(&desk), "");

    // The holder has no such task, and needs none.
    let task = "via = 'desk'\ncommand = 'cat head {text} > out/{text.stem}'\n\
                [files]\nhead = 'head'\n[inputs.text]\ntype = 'file'\n";
    laptop.write(laptop.home().join("tasks/join.toml"), task);
    laptop.write(laptop.home().join("tasks/head"), "<");
    laptop.sh("printf 1 > a.txt; printf 2 > b.txt").ok();
    laptop.run("batch --task join --each a.txt b.txt -o joined".split(' ')).ok().says(SAFE);
    assert_eq!(tree(&laptop, "joined"), "a=<1 b=<2");
}

#[test]
fn a_failed_jobs_outputs_outlast_its_retry_and_its_standard_input_goes_with_its_files() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let secret = marker();
    laptop.write("typed", &secret);
    laptop.write("scans/page", "1");
    let script = format!("{GATE}; wc -c > out/n; ! mkdir /seen/once");
    let options = "-d -i --via desk --keep -f scans --cache seen:/seen -o r";
    let first =
        laptop.sh(&format!("pitchin run {options} -- sh -c '{script}' < typed")).ok().text();
    laptop.stop();
    desk.open_gate(&first);
    desk.run(["wait", &first]).exits(1);
    let second = desk.run(["retry", "-d", "--overwrite", &first]).ok().text();
    desk.wait_at_gate(&second);
    desk.run(["rm", &first]).exits(125).says("wait on desk for laptop");
    desk.open_gate(&second);

    laptop.start().run(["wait", &second]).ok();
    assert_eq!(laptop.read("r/n").trim(), secret.len().to_string());
    desk.assert_nothing_remains(&secret);
    desk.run(["cache", "rm", "scans"]).ok();
}

#[test]
fn what_cannot_be_handed_over_or_collected_says_why() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    laptop.set("capacity.cpus", "0").start().pair(desk.start());
    desk.mount_disk(desk.home().join("held"), "400m");
    let refused = |options: &str| laptop.run(sh(&format!("run {options}"), "true"));
    refused("--via attic").exits(125).says("no computer is called \"attic\" in your keyring");
    refused("--via laptop").exits(2).says("laptop is this computer");
    refused("--via desk --cpus 999").exits(125).says("no computer can run this job");
    laptop.sh("truncate -s 1G vast").ok();
    refused("--via desk -f vast").exits(125).says("desk did not take it: not enough disk space");
    assert_eq!(desk.sh("ls $PITCHIN_HOME/held").text(), "");

    let long = laptop.run(sh("batch -d --range 1..100 --concurrency 1", GATE)).ok();
    let long = long.says("needs this computer awake").says("--via desk").text();
    laptop.run(["cancel", &long]).ok();

    laptop.mount_disk("small", "1m");
    let command =
        laptop.spawn(sh("run --via desk -o small/r", "head -c 2000000 /dev/zero > out/n"));
    command.wait_for("The results wait on desk");
    assert_eq!(laptop.json(["job", "last"])["status"], "collecting");
    assert_eq!(laptop.json(["save", "last", "roomy"])["output_bytes"], 2_000_000);
    command.finish().ok();

    let late = laptop.submit(sh("--via desk -o late", &format!("{GATE}; echo > out/n")));
    laptop.stop();
    desk.open_gate(&late);
    desk.run(["wait", &late]).ok();
    desk.stop();
    // Two weeks of waiting, as the holder counts them.
    let record = format!("$PITCHIN_HOME/held/{late}/record.json");
    desk.sh(&format!(r#"sed -i 's/"idle":{{"secs":[0-9]*/"idle":{{"secs":1209600/' {record}"#))
        .ok();
    refused("--via desk").exits(125).says("desk is offline");
    desk.start();
    eventually("the result has expired", || held_files(&desk).is_empty());
    laptop.run(["wait", &late]).exits(125).says("waited on desk for 14 days");
}
