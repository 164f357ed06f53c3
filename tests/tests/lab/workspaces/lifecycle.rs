//! A workspace from `start` to `rm`, on each back end and kind of link.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Nat, marker};
use pitchin_tests::stand_ins::import;
use serde_json::json;

use super::*;
use crate::networking::reach::{World, entry};

/// Starts `box`, and uses `exec`, `cp` and `forward` on it. `secret` is in its files and in no
/// command.
fn start_and_use(laptop: &Node, secret: &str) {
    laptop.write("input", secret);
    let options = ["base", "--name", "box", "-f", "input", "-e", "A=start"];
    let started = laptop.json([&["workspace", "start"], &options[..]].concat());
    let fields = ["name", "status", "image", "ran_on"].map(|field| &started[field]);
    assert_eq!(json!(fields), json!(["box", "running", "base", "desk"]), "{started}");

    let script = "cat; echo $A $B $PWD; echo complaint >&2; exit 3";
    let ran = laptop
        .sh(&format!("echo piped | pitchin exec -i -e B=exec -w /tmp box -- sh -c '{script}'"));
    assert_eq!(ran.exits(3).says("complaint").text(), "piped\nstart exec /tmp");
    laptop.run(["exec", "box", "--", "no-such-program"]).exits(127);
    laptop.run(["exec", "--timeout", "1s", "box", "--", "sleep", "600"]).exits(124);

    laptop
        .sh("mkdir -p tree/deep && head -c 3M /dev/urandom > tree/deep/noise && cp input tree")
        .ok();
    laptop.run(["cp", "tree", "box:/etc/tree"]).ok();
    laptop.run(["cp", "box:/etc/tree", "back"]).ok();
    laptop.sh("diff -r tree back").ok();

    // The server outlives the command that started it.
    laptop.run(["exec", "-d", "box", "--", "httpd", "-f", "-p", "8080", "-h", "/work"]).ok();
    let _forward = forward(laptop, "box", 9000, 8080);
    wait_for_page(laptop, 9000, "input", secret);
}

/// Each way of stopping `box` ends its processes and keeps its files, in `/work` and elsewhere.
fn stop_in_every_way(laptop: &Node, desk: &Node, secret: &str) {
    let start_desk = || {
        desk.start();
        eventually("the desk has its sandbox", || entry(desk, desk)["sandboxes"][0].is_string());
    };
    let find_leftover = "ps | grep -q -e 'slee[p] 1234' -e 'http[d]'";
    let mut kept = secret.repeat(2);
    for way in ["stop", "restart", "kill"] {
        let script = format!("echo {way} >> /etc/tree/input; /bin/sleep 1234 >/dev/null 2>&1 &");
        exec_script(laptop, "box", &script).ok();
        kept += &format!("{way}\n");
        eventually("it runs on", || {
            exec_script(laptop, "box", "ps | grep 'slee[p] 1234'").code == 0
        });
        match way {
            "stop" => drop(laptop.run(["workspace", "stop", "box"]).ok()),
            "restart" => desk.stop(),
            _ => desk.kill(),
        }
        if way != "stop" {
            start_desk();
        }
        wait_for_status(laptop, "box", "stopped");
        let found =
            exec_script(laptop, "box", &format!("cat input /etc/tree/input; ! {find_leftover}"));
        assert_eq!(found.ok().text(), kept.trim_end(), "after a {way}");
    }
}

/// Returns the text that was in the workspaces' files.
fn from_start_to_rm(laptop: &Node, desk: &Node) -> String {
    let secret = marker();
    import(laptop, "base", &TestImage::busybox());
    start_and_use(laptop, &secret);
    stop_in_every_way(laptop, desk, &secret);

    // Outside git, the project is the current folder.
    laptop.write("project/old", &secret);
    let moved = in_project(laptop, "pitchin do --image base sh -c 'mv old new; pwd'").ok();
    assert_eq!(moved.text(), laptop.dir().join("project").to_str().unwrap());
    assert_eq!(in_project(laptop, "ls -A; cat new").ok().text(), format!("new\n{secret}"));

    eventually("the project's workspace counts as a cache", || {
        desk.json(["status"])["disk"]["cached_workspaces_bytes"].as_u64() > Some(0)
    });
    desk.run(["status"]).ok().prints("project workspaces");

    let listed = workspaces(laptop);
    assert_eq!(listed.len(), 2, "{listed:?}");
    for row in listed {
        laptop.run(["workspace", "rm", row["name"].as_str().unwrap()]).ok();
    }
    assert!(workspaces(laptop).is_empty());
    exec_script(laptop, "box", "true").exits(125).says("box");
    secret
}

