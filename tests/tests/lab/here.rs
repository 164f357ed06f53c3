//! What the person at a worker sees and stops, and tidies up there or from another computer.

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some, marker};
use pitchin_tests::stand_ins::import;
use serde_json::{Value, json};

fn jobs_here(node: &Node) -> Vec<Value> {
    node.json(["jobs", "--here"])["jobs"].as_array().unwrap().clone()
}

/// The row of `job`, once it is running.
fn row_of(node: &Node, job: &str) -> Value {
    let is_it = |row: &Value| row["job_id"] == job && row["status"] == "running";
    eventually_some("the job is listed", || jobs_here(node).into_iter().find(is_it))
}

#[test]
fn a_workers_owner_sees_and_cancels_the_jobs_of_own_computers() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    desk.run(["jobs", "--here"]).ok().prints("No job is running");
    let script = format!("#\u{1b}[2J\necho saved > out/part; {GATE}");
    let sent = laptop.submit(["--memory", "256m", "--", "sh", "-c", &script]);
    let local = desk.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&sent);

    let row = row_of(&desk, &sent);
    assert_eq!(row["submitter"], json!({ "name": "laptop", "relation": "own" }));
    assert_eq!((&row["command"][2], &row["memory_bytes"]), (&json!(script), &json!(256 << 20)));
    assert!(row["started_at"].is_string(), "{row}");
    assert_eq!(row_of(&desk, &local)["submitter"]["relation"], "self");
    let table = desk.run(["jobs", "--here"]).ok().prints(r"\u{1b}[2J").text();
    assert!(!table.contains('\u{1b}') && table.lines().count() == 3, "{table}");
    assert!(jobs_here(&laptop).is_empty());

    desk.run(["cancel", &sent[..10]]).ok().prints(&format!("Cancelled job {sent} of laptop"));
    assert_eq!(jobs_here(&desk).len(), 1);
    laptop.run(["wait", &sent]).exits(130).says("it was cancelled on desk, where it ran");
    let record = laptop.json(["job", &sent]);
    assert_eq!((&record["attempts"], &record["output_count"]), (&json!(1), &json!(1)), "{record}");
    desk.run(["cancel", &sent]).exits(125).says("there is no job");
    assert_eq!(desk.json(["cancel", &local])["status"], "cancelled");
}

#[test]
fn a_prefix_of_an_own_job_and_of_one_that_runs_here_cancels_neither() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let sent = laptop.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&sent);
    // Ids are random, so one in 16 has the same first digit.
    let mut own = desk.submit(["--", "true"]);
    while !own.starts_with(&sent[..1]) {
        own = desk.submit(["--", "true"]);
    }
    desk.run(["cancel", &sent[..1]]).exits(2).says(&own).says(&sent).says("give more of the id");
    assert_eq!(desk.json(["cancel", &sent])["status"], "cancelled");
}

#[test]
fn a_members_job_shows_no_command_and_once_cancelled_runs_elsewhere_unpaid() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let marker = marker();
    let job = alice.submit(["--", "sh", "-c", GATE, &marker]);
    let row = row_of(&bob, &job);
    assert_eq!(row["submitter"], json!({ "name": "alice/alice", "relation": "community" }));
    assert!(row["command"].is_null() && row["image"] == "host", "{row}");
    assert!(row["earnings"]["so_far"].as_f64() > Some(0.0) && row["earnings"]["quote"] == 30.0);
    let table = bob.run(["jobs", "--here"]).ok().prints("alice/alice").prints("EARNED").text();
    assert!(!table.contains("at-gate") && !row.to_string().contains(&marker), "{table}");

    assert_eq!(bob.json(["cancel", &job])["status"], "cancelled");
    assert!(jobs_here(&bob).is_empty());
    eventually("it is refused there", || {
        alice.json(["job", &job])["waiting"].to_string().contains("cancelled this job there")
    });
    alice.set("capacity.cpus", "2").open_gate(&job);
    let record = alice.wait_until(&job, "succeeded");
    assert!(record["ran_on"]["name"] == "alice" && record["charged"] == 0.0, "{record}");
    let note = "on bob/bob, a member's computer, was lost: its owner cancelled";
    assert!(record["notes"].to_string().contains(note), "{record}");
    assert_eq!((bob.attempts_taken(), bob.unpaid_by("alice")), (1, 0.0));
    assert!(alice.receipts().is_empty());
    alice.run(["cache", "ls", "--on", "bob/bob"]).exits(125).says("a member's cannot be chosen");
}

#[test]
fn caches_are_listed_and_removed_from_another_own_computer() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    laptop.write("data", "kept");
    let job = laptop.submit(["--keep", "-f", "data", "--cache", "app:/c", "--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    laptop.run(["cache", "rm", "app", "--on", "desk"]).exits(125).says("desk: a job is using");
    desk.open_gate(&job);
    laptop.wait_until(&job, "succeeded");

    let names = |on| {
        let listed = laptop.json(["cache", "ls", "--on", on]);
        let caches = listed["caches"].as_array().unwrap().iter();
        let mut names: Vec<_> = caches.map(|it| it["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    };
    assert_eq!(names("desk"), ["app", "data"]);
    assert!(names("laptop").is_empty());
    laptop.run(["cache", "rm", "app", "--on", "desk"]).ok();
    assert_eq!(names("desk"), ["data"]);
    laptop.run(["cache", "--on", "desk", "rm", "app"]).exits(125).says("desk: no kept input");
    laptop.run(["cache", "rm", "--all", "--on", "desk"]).ok();
    assert_eq!(desk.json(["cache", "ls"])["caches"], json!([]));

    laptop.run(["cache", "ls", "--on", "attic"]).exits(125).says("no computer is called");
    desk.stop();
    eventually("the desk is seen to be gone", || !laptop.sees(&desk));
    laptop.run(["cache", "ls", "--on", "desk"]).exits(125).says("shows it online");
}

#[test]
fn pruning_spares_imported_images_and_those_in_use() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    import(&laptop, "sent", &TestImage::busybox());
    import(&desk, "mine", &TestImage::busybox().with("User", "app"));
    let job = laptop.submit(["sent", "--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    assert_eq!(desk.json(["image", "prune"])["deleted"], json!([]));
    desk.open_gate(&job);
    laptop.wait_until(&job, "succeeded");

    let images = || desk.json(["image", "ls"])["images"].as_array().unwrap().clone();
    eventually("no job needs an image", || images().iter().all(|it| it["in_use"] == false));
    desk.run(["image", "prune"]).ok().prints("Removed 1 image, and freed");
    assert_eq!(Vec::from_iter(images().iter().map(|it| it["name"].clone())), ["mine:latest"]);
    assert_eq!(laptop.run(["run", "sent", "--", "echo", "again"]).ok().text(), "again");
}
