//! Every tool, with each official SDK, transport and revision.

use std::collections::BTreeSet;

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{GATE, Lab, Node};
use serde_json::{Value, json};

use super::{allow, column, job, text};

/// A picture of one pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Calls each tool. `name` keeps one client's files and jobs apart from another's.
fn tour(laptop: &Node, assistant: &mut Assistant, name: &str) {
    let (data, mut called) = (allow(laptop), BTreeSet::new());
    let mut call = |tool: &str, arguments: Value| {
        called.insert(tool.to_owned());
        let waits =
            ["run_job", "code_run", "run_batch", "cancel_job", "workspace_exec"].contains(&tool);
        let answer = assistant.call(tool, arguments);
        if waits { assistant.finish(answer) } else { answer }
    };
    let computers = call("mesh_status", json!({}))["computers"].take();
    assert_eq!(column(&computers, "name"), json!(["laptop", "desk", "nas"]));
    assert_eq!(call("file_limits", json!({}))["allowed_folders"][0]["path"], data);
    assert_eq!(call("list_tasks", json!({ "query": "robots" }))["tasks"][0]["ready"], false);

    let id = call("files_upload", json!({ "name": name, "text": name }))["file_id"].take();
    assert_eq!(call("files_list", json!({ "glob": name }))["files"][0]["file_id"], id);
    assert_eq!(call("files_read", json!({ "file_id": id }))["text"], name);
    call("files_save", json!({ "file_id": id, "path": data }));
    let listed = call("files_list", json!({ "path": data, "glob": name }));
    let files = json!({ "a": id, "b": listed["files"][0]["path"] });
    let more = json!({ "files": files, "inputs": { "c": "Lgo=" }, "on": "nas", "tag": name });
    let ran = call("run_job", job("cat a b c | tee out/all; printf '\\377' > out/odd", more));
    assert_eq!(
        (text(&ran["stdout"]), text(&ran["ran_on"]["name"])),
        (&*format!("{name}{name}.\n"), "nas")
    );
    assert_eq!(
        (&ran["outputs"][0]["text"], &ran["outputs"][1]["base64"]),
        (&ran["stdout"], &json!("/w=="))
    );

    let code = format!("open('made', 'w').write(open('/input/{name}').read() + input())");
    let ran = call(
        "code_run",
        json!({ "language": "python", "code": code, "files": [id], "stdin": "!" }),
    );
    assert_eq!(column(&ran["outputs"], "text"), json!([format!("{name}!")]), "{ran:#}");
    let items = [job("echo '[1]\nnull\n{\"a\":null}\n2' > out/rows.jsonl", json!({})), json!({})];
    let batch = call("run_batch", json!({ "id": "run_job", "items": items, "tag": name }));
    assert_eq!(column(&batch["items"], "rows"), json!([[[1], "null", { "a": null }, 2], []]));

    let started =
        call("create_job", json!({ "operation": "run_job", "payload": job(GATE, json!({})) }));
    let first = json!({ "job_id": started["job_id"] });
    assert!(text(&call("get_job", first.clone())["next"]).contains("get_job"));
    assert_eq!(call("cancel_job", first)["status"], "cancelled");
    let again = call("retry_job", json!({ "job_id": started["job_id"], "waitSec": 0 }));
    assert_eq!(again["retry_of"], started["job_id"]);
    call("cancel_job", json!({ "job_id": again["job_id"] }));
    let jobs = call("list_jobs", json!({ "tag": name }))["jobs"].take();
    assert_eq!(column(&jobs, "status"), json!(["failed", "succeeded"]));
    call("files_delete", json!({ "file_id": id }));

    let workspace = call("workspace_start", json!({ "image": "host" }))["workspace_id"].take();
    let exec = json!({ "workspace_id": workspace, "command": "cat", "stdin": name });
    assert_eq!(call("workspace_exec", exec)["stdout"], name);
    assert_eq!(call("workspace_stop", json!({ "workspace_id": workspace }))["status"], "stopped");
    assert_eq!(called, BTreeSet::from_iter(assistant.tools.clone()));
    assistant.refuses("files_read", json!({ "file_id": id }), "not_found");
}

/// What goes beyond a plain result.
fn extras(assistant: &mut Assistant) {
    assert!(text(&assistant.greeting["instructions"]).contains("many small jobs"));
    let arguments = job("sleep 1; cp dot out/dot.png", json!({ "inputs": { "dot": PNG } }));
    let drawn =
        assistant.request(json!({ "name": "run_job", "arguments": arguments, "progress": true }));
    assert_eq!(
        drawn["content"][1],
        json!({ "type": "image", "data": PNG, "mimeType": "image/png" })
    );
    assert!(
        drawn["heard"][0]["progress"] == 1.0 && drawn["heard"][0]["message"].is_string(),
        "{drawn:#}"
    );

    let uri =
        format!("pitchin://files/{}", text(&drawn["structuredContent"]["outputs"][0]["file_id"]));
    let listed = assistant.request(json!({ "method": "resources/list" }));
    assert!(
        column(&listed["resources"], "uri").as_array().unwrap().contains(&json!(uri)),
        "{listed:#}"
    );
    let read = assistant.request(json!({ "method": "resources/read", "uri": uri }));
    assert_eq!(read["contents"][0]["blob"], PNG);
    assert!(text(&assistant.result("crawl", json!({}))["failure"]).contains("create_job"));
}

fn with_each_transport(sdks: [(Sdk, &str); 2]) {
    let lab = Lab::new();
    let (laptop, _workers) = lab.laptop_with(["desk", "nas"]);
    for (sdk, revision) in sdks {
        for transport in [Transport::Stdio, Transport::Http] {
            let name = format!("{sdk:?}-{transport:?}").to_lowercase();
            eprintln!("with {name}");
            let mut assistant = Assistant::new(&laptop, sdk, transport);
            assert_eq!(assistant.greeting["revision"], revision);
            tour(&laptop, &mut assistant, &name);
            extras(&mut assistant);
        }
    }
}

#[test]
fn the_python_sdk_calls_every_tool() {
    with_each_transport([(Sdk::Python, "2026-07-28"), (Sdk::PythonLegacy, "2025-11-25")]);
}

#[test]
fn the_typescript_sdk_calls_every_tool() {
    with_each_transport([(Sdk::TypeScript, "2026-07-28"), (Sdk::TypeScriptLegacy, "2025-11-25")]);
}

#[test]
fn the_oldest_revisions_are_served_and_listing_tools_starts_no_node() {
    let desk = Lab::new().node("desk");
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18"] {
        let client = json!({ "name": "old", "version": "1" });
        let hello =
            json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
        let lines = [
            json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
            json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
            json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
        ];
        desk.write("requests", lines.map(|line| format!("{line}\n")).concat());
        let printed = desk.sh("pitchin mcp < requests").ok().text();
        let answers: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(answers[0]["result"]["protocolVersion"], revision);
        assert_eq!(answers[1]["result"]["tools"][0]["name"], "run_job");
    }
    assert_eq!(desk.pid(), None);
}
