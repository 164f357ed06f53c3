//! `--cache`: a warm build rebuilds what has changed, and never trusts half a file.

use pitchin_tests::lab::{GATE, Lab, Node, eventually};

use super::{sh, write_in_disguise};

/// Copies the first line of `a` and `b` into the cache, and says which it has copied.
const MAKEFILE: &str = "build/app: build/a build/b\n\t@cat $^ > $@\n\
                        build/%: %\n\t@echo made $<; head -n 1 $< > $@\n";
const BUILD: &str = "make -s && cat build/app";

fn project(laptop: &Node) {
    laptop.write("project/Makefile", MAKEFILE);
    laptop.write("project/a", "a1\n");
    laptop.write("project/b", "b1\n");
}

/// What a build with these further `options` prints, on one line. It must not warn.
#[track_caller]
fn build(laptop: &Node, options: &str) -> String {
    let options = format!("run -f project:. --cache c:build {options}");
    let record = laptop.json(sh(options.trim(), BUILD));
    assert!(record["status"] == "succeeded" && record["stderr"] == "", "{record:#}");
    record["stdout"].as_str().unwrap().trim().replace('\n', ", ")
}

#[test]
fn a_source_that_is_edited_while_its_build_runs_is_rebuilt_by_the_next() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    project(&laptop);
    let first = laptop.submit(sh("-f project:. --keep --cache c:build", &format!("{GATE}; make")));
    desk.wait_at_gate(&first);
    laptop.write("project/a", "a2\n");
    desk.open_gate(&first);
    laptop.wait_until(&first, "succeeded");

    assert_eq!(build(&laptop, "--keep"), "made a, a2, b1");
    assert_eq!(build(&laptop, "--keep"), "a2, b1");
}

#[test]
fn changed_content_is_rebuilt_whatever_its_time_and_nothing_else_is() {
    let lab = Lab::new();
    let laptop = lab.user_node("laptop");
    project(&laptop);
    write_in_disguise(&laptop, "project/a", "a1", "3");
    assert_eq!(build(&laptop, ""), "made a, made b, a1, b1");

    write_in_disguise(&laptop, "project/a", "a2", "3");
    assert_eq!(build(&laptop, ""), "made a, a2, b1");
    write_in_disguise(&laptop, "project/a", "a1", "3");
    assert_eq!(build(&laptop, ""), "made a, a1, b1");

    // Neither a job that only reads the cache nor a restart makes it cold.
    laptop.run(sh("run --cache c:/c", "cat /c/app")).ok();
    laptop.stop();
    assert_eq!(build(&laptop, ""), "a1, b1");

    // A submitter whose clock is ahead.
    laptop.sh("echo b2 > project/b; touch -d '+1 day' project/b").ok();
    assert_eq!(build(&laptop, ""), "made b, a1, b2");
    assert_eq!(build(&laptop, ""), "a1, b2");

    laptop.sh("cd project; echo x > x; echo y > y; touch -d 2020-01-01 x y; ln -sf x b").ok();
    assert!(build(&laptop, "").ends_with("a1, x"));
    laptop.sh("ln -sf y project/b").ok();
    assert!(build(&laptop, "").ends_with("a1, y"));

    // What a worker leaves whose clock is later set back.
    laptop.run(sh("run -f project:. --cache c:build", "touch -d '+1 hour' build/*")).ok();
    laptop.write("project/a", "a3\n");
    assert_eq!(build(&laptop, ""), "made a, made b, a3, y");
    assert!(laptop.json(["job", "last"])["notes"].to_string().contains("dated in the future"));
    assert_eq!(build(&laptop, ""), "a3, y");
}

#[test]
fn a_large_kept_input_is_rebuilt_when_an_older_version_returns() {
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    project(&laptop);
    write_in_disguise(&laptop, "project/a", "a1", "17M");
    assert_eq!(build(&laptop, "--keep"), "made a, made b, a1, b1");
    for word in ["a2", "a1"] {
        write_in_disguise(&laptop, "project/a", word, "17M");
        assert_eq!(build(&laptop, "--keep"), format!("made a, {word}, b1"));
        assert_eq!(build(&laptop, "--keep"), format!("{word}, b1"));
    }
    laptop.run(sh("run -f project/a --keep", "date -r a +%Y")).ok().prints("2020");
}

#[test]
fn a_cache_that_two_projects_only_read_leaves_both_warm() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    project(&laptop);
    laptop.write("other/a", "other\n");
    laptop.run(sh("run -f other:. --cache downloads", "touch downloads/library")).ok();
    assert_eq!(build(&laptop, "--cache downloads"), "made a, made b, a1, b1");
    laptop.run(sh("run -f other:. --cache downloads", "cat downloads/library")).ok();
    assert_eq!(build(&laptop, "--cache downloads"), "a1, b1");
}

#[test]
fn the_retry_of_an_attempt_whose_worker_restarts_finds_no_half_written_file() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let rule = format!("build/app:\n\t@echo half > $@; {GATE}; echo whole >> $@\n");
    laptop.write("Makefile", rule);
    desk.run(sh("run --cache idle:/c", "echo kept > /c/file")).ok();
    for (name, end) in [("crash", Node::kill as fn(&Node)), ("stop", Node::stop)] {
        let job = laptop.submit(sh(&format!("-f Makefile --cache {name}:build"), BUILD));
        desk.wait_at_gate(&job);
        end(&desk);
        desk.start();
        eventually("the retry ends", || {
            if let Some(folder) = desk.attempt_folder(&job) {
                std::fs::write(folder.join("work/go"), "").ok();
            }
            laptop.json(["job", &job])["status"] == "succeeded"
        });
        assert_eq!(laptop.json(["job", &job])["stdout"], "half\nwhole\n", "{name}");
    }
    desk.run(sh("run --cache idle:/c", "cat /c/file")).ok().prints("kept");
}

#[test]
fn a_job_that_is_stopped_while_it_writes_empties_its_cache_and_one_that_fails_does_not() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    let contents = || laptop.run(sh("run --cache c", "ls c")).ok().text();

    laptop.run(sh("run --cache c", "touch c/built; exit 2")).exits(2);
    laptop.run(["run", "--cache", "c", "--", "no-such-program"]).exits(127);
    let reader = laptop.submit(sh("--cache c", GATE));
    laptop.wait_at_gate(&reader);
    laptop.run(["cancel", &reader]).ok();
    laptop.wait_until(&reader, "cancelled");
    assert_eq!(contents(), "built");

    let writer =
        laptop.submit(sh("--cache c", &format!("trap 'exit 0' TERM; touch c/half; {GATE}")));
    laptop.wait_at_gate(&writer);
    laptop.run(["cancel", &writer]).ok();
    laptop.wait_until(&writer, "cancelled");
    assert_eq!(contents(), "");

    for (options, script, code) in [
        ("--timeout 2s", "touch c/half; sleep 600", "timeout"),
        ("--memory 32m", "touch c/half; tail /dev/zero", "out_of_memory"),
        ("--cpus 1", "touch c/half; sh -c 'kill -KILL $$'", "exit"),
    ] {
        let record = laptop.json(sh(&format!("run --cache c {options}"), script));
        assert_eq!((record["error"]["code"].as_str(), contents().as_str()), (Some(code), ""));
    }
    laptop.run(sh("run --cache c", "touch c/half; exit 137")).says("the cache c was emptied");
}
