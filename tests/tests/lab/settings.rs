//! `config` and `up`'s options, with and without a running node.

use pitchin_tests::lab::{Lab, eventually};
use serde_json::json;

#[test]
fn config_needs_no_node_and_refuses_by_name() {
    let laptop = Lab::new().node("laptop");
    laptop.set("capacity.memory", "1536m").set("network.announce", "a.example:1,b.example:2");
    assert_eq!(laptop.run(["config", "get", "capacity.memory"]).ok().text(), "1.5 GiB");
    let announced = laptop.json(["config", "get", "network.announce"]);
    assert_eq!(announced["value"], json!(["a.example:1", "b.example:2"]));

    let before = laptop.read(laptop.home().join("config.toml"));
    laptop.run(["config", "set", "cpus", "2"]).exits(125).says("did you mean capacity.cpus?");
    laptop.run(["config", "set", "capacity.cpus", "-1"]).exits(125).says("capacity.cpus: \"-1\"");
    laptop.run(["up", "--name", "attic", "--listen", "7400"]).exits(2).says("0.0.0.0:7400");
    assert_eq!(laptop.read(laptop.home().join("config.toml")), before);

    laptop.set("capacity.memory", "auto");
    assert_eq!(laptop.json(["config", "get", "capacity.memory"])["value"], json!(null));
    assert!(laptop.processes().is_empty());
}

#[test]
fn changes_that_race_are_all_kept() {
    let laptop = Lab::new().node("laptop");
    let changes = [
        ["name", "attic"],
        ["capacity.cpus", "3"],
        ["capacity.disk", "9 GiB"],
        ["jobs.placement", "mine"],
        ["network.mdns", "false"],
        ["sandbox.vm", "off"],
    ];
    for change in changes.map(|[key, value]| laptop.spawn(["config", "set", key, value])) {
        change.finish().ok();
    }
    for [key, value] in changes {
        assert_eq!(laptop.run(["config", "get", key]).ok().text(), value);
    }
}

#[test]
fn a_running_node_takes_a_change_up_or_a_restart_is_asked_for() {
    let laptop = Lab::new().node("laptop");
    let pid = laptop.start().pid();
    assert_eq!(laptop.run(["config", "set", "capacity.cpus", "0.5"]).ok().stderr, "");
    eventually("the cap holds", || laptop.json(["status"])["computers"][0]["cpus"] == 0.5);
    assert_eq!(laptop.json(["up", "--name", "attic"])["name"], "attic");

    laptop.run(["config", "set", "sandbox.vm", "off"]).ok().says("pitchin down && pitchin up");
    let listen = ["up", "--listen", "127.0.0.1:7400"];
    assert_eq!(laptop.json(listen)["restart_needed"], true);
    assert_eq!(laptop.pid(), pid);
    laptop.stop();
    assert_eq!(laptop.json(listen)["restart_needed"], false);
    assert_eq!(laptop.json(["status"])["name"], "attic");
}
