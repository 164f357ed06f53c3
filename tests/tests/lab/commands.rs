//! The commands as a script sees them: stdout, JSON and exit codes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use pitchin_tests::lab::{Lab, Node};
use serde_json::json;

fn desk() -> Node {
    let desk = Lab::new().node("desk");
    desk.start();
    desk
}

#[test]
fn the_first_command_needs_no_set_up() {
    let laptop = Lab::new().user_node("laptop");
    laptop.write("notes.txt", "one two three\n");
    let ran = laptop.run(["run", "--file", "notes.txt", "--", "wc", "-w", "notes.txt"]).ok();
    assert_eq!((ran.stdout.as_slice(), ran.stderr.as_str()), (&b"3 notes.txt\n"[..], ""));
    assert!(!laptop.path("pitchin-out").exists());
    // However brief the job was.
    laptop.run(["jobs"]).ok().prints("  RAN  ");
}

#[test]
fn each_ending_has_its_exit_code() {
    let desk = desk();
    assert_eq!(desk.run(["run", "--", "sh", "-c", "exit 3"]).exits(3).stderr, "");
    desk.run(["wait", "last"]).exits(3);
    desk.run(["job", "last"]).ok();
    desk.run(["run", "--timeout", "0.2", "--", "sleep", "1000"]).exits(124).says("--timeout");
    desk.run(["run", "--", "pyhton"]).exits(127).says("pyhton");
    desk.run(["run", "--memory", "16m", "--", "tail", "/dev/zero"]).exits(137).says("memory");
    desk.run(["run", "--memory", "200t", "--", "true"]).exits(125).says("200 TiB");
    desk.run(["run", "-d", "--memory", "200t", "--", "true"]).exits(125).says("200 TiB");
    desk.run(["run", "--file", "missing", "--", "true"]).exits(125).says("\"missing\"");
    desk.run(["run", "--memory", "lots", "--", "true"]).exits(2).says("512m");
    desk.run(["run", "-e", "UNSET", "--", "true"]).exits(2).says("\"UNSET\" is not set");
    desk.run(["run", "ls", "-l"]).exits(2).says("after `--`");
    desk.run(["run"]).exits(2).says("no command");

    let job = desk.submit(["--", "sleep", "1000"]);
    desk.run(["cancel", &job]).ok();
    desk.run(["wait", &job]).exits(130).says("cancelled");
}

#[test]
fn json_is_one_object_whatever_happens() {
    let desk = desk();
    let record =
        desk.run(["run", "--json", "--", "sh", "-c", "echo a; echo b >&2; exit 3"]).exits(3);
    assert_eq!(record.stderr, "");
    let record = record.json();
    assert_eq!([&record["stdout"], &record["stderr"]], ["a\n", "b\n"]);
    assert_eq!((&record["exit_code"], &record["error"]["code"]), (&json!(3), &json!("exit")));

    for (words, field) in [
        ("up", "pid"),
        ("status", "computers"),
        ("jobs", "jobs"),
        ("job last", "job_id"),
        ("logs last", "stdout"),
        ("logs -f last", "stdout"),
        ("wait last", "exit_code"),
        ("retry last", "retry_of"),
        ("rm last", "job_id"),
        ("run --dry-run -- true", "would_run_on"),
        ("run -d -- sleep 1000", "job_id"),
        ("cancel last", "status"),
        ("config list", "settings"),
        ("config set jobs.placement mine", "value"),
        ("config get jobs.placement", "value"),
        ("config unset jobs.placement", "value"),
        ("--version", "version"),
        ("run --help", "help"),
    ] {
        let reply = desk.json(words.split(' '));
        assert!(!reply[field].is_null(), "{words}: {reply}");
    }
    for (words, exit, code) in [
        ("", 2, "usage"),
        ("runn", 2, "usage"),
        ("run --cpus many -- true", 2, "usage"),
        ("save last", 2, "usage"),
        ("job ffffffffffff", 125, "not_found"),
        ("run -f missing -- true", 125, "input"),
        ("config get colour", 125, "settings"),
        ("status --home /dev/null", 125, "node"),
    ] {
        let ran = desk.run(["--json"].into_iter().chain(words.split_whitespace())).exits(exit);
        let error = &ran.json()["error"];
        assert!(error["code"] == code && error["message"].is_string(), "{words}: {error}");
    }
}

