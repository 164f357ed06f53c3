//! `--checkpoint`: a job's next attempt starts with the last complete checkpoint.

use std::fs;
use std::path::PathBuf;

use pitchin_tests::lab::{GATE, Lab, Node, eventually};

/// An attempt that finds a checkpoint returns it as its result. Any other runs `script`.
fn resuming(script: &str) -> String {
    format!("if [ -e state/step ]; then cp -R state/. out; exit; fi; {script}")
}

fn submit(laptop: &Node, options: &[&str], script: &str) -> String {
    let script = resuming(script);
    let rest = ["--checkpoint", "state", "--", "sh", "-c", &script];
    laptop.submit([options, &rest].concat())
}

fn checkpoint_folder(laptop: &Node, job: &str) -> PathBuf {
    laptop.path(laptop.home().join("jobs").join(job).join("checkpoint"))
}

/// Waits until the checkpoint that `laptop` keeps is that of `step`.
#[track_caller]
fn wait_for_step(laptop: &Node, job: &str, step: &str) {
    let folder = checkpoint_folder(laptop, job);
    let kept = || {
        let current = fs::read_to_string(folder.join("current"))?;
        fs::read_to_string(folder.join(current).join("step"))
    };
    eventually(&format!("step {step} is kept"), || kept().is_ok_and(|it| it.trim() == step));
}

#[test]
fn a_job_whose_worker_is_killed_resumes_elsewhere_and_never_from_a_half_written_checkpoint() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let script = format!(
        "echo whole > state/weights; echo 1 > state/step; {GATE}; rm at-gate go
         exec 3> state/weights; printf half >&3; echo 2 > state/step; touch stalled; {GATE}"
    );
    let job = submit(&laptop, &["-o", "got"], &script);
    let control = submit(&laptop, &[], GATE);
    wait_for_step(&laptop, &job, "1");
    let work = desk.wait_at_gate(&job);
    desk.open_gate(&job);
    eventually("the job stalls in the middle of a write", || work.join("stalled").exists());

    // Meanwhile, a job that closes its files has two checkpoints copied.
    for step in ["2", "3"] {
        fs::write(desk.wait_at_gate(&control).join("state/step"), step).unwrap();
        wait_for_step(&laptop, &control, step);
    }
    desk.open_gate(&control);
    laptop.wait_until(&control, "succeeded");

    desk.kill();
    let nas = lab.node("nas");
    laptop.pair(nas.start());
    let record = laptop.wait_until(&job, "succeeded");
    assert_eq!(record["ran_on"]["name"], "nas");
    assert_eq!([laptop.read("got/step"), laptop.read("got/weights")], ["1\n", "whole\n"]);
    assert!(record["notes"].to_string().contains("resumed from a checkpoint"), "{record:#}");
    eventually("the checkpoint is deleted", || !checkpoint_folder(&laptop, &job).exists());
}

#[test]
fn what_a_job_saves_at_a_shutdown_is_its_checkpoint_only_if_it_exits_by_itself() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let endings = [("exits", "exit 0", "2\n"), ("dies", "kill -KILL $$", "1\n")];
    let jobs = endings.map(|(out, ending, _)| {
        let script = format!("trap 'echo 2 > state/step; {ending}' TERM; echo 1 > state/step");
        submit(&laptop, &["-o", out], &format!("{script}; {GATE}"))
    });
    for job in &jobs {
        wait_for_step(&laptop, job, "1");
    }
    desk.stop();
    desk.start();
    for (job, (out, _, step)) in jobs.iter().zip(endings) {
        laptop.wait_until(job, "succeeded");
        assert_eq!(laptop.read(format!("{out}/step")), step, "the job that {out}");
    }
}

#[test]
fn a_retry_starts_with_the_failed_jobs_checkpoint_in_place_of_its_input() {
    let desk = Lab::new().node("desk");
    desk.start();
    desk.write("state/first", "7");
    let script = format!("mv state/first state/step; {GATE}; exit 1");
    let job = submit(&desk, &["-f", "state:state", "-o", "got"], &script);
    wait_for_step(&desk, &job, "7");
    desk.open_gate(&job);
    desk.wait_until(&job, "failed");

    desk.run(["retry", &job]).ok().says("resumed from a checkpoint");
    assert_eq!(desk.sh("ls got; cat got/step").text(), "step\n7");
    eventually("the retry's success deletes it", || !checkpoint_folder(&desk, &job).exists());
}

#[test]
fn a_debugged_job_that_times_out_gives_its_last_save_to_both_its_submitter_and_its_workspace() {
    let desk = Lab::new().node("desk");
    desk.start();
    let script = format!("trap 'echo 2 > state/step; exit 0' TERM; {GATE}");
    let job = submit(&desk, &["--debug", "--timeout", "3s"], &script);
    wait_for_step(&desk, &job, "2");
    desk.run(["wait", &job]).exits(124);
    assert_eq!(desk.run(["exec", &job, "--", "cat", "state/step"]).ok().text(), "2");

    desk.run(["rm", &job]).ok();
    eventually("the checkpoint goes with its job", || !checkpoint_folder(&desk, &job).exists());
}
