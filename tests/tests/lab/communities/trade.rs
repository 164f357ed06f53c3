//! When a job leaves the keyring, and what everybody's accounting records say afterwards.

use pitchin_tests::lab::{GATE, Lab, eventually};

#[test]
fn a_job_leaves_the_keyring_only_when_all_own_computers_are_busy_and_it_may() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    alice.wait_for_lender(bob.lend());

    let at_home = alice.json(["run", "--", "true"]);
    assert_eq!(
        (&at_home["ran_on"]["relation"], &at_home["charged"]),
        (&"self".into(), &0.0.into())
    );

    let busy = alice.submit(["--cpus", "2", "--", "sh", "-c", GATE]);
    alice.wait_at_gate(&busy);
    let mine = alice.submit(["--placement", "mine", "--", "true"]);
    let plan = alice.json(["run", "--dry-run", "--", "true"]);
    assert_eq!((&plan["would_run_on"], &plan["quote"]), (&"bob/bob".into(), &30.0.into()));
    assert_eq!(bob.attempts_taken(), 0);

    alice.write("in.txt", "some words");
    let script = "cp in.txt out/copy.txt; echo done";
    let ran =
        alice.run(["run", "-f", "in.txt", "-o", "results", "--tag", "x", "--", "sh", "-c", script]);
    let ran = ran.ok().says("on bob/bob, a member's computer, for at most 30 credits");
    assert_eq!(ran.text().trim(), "done");
    assert_eq!(alice.read("results/copy.txt"), "some words");
    let record = alice.json(["job", "last"]);
    assert_eq!(record["ran_on"]["relation"], "community");

    eventually("bob has the receipt", || bob.receipts().len() == 1);
    let (paid, earned) = (&alice.receipts()[0], &bob.receipts()[0]);
    for field in ["receipt_id", "charged", "job_hash", "result_hash", "payer", "payee"] {
        assert!(paid[field] == earned[field] && !paid[field].is_null(), "{field}");
    }
    let charged = record["charged"].as_f64().unwrap();
    assert!(charged > 0.0 && paid["charged"] == charged);
    let expected = [("alice".into(), -charged), ("bob".into(), charged)];
    assert_eq!([alice.balances(), bob.balances()], [expected.clone(), expected]);
    assert_eq!(alice.json(["credits"])["tags"][0]["charged"], charged);

    assert_eq!(alice.json(["job", &mine])["status"], "queued");
    alice.open_gate(&busy);
    assert_eq!(alice.json(["wait", &mine])["ran_on"]["relation"], "self");
    assert_eq!(bob.attempts_taken(), 1);
}

#[test]
fn credit_is_earned_from_one_and_spent_with_another_while_the_steward_is_off() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let (bob, carol) = (lab.member("bob", &alice, "600"), lab.member("carol", &alice, "0"));
    alice.set("capacity.cpus", "0").wait_for_lender(carol.lend());
    let earned =
        alice.json(["run", "--cpus", "2", "--", "sleep", "3"])["charged"].as_f64().unwrap();
    eventually("carol is paid", || {
        carol.receipts().len() == 1 && carol.view_of("carol")["balance"] == earned
    });
    alice.stop();

    carol.set("capacity.cpus", "0").wait_for_lender(bob.lend());
    let affordable = format!("{}s", (earned * 60.0).floor());
    let spent = carol.json(["run", "--timeout", &affordable, "--", "true"]);
    assert_eq!(spent["ran_on"]["name"], "bob/bob", "{spent}");
    let refused =
        carol.run(["run", "--json", "--timeout", &affordable, "--", "true"]).exits(125).json();
    assert_eq!(refused["error"]["code"], "over_budget", "{refused}");

    alice.start();
    let dave = lab.member("dave", &alice, "0");
    let expected = carol.balances().into_iter().filter(|(name, _)| name != "dave");
    let expected: Vec<_> = expected.chain([("dave".into(), 0.0)]).collect();
    for node in [&alice, &bob, &carol, &dave] {
        eventually("all agree", || node.balances() == expected);
    }
    let millionths = expected.iter().map(|(_, balance)| (balance * 1e6).round() as i64);
    assert_eq!(millionths.sum::<i64>(), 0);
    assert_eq!((expected[0].1, expected[1].1), (-earned, spent["charged"].as_f64().unwrap()));
}
