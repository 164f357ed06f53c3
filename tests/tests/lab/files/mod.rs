//! Files on their way to a worker and back: odd ones, huge ones, and all that can go wrong.

mod breaks;
mod bulk;
mod delivery;
mod disks;
mod full;
mod kept;
mod large;
mod odd;
mod sharing;

use std::ffi::OsStr;

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node};
use serde_json::Value;

const MIB: usize = 1 << 20;

/// Starts and pairs a laptop that only submits and its worker.
fn join(laptop: &Node, desk: &Node) {
    laptop.set("capacity.cpus", "0").start().pair(desk.start());
}

/// Gives `node` the image `box`.
fn import(node: &Node, image: &TestImage) {
    node.write("box.tar", image.saved());
    node.run(["image", "import", "box.tar", "--name", "box"]).ok();
}

/// The record of a job that runs `script`, with its results in `results`.
fn run(laptop: &Node, options: &[&str], script: impl AsRef<OsStr>) -> Value {
    let words = [&["run"], options, &["--out", "results", "--", "sh", "-ec"]].concat();
    laptop.json(words.into_iter().map(OsStr::new).chain([script.as_ref()]))
}

#[track_caller]
fn succeeded(record: Value) -> Value {
    assert!(record["status"] == "succeeded", "{record:#}");
    record
}

/// The message of a job that must have failed with `code`.
#[track_caller]
fn failed<'a>(record: &'a Value, code: &str) -> &'a str {
    assert!(record["error"]["code"] == code, "expected {code}: {record:#}");
    record["error"]["message"].as_str().unwrap()
}

/// The `path` of each item of `list`.
fn paths(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["path"].as_str().unwrap()).collect()
}
