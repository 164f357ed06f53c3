//! A full disk, a torn write and damaged files are each told, and cost no key, receipt or credit.

use std::fs;

use pitchin_tests::images::noise;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use serde_json::Value;

use super::problems;

/// What must survive.
#[derive(Debug, PartialEq)]
struct Valuables {
    keys: [Value; 2],
    receipts: Vec<Value>,
    balances: Vec<(String, f64)>,
}

impl Valuables {
    fn of(node: &Node) -> Self {
        let status = node.json(["status"]);
        let keys = ["peer_id", "account"].map(|it| status[it].clone());
        Self { keys, receipts: node.receipts(), balances: node.balances() }
    }

    #[track_caller]
    fn assert_kept_by(&self, node: &Node) {
        eventually(&format!("{} has {self:?}", node.name()), || Self::of(node) == *self);
        node.sh("pitchin receipts export all.jsonl && pitchin receipts verify all.jsonl").ok();
        node.sh("rm all.jsonl").ok();
    }
}

/// Alice, whose home has a small disk to itself and who has paid bob for three jobs.
fn trading() -> (Node, Node) {
    let lab = Lab::new();
    let (alice, bob) = (lab.node("alice"), lab.steward("bob"));
    alice.mount_disk("disk", "32m");
    alice.env("PITCHIN_HOME", alice.dir().join("disk/home"));
    let invitation = bob.json(["community", "invite"]);
    alice
        .set("capacity.cpus", "0")
        .start()
        .run(["join", invitation["ticket"].as_str().unwrap()])
        .ok();
    bob.lend();
    (0..3).for_each(|_| trade(&alice, &bob));
    (alice, bob)
}

/// One more paid job, on which the two then agree.
#[track_caller]
fn trade(alice: &Node, bob: &Node) {
    let earned = bob.receipts().len();
    alice.wait_for_lender(bob);
    alice.run(["run", "--", "true"]).ok();
    eventually("bob is paid", || {
        bob.receipts().len() == earned + 1 && alice.balances() == bob.balances()
    });
}

fn alter(node: &Node, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let path = node.path(node.home().join(file));
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_full_disk_is_named_and_the_job_and_its_payment_wait_for_room() {
    let (alice, bob) = trading();
    let job = alice.submit(["--", "sh", "-c", &format!("{GATE}; echo done")]);
    bob.wait_at_gate(&job);
    let before = Valuables::of(&alice);
    alice.sh("cat /dev/zero > disk/filler").says("No space");

    alice.run(["status"]).ok().prints("too little to record a job; free some space");
    alice.run(["run", "--", "true"]).exits(125).says("free some space");
    let follower = alice.spawn(["wait", &job]);
    bob.open_gate(&job);
    follower.wait_for("space");
    alice.kill();
    alice.sh("cat /dev/zero >> disk/filler").says("No space");
    let restart = alice.run(["status"]);
    assert!(format!("{restart:?}").contains("space"), "{restart:?}");
    assert_eq!(bob.receipts().len(), 3);

    alice.sh("rm disk/filler").ok();
    let record = alice.json(["wait", &job]);
    assert!(record["stdout"] == "done\n" && record["attempts"] == 1, "{record:#}");
    eventually("bob is paid", || bob.receipts().len() == 4 && alice.balances() == bob.balances());
    let after = Valuables::of(&alice);
    assert_eq!((&after.keys, &after.receipts[1..]), (&before.keys, &before.receipts[..]));
    assert_eq!(problems(&alice), [""; 0]);
}

#[test]
fn a_node_that_lives_through_a_full_disk_says_what_waits_and_then_goes_on() {
    let (alice, bob) = trading();
    alice.sh("cat /dev/zero > disk/filler").says("No space");
    eventually("the accounting records' last page is full too", || {
        alice.run(["credits", "give", "bob", "0.01"]).stderr.contains("No space left")
    });
    alice.run(["status"]).ok().prints("the accounting records cannot be saved");
    alice.sh("rm disk/filler").ok();
    eventually("all is well", || problems(&alice).is_empty());
    trade(&alice, &bob);
}

#[test]
fn a_torn_last_write_is_told_and_costs_nothing_else() {
    let (alice, bob) = trading();
    let before = Valuables::of(&alice);
    alice.kill();
    alter(&alice, "communities/receipts", |bytes| bytes.extend_from_within(..100));
    alter(&alice, "communities/books", |bytes| bytes.truncate(bytes.len() - 5));
    alice.write(alice.home().join("keyring/identity.new"), "half a key");

    alice.start().run(["status"]).ok().prints("books.damaged").prints("receipts.damaged");
    alice.run(["credits"]).ok().says("could not be read");
    before.assert_kept_by(&alice);
    trade(&alice, &bob);
    alice.sh("rm disk/home/communities/*.damaged").ok();
    alice.stop();
    assert_eq!(problems(alice.start()), [""; 0]);
}

#[test]
fn damaged_accounting_records_are_rebuilt_from_another_member() {
    let (alice, bob) = trading();
    let before = Valuables::of(&alice);
    alice.stop();
    // Every tally is in the second half.
    alter(&alice, "communities/books", |bytes| {
        let half = bytes.len() / 2;
        bytes[half..].fill(0);
    });
    alice.start().run(["receipts"]).ok().says("books.damaged");
    before.assert_kept_by(&alice);
    trade(&alice, &bob);

    let before = Valuables::of(&alice);
    alice.stop();
    alter(&alice, "communities/books", |bytes| *bytes = noise("books", bytes.len()));
    alice.start().run(["status"]).ok().prints("community invite --returning");
    let invitation = bob.json(["community", "invite", "--returning"]);
    alice.run(["join", invitation["ticket"].as_str().unwrap()]).ok();
    before.assert_kept_by(&alice);
    trade(&alice, &bob);
}

#[test]
fn a_damaged_database_is_told_and_costs_only_the_history() {
    let (alice, bob) = trading();
    // sled passes over the first kind of damage in silence, and refuses to open after the second.
    let before = Valuables::of(&alice);
    alice.stop();
    alter(&alice, "store/db", |bytes| *bytes = noise("db", bytes.len()));
    alice.run(["jobs"]).ok().says("the job history was damaged");
    alice.run(["status"]).ok().prints("the job history was damaged");
    before.assert_kept_by(&alice);
    trade(&alice, &bob);

    let before = Valuables::of(&alice);
    alice.stop();
    alice.write(alice.home().join("store/snap.00000000000fffff"), noise("snapshot", 1000));
    alter(&alice, "store/conf", |bytes| bytes[..20].fill(b'x'));
    alice.run(["status"]).exits(125).says("job history").says("move that folder away");
    alice.sh("mv disk/home/store elsewhere").ok();
    before.assert_kept_by(&alice);
    assert_eq!(problems(&alice), [""; 0]);
    trade(&alice, &bob);
}
