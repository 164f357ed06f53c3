//! Every kind of refusal and of failed job, as an assistant reads it.
//!
//! Each walk is an exhaustive `match`, so a new kind does not compile until it has a case here.

use api::ErrorKind;
use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use pitchin_tests::stand_ins::{MIRROR, serve};
use protocol::job::ErrorCode;
use serde_json::{Value, json};

use super::{allow, job, text, with};

/// An assistant that checks the wording of each error that it gets.
struct Reader<'a> {
    node: &'a Node,
    assistant: Assistant,
    /// The flags of `run`, and the homes of the nodes.
    forbidden: Vec<String>,
}

impl<'a> Reader<'a> {
    fn new(node: &'a Node, others: &[Node], sdk: Sdk) -> Self {
        let help = node.run(["run", "--help"]).ok().text();
        let words = help.split(|it: char| !it.is_alphanumeric() && it != '-');
        let flags = words.filter(|word| word.starts_with("--") && word.len() > 2);
        let mut forbidden: Vec<_> = flags.map(String::from).collect();
        assert!(forbidden.iter().any(|flag| flag == "--memory"), "{help}");
        forbidden.extend(others.iter().chain([node]).map(|it| it.home().display().to_string()));
        Self { node, assistant: Assistant::new(node, sdk, Transport::Stdio), forbidden }
    }

    #[track_caller]
    fn check(&self, answer: &Value, code: &Value) {
        assert_eq!(&answer["error"]["code"], code, "{answer:#}");
        let said = answer.to_string();
        let named: Vec<_> = self.forbidden.iter().filter(|it| said.contains(*it)).collect();
        assert!(named.is_empty(), "it names {named:?}: {answer:#}");
    }

    #[track_caller]
    fn is_refused(&mut self, kind: ErrorKind, tool: &str, arguments: Value) {
        let result = self.assistant.result(tool, arguments);
        assert_eq!(result["isError"], true, "{kind:?}: {result:#}");
        let answer: Value = text(&result["content"][0]["text"]).parse().unwrap();
        self.check(&answer, &json!(kind));
        assert!(answer["error"]["hint"].is_string(), "{answer:#}");
    }

    fn start(&mut self, script: &str, more: Value) -> Value {
        self.assistant.call("run_job", with(job(script, more), json!({ "wait": false })))
    }

    #[track_caller]
    fn ends_with(&mut self, code: ErrorCode, started: Value) {
        let record = self.assistant.finish(started);
        self.check(&record, &json!(code));
    }

    #[track_caller]
    fn fails(&mut self, code: ErrorCode, script: &str, more: Value) {
        let started = self.start(script, more);
        self.ends_with(code, started);
    }
}

/// An image in a registry that has none.
fn missing_image() -> Value {
    json!({ "image": format!("{}/missing", MIRROR.trim_start_matches("http://")) })
}

#[test]
fn no_refusal_names_a_flag_of_run_or_a_path_of_the_home() {
    use ErrorKind::*;

    let desk = Lab::new().node("desk");
    desk.mount_disk("disk", "200m");
    let home = desk.dir().join("disk/home");
    desk.env("PITCHIN_HOME", &home);
    desk.set("web.enabled", "true").set("web.allow", "127.0.0.1").start();
    let data = allow(&desk);
    desk.write("data/plain", "");
    let _server = serve(&desk, &desk.dir().join("data"));
    let mut reader = Reader::new(&desk, &[], Sdk::TypeScriptLegacy);
    reader.forbidden.push(home.display().to_string());

    // The last two damage the home.
    for kind in [
        Usage, NotFound, Conflict, Input, Output, NotAllowed, Image, Web, Settings, Keyring,
        Community, Node, DiskFull,
    ] {
        let (tool, arguments) = match kind {
            Usage => ("run_job", job("true", json!({ "memoryMb": "much" }))),
            NotFound => ("get_job", json!({ "job_id": "ffff" })),
            Conflict => {
                let started = reader.start("true", json!({}));
                ("retry_job", json!({ "job_id": reader.assistant.finish(started)["job_id"] }))
            }
            Input => ("files_upload", json!({ "path": format!("{data}/missing") })),
            Output => ("run_job", job("true", json!({ "outputFolder": format!("{data}/plain") }))),
            NotAllowed => ("files_list", json!({ "path": home })),
            Image => ("workspace_start", missing_image()),
            Web => {
                let payload = json!({ "url": format!("{MIRROR}/missing") });
                let call = json!({ "operation": "fetch", "payload": payload, "waitSec": 500 });
                let batch = reader.assistant.call("create_job", call);
                reader.check(&batch["items"][0], &json!(kind));
                continue;
            }
            Settings => {
                desk.write(home.join("tasks/torn.toml"), "command = ");
                let listed = reader.assistant.call("list_tasks", json!({})).to_string();
                assert!(listed.contains("torn.toml") && !listed.contains(home.to_str().unwrap()));
                ("create_job", json!({ "operation": "torn", "payload": {} }))
            }
            // No tool pairs, or joins or runs a community.
            Keyring | Community => continue,
            Node => {
                desk.write(home.join("allowed.json"), "{");
                ("file_limits", json!({}))
            }
            DiskFull => {
                desk.sh(
                    "rm disk/home/allowed.json; cat /dev/zero > disk/all; truncate -s -1M disk/all",
                )
                .ok();
                ("run_job", job("true", json!({})))
            }
        };
        reader.is_refused(kind, tool, arguments);
    }
}

