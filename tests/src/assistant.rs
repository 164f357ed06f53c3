//! An assistant: an official MCP SDK, which checks each answer against its tool's output schema.
//!
//! `tests/fetch/sdks` installs the SDKs, and the programs in `tests/sdks` drive them.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::lab::{Node, PATIENCE};
use crate::stand_ins::fetched;

/// Which SDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sdk {
    /// Python's, which finds the newest revision.
    Python,
    /// The same, with the handshake of the older revisions.
    PythonLegacy,
    /// TypeScript's version 2, which finds the newest revision.
    TypeScript,
    /// Its version 1.
    TypeScriptLegacy,
}

/// How it reaches the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// It starts `pitchin mcp`.
    Stdio,
    /// It is given what `pitchin mcp url` prints.
    Http,
}

/// A connected client on a node's host. It ends when this is dropped.
#[derive(Debug)]
pub struct Assistant {
    /// The `revision` that was agreed, and the server's `instructions`.
    pub greeting: Value,
    /// The names of the server's tools.
    pub tools: Vec<String>,
    bridge: Child,
    answers: BufReader<ChildStdout>,
}

/// One of the programs in `tests/sdks`, on `node`'s host, with the SDKs beside it.
pub fn program(node: &Node, name: &str) -> Command {
    let (sdks, folder) = (fetched("sdks"), node.path("../sdks"));
    std::fs::create_dir_all(&folder).expect("a folder for the program");
    std::os::unix::fs::symlink(sdks.join("node_modules"), folder.join("node_modules")).ok();
    if !folder.join(name).exists() {
        for name in [name, "package.json"] {
            let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("sdks").join(name);
            std::fs::copy(source, folder.join(name)).expect("the program");
        }
    }
    let interpreter = if name.ends_with(".py") { "python3" } else { "node" };
    let mut command = node.command(sdks.join("usr/local/bin").join(interpreter));
    command.arg(format!("../sdks/{name}")).env("PYTHONPATH", sdks.join("python"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

/// The URL and the token of MCP over HTTP.
pub fn http(node: &Node) -> [String; 2] {
    let found = node.run(["mcp", "url", "--json"]).ok().json();
    ["url", "token"].map(|field| found[field].as_str().expect(field).into())
}

impl Assistant {
    /// The usual one: the TypeScript SDK's version 1, on stdio.
    pub fn on(node: &Node) -> Self {
        Self::new(node, Sdk::TypeScriptLegacy, Transport::Stdio)
    }

    /// Connects, and lists the tools.
    pub fn new(node: &Node, sdk: Sdk, transport: Transport) -> Self {
        let (name, mode) = match sdk {
            Sdk::Python => ("bridge.py", "auto"),
            Sdk::PythonLegacy => ("bridge.py", "legacy"),
            Sdk::TypeScript => ("bridge.js", "auto"),
            Sdk::TypeScriptLegacy => ("bridge.js", "legacy"),
        };
        let mut bridge = program(node, name);
        bridge.arg(mode).args((transport == Transport::Http).then(|| http(node)).iter().flatten());
        let mut bridge = bridge.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect(name);
        let answers = BufReader::new(bridge.stdout.take().expect("a pipe"));
        let mut assistant = Self { greeting: Value::Null, tools: Vec::new(), bridge, answers };
        assistant.greeting = assistant.receive();
        let listed = assistant.request(json!({ "method": "tools/list" }));
        let names = listed["tools"].as_array().expect("tools").iter().map(|tool| &tool["name"]);
        assistant.tools = names.map(|name| name.as_str().expect("a name").into()).collect();
        assistant
    }

    /// The structured result of a call, which must not be an error.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut result = self.result(tool, arguments);
        // A client that knows no structured results reads the same fields from the text.
        let text = result["content"][0]["text"].as_str().and_then(|text| text.parse().ok());
        let fields = |record: &Value| record.as_object().map(|fields| fields.len());
        let is_whole =
            text.is_some_and(|text| fields(&text) == fields(&result["structuredContent"]));
        assert!(is_whole, "{tool} gave {:.4000}", format!("{result:#}"));
        result["structuredContent"].take()
    }

    /// Fails the test unless the call is an error whose code or message holds `expected`.
    #[track_caller]
    pub fn refuses(&mut self, tool: &str, arguments: Value, expected: &str) {
        let result = self.result(tool, arguments);
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        let is_so = result["isError"] == true && text.contains(expected);
        assert!(is_so, "expected {expected:?} of {tool}: {:.4000}", format!("{result:#}"));
    }

    /// Follows a job or a batch with `get_job` to its end.
    #[track_caller]
    pub fn finish(&mut self, mut record: Value) -> Value {
        for _ in 0..20 {
            if ["succeeded", "failed", "cancelled"].iter().any(|end| record["status"] == *end) {
                return record;
            }
            record = self.call("get_job", json!({ "job_id": record["job_id"], "waitSec": 40 }));
        }
        panic!("it does not end: {record:#}")
    }

    /// The whole result of a call, or its `failure`.
    #[track_caller]
    pub fn result(&mut self, tool: &str, arguments: Value) -> Value {
        self.request(json!({ "name": tool, "arguments": arguments }))
    }

    /// [`Self::send`], then [`Self::receive`].
    #[track_caller]
    pub fn request(&mut self, request: Value) -> Value {
        self.send(request);
        self.receive()
    }

    /// Starts a request: by default `tools/call`, with a `name` and `arguments`, and perhaps
    /// `progress` or a `timeout` in seconds after which the client gives up.
    pub fn send(&mut self, mut request: Value) {
        let fields = request.as_object_mut().expect("an object");
        fields.entry("method").or_insert("tools/call".into());
        fields.entry("timeout").or_insert((3 * PATIENCE).as_secs().into());
        let pipe = self.bridge.stdin.as_mut().expect("a pipe");
        pipe.write_all(format!("{request}\n").as_bytes()).expect("a client that listens");
    }

    /// The answer to the oldest request, with the progress that was `heard`.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).expect("an answer");
        line.parse().expect("a client that has not ended; its complaint is on stderr")
    }
}

impl Drop for Assistant {
    fn drop(&mut self) {
        self.bridge.kill().and_then(|()| self.bridge.wait()).ok();
    }
}