#[test]
fn on_an_ordinary_users_node() {
    let lab = Lab::new();
    let ((laptop, []), desk) = (lab.laptop_with([]), lab.user_node("desk"));
    laptop.pair(desk.set("capacity.cpus", "2").start());
    desk.assert_nothing_remains(&from_start_to_rm(&laptop, &desk));
}

#[test]
fn on_roots_node_over_a_relayed_link() {
    let world = World::new(Nat::RandomPorts);
    let World { laptop, desk, .. } = &world;
    desk.set("capacity.cpus", "2").start();
    world.pair();
    desk.assert_nothing_remains(&from_start_to_rm(laptop, desk));
    assert_eq!(entry(laptop, desk)["link"], "relayed");
}

fn on_an_engine(kind: Kind) {
    let lab = Lab::new();
    let ((laptop, []), desk) = (lab.laptop_with([]), lab.node("desk"));
    let engine = Engine::start_by(kind, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &engine.address());
    desk.set("sandbox.vm", "off").set("sandbox.spares", "false").set("capacity.cpus", "2");
    laptop.pair(desk.start());
    eventually("the engine is found", || entry(&laptop, &desk)["sandboxes"][0] == "engine");

    let secret = from_start_to_rm(&laptop, &desk);
    let search = format!("grep -rlaF -D skip {secret} $PITCHIN_HOME {}", engine.folder().display());
    eventually("no file remains", || desk.sh(&search).text().is_empty());
    eventually("no container remains", || engine.docker(&["ps", "--all", "--quiet"]).is_empty());
    assert_eq!(engine.docker(&["volume", "ls", "--quiet"]), "");
}

#[test]
fn on_docker() {
    on_an_engine(Kind::Docker);
}

#[test]
fn on_podman() {
    on_an_engine(Kind::Podman);
}

#[test]
fn it_reserves_cores_only_for_a_command_and_stops_once_it_is_idle() {
    let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
    let start = |name, idle| laptop.run(["workspace", "start", "--name", name, "--idle", idle]);
    let wait_for_free_cores = |cores: f64| {
        let what = format!("{cores} cores are free");
        eventually(&what, || entry(&laptop, &desk)["free_cpus"] == cores);
    };
    laptop.run(["workspace", "start", "--name", "large", "--cpus", "2"]).ok().prints("large");
    start("large", "1h").exits(125).says("large");
    wait_for_free_cores(2.0);
    let command = occupy(&laptop, "large");
    wait_for_free_cores(0.0);
    command.resume().finish().ok();
    wait_for_free_cores(2.0);
    assert_eq!(workspace(&laptop, "large")["status"], "running");

    exec_script(&laptop, "large", "head -c 5M /dev/urandom > noise").ok();
    laptop.run(["workspace", "stop", "large"]).ok();
    for node in [&laptop, &desk] {
        eventually("`status` shows its disk use", || {
            let listed = node.json(["status"])["workspaces"][0].clone();
            listed["name"] == "large" && listed["disk_bytes"].as_u64() >= Some(5 << 20)
        });
        node.run(["status"]).ok().prints("large");
        node.run(["workspace", "ls"]).ok().prints("large").prints("stopped").prints("desk");
    }

    let [first, second] = ["commanded", "forwarded"].map(|name| {
        start(name, "1s").ok();
        occupy(&laptop, name)
    });
    let forward = forward(&laptop, "forwarded", 9000, 8080);
    second.resume().finish().ok();
    // This one is started later, and may idle for longer.
    start("unused", "3s").ok();
    wait_for_status(&laptop, "unused", "stopped");
    for name in ["commanded", "forwarded"] {
        assert_eq!(workspace(&laptop, name)["status"], "running", "{name}");
    }
    first.resume().finish().ok();
    drop(forward);
    for name in ["commanded", "forwarded"] {
        wait_for_status(&laptop, name, "stopped");
    }
}
