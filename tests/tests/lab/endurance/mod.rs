//! Nodes that meet fault after fault, damage to their disks, and a great many jobs.

mod chaos;
mod damage;
mod faults;
mod owner;
mod wear;

use pitchin_tests::lab::Node;

/// `long` under `PITCHIN_SOAK`, and otherwise `short`.
fn length(short: usize, long: usize) -> usize {
    if std::env::var_os("PITCHIN_SOAK").is_some() { long } else { short }
}

/// What `status` says is wrong with the node's own disk and files.
fn problems(node: &Node) -> Vec<String> {
    serde_json::from_value(node.json(["status"])["problems"].take()).unwrap()
}
