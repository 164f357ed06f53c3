//! One node for each home: started on demand, apart from its starter, and gone after `down`.

use std::fs;

use pitchin_tests::lab::{Lab, Node, Ran, eventually};
use rustix::process::{Pid, Signal, kill_process};

/// Ten commands at once must all work, and all meet one node.
fn race(node: &Node) -> u32 {
    let commands: Vec<_> = (0..10).map(|_| node.spawn(["status", "--json"])).collect();
    let pids: Vec<_> =
        commands.into_iter().map(|it| it.finish().ok().json()["pid"].take()).collect();
    let pid = node.pid().unwrap();
    assert_eq!(pids, [pid; 10]);
    eventually("only the node is left", || node.other_processes().is_empty());
    pid
}

#[test]
fn racing_commands_share_one_node_in_a_long_home_and_after_a_crash() {
    let laptop = Lab::new().user_node("laptop");
    laptop.env("PITCHIN_HOME", laptop.dir().join("h".repeat(150)));
    let first = race(&laptop);
    laptop.kill();
    assert!(laptop.home().join("node.sock").exists());
    assert_ne!(race(&laptop), first);
    assert_eq!(laptop.run(["run", "--", "echo", "works"]).ok().text(), "works");
}

#[test]
fn the_node_keeps_nothing_of_the_command_that_started_it() {
    let laptop = Lab::new().node("laptop");
    // `cat` ends only when no process holds the pipe.
    laptop
        .sh("ulimit -Sn 256; mkdir gone; cd gone; pitchin up 2>&1 7>&1 | cat; rmdir ../gone")
        .ok();
    let pid = laptop.pid().unwrap();
    let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).unwrap();
    assert_eq!(
        ["cwd", "fd/0", "fd/1", "fd/2"].map(link),
        ["/", "/dev/null", "/dev/null", "/dev/null"].map(std::path::PathBuf::from)
    );
    let process = Pid::from_raw(pid.cast_signed());
    assert_eq!(rustix::process::getsid(process).ok(), process);
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert!(files.split_whitespace().next().unwrap().parse::<u64>().unwrap() > 256, "{files}");
}

#[test]
fn down_returns_when_the_node_is_gone_and_never_starts_one() {
    let laptop = Lab::new().node("laptop");
    assert_eq!(laptop.json(["down"])["stopped"], false);
    assert!(!laptop.home().exists());

    let job = laptop.submit(["--", "sleep", "1000"]);
    laptop.wait_until(&job, "running");
    let pid = laptop.pid().unwrap();
    assert_eq!(laptop.json(["down"])["pid"], pid);
    laptop.sh("flock --nonblock \"$PITCHIN_HOME/node.lock\" true").ok();
    assert_eq!(laptop.json(["down"])["stopped"], false);
    eventually("no process is left", || laptop.processes().is_empty());
}

#[test]
fn a_node_in_the_foreground_is_the_only_one_and_ends_on_sigterm() {
    let laptop = Lab::new().node("laptop");
    let node = laptop.spawn(["up", "--foreground", "--name", "attic"]);
    node.wait_for(&format!("attic is up, as process {}.", node.id()));
    laptop.run(["up", "--foreground", "--name", "cellar"]).exits(125).says(&node.id().to_string());
    kill_process(Pid::from_raw(node.id().cast_signed()).unwrap(), Signal::TERM).unwrap();
    node.finish().ok();
    assert!(!laptop.home().join("node.sock").exists());
    assert_eq!(laptop.json(["status"])["name"], "attic");
}

#[test]
fn a_node_that_cannot_start_tells_its_starter_why() {
    let laptop = Lab::new().node("laptop");
    laptop.write(laptop.home().join("config.toml"), "[capacity]\ncpu = 2\n");
    laptop.run(["status"]).exits(125).says("line 2").says("did you mean capacity.cpus?");
    assert_eq!(laptop.json(["jobs"])["error"]["code"], "settings");
    laptop.run(["config", "unset", "capacity.cpu"]).ok();
    laptop.write(laptop.home().join("store"), "not a folder");
    laptop.run(["status"]).exits(125).says("store");
    eventually("no process is left", || laptop.processes().is_empty());
}

#[test]
fn another_user_is_turned_away_even_past_the_folders_mode() {
    let laptop = Lab::new().user_node("laptop");
    laptop.start();
    Ran::of(laptop.root_command("pitchin").arg("status")).exits(125).says("another user");

    // Root can open any socket, so only the check of its peer's user stands in the way.
    let socket = laptop.home().join("node.sock");
    let mut stream = std::os::unix::net::UnixStream::connect(socket).unwrap();
    let request = b"\0\0\0\x10\x7f\x01node.status\nnull";
    let mut answer = Vec::new();
    std::io::Write::write_all(&mut stream, request).ok();
    std::io::Read::read_to_end(&mut stream, &mut answer).ok();
    assert_eq!(answer, b"");
    eventually("the refusal is logged", || laptop.log().contains("its peer is user 0"));
}

/// The service manager here is a stand-in, which notes its arguments and does as `behaviour` says.
fn with_service_manager(behaviour: &str) -> Node {
    let laptop = Lab::new().user_node("laptop");
    laptop.write("runtime/systemd/private", "");
    let script =
        format!("#!/bin/sh\necho \"$@\" >>{}/asked\n{behaviour}\n", laptop.dir().display());
    laptop.write("script", script);
    laptop.sh("install script ../bin/systemd-run").ok();
    laptop.env("XDG_RUNTIME_DIR", laptop.dir().join("runtime"));
    laptop
}

#[test]
fn an_ordinary_users_node_asks_for_a_cgroup_of_its_own() {
    let laptop = with_service_manager("while [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"");
    laptop.sh("pitchin up 2>&1 | cat").ok();
    let asked = laptop.read("asked");
    let last = asked.lines().last().unwrap();
    assert!(last.contains("Delegate=yes") && last.contains("pitchin node delegated"), "{asked}");
    laptop.stop();
    eventually("no process is left", || laptop.processes().is_empty());
}

#[test]
fn a_service_manager_that_refuses_or_hangs_is_done_without() {
    for behaviour in ["echo 'Failed to connect to bus' >&2; exit 1", "exec sleep 1000"] {
        let laptop = with_service_manager(behaviour);
        assert_eq!(laptop.run(["up"]).ok().stderr, "");
        assert_eq!(laptop.read("asked").lines().count(), 1);
    }
}
