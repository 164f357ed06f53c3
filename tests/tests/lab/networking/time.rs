//! Computers that sleep, and clocks that are wrong.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use pitchin_tests::lab::GATE;
use serde_json::json;

use super::*;

/// What is left of the 15 s that a silent computer is given, once its link has ended.
const REST_OF_GRACE: Duration = Duration::from_secs(6);

#[test]
fn a_worker_and_then_a_submitter_sleep_past_every_timeout_and_wake_elsewhere() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    let script = format!("{GATE}; tee out/run < /proc/sys/kernel/random/uuid");
    let job = laptop.submit(["-o", "results", "--", "sh", "-c", &script]);
    laptop.wait_until(&job, "running");
    let (sleeper, other) =
        if desk.attempt_folder(&job).is_some() { (desk, nas) } else { (nas, desk) };
    sleeper.freeze();
    other.wait_at_gate(&job);

    laptop.freeze();
    eventually("the submitter is given up", || !other.sees(&laptop));
    sleep(REST_OF_GRACE);
    for worker in [&sleeper, &other] {
        worker.open_gate(&job);
    }
    for node in [&sleeper, &laptop] {
        node.change_address();
        node.thaw();
    }

    let record = laptop.wait_until(&job, "succeeded");
    assert_eq!(
        json!([record["attempts"], record["stdout"]]),
        json!([2, laptop.read("results/run")])
    );
    assert_eq!(laptop.sh("ls -A results").text(), "run");
    for worker in [&sleeper, &other] {
        laptop.wait_to_see(worker);
        eventually("the worker lets the job go", || worker.attempt_folder(&job).is_none());
        assert_eq!(worker.attempts_taken(), 1);
    }
}

/// Sets the time of day, as libfaketime shows it to `node`'s programs, off by `offset`.
pub fn set_clock(node: &Node, offset: &str) {
    let libraries = fs::read_dir("/usr/lib").unwrap().flatten();
    let mut found = libraries.map(|folder| folder.path().join("faketime/libfaketimeMT.so.1"));
    node.write("offset.new", offset);
    fs::rename(node.path("offset.new"), node.path("offset")).unwrap();
    node.env("LD_PRELOAD", found.find(|library| library.exists()).unwrap());
    node.env("FAKETIME_TIMESTAMP_FILE", node.dir().join("offset"));
    for name in [
        "FAKETIME_NO_CACHE",
        "FAKETIME_DONT_FAKE_MONOTONIC",
        "FAKETIME_DISABLE_SHM",
        "NO_FAKE_STAT",
    ] {
        node.env(name, "1");
    }
}

#[test]
fn wrong_clocks_and_jumps_leave_pairing_relays_and_jobs_alone() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    set_clock(&laptop, "+10m");
    set_clock(&desk, "-400d");
    desk.set("network.announce", &format!("{}:4100", desk.ip()))
        .set("network.listen", "0.0.0.0:4100");
    desk.pair(laptop.set("capacity.cpus", "0"));
    wait_for_address(&laptop, "the relay at");
    let year = |node: &Node| node.log().lines().next_back().unwrap()[..4].to_owned();
    assert!(year(&desk) < year(&laptop));

    let job = laptop.submit(["--timeout", "5m", "--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    for (here, there) in [("+400d", "+800d"), ("-400d", "-10m")] {
        set_clock(&laptop, here);
        set_clock(&desk, there);
        // A jump is noticed at the next tick, of which there is one a second.
        sleep(Duration::from_millis(1500));
        assert!(laptop.sees(&desk) && desk.sees(&laptop));
    }
    desk.open_gate(&job);
    let record = laptop.wait_until(&job, "succeeded");
    assert_eq!(record["attempts"], 1);
    laptop.run(["run", "--", "true"]).ok();
    assert!(year(&desk) > year(&laptop));
    assert!(record["timings"]["running_ms"].as_u64().unwrap() < 300_000, "{record:#}");
}
