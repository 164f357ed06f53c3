//! A paired home on a second host: as a copy beside the original, or moved there.

use pitchin_tests::lab::{Lab, Node, eventually};
use serde_json::Value;

const COPIED: &str = "another computer is running with a copy of this home";

/// A new host with the home of `original`, whose node must be stopped.
fn copy_of(lab: &Lab, original: &Node, name: &str) -> Node {
    let copy = lab.node(name);
    let (from, to) = (original.path(original.home()), copy.path(copy.home()));
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-aT").args([from, to]).status().unwrap().success());
    copy
}

fn problems(node: &Node) -> String {
    node.json(["status"])["problems"].to_string()
}

fn names(node: &Node) -> Vec<Value> {
    let keyring = node.json(["keyring", "ls"]);
    keyring["computers"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}

#[test]
fn the_original_keeps_working_and_the_copy_is_told_how_to_become_a_computer_of_its_own() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    desk.stop();
    eventually("the desk is missed", || !laptop.sees(&desk));
    let clone = copy_of(&lab, &desk, "clone");
    laptop.wait_to_see(desk.start());
    let links = || laptop.log().matches("the link has ended").count();
    let ended = links();

    clone.start();
    eventually("the copy is told", || problems(&clone).contains(COPIED));
    clone.run(["status"]).ok().prints(COPIED).prints("`pitchin pair` on laptop");
    clone.run(["doctor"]).exits(1).prints(COPIED);
    clone.run(["run", "--", "true"]).exits(125).says(COPIED);
    clone.run(["batch", "--range", "1..2", "--", "true"]).exits(125).says(COPIED);
    clone.run(["pair"]).exits(125).says(COPIED);
    assert!(problems(&laptop).contains("a copy of desk's home"));

    laptop.run(["batch", "--range", "1..10", "--", "true"]).ok();
    assert_eq!((desk.attempts_taken(), clone.attempts_taken(), links()), (10, 0, ended));
    assert_eq!(problems(&desk), "[]");
    assert_eq!(names(&laptop), ["laptop", "desk"]);

    // The original can invite it too, although the two have the same key until then.
    desk.pair(&clone);
    laptop.wait_to_see(&clone);
    assert_eq!(names(&laptop), ["laptop", "clone", "desk"]);
    for worker in ["clone", "desk"] {
        assert_eq!(laptop.json(["run", "--on", worker, "--", "true"])["status"], "succeeded");
    }
    assert_eq!(problems(&clone), "[]");
}

#[test]
fn a_copy_takes_over_while_the_original_is_off_and_gives_way_when_it_returns() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.stop();
    eventually("the laptop is missed", || !desk.sees(&laptop));
    let clone = copy_of(&lab, &laptop, "clone");
    desk.wait_to_see(laptop.start());
    clone.start();
    eventually("the copy is told", || problems(&clone).contains(COPIED));

    laptop.stop();
    eventually("the copy takes over", || problems(&clone) == "[]");
    clone.run(["run", "--", "true"]).ok();

    laptop.start();
    eventually("the copy gives way", || problems(&clone).contains(COPIED));
    laptop.run(["run", "--", "true"]).ok();
    assert_eq!(problems(&laptop), "[]");
}

#[test]
fn a_restart_a_new_address_and_a_move_after_a_crash_are_not_taken_for_a_copy() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let works = || laptop.run(["run", "--", "true"]).ok();
    desk.kill();
    desk.start();
    works();
    desk.change_address();
    works();

    // The laptop is not told that the connection has closed, so it still has the old link.
    desk.unplug();
    desk.kill();
    let moved = copy_of(&lab, &desk, "moved");
    laptop.wait_to_see(moved.start());
    assert_eq!(laptop.json(["run", "--", "true"])["ran_on"]["name"], "moved");
    assert_eq!(problems(&moved), "[]");
    assert!(!laptop.log().contains("a copy of its home"));
}
