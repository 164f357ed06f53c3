//! `pitchin demo`.

use pitchin_tests::lab::{Lab, Node, eventually};
use rustix::process::Signal;

fn with_a_folder(node: Node) -> Node {
    node.sh("mkdir tmp").ok();
    node.env("TMPDIR", node.dir().join("tmp"));
    node
}

#[track_caller]
fn assert_all_is_gone(node: &Node) {
    assert_eq!(node.sh("ls -A tmp").ok().text(), "");
    eventually("no process is left", || node.processes().is_empty());
    assert!(!node.path(node.home().join("format")).exists(), "it made the person's own home");
}

#[test]
fn an_ordinary_user_sees_a_job_overflow_and_be_paid_for_on_loopback() {
    let laptop = with_a_folder(Lab::new().user_node("laptop"));
    let demo = laptop.spawn(["demo"]);
    demo.wait_for("3. ");
    let sockets = laptop.sh("ss -Htuna | awk '{ print $5 }'").ok().text();
    assert!(sockets.lines().all(|it| it.starts_with("127.0.0.1:")), "{sockets}");
    let told = demo.finish().ok().prints("on bob/tower, a member's computer").prints("BALANCE");
    assert_eq!(told.text().matches("5 poem.txt").count(), 2);
    assert_all_is_gone(&laptop);
}

#[test]
fn it_gives_its_facts_as_json_and_leaves_nothing_when_it_is_interrupted() {
    let laptop = with_a_folder(Lab::new().node("laptop"));
    let shown = laptop.run(["demo", "--json"]).ok().json();
    let (own, overflow) = (&shown["own_job"], &shown["overflow_job"]);
    assert!(own["ran_on"]["name"] == "desk" && own["charged"] == 0.0, "{shown:#}");
    assert_eq!(overflow["ran_on"]["relation"], "community");
    let charged = overflow["charged"].as_f64().unwrap();
    assert!(charged > 0.0 && shown["receipt"]["charged"] == charged);
    assert_eq!(
        [&shown["members"][0]["balance"], &shown["members"][1]["balance"]],
        [-charged, charged]
    );
    assert_all_is_gone(&laptop);

    for (moment, signal) in [("Alice", Signal::HUP), ("sleep 600\n", Signal::INT)] {
        let demo = laptop.spawn(["demo"]);
        demo.wait_for(moment);
        demo.signal(signal);
        demo.finish().exits(130).says("left nothing behind");
        assert_all_is_gone(&laptop);
    }
}
