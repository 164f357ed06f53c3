//! Workspaces: `do`, `shell`, `exec`, `cp` and `forward`.

mod access;
mod engine;
mod faults;
mod jobs;
mod lifecycle;
mod merging;
mod overlay;
mod ports;
mod projects;
mod temporary;
mod terminal;
mod untrusted;

use std::io::{self, PipeWriter, Write};
use std::process::Command;

use pitchin_tests::lab::{Host, Lab, Node, Ran, Running, eventually};
use serde_json::Value;

/// A line of shell that waits for [`Paused::resume`].
const PAUSE: &str = "echo paused; read -r _ || exit";

/// A command with a live standard input, by which the test decides when it goes on.
struct Paused {
    running: Running,
    input: PipeWriter,
}

impl Paused {
    fn spawn(mut command: Command) -> Self {
        let (reader, input) = io::pipe().unwrap();
        Self { running: Running::start(command.stdin(reader)), input }
    }

    /// Starts `command`, and waits until it has reached its [`PAUSE`].
    #[track_caller]
    fn reach(command: Command) -> Self {
        let paused = Self::spawn(command);
        paused.running.wait_for("paused");
        paused
    }

    fn resume(mut self) -> Running {
        // A command that has ended takes no input, and its exit code says why.
        self.input.write_all(b"\n").ok();
        self.running
    }
}

/// A `laptop` with an empty git work tree in `project`, and its worker `desk`.
fn laptop_and_desk(lab: &Lab) -> (Node, Node) {
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    init_project(&laptop);
    (laptop, desk)
}

/// The same commits get the same ids on every host.
fn init_project(host: &Host) {
    for role in ["AUTHOR", "COMMITTER"] {
        host.env(&format!("GIT_{role}_NAME"), "Ada");
        host.env(&format!("GIT_{role}_EMAIL"), "ada@example.org");
        host.env(&format!("GIT_{role}_DATE"), "2024-01-01T00:00:00Z");
    }
    host.sh("git init -q -b main project").ok();
}

/// Runs a bash script in `project`.
#[track_caller]
fn in_project(host: &Host, script: &str) -> Ran {
    host.sh(&format!("cd project || exit\n{script}"))
}

/// `pitchin do WORDS` in `project`, not yet started.
fn do_command(laptop: &Node, words: &[&str]) -> Command {
    let mut command = laptop.command("env");
    command.args(["--chdir", "project", "pitchin", "do"]).args(words);
    command
}

/// Runs a shell script through `do`.
#[track_caller]
fn do_script(laptop: &Node, script: &str) -> Ran {
    Ran::of(&mut do_command(laptop, &["sh", "-c", script]))
}

/// Runs a shell script through `exec`.
#[track_caller]
fn exec_script(node: &Node, target: &str, script: &str) -> Ran {
    node.run(["exec", target, "--", "sh", "-c", script])
}

/// Starts a command in `target` that does nothing until it is resumed.
#[track_caller]
fn occupy(node: &Node, target: &str) -> Paused {
    Paused::reach(node.pitchin(["exec", "-i", target, "--", "sh", "-c", PAUSE]))
}

/// The rows of `workspace ls`.
#[track_caller]
fn workspaces(node: &Node) -> Vec<Value> {
    serde_json::from_value(node.json(["workspace", "ls"])["workspaces"].take()).unwrap()
}

/// The row of `name`, or null.
fn workspace(node: &Node, name: &str) -> Value {
    workspaces(node).into_iter().find(|it| it["name"] == name).unwrap_or_default()
}

#[track_caller]
fn wait_for_status(node: &Node, name: &str, status: &str) {
    eventually(&format!("{name} is {status}"), || workspace(node, name)["status"] == status);
}

/// The addresses at which `host` listens on the TCP `port`.
fn listeners(host: &Host, port: u16) -> Vec<String> {
    let table = host.sh(&format!("ss -Hltn sport = :{port} | awk '{{ print $4 }}'")).ok().text();
    table.lines().map(String::from).collect()
}

/// Starts `pitchin forward TARGET LOCAL:PORT`, and waits until it has reached the target.
#[track_caller]
fn forward(node: &Node, target: &str, local: u16, port: u16) -> Running {
    let forward = node.spawn(["forward", target, &format!("{local}:{port}")]);
    forward.wait_for("Forwarding");
    forward
}

/// Waits until the web server at `port` of `host`'s loopback gives `text` for `path`.
#[track_caller]
fn wait_for_page(host: &Host, port: u16, path: &str, text: &str) {
    let fetch = format!("curl -fsS http://127.0.0.1:{port}/{path}");
    eventually(&format!("`{fetch}` gives {text:?}"), || host.sh(&fetch).text() == text);
}

/// Offers `folder` of `desk` as a mount of the same name, and waits until `laptop` knows.
fn offer_mount(laptop: &Node, desk: &Node, folder: &str) {
    desk.set(&format!("mounts.{folder}"), folder);
    eventually("the laptop hears of the mount", || {
        laptop.json(["run", "--dry-run", "--mount", folder, "--", "true"])["would_run_on"] == "desk"
    });
}
