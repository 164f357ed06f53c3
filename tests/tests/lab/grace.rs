//! A job that is stopped gets SIGTERM, then its grace period, then SIGKILL.

use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

/// On SIGTERM it runs `save` and exits. The outer shell has no trap, and dies at once.
fn trapping(save: &str) -> String {
    format!("(trap '{save}; exit' TERM; {GATE}); true")
}

/// The same, but it saves only once the test calls [`let_it_save`].
fn trapping_slowly(save: &str) -> String {
    trapping(&format!("touch stopping; until [ -e save ]; do sleep 0.1; done; {save}"))
}

fn wait_for_sigterm(worker: &Node, job: &str) {
    let work = worker.wait_at_gate(job);
    eventually("the job gets SIGTERM", || work.join("stopping").exists());
}

fn let_it_save(worker: &Node, job: &str) {
    std::fs::write(worker.wait_at_gate(job).join("save"), "").unwrap();
}

#[test]
fn what_a_job_saves_when_it_is_cancelled_or_times_out_comes_back() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let script = trapping("echo saved > out/state");
    let job = laptop.submit(["-o", "cancelled", "--", "sh", "-c", &script]);
    desk.wait_at_gate(&job);
    laptop.wait_until(&job, "running");
    assert_eq!(laptop.json(["cancel", &job])["status"], "cancelled");
    assert_eq!(laptop.read("cancelled/state"), "saved\n");

    laptop.run(["run", "--timeout", "3s", "-o", "late", "--", "sh", "-c", &script]).exits(124);
    assert_eq!(laptop.read("late/state"), "saved\n");
}

/// It takes longer to save than the default grace, and than a submitter waits for a silent worker.
#[test]
fn a_stated_grace_is_waited_for_and_then_the_job_is_killed() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let slow = trapping("sleep 12; echo saved > out/state");
    let deaf = format!("trap '' TERM; {GATE}");
    let jobs = [("5m", &slow), ("1s", &deaf)].map(|(grace, script)| {
        let job = laptop.submit(["--grace", grace, "-o", grace, "--", "sh", "-c", script]);
        desk.wait_at_gate(&job);
        laptop.wait_until(&job, "running");
        job
    });
    for job in &jobs {
        assert_eq!(laptop.json(["cancel", job])["status"], "cancelled");
    }
    assert_eq!(laptop.read("5m/state"), "saved\n");
}

#[test]
fn down_and_a_stop_of_the_service_wait_for_a_job_to_save_before_it_is_handed_back() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let job = laptop.submit(["--grace", "5m", "--", "sh", "-c", &trapping_slowly("true")]);
    for by_signal in [false, true] {
        desk.wait_at_gate(&job);
        laptop.wait_until(&job, "running");
        let down = (!by_signal).then(|| desk.spawn(["down", "--json"]));
        if by_signal {
            let node = rustix::process::Pid::from_raw(desk.pid().unwrap().cast_signed());
            rustix::process::kill_process(node.unwrap(), Signal::TERM).unwrap();
        }
        wait_for_sigterm(&desk, &job);
        assert_eq!(laptop.json(["job", &job])["status"], "running");
        let_it_save(&desk, &job);
        if let Some(down) = down {
            assert_eq!(down.finish().ok().json()["handed_back"], 1);
        }
        laptop.wait_until(&job, "queued");
        eventually("the node has stopped", || desk.pid().is_none());
        desk.start();
    }
    desk.open_gate(&job);
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 3);
}

#[test]
fn what_a_job_saves_at_a_shutdown_comes_back_apart_from_the_result_of_its_next_attempt() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let script = trapping("echo saved > out/state") + "; echo done > out/result";
    let [once, again] = ["1", "3"].map(|attempts| {
        let job =
            laptop.submit(["--attempts", attempts, "-o", attempts, "--", "sh", "-c", &script]);
        desk.wait_at_gate(&job);
        laptop.wait_until(&job, "running");
        job
    });
    desk.stop();
    let notes = laptop.wait_until(&again, "queued")["notes"].take();
    let (_, folder) = notes[0].as_str().unwrap().split_once("that it saved are in ").unwrap();
    assert_eq!(laptop.read(format!("{folder}/state")), "saved\n");
    desk.start();
    assert_eq!(laptop.wait_until(&once, "failed")["error"]["code"], "worker_lost");
    assert_eq!(laptop.read("1/state"), "saved\n");

    desk.open_gate(&again);
    assert_eq!(laptop.wait_until(&again, "succeeded")["notes"], notes);
    assert_eq!(laptop.sh("ls 3").text(), "result");
    assert_eq!(laptop.read(format!("{folder}/state")), "saved\n");
}

#[test]
fn a_members_job_gets_sigterm_but_not_a_long_grace() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let script = trapping_slowly("true");
    let job = alice.submit(["--grace", "1h", "--", "sh", "-c", &script]);
    bob.wait_at_gate(&job);
    bob.run(["lend", "off", "--now"]).ok();
    wait_for_sigterm(&bob, &job);
    eventually("it is killed", || bob.attempt_folder(&job).is_none());
    assert_eq!(alice.json(["job", &job])["charged"], json!(0.0));
}

fn comes_back_unverified_and_unpaid(stop: impl FnOnce(&Node)) {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let script = trapping("echo saved > out/state");
    let job = alice.submit(["--attempts", "1", "-o", "got", "--", "sh", "-c", &script]);
    bob.wait_at_gate(&job);
    alice.wait_until(&job, "running");
    stop(&bob);
    let record = alice.wait_until(&job, "failed");
    assert!(record["error"]["code"] == "worker_lost" && record["charged"] == json!(0.0));
    let notes =
        Vec::from_iter(record["notes"].as_array().unwrap().iter().filter_map(Value::as_str));
    assert!(notes.iter().any(|note| note.contains("unverified")), "{record:#}");
    let saved = notes.iter().find_map(|note| note.split_once("that it saved are in "));
    assert_eq!(alice.read(format!("{}/state", saved.unwrap().1)), "saved\n");
    assert!(!alice.dir().join("got/state").exists() && alice.receipts().is_empty());
}

#[test]
fn what_a_job_saves_when_a_member_shuts_down_comes_back() {
    comes_back_unverified_and_unpaid(|bob| {
        bob.stop();
        // On a slow disk the node may stop before the files are fetched.
        bob.start();
    });
}

#[test]
fn what_a_job_saves_when_a_member_takes_its_computer_back_comes_back() {
    comes_back_unverified_and_unpaid(|bob| drop(bob.run(["lend", "off", "--now"]).ok()));
}

#[test]
fn a_program_in_a_runtime_returns_the_files_that_it_wrote_before_its_timeout() {
    let desk = Lab::new().node("desk");
    desk.write("slow.py", "import time\nopen('partial', 'w').write('so far')\ntime.sleep(600)\n");
    desk.run(["code", "python", "slow.py", "--timeout", "5s", "-o", "back"]).exits(124);
    assert_eq!(desk.read("back/partial"), "so far");
}
