//! One charge for each delivered result and none for any other, whatever dies, sleeps or jumps.

use std::time::Instant;

use pitchin_tests::images::noise;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};

use super::{assert_settled, millionths};
use crate::networking::time::set_clock;

#[test]
fn failures_are_free_and_a_long_job_is_paid_once_though_its_submitter_was_off() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let failed = alice.json(["run", "--", "sh", "-c", "echo oops; exit 3"]);
    assert!(failed["exit_code"] == 3 && failed["stdout"] == "oops\n" && failed["charged"] == 0.0);
    let bad = alice.json(["run", "localhost:1/missing", "--", "true"]);
    assert!(bad["error"]["code"] == "image" && bad["charged"] == 0.0, "{bad:#}");

    let job = alice.submit(["--", "sh", "-c", GATE]);
    bob.wait_at_gate(&job);
    assert_eq!(alice.json(["credits"])["communities"][0]["held"], 30.0);
    bob.kill();
    bob.start();
    eventually("it starts again", || alice.json(["job", &job])["attempts"] == 2);
    alice.wait_until(&job, "running");
    alice.run(["cancel", &job]).ok();
    assert_eq!(alice.wait_until(&job, "cancelled")["charged"], 0.0);
    assert_eq!(assert_settled(&alice, &bob, 0), 0);
    assert_eq!(alice.json(["credits"])["communities"][0]["available"], 600.0);

    // At 2 credits a second, this one is dearer than a free failure.
    bob.set("capacity.memory", "1t").set("lend.memory", "1t");
    let long = ["--memory", "240g", "--timeout", "4m", "--", "sh", "-c"];
    eventually("she sees it", || {
        alice.json(["run", "--dry-run"].iter().chain(&long))["would_run_on"] == "bob/bob"
    });
    let job = alice.submit(long.into_iter().chain([&*format!("{GATE}; sleep 3; echo done")]));
    bob.wait_at_gate(&job);
    alice.kill();
    finish_on(&bob, &job);
    assert!(bob.unpaid_by("alice") >= 6.0);
    let record = alice.start().wait_until(&job, "succeeded");
    assert!(record["stdout"] == "done\n" && record["attempts"] == 1, "{record:#}");
    assert_eq!(assert_settled(&alice, &bob, 1), millionths(&record["charged"]));

    let dear = alice.json(["run"].into_iter().chain(long).chain(["sleep 3; exit 1"]));
    assert!(dear["exit_code"] == 1 && dear["charged"].as_f64() > Some(5.0), "{dear:#}");
    assert_settled(&alice, &bob, 2);
}

/// Lets `job` end, and waits until its result is on the worker's disk.
fn finish_on(worker: &Node, job: &str) {
    worker.open_gate(job);
    eventually("the result is kept", || {
        worker.attempt_folder(job).unwrap().join("result").exists()
    });
}

/// How far a job has come.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    /// The worker has signed, and the submitter has not heard.
    Billed,
    /// The result is on its way.
    Fetching,
    /// The submitter has it, and has no verdict.
    SetAside,
    /// It has a verdict, and has not signed.
    Due,
    /// It has signed, and the worker has not heard.
    Signed,
    /// The worker has the receipt.
    Filed,
}

/// Takes a job to each step in turn, and there kills the node that `choose` gives.
fn kill_at_each_step(choose: fn(&[Node; 2]) -> &Node) {
    let nodes = Lab::new().borrower_and_lender();
    let ([alice, bob], victim) = (&nodes, choose(&nodes));
    let result = noise("result", 600 << 10);
    alice.write("result", &result);
    alice.mount_disk("small", "1m");
    let steps =
        [Step::Billed, Step::Fetching, Step::SetAside, Step::Due, Step::Signed, Step::Filed];
    let mut charged = 0;
    for (before, step) in steps.into_iter().enumerate() {
        println!("{step:?}");
        let script = format!("mv result out; {GATE}");
        let job = alice.submit(["-f", "result", "-o", "small/out", "--", "sh", "-c", &script]);
        bob.wait_at_gate(&job);
        let undo = hold_at(step, &nodes, &job, before);
        victim.kill();
        undo();
        victim.start();

        let record = alice.wait_until(&job, "succeeded");
        charged += millionths(&record["charged"]);
        assert_eq!(assert_settled(alice, bob, before + 1), charged);
        assert_eq!((bob.attempts_taken(), bob.unpaid_by("alice")), (before + 1, 0.0));
        assert!(std::fs::read(alice.path("small/out/result")).unwrap() == result);
        eventually("the worker is released", || bob.attempt_folder(&job).is_none());
        alice.sh("rm -r small/out").ok();
    }
}

