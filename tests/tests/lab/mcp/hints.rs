//! The same fault, worded for the command line and for an assistant.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::Lab;
use serde_json::json;

use super::{job, text};

#[test]
fn a_fault_has_one_cause_and_a_hint_for_each_front_end() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());

    let answer = assistant.call("run_job", job("sleep 1000", json!({ "timeoutSec": 0.2 })));
    let (id, error) = (text(&answer["job_id"]), &answer["error"]);
    let cause = text(&error["message"]);
    assert!(text(&error["hint"]).starts_with("give it more with `timeoutSec`"), "{error}");
    assert!(!error.to_string().contains("--"), "{error}");
    let hint = "give it more with --timeout";
    desk.run(["wait", id]).exits(124).says(&format!("pitchin: {cause}\nhint: {hint}\n"));
    let record = desk.json(["job", id]);
    assert_eq!(record["error"], json!({ "code": "timeout", "message": cause, "hint": hint }));

    assistant.refuses("get_job", json!({ "job_id": "ffff" }), "`list_jobs` lists them");
    desk.run(["job", "ffff"]).exits(125).says("\nhint: `pitchin jobs` lists them");
}
