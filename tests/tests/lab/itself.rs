//! The lab's own faults and checks are real, so that a test that relies on them can fail.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use pitchin_tests::lab::{Host, Lab, Ran, Running, eventually, marker};

/// Whether `to` refuses a connection from `from`, which shows that packets pass both ways.
fn reaches(from: &Host, to: &Host) -> bool {
    let probe = from.sh(&format!("timeout 2 bash -c ': </dev/tcp/{}/9'", to.ip()));
    probe.stderr.contains("refused")
}

#[test]
fn hosts_reach_each_other_until_a_fault_parts_them() {
    let lab = Lab::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| lab.host(name));
    eventually("a reaches b", || reaches(&a, &b));
    assert_eq!(a.sh("ip -o link | wc -l; ip route show default").ok().text(), "2");

    a.partition_from(&b);
    assert!(!reaches(&a, &b));
    eventually("a still reaches c", || reaches(&a, &c));
    a.heal(&b);
    b.unplug();
    assert!(!reaches(&a, &b));
    b.plug();
    b.change_address();
    b.limit_rate("8mbit");
    eventually("a reaches b again", || reaches(&a, &b));
    b.sh("tc qdisc show dev eth0 | grep -q 8Mbit").ok();
    b.unlimit_rate();
    assert!(b.bytes_sent() > 0);
}

#[test]
fn an_ordinary_user_has_no_privilege_but_runs_the_binary() {
    let desk = Lab::new().user_node("desk");
    desk.write("a/b", "mine");
    desk.mount_disk("small", "1m");
    desk.sh("touch a/b a/c small/d && grep -q 'CapEff:.0*$' /proc/self/status").ok();
    assert_eq!(desk.sh("id -G").text(), desk.user().to_string());
    assert!(desk.path("small/d").exists());
    assert_eq!(desk.run(["config", "get", "name"]).ok().text(), "desk");
}

#[test]
fn leftovers_are_found() {
    let (desk, marker) = (Lab::new().node("desk"), marker());
    desk.set("name", "desk");
    assert_eq!(desk.leftovers(&marker), [""; 0]);
    desk.write(desk.home().join(format!("work/{marker}")), &marker);
    desk.mount_disk(desk.home().join("sandbox"), "1m");
    let sleeper = Running::start(desk.command("sh").args(["-c", "echo up; exec sleep 1000"]));
    sleeper.wait_for("up");
    let found = desk.leftovers(&marker);
    let kinds: Vec<_> = found.iter().filter_map(|trace| trace.split(' ').next()).collect();
    assert_eq!(kinds, ["name", "folder", "bytes", "process", "mount"]);
}

#[test]
fn a_test_that_fails_leaves_nothing() {
    let lab = Lab::new();
    let (folder, desk) = (lab.folder().to_owned(), lab.node("desk"));
    let stray = desk.sh("setsid sleep 1000 & echo $!").ok().text();
    let name = folder.file_name().unwrap();
    let cgroups =
        || Ran::of(std::process::Command::new("find").args(["/sys/fs/cgroup", "-name"]).arg(name));
    let has_work = || {
        std::fs::read(Path::new("/proc").join(&stray).join("cmdline"))
            .is_ok_and(|words| !words.is_empty())
    };
    eventually("the stray process runs", has_work);
    assert!(!cgroups().text().is_empty());

    let failure = catch_unwind(AssertUnwindSafe(move || {
        let _held = (lab, desk);
        std::panic::resume_unwind(Box::new(()))
    }));
    assert!(failure.is_err() && !folder.exists() && !has_work());
    assert_eq!(cgroups().text(), "");
}