#[test]
fn no_failed_job_names_a_flag_of_run_or_a_path_of_a_home() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk"]);
    let (data, desk) = (allow(&laptop), &workers[0]);
    let _registry = serve(desk, &desk.dir());
    let mut reader = Reader::new(&laptop, &workers, Sdk::Python);

    for &code in ErrorCode::ALL.iter() {
        match code {
            ErrorCode::Exit => reader.fails(code, "touch stray; exit 3", json!({})),
            ErrorCode::Timeout => reader.fails(code, "sleep 1000", json!({ "timeoutSec": 0.2 })),
            ErrorCode::OutOfMemory => {
                reader.fails(code, "tail /dev/zero", json!({ "memoryMb": 32 }))
            }
            ErrorCode::DiskLimit => {
                reader.fails(code, "cat /dev/zero > a", json!({ "diskMb": 32 }))
            }
            ErrorCode::CommandNotFound => reader.fails(code, "", json!({ "command": ["no-such"] })),
            ErrorCode::Image => reader.fails(code, "true", missing_image()),
            ErrorCode::NoComputer => reader.fails(code, "true", json!({ "cpus": 4000 })),
            ErrorCode::Input => {
                // A small file would be copied at once.
                laptop.sh("truncate -s 17M data/input").ok();
                desk.stop();
                eventually("the desk is missed", || !laptop.sees(desk));
                let files = json!({ "a": format!("{data}/input") });
                let started = reader.start("true", json!({ "files": files }));
                laptop.sh("rm data/input").ok();
                desk.start();
                reader.ends_with(code, started);
            }
            ErrorCode::Output => {
                laptop.write("data/taken", "first");
                reader.fails(code, "echo second > out/taken", json!({ "outputFolder": data }));
            }
            ErrorCode::WorkerLost => lose_every_attempt(&mut reader, desk),
            ErrorCode::OverBudget | ErrorCode::Mismatch => fail_in_a_community(code),
        }
    }
}

fn lose_every_attempt(reader: &mut Reader<'_>, worker: &Node) {
    let started = reader.start(GATE, json!({}));
    for attempt in 1..=3 {
        eventually("the job runs", || {
            let record = reader.node.json(["job", text(&started["job_id"])]);
            record["status"] == "running" && record["attempts"] == attempt
        });
        worker.kill();
        worker.start();
    }
    reader.ends_with(ErrorCode::WorkerLost, started);
}

fn fail_in_a_community(code: ErrorCode) {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let (names, more): (&[&str], _) = match code {
        ErrorCode::Mismatch => {
            (&["bob", "carol", "dave"], json!({ "deterministic": true, "timeoutSec": 60 }))
        }
        _ => (&["bob"], json!({ "max_cost": 0.001 })),
    };
    let lenders: Vec<_> = names.iter().map(|name| lab.member(name, &alice, "600")).collect();
    alice.set("capacity.cpus", "0");
    for lender in &lenders {
        alice.wait_for_lender(lender.lend());
    }
    Reader::new(&alice, &lenders, Sdk::TypeScript).fails(code, "od -N16 /dev/urandom", more);
}
