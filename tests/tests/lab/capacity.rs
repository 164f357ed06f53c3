//! `capacity.memory`, `capacity.cpus` and `capacity.disk` hold for all jobs together.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use pitchin_tests::stand_ins::import;
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// Holds `mebibytes` of memory while it runs the shell line `then`.
fn holding(mebibytes: u32, then: &str) -> [String; 3] {
    let program = format!(
        "import os, sys; held = b'x' * ({mebibytes} << 20); sys.exit(os.system({then:?}) != 0)"
    );
    ["python3".into(), "-c".into(), program]
}

fn submit(node: &Node, options: &[&str], command: &[String]) -> String {
    node.submit(options.iter().copied().chain(["--"]).chain(command.iter().map(String::as_str)))
}

fn seen_by(node: &Node, name: &str) -> Value {
    let status = node.json(["status"]);
    status["computers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn items_that_do_not_fit_in_memory_together_all_succeed_with_fewer_neighbours() {
    let desk = Lab::new().user_node("desk");
    desk.set("capacity.cpus", "4").set("capacity.memory", "100m").start();
    let command = holding(60, "sleep 2");
    let command = command.iter().map(String::as_str);
    let batch = desk.json(["batch", "--range", "1..4", "--"].into_iter().chain(command));
    assert_eq!(batch["totals"]["succeeded"], 4, "{batch:#}");
    assert!(desk.attempts_taken() > 4, "all four held their memory at once");
    desk.assert_nothing_remains("no job's text");
}

/// Without `start`, an ordinary user's node has no cgroups.
#[test]
fn status_shows_memory_in_use_and_a_lower_setting_applies_to_running_jobs() {
    for has_cgroups in [true, false] {
        let desk = Lab::new().user_node("desk");
        desk.set("capacity.cpus", "2").set("capacity.memory", "300m");
        if has_cgroups {
            desk.start();
        }
        let reserved = submit(&desk, &["--memory", "90m"], &holding(60, GATE));
        let unstated = submit(&desk, &[], &holding(60, GATE));
        desk.wait_at_gate(&reserved);
        desk.wait_at_gate(&unstated);
        eventually("both jobs' memory shows", || {
            let computer = seen_by(&desk, "desk");
            computer["used_memory_bytes"].as_u64() >= Some(120 * MIB)
                && computer["free_memory_bytes"].as_u64() <= Some(180 * MIB)
        });

        desk.set("capacity.memory", "110m");
        desk.wait_until(&unstated, "queued");
        desk.open_gate(&reserved);
        assert_eq!(desk.wait_until(&reserved, "succeeded")["attempts"], 1);
        desk.open_gate(&unstated);
        assert_eq!(desk.wait_until(&unstated, "succeeded")["attempts"], 2);
    }
}

#[test]
fn a_job_that_is_too_large_by_itself_runs_out_of_memory_once() {
    let desk = Lab::new().node("desk");
    desk.set("capacity.memory", "64m").start();
    let job = submit(&desk, &[], &holding(100, "true"));
    let record = desk.wait_until(&job, "failed");
    assert!(record["error"]["code"] == "out_of_memory" && record["attempts"] == 1, "{record:#}");
}

#[test]
fn jobs_share_one_cap_on_processor_time_that_follows_the_setting() {
    let desk = Lab::new().node("desk");
    desk.set("capacity.cpus", "0.5").start();
    let job = desk.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    let quota_above_jobs = || {
        let members = Vec::from_iter(desk.other_processes().iter().map(u32::to_string)).join("|");
        let find = format!(
            "grep -rlxE --include=cgroup.procs '{members}' /sys/fs/cgroup/ 2>/dev/null \
             | sed -n 's,/slot-.*,,p' | while read -r jobs; do cat $jobs/cpu.cfs_quota_us $jobs/cpu.max; done \
             2>/dev/null | cut -d' ' -f1"
        );
        desk.sh(&find).text()
    };
    assert_eq!(quota_above_jobs(), "50000");
    desk.set("capacity.cpus", "0.25");
    eventually("the cap is lowered", || quota_above_jobs() == "25000");
}

#[test]
fn containers_in_an_engine_divide_the_cores() {
    let desk = Lab::new().node("desk");
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &docker.address());
    desk.set("capacity.cpus", "1.5").start();
    import(&desk, "base", &TestImage::busybox());
    desk.submit(["base", "--cpus", "0.5", "--", "sleep", "600"]);
    let one_core =
        "until grep -qs ^100000 /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu.max
                    do sleep 0.1; done";
    desk.run(["run", "base", "--timeout", "1m", "--", "sh", "-c", one_core]).ok();
}

#[test]
fn a_job_that_takes_the_jobs_past_the_disk_capacity_is_stopped() {
    let desk = Lab::new().node("desk");
    desk.set("capacity.cpus", "2").set("capacity.disk", "30m").start();
    let script = format!("head -c 20m /dev/zero > large; {GATE}");
    let reserved = desk.submit(["--disk", "22m", "--", "sh", "-c", &script]);
    desk.wait_at_gate(&reserved);
    let unstated = desk.submit(["--attempts", "1", "--", "sh", "-c", &script]);
    let error = &desk.wait_until(&unstated, "failed")["error"];
    assert!(error["message"].as_str().unwrap().contains("capacity.disk"), "{error}");
    desk.open_gate(&reserved);
    desk.wait_until(&reserved, "succeeded");
}
