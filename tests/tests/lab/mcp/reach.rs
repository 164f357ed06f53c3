//! What an assistant cannot reach, and what it cannot send.

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{GATE, Lab};
use serde_json::json;

use super::{allow, job, text};

#[test]
fn no_tool_takes_a_path_outside_the_allowed_folders() {
    let desk = Lab::new().node("desk");
    let (data, mut assistant) = (allow(&desk), Assistant::on(desk.start()));
    desk.sh("mkdir private && echo secret > private/key && ln -s ../private data/link").ok();
    let file =
        assistant.call("files_upload", json!({ "name": "a", "text": "a" }))["file_id"].take();
    desk.write(desk.home().join("tasks/show.toml"), "command = 'cat {a}'\ninputs.a.type = 'file'");
    let private = format!("{}/private", desk.dir().display());
    for (path, why) in [
        (private, "not_allowed"),
        (format!("{data}/link"), "not_allowed"),
        (desk.home().display().to_string(), "not_allowed"),
        (format!("{data}/../private"), "no `..`"),
        ("private".into(), "absolute"),
    ] {
        let key = format!("{path}/key");
        for (tool, arguments) in [
            ("run_job", job("cat a", json!({ "files": { "a": key } }))),
            ("run_job", job("touch out/a", json!({ "outputFolder": path }))),
            ("create_job", json!({ "operation": "show", "payload": { "a": key } })),
            ("files_upload", json!({ "path": key })),
            ("files_list", json!({ "path": path })),
            ("files_save", json!({ "file_id": file, "path": path })),
        ] {
            assistant.refuses(tool, arguments, why);
        }
    }
    assert_eq!((desk.sh("ls private").text().as_str(), desk.attempts_taken()), ("key", 0));

    desk.write(desk.home().join("store/damaged"), "");
    let home = desk.home().display().to_string();
    assert!(desk.json(["status"])["problems"].to_string().contains(&home));
    let shown = assistant.call("mesh_status", json!({})).to_string();
    assert!(shown.contains("pitchin doctor") && !shown.contains(&home), "{shown}");

    // A retry is judged afresh, also for the files that a batch's items share.
    let failing =
        |n: u8| job(&format!("exit {n}"), json!({ "files": { "d": data }, "waitSec": 500 }));
    let ran = assistant.call("run_job", failing(1));
    let items = [failing(2), failing(3)];
    let batch =
        assistant.call("run_batch", json!({ "id": "run_job", "items": items, "waitSec": 500 }));
    desk.run(["allow", "--remove", "data"]).ok();
    for failed in [ran, batch] {
        assistant.refuses("retry_job", json!({ "job_id": failed["job_id"] }), "not_allowed");
    }
}

#[test]
fn the_persons_own_jobs_stay_the_persons() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());
    allow(&desk);
    desk.write("key", "top secret");
    desk.write("data/public", "for all");
    let id = |script: &str| json!({ "job_id": desk.sh(script).json()["job_id"] });
    for script in [
        "pitchin run --json -f key -- sh -c 'cat key | tee out/a /dev/stderr; false'",
        "pitchin run --json -i -- sh -c 'cat; false' < key",
        "KEY=$(cat key) pitchin run --json -e KEY -- sh -c 'echo $KEY; false'",
        "pitchin run --json --network -- sh -c 'printf \"top %s\" secret; false'",
        "pitchin batch --json --lines key -- sh -c 'echo {}; false'",
    ] {
        let shown = assistant.call("get_job", id(script));
        assert!(shown["status"] == "failed" && shown["results_page"].is_null(), "{shown:#}");
        assert!(
            !shown.to_string().contains("top secret") && shown.to_string().contains("pitchin logs")
        );
        assistant.refuses("retry_job", json!({ "job_id": shown["job_id"] }), "pitchin retry");
    }
    let item = desk.json(["job", "last"])["items"][0]["execution_id"].take();
    let shown = [
        assistant.call("get_job", json!({ "job_id": item })),
        assistant.call("list_jobs", json!({})),
    ];
    assert!(!json!(shown).to_string().contains("top secret"), "{shown:#?}");
    let open = assistant.call("get_job", id("pitchin run --json -f data/public -- cat public"));
    assert_eq!(open["stdout"], "for all");

    let running = desk.submit(["--", "sh", "-c", GATE]);
    assistant.refuses("cancel_job", json!({ "job_id": running }), "pitchin cancel");
    for option in ["network", "setup", "mount", "cache", "via"] {
        assistant.refuses("run_job", job("true", json!({ option: "x" })), "unknown field");
    }
}

#[test]
fn an_oversized_request_is_refused_and_the_connection_goes_on() {
    let desk = Lab::new().node("desk");
    desk.start();
    for transport in [Transport::Stdio, Transport::Http] {
        // This SDK writes a request's id last.
        let mut assistant = Assistant::new(&desk, Sdk::TypeScriptLegacy, transport);
        let upload = |mib: usize| json!({ "name": "a", "text": "x".repeat(mib << 20) });
        let refusal = assistant.result("files_upload", upload(17));
        assert!(text(&refusal["failure"]).contains("over 16 MiB"), "{refusal:#}");
        if transport == Transport::Stdio {
            assistant.refuses("files_upload", upload(9), "at most 8 MiB");
            assistant.refuses("run_job", job(&"x".repeat(200_000), json!({})), "120 KiB");
            let code = json!({ "language": "node", "code": "x".repeat(9 << 20) });
            assistant.refuses("code_run", code, "8 MiB inline");
        }
        assert_eq!(assistant.call("files_list", json!({}))["total"], 0);
    }
}
