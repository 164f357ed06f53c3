//! The file store and the allowed folders, through the calls that MCP's tools make.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::Path;

use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use serde_json::{Value, json};

/// One call on the node's socket: its reply, or its error.
fn call(node: &Node, name: &str, request: Value) -> Result<Value, Value> {
    const PART: u16 = 0x7f00;
    const REQUEST: u16 = 0x7f01;
    const REPLY: u16 = 0x7f02;
    const ERROR: u16 = 0x7f03;
    let mut socket = UnixStream::connect(node.home().join("node.sock")).unwrap();
    let body = format!("{name}\n{request}");
    let mut parts = body.as_bytes().chunks(64 << 10).peekable();
    while let Some(part) = parts.next() {
        let kind = if parts.peek().is_some() { PART } else { REQUEST };
        let frame = [&(part.len() as u32).to_be_bytes()[..], &kind.to_be_bytes(), part].concat();
        socket.write_all(&frame).unwrap();
    }
    loop {
        let mut header = [0; 6];
        socket.read_exact(&mut header).unwrap();
        let [length @ .., high, low] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut body).unwrap();
        match u16::from_be_bytes([high, low]) {
            REPLY => return Ok(serde_json::from_slice(&body).unwrap()),
            ERROR => return Err(serde_json::from_slice(&body).unwrap()),
            _ => {}
        }
    }
}

#[track_caller]
fn refusal(reply: Result<Value, Value>) -> Value {
    reply.unwrap_err()["code"].clone()
}

/// Submits `script` with one input at `/work/in`, and results for an allowed folder.
fn submit(node: &Node, script: &str, input: (&str, &Path), out: &Path) -> Result<String, Value> {
    let os = |path: &Path| json!({ "Unix": path.as_os_str().as_bytes() });
    let input =
        json!({ "access": input.0, "source": os(input.1), "destination": os("in".as_ref()) });
    let request = json!({
        "command": ["sh", "-c", script], "files": [input], "out": { "Allowed": os(out) },
        "env": {}, "exclude": [], "gitignore": false, "keep": false, "overwrite": true, "network": false,
        "isolation": "container", "deterministic": false, "terms": { "wants": {} },
        "assistant": true,
    });
    call(node, "job.submit", request).map(|job| job["job_id"].as_str().unwrap().into())
}

/// A node for which `open` is allowed and `closed` is not. Each holds a `sub/file`.
fn fenced(lab: &Lab) -> Node {
    let node = lab.node("laptop");
    for folder in ["open", "closed"] {
        node.sh(&format!(
            "mkdir -p {folder}/sub && yes {folder} | head -c 2000000 > {folder}/sub/file"
        ))
        .ok();
    }
    node.sh("touch -r open/sub/file closed/sub/file").ok();
    node.run(["allow", "open"]).ok();
    assert_eq!(node.pid(), None);
    node
}

#[test]
fn files_go_in_and_out_of_the_store() {
    let lab = Lab::new();
    let node = fenced(&lab);
    node.start();
    let upload = |request| call(&node, "file.upload", request);
    let text = upload(json!({ "name": "a.csv", "text": "aéé€z" })).unwrap();
    assert_eq!(text["file_id"], blake3::hash("aéé€z".as_bytes()).to_hex()[..32]);
    let (mut pages, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let request = json!({ "file_id": text["file_id"], "offset": offset, "length": 4 });
        let page = call(&node, "file.read", request).unwrap();
        pages.push(page["text"].clone());
        offset = page["next_offset"].clone();
    }
    assert_eq!(pages, ["aé", "é", "€z"]);
    let binary = upload(json!({ "name": "b.png", "base64": "AP_-\nAA" })).unwrap();
    let binary = json!({ "file_id": binary["file_id"] });
    assert_eq!(call(&node, "file.read", binary.clone()).unwrap()["base64"], "AP/+AA==");
    for bad in [
        json!({ "name": "a" }),
        json!({ "name": "a", "text": "", "base64": "" }),
        json!({ "name": "../a", "text": "" }),
        json!({ "name": "a", "base64": "not base64!" }),
        json!({ "name": "a", "text": "x".repeat((8 << 20) + 1) }),
    ] {
        assert_eq!(refusal(upload(bad)), "usage");
    }

    let large =
        upload(json!({ "path": node.dir().join("open/sub/file") })).unwrap()["file_id"].clone();
    let save = |overwrite| {
        let request = json!({ "file_id": large, "path": node.dir().join("open/new/"), "overwrite": overwrite });
        call(&node, "file.save", request)
    };
    save(false).unwrap();
    assert_eq!(refusal(save(false)), "conflict");
    save(true).unwrap();
    node.sh("cmp open/sub/file open/new/file && test \"$(ls -A open/new)\" = file").ok();
    let request = json!({ "path": node.dir().join("open"), "glob": "**/file", "limit": 1 });
    let listed = call(&node, "file.list", request).unwrap();
    assert_eq!(
        json!([listed["files"][0]["name"], listed["total"], listed["next_offset"]]),
        json!(["new/file", 2, 1])
    );

    call(&node, "file.delete", binary.clone()).unwrap();
    assert_eq!(refusal(call(&node, "file.read", binary)), "not_found");
    node.kill();
    node.start();
    let listed = call(&node, "file.list", json!({ "glob": "*.csv" })).unwrap();
    assert_eq!(json!([listed["total"], listed["files"][0]["media_type"]]), json!([1, "text/csv"]));
    let limits = call(&node, "file.limits", json!({})).unwrap();
    assert_eq!(limits["store"]["bytes"], 2_000_009);
    assert_eq!(limits["allowed_folders"][0]["path"], json!(node.dir().join("open")));
    eventually("a job has room", || {
        call(&node, "file.limits", json!({})).unwrap()["own_job_bytes"] != 0
    });
}

