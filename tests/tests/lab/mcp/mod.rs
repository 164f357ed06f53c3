//! Assistants: MCP through the official SDKs, on real keyrings.

mod answers;
mod batches;
mod cells;
mod clients;
mod each;
mod errand;
mod hints;
mod http;
mod install;
mod jobs;
mod mine;
mod packages;
mod parameters;
mod reach;
mod refusals;
mod workspaces;

use pitchin_tests::lab::Node;
use serde_json::{Value, json};

/// The inputs of `run_job` for `script` on the worker's own programs, and `more`.
fn job(script: &str, more: Value) -> Value {
    with(json!({ "image": "host", "command": script }), more)
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// Makes the folder `data`, allows it, and returns its path.
fn allow(node: &Node) -> String {
    node.sh("mkdir -p data && pitchin allow data").ok();
    node.dir().join("data").to_str().unwrap().into()
}

/// How many attempts these workers have taken.
fn runs(workers: &[Node]) -> usize {
    workers.iter().map(Node::attempts_taken).sum()
}
