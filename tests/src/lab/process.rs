//! Commands with a deadline, whose output is there to look at while they run.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde_json::Value;

use super::eventually_some;

/// Longer than [`super::PATIENCE`]: one command may move gigabytes.
const LONGEST_COMMAND: Timespec = Timespec { tv_sec: 600, tv_nsec: 0 };

/// A command that has been started. It is killed if it is dropped.
#[derive(Debug)]
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

/// A command that has ended.
pub struct Ran {
    /// Its exit code, or minus the signal that ended it.
    pub code: i32,
    /// Its exact bytes.
    pub stdout: Vec<u8>,
    /// As text.
    pub stderr: String,
}

impl Running {
    /// Starts `command`, and keeps all that it prints.
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a file for output"));
        let share = |file: &File| file.try_clone().expect("a file for output");
        let child = command.stdout(share(&stdout)).stderr(share(&stderr)).spawn().expect("a shell");
        Self { child, stdout, stderr }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it `signal`.
    pub fn signal(&self, signal: Signal) {
        send(self.id(), signal);
    }

    /// Whether [`Self::finish`] would return at once.
    pub fn has_ended(&self) -> bool {
        !is_alive(self.id())
    }

    /// What it has printed so far: stdout, then stderr.
    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&[contents(&self.stdout), contents(&self.stderr)].concat()).into()
    }

    /// Waits until it has printed `text`, and returns all that it has printed.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let printed = eventually_some(&format!("a command prints {text:?}"), || {
            let ended = self.has_ended();
            Some(self.printed()).filter(|printed| ended || printed.contains(text))
        });
        assert!(printed.contains(text), "a command ended without printing {text:?}:\n{printed}");
        printed
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let handle = rustix::process::pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty());
        let handle = handle.expect("a handle on a child");
        let mut end = [PollFd::new(&handle, PollFlags::IN)];
        let poll = || rustix::event::poll(&mut end, Some(&LONGEST_COMMAND));
        let ended = rustix::io::retry_on_intr(poll) == Ok(1);
        assert!(ended, "a command did not end, and has printed:\n{:.4000}", self.printed());
        let status = self.child.wait().expect("a child's status");
        Ran {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap_or_default()),
            stdout: contents(&self.stdout),
            stderr: String::from_utf8_lossy(&contents(&self.stderr)).into(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

impl Ran {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    /// Fails the test unless it exited with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}, but got {self:?}");
        self
    }

    /// Fails the test unless it exited with 0.
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Fails the test unless its stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, but got {self:?}");
        self
    }

    /// Fails the test unless its stdout holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?} on stdout, but got {self:?}");
        self
    }

    /// Its stdout as text, without the last line's end.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end_matches('\n').into()
    }

    /// Its stdout, which must be one JSON object and nothing else.
    #[track_caller]
    pub fn json(&self) -> Value {
        let object = serde_json::from_slice(&self.stdout).ok().filter(Value::is_object);
        let Some(object) = object else { panic!("expected one JSON object, but got {self:?}") };
        object
    }
}

impl fmt::Debug for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit {}\nstdout: {:.4000}\nstderr: {:.4000}",
            self.code,
            self.text(),
            self.stderr
        )
    }
}

/// Starts a script that prints `ready`, and then holds something until its standard input closes.
pub(super) fn start_holder(mut script: Command, what: &str) -> Child {
    let mut holder = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect(what);
    let first = BufReader::new(holder.stdout.take().expect("a pipe")).lines().next();
    assert!(first.is_some_and(|line| line.is_ok()), "cannot set up {what}");
    holder
}

pub(super) fn send(pid: u32, signal: Signal) {
    let pid = Pid::from_raw(pid.cast_signed()).expect("a process id");
    rustix::process::kill_process(pid, signal).expect("a process to signal");
}

/// Whether any thread of `pid` can still run, or hold a file.
pub(super) fn is_alive(pid: u32) -> bool {
    let field = |name| status_field(pid, name).unwrap_or_default();
    let state = field("State:");
    !(state.is_empty() || state.starts_with(['Z', 'X']) && field("Threads:") == "1")
}

pub(super) fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().expect("a file for output").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("a command's output");
    bytes
}
