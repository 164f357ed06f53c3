//! The calls by which an assistant uses a workspace. It reaches only those that this computer's
//! assistants started.
//!
//! These types give MCP its schemas, so the requests' comments are written for an assistant.

use protocol::hint::Notice;
use protocol::ids::JobId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::assistant::{Report, Waited};
use super::builtin::Words;
use super::calls;

calls! {
    Waited<Start> = "assistant.workspace_start" => State;
    Waited<Exec> = "assistant.workspace_exec" => Report;
    Stop = "assistant.workspace_stop" => State;
}

/// Makes a workspace. If the wait runs out, it goes on being made.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Start {
    /// `pitchin/python` by default; `pitchin/node`, `host` or any container image.
    pub image: Option<String>,
    /// An allowed folder to work in, synced before and after each call. What git ignores is not.
    pub folder: Option<String>,
    /// pip or npm packages to install first.
    pub packages: Option<Vec<String>>,
    /// A cap on cores.
    pub cpus: Option<f64>,
    /// MiB of memory to reserve, and a cap.
    pub memory_mb: Option<u32>,
    /// A computer's name, from `mesh_status`.
    pub on: Option<String>,
}

/// Runs a command in a workspace.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// From `workspace_start`.
    pub workspace_id: String,
    /// A script for `sh -c`, or a list of the program and its arguments.
    #[schemars(with = "String")]
    pub command: Words,
    /// Its standard input.
    pub stdin: Option<String>,
    /// Seconds to wait for the end: 45 by default.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// Seconds after which it is stopped: 3600 by default.
    #[serde(rename = "timeoutSec")]
    pub timeout_sec: Option<f64>,
}

/// Ends a workspace's commands and processes, and keeps its files.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    /// From `workspace_start`.
    pub workspace_id: String,
}

/// How a workspace stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub workspace_id: JobId,
    pub status: Status,
    /// The name of its computer, once it has been made.
    pub ran_on: Option<String>,
    /// Where its commands start, once it has been made.
    pub workdir: Option<String>,
    pub notes: Vec<Notice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It is still being made. A command waits for that.
    Starting,
    Running,
    Stopped,
}
