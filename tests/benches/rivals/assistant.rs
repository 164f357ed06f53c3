//! The rows about an assistant's code.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use pitchin_tests::lab::Node;
use pitchin_tests::stand_ins::{MIRROR, debian, import, part, serve};
use serde_json::{Value, json};

use crate::rig::{Rig, docker, medians, time};
use crate::{Form, Line};

/// `pitchin mcp` with a client that adds no time of its own.
struct Server {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    requests: u32,
}

impl Server {
    fn on(node: &Node) -> Self {
        let mut command = node.pitchin(["mcp"]);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.expect("pitchin");
        let answers = BufReader::new(child.stdout.take().expect("a pipe")).lines();
        let mut server = Self { child, answers, requests: 0 };
        let client = json!({"name": "bench", "version": "1"});
        server.request(
            "initialize",
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
        );
        server.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        server
    }

    fn send(&mut self, message: &Value) {
        let input = self.child.stdin.as_mut().expect("a pipe");
        input.write_all(format!("{message}\n").as_bytes()).expect("the server's input");
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = self.requests;
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        let line = self.answers.next().expect("an answer").expect("the server's output");
        serde_json::from_str::<Value>(&line).expect("JSON")["result"].take()
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// How many seconds `code_run` takes. It must print `expected`.
    fn time_code(&mut self, arguments: &Value, expected: &str) -> f64 {
        let began = Instant::now();
        let result = self.call("code_run", arguments);
        let (took, record) = (began.elapsed(), &result["structuredContent"]);
        assert!(record["stdout"] == expected && record["cached"] != true, "{result:#}");
        took.as_secs_f64()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.wait().ok();
    }
}

pub fn code(form: Form) -> Vec<Line> {
    let (Rig { laptop, desk }, python) = (Rig::new(), debian(&["python.tar"]));
    let engine = docker(&laptop, "python", &python);
    import(&laptop, "ready", &python);
    laptop.set("runtimes.python", "ready").stop();
    laptop.start().wait_to_see(&desk);

    let mut server = Server::on(&laptop);
    let program = json!({"language": "python", "code": "print(1)"});
    let mut ours = || server.time_code(&program, "1\n");
    ours();
    time(&laptop, "sync");
    let theirs = format!("docker -H {} run python python -c 'print(1)'", engine.address());
    let times = medians(form.turns(11), || [ours(), time(&laptop, &theirs)]);
    let work = "`code_run` of `print(1)` over MCP, on a peer";
    vec![Line::race(work, "`docker run`, local", times, 5.0)]
}

pub fn cell(form: Form) -> Vec<Line> {
    let Rig { laptop, desk } = Rig::new();
    import(&laptop, "python:3.12-slim", &debian(&["python.tar"]));
    let _mirrors = [&laptop, &desk].map(|node| serve(node, &part("mirror")));
    // The rival is the same interpreter and the same pandas, outside any sandbox.
    let local = "usr/local/bin/python3";
    time(&laptop, &format!("tar -xf {}", part("python.tar").display()));
    time(&laptop, &format!("{local} -m pip install -q --no-index -f {MIRROR}/wheels/ pandas"));
    laptop.run(["run", "pitchin/python", "--", "true"]).ok();

    let mut server = Server::on(&laptop);
    let started = server.call("workspace_start", &json!({}));
    let code = "import pandas\nprint(pandas.DataFrame({'sold': [3, 4, 5]}).sold.sum())";
    let workspace = &started["structuredContent"]["workspace_id"];
    let cell = json!({"language": "python", "code": code, "workspace_id": workspace});
    let mut ours = || server.time_code(&cell, "12\n");
    ours();
    time(&laptop, "sync");
    let theirs = format!("{local} -c 'import pandas'");
    let times = medians(form.turns(11), || [ours(), time(&laptop, &theirs)]);
    let work = "`code_run` that uses pandas, in a warm workspace on a peer";
    vec![Line::race(work, "`python -c 'import pandas'`, local", times, 10.0)]
}
