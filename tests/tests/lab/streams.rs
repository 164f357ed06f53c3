//! A job's output on its way to a pipe, and the signals that reach `run` meanwhile.

use std::process::Stdio;

use pitchin_tests::lab::{Lab, Node, eventually};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

fn desk() -> Node {
    let desk = Lab::new().node("desk");
    desk.start();
    desk
}

#[test]
fn a_pipe_gets_the_exact_bytes_and_json_stays_valid() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    laptop.set("capacity.cpus", "0").pair(&desk);
    let mut noise = vec![0; 3 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    laptop.write("noise", &noise);
    laptop.sh("set -o pipefail; pitchin run -i -- tee /dev/stderr <noise 2>err | cmp - noise").ok();
    laptop.sh("cmp err noise && pitchin logs last 2>err | cmp - noise && cmp err noise").ok();
    assert_eq!(laptop.json(["job", "last"])["truncated"], true);
    assert!(laptop.json(["logs", "last"])["stdout"] == *String::from_utf8_lossy(&noise));

    let halves = r"printf '\303'; sleep 0.3; printf '\251'";
    assert_eq!(laptop.json(["run", "--", "sh", "-c", halves])["stdout"], "é");
    assert_eq!(laptop.json(["logs", "last"])["stdout"], "é");
}

#[test]
fn escapes_in_a_command_or_a_name_are_shown_as_text() {
    let desk = desk();
    let evil = "\u{1b}]0;owned\u{7}\u{202e}";
    let script = format!("mkfifo 'out/{evil}'; exec '{evil}' 2>&-");
    let ran = [
        desk.run(["run", "--", evil]),
        desk.run(["job", "last"]),
        desk.run(["run", "--", "sh", "-c", &script]),
        desk.run(["job", "last"]),
        desk.run(["jobs"]),
        desk.run(["job", evil]),
        desk.run(["run", "--on", evil, "--", "true"]),
        desk.run(["config", "set", "name", evil]),
        desk.run([evil]),
    ];
    for shown in ran.map(|ran| ran.text() + &ran.stderr) {
        assert!(!shown.is_empty() && !shown.contains(['\u{1b}', '\u{7}', '\u{202e}']), "{shown:?}");
    }
}

#[test]
fn a_closed_pipe_cancels_the_job_that_run_started_and_no_other() {
    let desk = desk();
    let ran = desk.sh("pitchin run -- yes | head -1; exit ${PIPESTATUS[0]}").exits(141);
    assert_eq!([ran.text(), ran.stderr], ["y", ""]);
    assert_eq!(desk.json(["job", "last"])["status"], "cancelled");

    let job = desk.submit(["--", "sh", "-c", "seq 300000; exec sleep 1000"]);
    let ran = desk.sh("set -o pipefail; pitchin logs -f last | head -1").ok();
    assert_eq!([ran.text(), ran.stderr], ["1", ""]);
    desk.sh("pitchin logs -f last >/dev/full").exits(125).says("No space left").says(&job);
    assert_eq!(desk.json(["job", &job])["status"], "running");
}

#[test]
fn a_flood_that_nobody_reads_costs_no_memory_and_stops_no_command() {
    const MOST: u64 = 50 << 20;
    let desk = desk();
    let flood = "yes | head -c 400000000; echo flooded >&2; exec sleep 1000";
    let mut run = desk.pitchin(["run", "--", "sh", "-c", flood]);
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // This bounds the peak of what it allocates. `VmHWM` would also count the mapped pages of a
    // debug binary, which vary with the page cache and can alone exceed the bound.
    let limit = Rlimit { current: Some(MOST), maximum: Some(MOST) };
    prlimit(Some(Pid::from_child(&run)), Resource::Data, limit).unwrap();
    eventually("the flood has passed", || {
        assert_eq!(run.try_wait().unwrap(), None, "`run` ended, perhaps at its memory limit");
        desk.json(["job", "last"])["stderr"].as_str().is_some_and(|text| text.contains("flooded"))
    });
    assert_eq!(desk.json(["status"])["active_jobs"], 1);
    assert!(desk.peak_memory() < 150 << 20, "{} bytes", desk.peak_memory());
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
    let held = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    assert!(held.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < MOST >> 10, "{held}");

    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    eventually("Ctrl-C ends `run`", || run.try_wait().unwrap().is_some());
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(desk.wait_until("last", "cancelled")["dropped_bytes"], 0);
    assert_eq!(desk.sh("pitchin logs last | wc -c").text(), "400000000");
}

#[test]
fn ctrl_c_cancels_and_keeps_what_was_made() {
    let desk = desk();
    let script = "echo half >out/result; echo started; exec sleep 1000";
    let run = desk.spawn(["run", "-o", "kept", "--", "sh", "-c", script]);
    run.wait_for("started");
    run.signal(Signal::INT);
    run.finish().exits(130).says("cancelled");
    assert_eq!(desk.read("kept/result"), "half\n");
}

#[test]
fn a_second_ctrl_c_leaves_even_if_the_node_is_silent() {
    let desk = desk();
    let mut run = desk.pitchin(["run", "--", "sleep", "1000"]).spawn().unwrap();
    eventually("the job runs", || desk.json(["job", "last"])["status"] == "running");
    desk.freeze();
    // Two signals that are sent together may arrive as one.
    eventually("`run` leaves", || {
        kill_process(Pid::from_child(&run), Signal::INT).unwrap();
        run.try_wait().unwrap().is_some()
    });
    assert_eq!(run.wait().unwrap().code(), Some(130));
}

#[test]
fn no_other_signal_and_no_mere_watcher_cancels() {
    let desk = desk();
    let script = "echo started; exec sleep 1000";
    let start = ["run", "--cpus", "0.1", "--", "sh", "-c", script];
    let cases: [(&[&str], _); 3] =
        [(&start, Signal::HUP), (&start, Signal::TERM), (&["logs", "-f", "last"], Signal::INT)];
    for (words, signal) in cases {
        let command = desk.spawn(words);
        command.wait_for("started");
        command.signal(signal);
        command.finish().exits(-signal.as_raw());
    }
    assert_eq!(desk.json(["jobs", "--status", "running"])["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn when_the_node_dies_run_says_how_to_pick_the_job_up() {
    let desk = desk();
    let run = desk.spawn(["run", "--", "sh", "-c", "echo started; exec sleep 1000"]);
    run.wait_for("started");
    let job = desk.json(["job", "last"])["job_id"].as_str().unwrap().to_owned();
    desk.kill();
    run.finish().exits(125).says(&format!("`pitchin logs -f {job}`"));
    desk.spawn(["logs", "-f", &job]).wait_for("started");
}
