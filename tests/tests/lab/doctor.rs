//! `doctor`, on computers that are really broken. Where a fix can be run here, it is.

use pitchin_tests::lab::{Lab, Node, Ran, eventually};
use serde_json::Value;

use crate::networking::time::set_clock;

/// The worst finding about `subject`, as `state: message`, and its fix.
fn worst(report: &Value, subject: &str) -> (String, String) {
    let checks = report["checks"].as_array().unwrap().iter().filter(|it| it["subject"] == subject);
    let rank = |check: &&Value| ["ok", "note", "warning", "failed"].map(|it| check["state"] == it);
    let check = checks.min_by_key(rank).unwrap_or_else(|| panic!("no {subject} in {report:#}"));
    let [state, message, fix] =
        ["state", "message", "fix"].map(|it| check[it].as_str().unwrap_or(""));
    (format!("{state}: {message}"), fix.into())
}

#[track_caller]
fn expect(report: &Value, subject: &str, state: &str, words: &str) -> String {
    let (found, fix) = worst(report, subject);
    assert!(found.starts_with(state) && found.contains(words), "{subject} is {found}");
    fix
}

fn without_guests(node: Node) -> Node {
    node.set("sandbox.vm", "off");
    node
}

#[test]
fn a_sound_computer_passes_and_one_with_no_delegated_cgroup_is_told() {
    let laptop = without_guests(Lab::new().user_node("laptop"));
    laptop
        .start()
        .run(["doctor"])
        .ok()
        .prints("ok       sandbox   the built-in sandbox can run jobs");
    let report = laptop.json(["doctor"]);
    for subject in ["node", "sandbox", "limits", "ports", "versions"] {
        expect(&report, subject, "ok", "");
    }
    assert!(expect(&report, "engine", "note", "Docker").contains("podman.socket"));
    expect(&report, "vm", "note", "sandbox.vm");

    laptop.stop();
    expect(&laptop.run(["doctor", "--json"]).ok().json(), "limits", "warning", "delegated cgroup");
}

#[test]
fn forbidden_user_namespaces_are_named_with_the_command_that_allows_them() {
    let lab = Lab::new();
    // The limit is one for each user namespace, so this one's can be changed.
    let script = "echo 0 >/proc/sys/user/max_user_namespaces; pitchin doctor --json; s=$?; pitchin down >&2; exit $s";
    let laptop = without_guests(lab.user_node("laptop"));
    let report =
        Ran::of(laptop.command("unshare").args(["-Ur", "sh", "-c", script])).exits(1).json();
    let fix = expect(&report, "sandbox", "failed", "user namespaces are switched off");
    assert!(fix.contains("sudo sysctl -w user.max_user_namespaces="), "{fix}");

    // A stand-in for Ubuntu's rule: its switch, on a mount that keeps a job from getting a /proc.
    let ubuntu = without_guests(lab.user_node("ubuntu"));
    let script = "mount -t tmpfs -o mode=755 tmpfs /proc/sys/kernel
                  echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    Ran::of(ubuntu.root_command("sh").args(["-ec", script])).ok();
    let fix = expect(&ubuntu.json(["doctor"]), "sandbox", "failed", "AppArmor");
    assert!(fix.starts_with("echo 'abi") && fix.contains("apparmor_parser -r"), "{fix}");
    ubuntu.set("capacity.cpus", "0").run(["doctor"]).ok();
}

#[test]
fn busy_ports_a_small_disk_and_a_node_that_will_not_start_are_found() {
    let desk = Lab::new().node("desk");
    desk.mount_disk("small", "64m");
    desk.env("PITCHIN_HOME", desk.dir().join("small/home"));
    let desk = without_guests(desk);
    desk.set("capacity.cpus", "0");
    let taken = desk.on_network(|| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    for setting in ["network.listen", "http.listen"] {
        desk.set(setting, &address).stop();
        let report = desk.run(["doctor", "--json"]).exits(1).json();
        desk.sh(&expect(&report, "ports", "failed", &address)).ok();
    }
    let report = desk.run(["doctor", "--json"]).ok().json();
    desk.sh(&expect(&report, "disk", "warning", "of the 64 MiB")).ok();

    desk.stop();
    desk.write(desk.home().join("config.toml"), "[capacity]\ncpu = 2\n");
    desk.run(["doctor"]).exits(1).prints("did you mean capacity.cpus?").prints("1 check failed");
}

#[test]
fn wrong_clocks_and_silent_computers_are_named() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| without_guests(lab.node(name)));
    set_clock(&desk, "+0");
    laptop.pair(&desk);
    let report = laptop.json(["doctor"]);
    assert!(
        report.to_string().contains("clocks agree")
            && report.to_string().contains("desk is linked")
    );
    expect(&report, "versions", "ok", env!("CARGO_PKG_VERSION"));

    set_clock(&desk, "-300m");
    let report = laptop.json(["doctor"]);
    assert!(expect(&report, "clocks", "warning", " behind this one").contains("set-ntp"));
    desk.stop();
    eventually("it is missed", || !laptop.sees(&desk));
    expect(&laptop.json(["doctor"]), "reach", "warning", "desk does not answer");
}
