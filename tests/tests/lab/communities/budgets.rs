//! What a job, a batch and an assistant may spend, with real credits.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use serde_json::{Value, json};

use super::{assert_settled, millionths};

/// The folders of the attempts that wait at their gates on `worker`.
fn at_gates(worker: &Node) -> Vec<String> {
    let found = worker.sh("dirname $PITCHIN_HOME/work/*/work/at-gate | grep -v '*'");
    found.text().lines().map(String::from).collect()
}

#[test]
fn a_job_and_a_batch_keep_to_their_budgets_and_five_items_are_paid_at_once() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let refused = alice.run(["run", "--json", "--max-cost", "29", "--", "true"]).exits(125).json();
    assert_eq!(refused["error"]["code"], "over_budget");
    let batch = alice.json(["batch", "--range", "1..3", "--max-cost", "29", "--", "true"]);
    assert_eq!((&batch["totals"]["not_started"], bob.attempts_taken()), (&json!(3), 0));

    for (key, value) in [("cpus", "8"), ("memory", "16g")] {
        bob.set(&format!("capacity.{key}"), value).set(&format!("lend.{key}"), value);
    }
    let batch = alice.run(["batch", "-d", "--range", "1..7", "--", "sh", "-c", GATE]).ok().text();
    for ended in 0..7 {
        eventually("all that may run do", || at_gates(&bob).len() == (7 - ended).min(5));
        assert_eq!(bob.attempts_taken(), (ended + 5).min(7));
        let work = at_gates(&bob).remove(0);
        std::fs::write(format!("{work}/go"), "").unwrap();
        eventually("it is paid for and erased", || !at_gates(&bob).contains(&work));
    }
    let totals = alice.run(["wait", "--json", &batch]).ok().json()["totals"].take();
    assert_eq!(assert_settled(&alice, &bob, 7), millionths(&totals["charged"]));
}

#[test]
fn an_assistant_pays_once_for_identical_items_and_within_the_batchs_and_the_days_budget() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let mut assistant = Assistant::on(&alice);
    // Each item's quote is 1, and it costs a sixtieth of that for each second.
    let mut run = |scripts: &[&str], max_cost: Value| {
        let items = Vec::from_iter(scripts.iter().map(|script| json!({ "command": script })));
        let defaults = json!({ "image": "host", "timeoutSec": 60 });
        let mut call =
            json!({ "id": "run_job", "items": items, "defaults": defaults, "waitSec": 500 });
        if !max_cost.is_null() {
            call["max_cost"] = max_cost;
        }
        let started = assistant.call("run_batch", call);
        assistant.finish(started)
    };
    let scripts = ["echo a", "echo a", "echo b", "echo c"];
    let first = run(&scripts, json!(1));
    let states = Vec::from_iter(first["items"].as_array().unwrap().iter().map(|it| &it["state"]));
    assert_eq!(states, ["succeeded", "succeeded", "not_started", "not_started"], "{first:#}");
    assert_eq!(assert_settled(&alice, &bob, 1), millionths(&first["totals"]["charged"]));

    for _ in 0..2 {
        let again = run(&scripts, json!(9));
        assert_eq!(again["totals"]["succeeded"], 4, "{again:#}");
        assert_eq!(assert_settled(&alice, &bob, 3), millionths(&again["totals"]["charged"]));
    }

    let spent = assert_settled(&alice, &bob, 3);
    alice.set("mcp.daily_credits", "1").kill();
    alice.start().wait_for_lender(&bob);
    assert_eq!(millionths(&alice.json(["credits"])["assistant_left_today"]), 1_000_000 - spent);
    let over = run(&["echo d"], Value::Null);
    assert!(over["items"][0]["error"].to_string().contains("mcp.daily_credits"), "{over:#}");
    assert_eq!(bob.attempts_taken(), 3);
    alice.run(["run", "--", "true"]).ok();
}
