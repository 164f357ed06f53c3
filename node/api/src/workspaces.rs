//! The calls about workspaces, and those that reach into a running job. Paths here are absolute.
//!
//! A `target` is a workspace's name or id, or a running job's id, or a prefix of an id, or `last`.

use std::ffi::OsString;
use std::time::Duration;

use protocol::ids::JobId;
use protocol::workspace::exec::Command;
use protocol::workspace::wire::SessionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::jobs::Submit;
use super::record::Skipped;
use super::{Error, StreamCall, calls};

calls! {
    Start = "workspace.start" => Workspace;
    List = "workspace.list" => Workspaces;
    Stop = "workspace.stop" => Workspace;
    Remove = "workspace.remove" => Workspace;
    RunInProject = "workspace.run_in_project" => ProjectRun;
    FetchChanges = "workspace.fetch_changes" => Synced;
    CopyFiles = "workspace.copy" => Copied;
    Exec = "workspace.exec" => Entered;
    Connect = "workspace.connect" => Entered;
    Hold = "workspace.hold" => Entered;
}

impl StreamCall for RunInProject {}
impl StreamCall for Exec {}
impl StreamCall for Connect {}
impl StreamCall for Hold {}

/// Makes a workspace, and replies once it runs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    /// Unstated: one is made up.
    pub name: Option<String>,
    /// `--idle`.
    pub idle: Option<Duration>,
    /// Whether its worker deletes it as soon as it stops, or its last [`Hold`] ends. The first hold
    /// must come within a minute. Its processes get no grace period.
    #[serde(default)]
    pub temporary: bool,
    /// Its image, files, set-up step, environment, hosts, limits and placement. It has no command.
    pub job: Submit,
}

/// Finds the workspace of a project folder and gives it these settings, or makes it. Then it sends
/// the folder's changes, and starts a command. The stream is as for [`Exec`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunInProject {
    pub project: Project,
    /// `--idle`.
    pub idle: Option<Duration>,
    /// As in [`Start::job`].
    pub job: Submit,
    pub command: Command,
}

/// The reply to [`RunInProject`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProjectRun {
    pub workspace: Workspace,
    /// What the merge before the command did.
    pub before: Synced,
    /// The command's session, or why the command could not be started after that merge.
    pub session: Result<SessionId, Error>,
}

/// Fetches the changes in a project's workspace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FetchChanges {
    pub workspace: JobId,
    pub project: Project,
    /// A session of [`RunInProject`] whose command has ended. Its worker may have sent the changes
    /// already.
    pub after: Option<SessionId>,
}

/// The workspaces of all own computers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List;

/// Ends a workspace's processes, and keeps its files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop {
    pub workspace: String,
}

/// Deletes a workspace. The reply describes it as it was.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remove {
    pub workspace: String,
}

/// One merge of a project folder and its copy in a workspace.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SyncProject {
    pub workspace: JobId,
    pub project: Project,
    pub phase: Phase,
}

/// Which files of a project folder are kept in step, beyond those that git lists.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// The folder on this computer.
    pub root: OsString,
    /// Globs of what is sent and returned even if git ignores it.
    pub include: Vec<String>,
    /// Globs of what is neither sent nor returned.
    pub exclude: Vec<String>,
    /// `--get`: globs of what is returned even if git ignores it.
    pub get: Vec<String>,
    /// The paths in the project that the command line names, relative to its root. They need not
    /// exist.
    pub named: Vec<OsString>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Sends this computer's changes. It also fetches what an earlier command changed, if that
    /// was never fetched.
    BeforeCommand,
    /// Fetches the workspace's changes.
    AfterCommand,
}

/// What a merge did. Paths are relative to the project's root.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Synced {
    /// How many files were sent to the workspace, or deleted there.
    pub sent: u64,
    /// How many were made, changed or deleted here.
    pub returned: u64,
    /// The files that both sides changed.
    pub conflicts: Vec<Conflict>,
    /// What was left out, with the reason.
    pub skipped: Vec<Skipped>,
    /// Whether any of that is a change that could not be written, here or in the workspace.
    pub has_failed_writes: bool,
    /// The topmost ignored files and folders that are only in the workspace. At most 100.
    pub stayed: Vec<String>,
    /// The topmost ignored files and folders that are only here. At most 100.
    pub unsent: Vec<String>,
    /// Whether the workspace's git refs were changed. That change is never returned.
    pub moved_refs: bool,
    /// Each `.git` that was made in the workspace since the last merge, and each `.git/index` in
    /// which something else was staged. These are never returned either. At most 100.
    pub git_changes: Vec<String>,
}

/// A file that both sides changed. This computer's version stays in place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    pub path: String,
    /// Where the workspace's version is now. `None` if the workspace deleted the file.
    pub saved_as: Option<String>,
}

/// Copies a file or a folder, as `cp -R` does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CopyFiles {
    pub target: String,
    pub direction: Direction,
    /// On this computer.
    pub local: OsString,
    /// In the sandbox: absolute, or relative to its working folder.
    pub remote: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Upload,
    Download,
}

/// What was copied, and what was left behind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copied {
    /// How many files, folders and links.
    pub count: u64,
    pub bytes: u64,
    pub skipped: Vec<Skipped>,
}

/// Runs a command. The stream then carries the frames of [`protocol::workspace::exec`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exec {
    pub target: String,
    pub command: Command,
}

/// The stream is a connection to `port` on the target's loopback.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Connect {
    pub target: String,
    pub port: u16,
}

/// Keeps the target from being idle while the stream is open. The stream carries nothing, outlasts
/// a lost link, and ends when the target stops. It also keeps a [temporary](Start::temporary)
/// workspace from being deleted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    pub target: String,
}

/// The sandbox that a stream leads to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Entered {
    /// The id of the workspace or the job. Later calls should name this, since `last` can change.
    pub id: JobId,
    /// The name of its computer.
    pub ran_on: String,
}

/// The workspaces of the own computers that answered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workspaces {
    /// By name.
    pub workspaces: Vec<Workspace>,
    /// The own computers that could not be asked.
    pub unreachable: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workspace {
    pub workspace_id: JobId,
    pub name: String,
    pub status: WorkspaceStatus,
    pub image: String,
    /// The name of its computer.
    pub ran_on: String,
    /// The path in it of the folder that it mirrors, if any.
    pub project: Option<String>,
    /// If an assistant started it: the name of the computer that the assistant used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assistant_on: Option<String>,
    /// How many commands run in it.
    pub commands: u32,
    pub disk_bytes: u64,
    /// The seconds since it was last used.
    pub unused_sec: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceStatus {
    Running,
    Stopped,
}
