//! A home whose disk fills up, on the submitter or on a worker: work waits, and nothing is lost.

use pitchin_tests::lab::{GATE, eventually, eventually_some};

use super::delivery::{fill, sh, tree, waits_for};
use super::*;

/// A node whose home is on a disk of its own, at `disk`.
fn on_a_small_disk(lab: &Lab, name: &str) -> Node {
    let node = lab.node(name);
    node.mount_disk("disk", "64m");
    node.env("PITCHIN_HOME", node.dir().join("disk/home"));
    node
}

fn free(node: &Node) {
    node.sh("rm disk/filler").ok();
}

fn job_of(laptop: &Node, batch: &str, position: usize) -> String {
    eventually_some("the item has a job", || {
        laptop.json(["job", batch])["items"][position]["execution_id"].as_str().map(String::from)
    })
}

#[test]
fn a_node_that_was_started_on_a_full_disk_starts_again_with_everything() {
    let laptop = on_a_small_disk(&Lab::new(), "laptop");
    for word in ["one", "two", "three"] {
        laptop.run(["run", "--", "echo", word]).ok();
        laptop.stop();
    }
    fill(&laptop, "disk");
    let refused = laptop.run(["status"]);
    let said = format!("{refused:?}");
    assert!(said.contains("space") && !said.contains("move that folder"), "{said}");
    laptop.stop();
    free(&laptop);
    assert_eq!(laptop.run(["jobs", "--json"]).ok().json()["jobs"].as_array().unwrap().len(), 3);
    laptop.run(["logs", "last"]).ok().prints("three");
    laptop.run(["run", "--", "true"]).ok();
}

#[test]
fn a_home_that_holds_a_torn_snapshot_of_its_history_starts_with_everything() {
    let laptop = Lab::new().node("laptop");
    laptop.run(["run", "--", "echo", "kept"]).ok();
    for torn in ["", "the first half of a snapshot"] {
        laptop.stop();
        laptop.write(laptop.home().join("store/snap.00000000FFFFFFFF.generating"), torn);
        laptop.run(["logs", "last"]).ok().prints("kept");
        assert_eq!(laptop.json(["status"])["problems"], serde_json::json!([]));
    }
}

#[test]
fn a_worker_that_starts_with_almost_no_room_runs_jobs_once_it_has_some() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), on_a_small_disk(&lab, "desk"));
    join(&laptop, &desk);
    desk.stop();
    fill(&desk, "disk");
    eventually("it has room to start", || {
        desk.sh("truncate -s -64K disk/filler").ok();
        desk.run(["up"]).code == 0
    });
    laptop.wait_to_see(&desk);
    let job = laptop.submit(["--", "echo", "ran"]);
    waits_for(&laptop, &job, "disk_full");
    free(&desk);
    assert_eq!(laptop.wait_until(&job, "succeeded")["stdout"], "ran\n");
}

#[test]
fn a_batch_waits_while_the_submitters_disk_is_full() {
    let lab = Lab::new();
    let (laptop, desk) = (on_a_small_disk(&lab, "laptop"), lab.node("desk"));
    join(&laptop, desk.set("capacity.cpus", "2"));
    laptop.sh("mkdir in; for n in $(seq 10 21); do echo $n > in/$n; done").ok();
    let script = format!(
        "case {{}} in 1[01]) {GATE};; esac; cat {{}}; \
         cp {{}} out/; cp {{}} out/rows.jsonl"
    );
    let each = (10..=21).map(|n| format!("in/{n}")).collect::<Vec<_>>().join(" ");
    let follower = laptop.spawn(sh(&format!("batch -o disk/r --each {each}"), &script));
    let batch = eventually_some("the batch is listed", || {
        laptop.json(["jobs"])["jobs"][0]["job_id"].as_str().map(String::from)
    });
    let gated = [0, 1].map(|position| job_of(&laptop, &batch, position));
    gated.iter().for_each(|job| drop(desk.wait_at_gate(job)));
    fill(&laptop, "disk");
    gated.iter().for_each(|job| desk.open_gate(job));
    waits_for(&laptop, &batch, "cannot_save");
    follower.wait_for("space");
    free(&laptop);

    let all = (10..=21).map(|n| n.to_string()).collect::<Vec<_>>();
    assert_eq!(follower.finish().ok().text(), all.join("\n"));
    assert_eq!(
        laptop
            .sh("cd disk/r; for n in $(seq 10 21); do find . -type f -name $n; done | xargs cat")
            .text(),
        all.join("\n")
    );
    let record = laptop.json(["job", &batch]);
    let rows = record["items"].as_array().unwrap().iter().map(|item| item["rows"][0].to_string());
    assert_eq!(rows.collect::<Vec<_>>(), all);
    assert_eq!(desk.attempts_taken(), 12);
}

