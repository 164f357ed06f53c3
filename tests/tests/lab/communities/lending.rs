//! The owner comes first, and which jobs may go to a member.

use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::{GATE, Lab, eventually};
use pitchin_tests::stand_ins::import;

use super::{assert_settled, millionths};

#[test]
fn the_owner_takes_the_computer_back_and_nothing_is_paid() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let job = alice.submit(["--", "sh", "-c", GATE]);
    let is_waiting_for = |reason: &str| {
        let record = alice.json(["job", &job]);
        record["status"] == "queued" && record["waiting"].to_string().contains(reason)
    };
    bob.wait_at_gate(&job);

    // It needs the memory that hers has, so hers stops at once.
    bob.set("capacity.memory", "4g");
    let own = bob.submit(["--memory", "4g", "--", "sh", "-c", GATE]);
    bob.wait_at_gate(&own);
    eventually("hers waits", || is_waiting_for("bob/bob") && bob.attempt_folder(&job).is_none());

    bob.run(["lend", "block", "alice"]).ok().prints("Blocked");
    bob.open_gate(&own);
    eventually("she is refused", || is_waiting_for("does not lend to this account"));
    assert_eq!(bob.attempts_taken(), 2);
    bob.run(["lend", "unblock", "alice"]).ok();
    bob.wait_at_gate(&job);

    bob.run(["lend", "off"]).ok().prints("members still have 1 job");
    bob.run(["lend", "off", "--now"]).ok().prints("Lending is off;");
    assert_eq!(alice.wait_until(&job, "failed")["charged"], 0.0);
    assert_eq!((assert_settled(&alice, &bob, 0), bob.unpaid_by("alice")), (0, 0.0));
}

#[test]
fn a_deterministic_result_is_checked_at_home_and_a_built_runtime_overflows() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    alice.wait_for_lender(bob.lend());
    let fill = || {
        let busy = alice.submit(["--cpus", "2", "--placement", "mine", "--", "sh", "-c", GATE]);
        alice.wait_at_gate(&busy);
        busy
    };

    let busy = fill();
    let job = alice.submit(["--deterministic", "--", "sh", "-c", &format!("{GATE}; echo 42")]);
    bob.wait_at_gate(&job);
    alice.open_gate(&busy);
    alice.wait_until(&busy, "succeeded");
    [&bob, &alice].iter().for_each(|node| node.open_gate(&job));
    let record = alice.wait_until(&job, "succeeded");
    assert!(record["verified"] == true && record["stdout"] == "42\n", "{record:#}");
    assert_eq!(assert_settled(&alice, &bob, 1), millionths(&record["charged"]));

    let programs =
        [("bin/npm", "mkdir node_modules; echo built >node_modules/mark"), ("bin/node", ". ./$1")];
    let root = programs.into_iter().fold(Tar::busybox(), |root, (path, script)| {
        root.entry(
            tar::EntryType::Regular,
            path,
            0o755,
            "",
            format!("#!/bin/sh\n{script}").as_bytes(),
        )
    });
    import(&alice, "node:22-slim", &TestImage::of([root]));
    alice.write("main.js", "cat /node_modules/mark");
    let code = |more: &[&str]| alice.json(["code", "node", "main.js"].iter().chain(more));
    let stays_home =
        |more: &[&str]| code(&[more, &["--dry-run"]].concat())["would_run_on"].is_null();
    let busy = fill();
    assert!(stays_home(&[]));
    alice.open_gate(&busy);
    alice.wait_until(&busy, "succeeded");
    for more in [&[][..], &["--setup", "true"]] {
        assert_eq!(code(more)["ran_on"]["relation"], "self");
    }

    fill();
    assert!(stays_home(&["--setup", "true"]) && stays_home(&["--network"]));
    let record = code(&[]);
    assert!(record["ran_on"]["name"] == "bob/bob" && record["stdout"] == "built\n", "{record:#}");
    assert_settled(&alice, &bob, 2);
}
