//! A host with pitchin on it: its commands, and the life and death of its node.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::Value;

use super::process::{is_alive, send, status_field};
use super::{Host, Ran, Running, eventually};
use crate::slots::{EmptySlots, parent_if_named};

const LOG_LINES_SHOWN: usize = 60;

/// A [`Host`], and the node that runs there once it is started or a command needs it. If the test
/// fails, the end of the node's log is shown.
#[derive(Debug)]
pub struct Node {
    process: Mutex<Option<Running>>,
    host: Host,
}

impl Deref for Node {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Node {
    pub(super) fn new(host: Host) -> Self {
        Self { process: Mutex::new(None), host }
    }

    /// `pitchin ARGUMENTS`, not yet started.
    pub fn pitchin(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = self.command("pitchin");
        command.args(arguments);
        command
    }

    /// Starts `pitchin ARGUMENTS`.
    pub fn spawn(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Running {
        Running::start(&mut self.pitchin(arguments))
    }

    /// Runs `pitchin ARGUMENTS` to its end.
    #[track_caller]
    pub fn run(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Ran {
        self.spawn(arguments).finish()
    }

    /// What `pitchin --json ARGUMENTS` prints, whatever it exits with.
    #[track_caller]
    pub fn json(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Value {
        Ran::of(self.pitchin(["--json"]).args(arguments)).json()
    }

    /// `pitchin run -d ARGUMENTS`, which must succeed. Returns the job's id.
    #[track_caller]
    pub fn submit(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        Ran::of(self.pitchin(["run", "-d"]).args(arguments)).ok().text()
    }

    /// Waits until `job` has `status`, and returns its record. It fails if the job ends otherwise.
    #[track_caller]
    pub fn wait_until(&self, job: &str, status: &str) -> Value {
        let mut record = Value::Null;
        eventually(&format!("job {job} is {status}"), || {
            record = self.json(["job", job]);
            [status, "succeeded", "failed", "cancelled"].iter().any(|end| record["status"] == *end)
        });
        assert!(record["status"] == status, "expected {status}: {record:#}");
        record
    }

    /// `pitchin config set`, which must succeed.
    #[track_caller]
    pub fn set(&self, key: &str, value: &str) -> &Self {
        self.run(["config", "set", key, value]).ok();
        self
    }

    /// Starts the node as a service manager would, in a cgroup of its own, and waits until it is
    /// ready. An ordinary user's node has hard limits only if it is started this way.
    #[track_caller]
    pub fn start(&self) -> &Self {
        // Version 2 takes no process into a cgroup that an earlier node has divided.
        for folder in self.service_cgroups() {
            eventually("the last node's cgroup is empty", || self.service.processes().is_empty());
            fs::remove_dir(&folder).ok();
            fs::write(folder.with_file_name("cgroup.subtree_control"), "-cpu -memory -pids").ok();
        }
        let mut up = self.command_in(&self.service, self.user(), "pitchin");
        let service = Running::start(up.args(["up", "--foreground", "--json"]));
        service.wait_for("\"peer_id\"");
        *self.process.lock().expect("the service") = Some(service);
        self
    }

    /// `pitchin down`.
    #[track_caller]
    pub fn stop(&self) {
        self.run(["down"]).ok();
    }

    /// SIGKILL, to the node alone. Returns once it is dead.
    #[track_caller]
    pub fn kill(&self) {
        let pid = self.pid().expect("a node to kill");
        send(pid, Signal::KILL);
        eventually("the node is dead", || !is_alive(pid));
    }

    /// Stops the node's process, as sleep does, until [`Self::thaw`]. Its jobs run on.
    pub fn freeze(&self) {
        send(self.pid().expect("a node to freeze"), Signal::STOP);
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        send(self.pid().expect("a node to thaw"), Signal::CONT);
    }

    /// The node's process, if it is alive.
    pub fn pid(&self) -> Option<u32> {
        let text = fs::read_to_string(self.path(self.home().join("node.pid"))).ok()?;
        text.trim().parse().ok().filter(|pid| self.processes().contains(pid) && is_alive(*pid))
    }

    /// Every process that was started on this host and has not ended.
    pub fn processes(&self) -> Vec<u32> {
        [self.service.processes(), self.session.processes()].concat()
    }

    /// Those of them that are not part of a node at rest, which is itself, its one spawner and its
    /// empty slots.
    pub fn other_processes(&self) -> Vec<u32> {
        let (known, slots) = ([self.pid(), self.spawner()], self.slots());
        let mut others = self.processes();
        others.retain(|&pid| !known.contains(&Some(pid)) && !slots.has(pid));
        others
    }

    fn spawner(&self) -> Option<u32> {
        let node = self.pid()?;
        self.processes()
            .into_iter()
            .find(|pid| parent_if_named(*pid, "pitchin-spawner") == Some(node))
    }

    /// The slots that the node keeps for its next jobs.
    pub fn slots(&self) -> EmptySlots {
        EmptySlots::among(&self.processes(), self.spawner())
    }

    /// The most memory that the node's process has held, in bytes.
    pub fn peak_memory(&self) -> u64 {
        let peak = status_field(self.pid().expect("a node to measure"), "VmHWM:");
        peak.and_then(|peak| peak.strip_suffix(" kB")?.parse::<u64>().ok()).expect("a size") << 10
    }

    /// Brings `newcomer` into this keyring by ticket, and waits until each sees the other online.
    #[track_caller]
    pub fn pair(&self, newcomer: &Self) {
        let offer = self.run(["pair", "--json"]).ok().json();
        newcomer.run(["join", offer["ticket"].as_str().expect("a ticket")]).ok();
        self.wait_to_see(newcomer);
        newcomer.wait_to_see(self);
    }

    /// Waits until `status` shows `other` online.
    #[track_caller]
    pub fn wait_to_see(&self, other: &Self) {
        eventually(&format!("{} sees {}", self.name(), other.name()), || self.sees(other));
    }

    /// Whether `status` shows a computer of `other`'s host name online.
    pub fn sees(&self, other: &Self) -> bool {
        let status = self.json(["status"]);
        let mut computers = status["computers"].as_array().into_iter().flatten();
        computers.any(|computer| computer["name"] == other.name() && computer["online"] == true)
    }

    /// The node's log.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path(self.home().join("node.log"))).unwrap_or_default()
    }

    fn service_cgroups(&self) -> impl Iterator<Item = std::path::PathBuf> {
        let all = self.service.descendants().into_iter();
        all.filter(|folder| folder.ends_with(super::leftovers::NODE_CGROUP))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            let service = self.process.get_mut().ok().and_then(|service| service.as_ref());
            let printed = service.map(Running::printed).unwrap_or_default();
            // Its first line is the status that it started with.
            let complaints = printed.split_once('\n').unwrap_or_default().1;
            eprintln!("---- the node on {} ----\n{end}\n{complaints}", self.name());
        }
    }
}