#[test]
fn a_job_is_found_again_by_id_prefix_tag_or_last() {
    let desk = desk();
    let script = "echo said; echo complained >&2; echo made >out/result";
    let detached = desk.run(["run", "-d", "--tag", "nightly", "--", "sh", "-c", script]).ok();
    let job = detached.text();
    assert_eq!((detached.stdout.len(), detached.stderr.as_str()), (13, ""));
    assert_eq!(desk.run(["wait", &job[..6]]).ok().text(), "");
    assert_eq!(desk.read(format!("pitchin-out/{job}/result")), "made\n");
    let logs = desk.run(["logs", "last"]).ok();
    assert_eq!([logs.text(), logs.stderr], ["said", "complained\n"]);

    desk.run(["run", "--", "false"]).exits(1);
    let ids = |words: &[&str]| {
        let listed = desk.json(words);
        let jobs = listed["jobs"].as_array().unwrap().iter();
        jobs.map(|job| job["job_id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(ids(&["jobs", "--tag", "nightly"]), [job.as_str()]);
    assert_eq!(ids(&["jobs", "--status", "failed"]), ids(&["jobs", "-n", "1"]));
    let table = desk.run(["jobs"]).ok().text();
    assert!(table.contains("failed (exit 1)") && table.contains("nightly"), "{table}");

    desk.run(["save", &job, "copy/of it"]).ok();
    assert_eq!(desk.read("copy/of it/result"), "made\n");
    desk.write("copy/of it/result", "mine");
    desk.run(["save", &job, "copy/of it"]).exits(125).says("--overwrite");
    assert_eq!(desk.read("copy/of it/result"), "mine");
    desk.run(["save", &job, "copy/of it", "--overwrite"]).ok();
    assert_eq!(desk.read("copy/of it/result"), "made\n");

    desk.run(["rm", &job]).ok();
    desk.run(["job", &job]).exits(125).says(&job);
    assert_eq!(desk.read(format!("pitchin-out/{job}/result")), "made\n");
}

#[test]
fn retry_takes_the_files_as_they_are_now_and_the_same_stdin() {
    let desk = desk();
    desk.write("script", "exit 4");
    desk.sh("echo given | pitchin run -i -f script -- sh script").exits(4);
    desk.write("script", "cat");
    assert_eq!(desk.run(["retry", "last", "--memory", "64m"]).ok().text(), "given");
    assert_eq!(desk.sh("ls \"$PITCHIN_HOME/spool\"").ok().text(), "");
}

#[test]
fn files_and_variables_arrive_under_the_names_that_were_typed() {
    let desk = desk();
    for name in [&b"a:b"[..], b"-n", b"\xff", b"data/x", b"clips/a.mov"] {
        desk.write(OsStr::from_bytes(name), "");
    }
    desk.env("PASSED", "here").env("SECRET", "mine");
    let files: [&[u8]; 6] = [b"a:b", b"-n", b"\xff", b"../work/data/", b"clips/a.mov", b"a:b:in/c"];
    let files = files.into_iter().flat_map(|file| [OsStr::new("-f"), OsStr::from_bytes(file)]);
    let script = r#"find . -type f | LC_ALL=C sort; echo "$PASSED $GIVEN ${SECRET-none}""#;
    let rest = ["-e", "PASSED", "-e", "GIVEN=a=b", "--", "sh", "-c", script].map(OsStr::new);
    let ran = desk.run([OsStr::new("run")].into_iter().chain(files).chain(rest)).ok();
    assert_eq!(ran.stdout, b"./-n\n./a.mov\n./a:b\n./data/x\n./in/c\n./\xff\nhere a=b none\n");
    assert_eq!(desk.sh("cd data && pitchin run -f . -- ls").ok().text(), "out\nx");
}

#[test]
fn json_lists_every_output_however_many_pages_they_take() {
    let desk = desk();
    let record =
        desk.json(["run", "-o", "many", "--", "sh", "-c", "cd out && seq 2500 | xargs touch"]);
    assert_eq!(record["outputs"].as_array().unwrap().len(), 2500);
    assert_eq!(desk.json(["job", "last"])["outputs"], record["outputs"]);
}

#[test]
fn a_dry_run_runs_nothing() {
    let desk = desk();
    desk.write("input", "12345");
    let plan = desk.run(["run", "--dry-run", "-f", "input", "--", "true"]).ok().text();
    assert_eq!(plan, "Would run on desk now.\nWould send 1 file (5 B).");
    let plan = desk.run(["run", "--dry-run", "--cpus", "4000", "--", "true"]).exits(125).text();
    assert!(plan.contains("  desk  ") && plan.contains("4000"), "{plan}");
    assert_eq!(desk.json(["jobs"])["jobs"], json!([]));
}

#[test]
fn what_was_left_behind_or_not_enforced_is_told() {
    // Started from a shell, an ordinary user's node has no cgroup to divide.
    let laptop = Lab::new().user_node("laptop");
    laptop.run(["run", "--", "mkfifo", "out/pipe"]).ok().says("left behind:\n  pipe  ");
    laptop.run(["run", "--cpus", "0.5", "--", "true"]).ok().says("laptop could not enforce --cpus");
    let status = laptop.run(["status"]).ok().text();
    assert!(status.contains("laptop has no hard limit"), "{status}");
}

/// The help of the command `words`, then that of each command under it.
fn help_pages(node: &Node, words: &[&str]) -> Vec<String> {
    let page = node.run(words.iter().chain(&["--help"])).ok().text();
    assert!(words.len() > 1 || page.contains("Examples:\n"), "{words:?} has no examples");
    let listed = page.split("\n\n").find(|part| part.starts_with("Commands:")).unwrap_or_default();
    let lines = listed.lines().skip(1).filter(|line| !line.starts_with("   "));
    let names = lines.filter_map(|line| line.split_whitespace().next()).filter(|&it| it != "help");
    let under = names.flat_map(|name| help_pages(node, &[words, &[name]].concat()));
    [page.clone()].into_iter().chain(under).collect()
}

#[test]
fn the_help_is_as_reviewed() {
    let laptop = Lab::new().node("laptop");
    insta::assert_snapshot!("help", help_pages(&laptop, &[]).join("\n\n========\n\n"));
    assert!(!laptop.home().exists());
}
