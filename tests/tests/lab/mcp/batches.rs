//! The rules of `run_batch`, with runs counted at the workers.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some};
use serde_json::{Value, json};

use super::{allow, column, runs, text, with};

/// A laptop with two workers, and an assistant on it.
struct Bench {
    assistant: Assistant,
    laptop: Node,
    workers: [Node; 2],
    counted: usize,
}

impl Bench {
    fn new() -> Self {
        let (laptop, workers) = Lab::new().laptop_with(["desk", "nas"]);
        Self { assistant: Assistant::on(&laptop), laptop, workers, counted: 0 }
    }

    /// Runs a batch of `run_job` to its end, and checks how many runs that took.
    #[track_caller]
    fn run(&mut self, items: Value, more: Value, expected_runs: usize) -> Value {
        let record = self.assistant.call("run_batch", call(items, more));
        let record = self.assistant.finish(record);
        let before = std::mem::replace(&mut self.counted, runs(&self.workers));
        assert_eq!(self.counted - before, expected_runs, "{record:#}");
        record
    }
}

fn call(items: Value, more: Value) -> Value {
    let usual =
        json!({ "id": "run_job", "items": items, "defaults": { "image": "host" }, "waitSec": 500 });
    with(usual, more)
}

fn scripts(scripts: &[&str]) -> Value {
    scripts.iter().map(|script| json!({ "command": script })).collect()
}

#[test]
fn a_wrong_call_is_refused_whole_and_a_wrong_item_alone() {
    let mut bench = Bench::new();
    bench.laptop.write(bench.laptop.home().join("tasks/torn.toml"), "command =");
    for (more, expected) in [
        (json!({ "id": "nothing" }), "there is no task"),
        (json!({ "id": "fetch" }), "web.enabled"),
        (json!({ "id": "torn" }), "torn.toml is broken"),
        (json!({ "items": [] }), "1 to 100"),
        (json!({ "items": scripts(&["true"; 101]) }), "1 to 100"),
        (json!({ "max_items": 0 }), "max_items is 1 to 100"),
        (json!({ "max_items": 101 }), "max_items is 1 to 100"),
        (json!({ "tag": "Upper" }), "a tag is"),
        (json!({ "idempotency_key": "short" }), "8 to 200"),
        (json!({ "max_cost": -1 }), "max_cost is"),
        (json!({ "max_cost_usd": 1 }), "state max_cost"),
        (json!({ "waitSec": -1 }), "waitSec"),
    ] {
        bench.assistant.refuses("run_batch", call(scripts(&["true"]), more), expected);
    }
    assert_eq!(bench.assistant.call("list_jobs", json!({}))["jobs"], json!([]));

    let outside = json!({ "command": "true", "files": { "a": bench.laptop.dir() } });
    let items =
        json!([{ "command": "echo a" }, { "cmd": "x" }, 7, outside, { "command": "exit 1" }]);
    // Own computers cost nothing, so no cap stops them.
    let record = bench.run(items, json!({ "max_cost": 0 }), 2);
    let states = json!(["succeeded", "refused", "refused", "refused", "failed"]);
    assert_eq!(column(&record["items"], "state"), states);
    assert_eq!(record["items"][3]["error"]["code"], "not_allowed");
    assert!(record["totals"]["refused"] == 3 && record["totals"]["charged"] == 0.0, "{record:#}");
    bench.assistant.call("retry_job", json!({ "job_id": record["batch_id"], "waitSec": 500 }));
    assert_eq!(runs(&bench.workers), 3);
}

#[test]
fn identical_items_and_repeated_calls_run_once() {
    let mut bench = Bench::new();
    let (items, tag) = (scripts(&["seq 12", "echo b", "seq 12"]), "private-tag");
    let first = bench.run(items.clone(), json!({ "tag": tag }), 2);
    let ids = column(&first["items"], "execution_id");
    assert!(ids[0] == ids[2] && ids[0] != ids[1] && first["items"][2]["reused"] == true);
    assert!(first["items"][2]["rows"][9] == "10" && first["items"][2]["rows"][10].is_null());
    let again = bench.run(items.clone(), json!({ "tag": tag, "max_items": 2 }), 0);
    assert_eq!(column(&again["items"], "execution_id"), ids);
    assert_eq!(column(&again["items"], "rows"), json!([["1", "2"], ["b"], ["1", "2"]]));
    let listed = bench.assistant.call("list_jobs", json!({ "tag": tag }));
    assert_eq!(column(&listed["jobs"], "job_id"), json!([first["batch_id"]]));
    bench.workers.iter().for_each(|worker| worker.assert_nothing_remains(tag));

    // A key holds for each item, in whichever call; a new key runs again.
    bench.run(items.clone(), json!({ "idempotency_key": "the-first" }), 2);
    bench.run(scripts(&["echo c", "echo b"]), json!({ "idempotency_key": "the-first" }), 1);
    bench.run(items, json!({ "idempotency_key": "the-second" }), 2);

    let data = allow(&bench.laptop);
    let item = |name| json!({ "command": "cat in", "files": { "in": format!("{data}/{name}") } });
    let items = json!([item("a"), item("b")]);
    bench.laptop.write("data/a", "one");
    bench.laptop.write("data/b", "two");
    bench.run(items.clone(), json!({}), 2);
    bench.laptop.write("data/b", "new");
    assert_eq!(column(&bench.run(items, json!({}), 1)["items"], "rows"), json!([["one"], ["new"]]));
}