/// Takes `job` from its gate to `step` and holds it there, until what this gives is called.
fn hold_at<'a>(
    step: Step,
    [alice, bob]: &'a [Node; 2],
    job: &str,
    receipts: usize,
) -> Box<dyn Fn() + 'a> {
    let make_room = || drop(alice.sh("rm small/filler").ok());
    let wait_for_reason = |reason: &str| {
        eventually(reason, || alice.json(["job", job])["waiting"][0]["reason"] == reason);
    };
    let set_aside = || {
        alice.write("small/filler", noise("filler", 600 << 10));
        bob.open_gate(job);
        wait_for_reason("cannot_save");
    };
    match step {
        Step::Billed => {
            alice.partition_from(bob);
            finish_on(bob, job);
        }
        Step::Fetching => {
            bob.limit_rate("200kbit");
            bob.open_gate(job);
            alice.wait_until(job, "collecting");
            return Box::new(|| bob.unlimit_rate());
        }
        Step::SetAside => {
            set_aside();
            return Box::new(make_room);
        }
        Step::Due => {
            // After a start it signs nothing until it has compared its entries with a member's.
            set_aside();
            alice.partition_from(bob);
            alice.kill();
            make_room();
            alice.start();
            wait_for_reason("cannot_pay");
            assert_eq!(alice.receipts().len(), receipts);
        }
        Step::Signed => {
            set_aside();
            alice.partition_from(bob);
            make_room();
            eventually("she has signed", || alice.receipts().len() > receipts);
            assert_eq!(bob.receipts().len(), receipts);
        }
        Step::Filed => {
            let size = || std::fs::metadata(bob.home().join("communities/receipts")).unwrap().len();
            let before = size();
            bob.open_gate(job);
            eventually("the worker files the receipt", || size() > before);
            return Box::new(|| ());
        }
    }
    Box::new(|| alice.heal(bob))
}

#[test]
fn a_submitter_that_is_killed_at_each_step_pays_once() {
    kill_at_each_step(|[submitter, _]| submitter);
}

#[test]
fn a_worker_that_is_killed_at_each_step_is_paid_once() {
    kill_at_each_step(|[_, worker]| worker);
}

#[test]
fn sleep_and_wrong_clocks_leave_one_fair_charge() {
    let lab = Lab::new();
    let [alice, bob] = ["alice", "bob"].map(|name| lab.node(name));
    set_clock(&alice, "+10m");
    set_clock(&bob, "-400d");
    alice.set("capacity.cpus", "0").start().run(["community", "create", "makers"]).ok();
    bob.set("capacity.cpus", "2").start().run(["join", &alice.invite([])]).ok();
    alice.wait_for_lender(bob.lend());

    let (began, job) = (Instant::now(), alice.submit(["--", "sh", "-c", GATE]));
    bob.wait_at_gate(&job);
    set_clock(&alice, "-400d");
    set_clock(&bob, "+400d");
    let ended = bob.log().matches("link to a member has ended").count();
    alice.freeze();
    finish_on(&bob, &job);
    eventually("he gives the link up", || {
        bob.log().matches("link to a member has ended").count() > ended
    });
    alice.change_address();
    alice.thaw();
    let first = alice.wait_until(&job, "succeeded");
    assert_eq!(assert_settled(&alice, &bob, 1), millionths(&first["charged"]));
    assert!(alice.receipts()[0]["seconds"].as_u64() < Some(began.elapsed().as_secs()));

    // A worker sleeps until its job has been done elsewhere, and wakes with a result of its own.
    let job = alice.submit(["--", "sh", "-c", GATE]);
    bob.wait_at_gate(&job);
    alice.wait_until(&job, "running");
    bob.freeze();
    bob.open_gate(&job);
    let carol = lab.member("carol", &alice, "0");
    carol.lend().open_gate(&job);
    let second = alice.wait_until(&job, "succeeded");
    bob.thaw();
    eventually("he is released", || bob.attempt_folder(&job).is_none());
    eventually("she is paid", || carol.receipts().len() == 1);
    assert_eq!((alice.receipts().len(), bob.receipts().len()), (2, 1));
    let charged = millionths(&first["charged"]) + millionths(&second["charged"]);
    assert_eq!(millionths(&alice.view_of("alice")["balance"]), -charged);
}