#[test]
fn items_whose_turn_comes_while_the_disk_is_nearly_full_wait_for_room() {
    let lab = Lab::new();
    let (laptop, desk) = (on_a_small_disk(&lab, "laptop"), lab.node("desk"));
    join(&laptop, &desk);
    let script = format!("[ {{}} != 1 ] || {{ {GATE}; }}; echo {{}} > out/{{}}.txt");
    let batch = laptop.run(sh("batch -d --range 1..4 --concurrency 1 -o r", &script)).ok().text();
    let first = job_of(&laptop, &batch, 0);
    desk.wait_at_gate(&first);
    fill(&laptop, "disk");
    laptop.sh("truncate -s -2M disk/filler").ok();
    desk.open_gate(&first);
    assert!(waits_for(&laptop, &batch, "cannot_save").contains("free some space"));
    free(&laptop);
    laptop.run(["wait", &batch]).ok();
    assert_eq!(tree(&laptop, "r"), "1.txt=1 2.txt=2 3.txt=3 4.txt=4");
}

#[test]
fn a_job_whose_worker_fills_up_runs_again_however_it_took_that() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), on_a_small_disk(&lab, "desk"));
    join(&laptop, &desk);
    // It fails, or ignores the write that failed. More often than a job may lose an attempt.
    for (script, times) in [("echo whole > out/f", 4), ("echo whole > out/f; true", 1)] {
        let job =
            laptop.run(sh("run -d -o r --overwrite", &format!("{GATE}; {script}"))).ok().text();
        for _ in 0..times {
            desk.wait_at_gate(&job);
            fill(&desk, "disk");
            desk.open_gate(&job);
            waits_for(&laptop, &job, "disk_full");
            eventually("the attempt is erased", || desk.attempt_folder(&job).is_none());
            free(&desk);
        }
        desk.open_gate(&job);
        laptop.wait_until(&job, "succeeded");
        assert_eq!(tree(&laptop, "r"), "f=whole");
        laptop.sh("rm r/f").ok();
    }
}

#[test]
fn a_cache_that_was_written_while_the_disk_was_full_is_not_trusted() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), on_a_small_disk(&lab, "desk"));
    join(&laptop, &desk);
    let script = format!("[ -e c/target ] && exit 9; touch c/target; {GATE}");
    let job = laptop.run(sh("run -d --cache c", &script)).ok().text();
    let first = desk.wait_at_gate(&job);
    fill(&desk, "disk");
    waits_for(&laptop, &laptop.submit(["--", "true"]), "disk_full");
    free(&desk);
    desk.open_gate(&job);
    eventually("the attempt is erased", || !first.exists());
    desk.open_gate(&job);
    laptop.wait_until(&job, "succeeded");
}

#[test]
fn jobs_go_to_another_worker_while_one_is_full_and_wait_if_they_name_it() {
    let lab = Lab::new();
    let (laptop, [nas]) = lab.laptop_with(["nas"]);
    let desk = on_a_small_disk(&lab, "desk");
    laptop.pair(desk.start());
    fill(&desk, "disk");
    let named = laptop.submit(["--on", "desk", "--", "true"]);
    assert!(waits_for(&laptop, &named, "disk_full").contains("free some space there"));
    laptop.run(sh("batch --range 1..4 -o r", "echo {} > out/{}.txt")).ok();
    assert_eq!(nas.attempts_taken(), 4);
    free(&desk);
    laptop.wait_until(&named, "succeeded");
}