#[test]
fn defaults_are_shared_and_their_files_reach_each_worker_once() {
    let mut bench = Bench::new();
    let (data, size) = (allow(&bench.laptop), 4_000_000);
    bench.laptop.sh(&format!("head -c {size} /dev/urandom > data/model")).ok();
    let defaults = json!({
        "image": "host", "files": { "model": format!("{data}/model") }, "inputs": { "note": "aGk=" },
        "command": "echo $A $B $(cat note) $(wc -c < model) | tee out/$B",
        "env": { "A": "all", "B": "none" }, "outputFolder": format!("{data}/made"),
    });
    let item =
        |n: usize| json!({ "env": { "B": n.to_string() }, "on": bench.workers[n % 2].name() });
    let items = (0..8).map(item).collect();
    let before = bench.laptop.bytes_sent();
    let record = bench.run(items, json!({ "defaults": defaults }), 8);
    assert!(bench.laptop.bytes_sent() - before < 3 * size);
    assert!(bench.workers.iter().all(|worker| worker.attempts_taken() > 0));
    assert_eq!(record["items"][7]["rows"][0], format!("all 7 hi {size}"));
    assert_eq!(bench.laptop.read("data/made/0"), format!("all 0 hi {size}\n"));
}

#[test]
fn concurrency_holds_items_back_and_the_same_call_starts_what_did_not_start() {
    let mut bench = Bench::new();
    let items = scripts(&[GATE, "echo b", "echo c"]);
    let started = bench
        .assistant
        .call("run_batch", call(items.clone(), json!({ "concurrency": 1, "waitSec": 0 })));
    let batch = json!({ "job_id": started["batch_id"] });
    let states = eventually_some("the first item runs", || {
        let states = column(&bench.assistant.call("get_job", batch.clone())["items"], "state");
        (states[0] == "running").then_some(states)
    });
    assert_eq!(states, json!(["running", "queued", "queued"]));
    let cancelled = bench.assistant.call("cancel_job", batch);
    let states = column(&bench.assistant.finish(cancelled)["items"], "state");
    assert_eq!(states, json!(["cancelled", "not_started", "not_started"]));
    assert_eq!(bench.run(items, json!({}), 3)["totals"]["succeeded"], 2);
}

#[test]
fn a_computer_or_a_runtime_that_is_out_stops_only_its_items() {
    let mut bench = Bench::new();
    bench.workers[1].stop();
    eventually("nas is off", || !bench.laptop.sees(&bench.workers[1]));
    let items = json!([{ "command": "true", "on": "nas" }, { "command": "true" }]);
    let record = bench.run(items.clone(), json!({}), 1);
    assert_eq!(column(&record["items"], "state"), json!(["not_started", "succeeded"]));
    bench.laptop.wait_to_see(bench.workers[1].start());
    assert_eq!(bench.run(items, json!({}), 1)["status"], "succeeded");

    bench.laptop.set("runtimes.node", "127.0.0.1:9/missing").stop();
    let items =
        ["node", "python"].map(|language| json!({ "language": language, "code": "print(1)" }));
    let record = bench.assistant.call("run_batch", json!({ "id": "code_run", "items": items }));
    let items = bench.assistant.finish(record)["items"].take();
    assert_eq!(
        (text(&items[0]["error"]["code"]), text(&items[1]["state"])),
        ("image", "succeeded")
    );
}

#[test]
fn a_repeated_call_never_gets_what_a_retry_made_of_other_contents() {
    let mut bench = Bench::new();
    let data = allow(&bench.laptop);
    let item = |name| json!({ "command": "cat in; grep -q good in", "files": { "in": format!("{data}/{name}") } });
    let items = json!([item("a"), item("b")]);
    bench.laptop.write("data/a", "good");
    for more in [json!({}), json!({ "idempotency_key": "only-once" })] {
        bench.laptop.write("data/b", "bad");
        let first = bench.run(items.clone(), more.clone(), 2);
        bench.laptop.write("data/b", "good now");
        let retry = json!({ "job_id": first["batch_id"], "waitSec": 500 });
        let retried = bench.assistant.call("retry_job", retry);
        assert_eq!(bench.assistant.finish(retried)["items"][1]["rows"], json!(["good now"]));
        bench.counted += 1;

        bench.laptop.write("data/b", "bad");
        let again = bench.run(items.clone(), more, 1);
        assert_eq!(column(&again["items"], "state"), json!(["succeeded", "failed"]));
    }

    // Two identical items have one run, which cannot answer for both once they differ.
    bench.laptop.write("data/a", "same");
    bench.laptop.write("data/b", "same");
    let twins = bench.run(items, json!({}), 1);
    bench.laptop.write("data/a", "good");
    bench.assistant.refuses("retry_job", json!({ "job_id": twins["batch_id"] }), "now differ");
}