#[test]
fn no_call_reaches_outside_the_allowed_folders_or_into_the_home() {
    let lab = Lab::new();
    let node = fenced(&lab);
    node.start();
    symlink(node.dir().join("closed"), node.dir().join("open/link")).unwrap();
    symlink(node.home(), node.dir().join("open/keys")).unwrap();
    let stored = call(&node, "file.upload", json!({ "name": "x", "text": "x" })).unwrap();
    let (good_input, good_out) = (node.dir().join("open/sub"), node.dir().join("open/results"));
    let assert_refused = |folder: &Path, file: &str, code: &str| {
        let save = json!({ "file_id": stored["file_id"], "path": folder, "overwrite": true });
        let refusals = [
            refusal(call(&node, "file.upload", json!({ "path": folder.join(file) }))),
            refusal(call(&node, "file.list", json!({ "path": folder }))),
            refusal(call(&node, "file.save", save)),
            refusal(submit(&node, "true", ("Allowed", folder), &good_out).map(Value::from)),
            refusal(submit(&node, "true", ("Allowed", &good_input), folder).map(Value::from)),
        ];
        assert_eq!(refusals, [code; 5], "{folder:?}");
    };
    assert_refused(&node.dir().join("closed"), "sub/file", "not_allowed");
    assert_refused(&node.dir().join("open/link"), "sub/file", "not_allowed");
    assert_refused(&node.dir().join("open/../closed"), "sub/file", "usage");
    node.sh("test \"$(ls -A closed)\" = sub").ok();

    node.run(["allow", "open/keys"]).exits(125).says("never allowed");
    let around_home = node.home().parent().unwrap().to_owned();
    let both = json!([around_home, node.dir().join("open")]);
    assert_eq!(node.json(["allow", ".."])["folders"], both);
    assert_refused(&node.home(), "format", "not_allowed");
    assert_refused(&node.dir().join("open/keys"), "format", "not_allowed");
    node.run(["allow", "--remove", "open"]).ok().says("still within reach");
    node.run(["allow", "--remove", ".."]).ok();
    assert_refused(&node.dir().join("open"), "sub/file", "not_allowed");
}

#[test]
fn a_link_that_appears_while_a_job_waits_leads_nowhere() {
    let lab = Lab::new();
    let node = fenced(&lab);
    node.set("capacity.cpus", "1").start();
    let (sub, out) = (node.dir().join("open/sub"), node.dir().join("open/sub/results"));
    let script = format!("{GATE}; head -1 in > out/first");
    let writer = submit(&node, &script, ("Allowed", &sub.join("file")), &out).unwrap();
    node.wait_at_gate(&writer);
    let reader =
        submit(&node, "head -1 in/file", ("Allowed", &sub), &node.dir().join("open")).unwrap();

    fs::rename(&sub, node.dir().join("open/moved")).unwrap();
    symlink("../closed/sub", &sub).unwrap();
    node.open_gate(&writer);
    let failed = node.wait_until(&reader, "failed");
    assert_eq!(json!([failed["error"]["code"], failed["stdout"]]), json!(["input", ""]));
    assert_eq!(node.json(["retry", &reader])["error"]["code"], "not_allowed");
    eventually("the result waits", || {
        node.json(["job", &writer]).to_string().contains("is a link")
    });
    node.sh("test \"$(ls -A closed/sub)\" = file").ok();

    fs::remove_file(&sub).unwrap();
    node.wait_until(&writer, "succeeded");
    assert_eq!(node.read("open/sub/results/first"), "open\n");
}

#[test]
fn a_stored_input_is_kept_until_its_job_ends_also_across_a_restart() {
    let lab = Lab::new();
    let node = fenced(&lab);
    node.start();
    let file =
        call(&node, "file.upload", json!({ "path": node.dir().join("open/sub/file") })).unwrap();
    let (id, out) = (file["file_id"].as_str().unwrap(), node.dir().join("open/results"));
    let job = submit(&node, &format!("{GATE}; cp in out"), ("Stored", id.as_ref()), &out).unwrap();
    node.wait_at_gate(&job);
    let delete = || call(&node, "file.delete", json!({ "file_id": id }));
    assert_eq!(refusal(delete()), "conflict");
    node.stop();
    node.start();
    assert_eq!(refusal(delete()), "conflict");
    node.open_gate(&job);
    node.wait_until(&job, "succeeded");
    node.sh("cmp open/sub/file open/results/in").ok();
    eventually("the file is free", || delete().is_ok());
    assert_eq!(
        refusal(submit(&node, "true", ("Stored", id.as_ref()), &out).map(Value::from)),
        "not_found"
    );
}

#[test]
fn a_file_that_is_saved_over_another_keeps_its_mode() {
    let node = fenced(&Lab::new());
    let file = call(node.start(), "file.upload", json!({ "name": "a", "text": "new" })).unwrap();
    for mode in ["600", "755"] {
        node.sh(&format!("echo old > open/a && chmod {mode} open/a")).ok();
        let path = node.dir().join("open/a");
        let request = json!({ "file_id": file["file_id"], "path": path, "overwrite": true });
        call(&node, "file.save", request).unwrap();
        assert_eq!(node.sh("stat -c %a open/a; cat open/a").text(), format!("{mode}\nnew"));
    }
}
