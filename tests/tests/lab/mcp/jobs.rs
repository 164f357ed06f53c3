//! Waits that end early, answers that stay small, and outputs in the store.

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{GATE, Lab, Node, eventually, eventually_some};
use serde_json::{Value, json};

use super::{allow, column, job, runs, text, with};

/// The id of the newest job, once there are `count`.
fn newest(laptop: &Node, count: usize) -> String {
    eventually_some("the job is listed", || {
        let jobs = laptop.json(["jobs"])["jobs"].take();
        (jobs.as_array()?.len() >= count).then(|| text(&jobs[0]["job_id"]).into())
    })
}

#[test]
fn a_cancelled_call_ends_only_the_wait_and_the_same_call_joins_its_job() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk"]);
    let clients = [
        (Sdk::TypeScriptLegacy, Transport::Stdio),
        (Sdk::TypeScriptLegacy, Transport::Http),
        (Sdk::TypeScript, Transport::Http),
    ];
    // Each round makes the same call, which runs again because the last one's result was told.
    for (round, (sdk, transport)) in (1..).zip(clients) {
        let mut assistant = Assistant::new(&laptop, sdk, transport);
        let call = json!({ "name": "run_job", "arguments": job(GATE, json!({ "waitSec": 500 })) });
        // On a busy machine the client may give up before there is a job.
        eventually("the client has given up on a job", || {
            let given_up = assistant.request(with(call.clone(), json!({ "timeout": 1 })));
            assert!(given_up["failure"].is_string(), "{given_up:#}");
            laptop.json(["jobs"])["jobs"][round - 1].is_object()
        });
        let id = newest(&laptop, round);
        assistant.send(call);
        workers[0].open_gate(&id);
        let record = assistant.receive()["structuredContent"].take();
        assert!(record["job_id"] == id && record["status"] == "succeeded", "{record:#}");
        assert_eq!(runs(&workers), round);
    }

    // A call whose wait ran out is joined too, unless its file has changed or it does not wait.
    let (mut assistant, data) = (Assistant::on(&laptop), allow(&laptop));
    let mut id = |more| {
        let arguments = with(job(GATE, json!({ "files": { "in/data": data } })), more);
        assistant.call("run_job", arguments)["job_id"].take()
    };
    let first = id(json!({ "waitSec": 0.1 }));
    assert_eq!(id(json!({ "waitSec": 0.1 })), first);
    assert_ne!(id(json!({ "wait": false })), first);
    laptop.write("data/new", "");
    assert_ne!(id(json!({ "waitSec": 0.1 })), first);
}

#[test]
fn a_call_on_stdio_outlives_the_node() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk"]);
    let mut assistant = Assistant::on(&laptop);
    let arguments = job(&format!("{GATE}; echo kept > out/a"), json!({ "waitSec": 500 }));
    assistant.send(json!({ "name": "run_job", "arguments": arguments }));
    let id = newest(&laptop, 1);
    workers[0].wait_at_gate(&id);
    laptop.kill();
    workers[0].open_gate(&id);
    let record = assistant.receive()["structuredContent"].take();
    assert!(record["job_id"] == id && record["outputs"][0]["text"] == "kept\n", "{record:#}");
    assert_eq!(runs(&workers), 1);
    laptop.stop();
    assert_eq!(assistant.call("mesh_status", json!({}))["name"], "laptop");
}

#[test]
fn answers_stay_small_and_the_rest_can_be_had() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());
    let script =
        "seq -f '%g €' 20000; echo last >&2; for n in $(seq 60); do seq $n 999 > out/$n; done";
    let ran = assistant.call("run_job", job(script, json!({ "waitSec": 500 })));
    assert!(
        ran.to_string().len() < 80_000 && ran["truncated"] == true && ran["output_count"] == 60
    );
    assert!(
        text(&ran["stdout"]).starts_with("1 €\n") && text(&ran["stdout"]).ends_with("20000 €\n")
    );
    let listed = ran["outputs"].as_array().unwrap().len();
    assert!(text(&ran["next"]).contains(&format!("output_offset {listed}")), "{}", ran["next"]);
    let rest = json!({ "job_id": ran["job_id"], "output_offset": listed });
    assert_eq!(assistant.call("get_job", rest)["outputs"].as_array().unwrap().len(), 60 - listed);

    let mut pages = |call: Value| {
        let mut pages = vec![assistant.call("get_job", call.clone())];
        while let Some(offset) = pages.last().unwrap().get("next_offset").cloned() {
            pages.push(assistant.call("get_job", with(call.clone(), json!({ "offset": offset }))));
        }
        assert!(pages.len() > 1);
        pages
    };
    let log = pages(json!({ "job_id": ran["job_id"] }));
    assert!(log[0]["log"].is_null() && log[1]["stdout"] == "");
    let log: String = log[1..].iter().map(|page| text(&page["log"])).collect();
    assert!(log == (1..=20000).map(|n| format!("{n} €\n")).collect::<String>() + "last\n");

    let items: Value = (0..4).map(|n| job(&format!("seq -f '{n}%02999g' 30"), json!({}))).collect();
    let mut other = Assistant::on(&desk);
    let batch = other.call("run_batch", json!({ "id": "run_job", "items": items, "waitSec": 500 }));
    assert!(batch.to_string().len() < 70_000 && text(&batch["next"]).contains("position"));
    let rows = pages(json!({ "job_id": batch["batch_id"], "position": 3 }));
    let rows = rows.iter().flat_map(|page| page["items"][0]["rows"].as_array().unwrap());
    assert!(rows.map(text).eq((1..=30).map(|n| format!("3{n:02999}"))));
    let tail = other.call("get_job", json!({ "job_id": batch["batch_id"], "offset": 2 }));
    assert_eq!(column(&tail["items"], "position"), json!([2, 3]));
    other.refuses("get_job", json!({ "job_id": "0123456789ab" }), "there is no job");
}

#[test]
fn outputs_live_in_the_store_alone_also_when_cached_or_failed() {
    let desk = [Lab::new().node("desk")];
    let mut assistant = Assistant::on(desk[0].start());
    let script = "mkdir out/a; echo marker$((1 + 1)) > out/a/b";
    let arguments = job(script, json!({ "deterministic": true, "waitSec": 500 }));
    let first = assistant.call("run_job", arguments.clone());
    let file = json!({ "file_id": first["outputs"][0]["file_id"] });
    desk[0].run(["save", text(&first["job_id"]), "saved"]).ok();
    assert_eq!(desk[0].read("saved/a/b"), "marker2\n");
    assert!(
        !desk[0]
            .path(desk[0].home().join("jobs").join(text(&first["job_id"])).join("out"))
            .exists()
    );

    assistant.call("files_delete", file.clone());
    let gone = assistant.call("get_job", json!({ "job_id": first["job_id"] }));
    assert_eq!(column(&gone["outputs"], "file_id"), json!([null]));
    let cached = assistant.call("run_job", arguments);
    assert!(cached["cached"] == true && runs(&desk) == 1, "{cached:#}");
    assert_eq!(assistant.call("files_read", file)["text"], "marker2\n");

    let failed =
        assistant.call("run_job", job("echo half > out/a; exit 3", json!({ "waitSec": 500 })));
    assert!(failed["exit_code"] == 3 && failed["outputs"][0]["text"] == "half\n", "{failed:#}");
}
