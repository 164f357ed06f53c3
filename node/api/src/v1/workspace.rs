//! The requests and replies about workspaces, and the commands in them.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::hint::Notice;
use protocol::workspace::exec::{Command, Program, WindowSize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sandbox::Sandbox;
use super::{MAX_MS, absolute};
use crate::Error;
use crate::ending::Ended;
use crate::jobs::Out;
use crate::workspaces::{CopyFiles, Direction, Entered, Start};

/// A workspace, with the options of `pitchin workspace start`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkspaceRequest {
    /// What to call it. By default it gets a new name.
    name: Option<String>,
    #[serde(flatten)]
    sandbox: Sandbox,
    /// How long it may be idle before it stops. By default 30 minutes.
    #[schemars(range(max = MAX_MS))]
    idle_ms: Option<u64>,
    /// Whether it is deleted when the hold on it ends, when it stops, or if no hold is taken within
    /// a minute.
    temporary: bool,
}

impl WorkspaceRequest {
    /// Blocks.
    pub fn into_start(self) -> Result<Start, Error> {
        Ok(Start {
            name: self.name,
            idle: self.idle_ms.map(Duration::from_millis),
            temporary: self.temporary,
            job: self.sandbox.into_submit(Out::STORE)?,
        })
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
struct CommandLine {
    /// The program and its arguments.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// Added to the sandbox's environment.
    #[serde(default)]
    env: BTreeMap<String, String>,
    /// `USER[:GROUP]` of the image. By default the sandbox's user.
    user: Option<String>,
    /// The folder to start in: absolute, or relative to the sandbox's working folder.
    workdir: Option<String>,
    /// After this time it gets SIGTERM, and SIGKILL after the sandbox's grace period.
    #[schemars(range(min = 1, max = MAX_MS))]
    timeout_ms: Option<u64>,
}

impl From<CommandLine> for Command {
    fn from(CommandLine { command, env, user, workdir, timeout_ms }: CommandLine) -> Self {
        let timeout = timeout_ms.map(Duration::from_millis);
        Self { program: Program::Words(command), env, user, workdir, timeout, ..Self::default() }
    }
}

/// A command whose output is returned when it ends.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct ExecRequest {
    #[serde(flatten)]
    line: CommandLine,
    /// Its standard input, as text.
    #[serde(default)]
    stdin: String,
    /// Whether to answer once it has started, and let it run on with no streams.
    #[serde(default)]
    detach: bool,
}

impl ExecRequest {
    /// The command, and its standard input.
    pub fn into_parts(self) -> (Command, String) {
        (Command { detach: self.detach, ..Command::from(self.line) }, self.stdin)
    }
}

/// A command with live streams.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct AttachRequest {
    #[serde(flatten)]
    line: CommandLine,
    /// Gives it a terminal of this size. All its output then comes as standard output.
    terminal: Option<TerminalSize>,
}

impl From<AttachRequest> for Command {
    fn from(AttachRequest { line, terminal }: AttachRequest) -> Self {
        Self { terminal: terminal.map(WindowSize::from), ..Self::from(line) }
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub struct TerminalSize {
    rows: u16,
    columns: u16,
}

impl From<TerminalSize> for WindowSize {
    fn from(TerminalSize { rows, columns }: TerminalSize) -> Self {
        Self { rows, columns }
    }
}

/// Where a command ran, and how it ended.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct CommandEnd {
    #[serde(flatten)]
    pub entered: Entered,
    #[serde(flatten)]
    pub ended: Ended,
}

/// A command that has ended, and its output.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct ExecResult {
    #[serde(flatten)]
    pub end: CommandEnd,
    /// The first 16 MiB. Bytes that are not UTF-8 show as U+FFFD.
    pub stdout: String,
    /// The same for standard error.
    pub stderr: String,
    /// Whether `stdout` or `stderr` holds less than the command wrote.
    pub truncated: bool,
    /// What else there is to know, such as a host that it was not allowed to reach.
    pub notes: Vec<Notice>,
}

/// News of a command with live streams.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// This many more bytes of standard input have been passed on.
    Took {
        bytes: u64,
    },
    /// The link to the command's computer went down, or came up again.
    Link {
        up: bool,
    },
    Note {
        text: Notice,
    },
}

/// A file or a folder to copy, by the rules of `cp -R`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct CopyRequest {
    /// An absolute path on this computer.
    local: String,
    /// A path in the sandbox: absolute, or relative to its working folder.
    #[schemars(length(min = 1))]
    remote: String,
}

impl CopyRequest {
    pub fn into_call(self, target: String, direction: Direction) -> Result<CopyFiles, Error> {
        let local = absolute("local", &self.local)?;
        Ok(CopyFiles { target, direction, local, remote: self.remote })
    }
}
