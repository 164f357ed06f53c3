//! What a lender and a borrower each allow, and what they are told.

use pitchin_tests::lab::{GATE, Lab, Node, eventually};

use super::assert_settled;
use crate::gpus::with_gpus;

/// Waits until a dry run with `options` gives `reason`.
fn await_reason(node: &Node, options: &str, reason: &str) {
    let line = format!("run --dry-run --json {options} -- true");
    eventually(reason, || node.run(line.split_whitespace()).text().contains(reason));
}

#[test]
fn hours_chosen_lenders_and_the_line_each_give_their_reason() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let hour: u32 = bob.sh("date +%H").text().parse().unwrap();
    let hours = |from: u32, until: u32| format!("{}-{}", (hour + from) % 24, (hour + until) % 24);
    bob.set("lend.hours", &hours(6, 8));
    await_reason(&alice, "", "is outside its lending hours");
    await_reason(&alice, "--timeout 3h", "lends for at most 2h at a time");
    bob.set("lend.hours", &hours(18, 3)).run(["lend", "status"]).ok().prints(" left");
    await_reason(&alice, "--timeout 5h", "its lending hours end within");
    bob.set("lend.hours", "auto");

    await_reason(&alice, "--timeout 11h", "a steward can raise your line");
    let dear = alice.run(["run", "--timeout", "11h", "--", "true"]);
    dear.exits(125).says("a steward (alice) can raise your line");

    alice.set("jobs.lenders", "carol");
    alice.run(["run", "--", "true"]).exits(125).says("bob/bob: is not among your jobs.lenders");
    alice.set("jobs.lenders", "carol, Bob");
    let batch = alice.run(["batch", "--range", "1..3", "--", "true"]).ok().says("It cost 0.");
    let told = ["this batch uses members", "unverified"].map(|it| batch.stderr.matches(it).count());
    assert_eq!(told, [1, 1], "{}", batch.stderr);
    alice.run(["credits"]).ok().prints("LINE is how far below zero");

    let job = alice.submit(["--", "sh", "-c", GATE]);
    bob.wait_at_gate(&job);
    bob.run(["lend", "block", "alice"]).ok().says("add --now");
    bob.run(["lend", "block", "--now", "alice"]).ok();
    eventually("she is told", || {
        alice.json(["job", &job])["notes"].to_string().contains("its owner cancelled the job")
    });
    assert_settled(&alice, &bob, 3);
}

#[test]
fn a_gpu_is_lent_only_when_asked_and_at_its_rate() {
    let lab = Lab::new();
    let (alice, bob) = (lab.steward("alice"), lab.node("bob"));
    with_gpus(&bob);
    bob.run(["join", &alice.invite(["--line", "600"])]).ok();
    alice.set("capacity.cpus", "0").wait_for_lender(bob.lend());
    await_reason(&alice, "--gpus 1", "lends no GPU");

    bob.set("lend.gpus", "1");
    let plan = || alice.json(["run", "--dry-run", "--gpus", "1", "--", "true"]);
    eventually("it is lent", || plan()["would_run_on"] == "bob/bob");
    assert_eq!(plan()["quote"], 330.0);
    assert!(plan()["placement_note"].to_string().contains("1 GPU at 10 credits a minute"));
    let script = "test -e /dev/nvidia0 && ! test -e /dev/nvidia1";
    alice.run(["run", "--gpus", "1", "--", "sh", "-c", script]).ok();
    assert_settled(&alice, &bob, 1);
    assert_eq!(alice.receipts()[0]["credits_per_minute"], 11.0);
}
