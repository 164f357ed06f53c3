//! The calls about the node itself.

use std::time::Duration;

use protocol::hint::Notice;
use protocol::ids::AccountId;
use protocol::job::{Backend, Limit};
use protocol::role::Role;
use protocol::worker::Workload;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls;
use super::record::Relation;
use super::workspaces::Workspace;

calls! {
    GetStatus = "node.status" => NodeStatus;
    GetDiskUse = "node.disk_use" => DiskUse;
    GetMcpUrl = "node.mcp_url" => McpUrl;
    GetApiUrl = "node.api_url" => ApiUrl;
    GetDashboardUrl = "node.dashboard_url" => DashboardUrl;
    Reload = "node.reload" => ();
    GetWorkload = "node.workload" => Workload;
    GetMetrics = "node.metrics" => String;
    Drain = "node.drain" => usize;
    Stop = "node.stop" => usize;
}

/// This node, and every computer that it knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetStatus;

/// What this node's home holds, by kind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDiskUse;

/// The sizes of what a home holds. The folders of running jobs and the database are not counted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUse {
    /// An assistant's file store.
    pub stored_files_bytes: u64,
    /// The layers of imported images.
    pub imported_images_bytes: u64,
    /// The logs of ended jobs. `None` just after the start, until they have been measured.
    pub logs_bytes: Option<u64>,
    /// The inputs and uncollected results of `--via` jobs. `None` as for the logs.
    pub handovers_bytes: Option<u64>,
    /// The inputs that `--keep` left here.
    pub kept_inputs_bytes: u64,
    /// The outputs that answer `--deterministic` jobs.
    pub cached_results_bytes: u64,
    /// The folders that `--cache` keeps.
    pub cache_folders_bytes: u64,
    /// The images that can be had again, and all unpacked copies.
    pub cached_images_bytes: u64,
    /// The workspaces of projects.
    #[serde(default)]
    pub cached_workspaces_bytes: u64,
    /// The most for the last five together: the setting `cache.total`.
    pub cache_budget_bytes: u64,
}

/// Where MCP is served over HTTP. It is served from now on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetMcpUrl;

/// What a client needs for MCP over HTTP.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct McpUrl {
    /// On loopback.
    pub url: String,
    /// For `Authorization: Bearer`.
    pub token: String,
}

/// Where the HTTP API is served. It is served from now on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetApiUrl;

/// What a program needs for the HTTP API.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ApiUrl {
    /// On loopback, with no path.
    pub url: String,
    /// For `Authorization: Bearer`.
    pub token: String,
}

/// Where the dashboard is served. It is served from now on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetDashboardUrl;

/// What a browser needs for the dashboard.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DashboardUrl {
    /// On loopback. It holds the secret that lets a browser in.
    pub url: String,
}

/// Reads the settings again, and takes up `name`, `capacity.*`, `jobs.*` and `web.*` at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reload;

/// What submitters are waiting for from this computer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetWorkload;

/// The node's figures, in Prometheus's text format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GetMetrics;

/// Takes no new attempt, waits for those that it has, then does as [`Stop`]. If the caller goes
/// away first, the node goes on as before.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Drain {
    /// The longest wait.
    pub patience: Option<Duration>,
}

/// Ends the node, and says how many attempts it hands back. The reply comes first; the home's lock
/// is free once it has ended. Any release must be able to stop any other, so this never changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stop;

/// What `status` shows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    /// This computer's name.
    pub name: String,
    /// Its libp2p peer id.
    pub peer_id: String,
    /// Its role in its keyring.
    #[serde(default)]
    pub role: Role,
    /// Its account.
    pub account: AccountId,
    /// The node's process.
    pub pid: u32,
    /// The node's release.
    pub version: String,
    /// The addresses that it listens on. None until it pairs or joins.
    pub listening: Vec<String>,
    /// The addresses that it gives to others.
    pub addresses: Vec<String>,
    /// Its own jobs that wait for a computer.
    pub queued_jobs: usize,
    /// Its own jobs that a computer has taken.
    pub active_jobs: usize,
    /// This computer first, then its own peers by name, then the members' computers that lend.
    pub computers: Vec<Computer>,
    /// The workspaces of the own computers that are online, by name.
    #[serde(default)]
    pub workspaces: Vec<Workspace>,
    /// What is wrong with this computer's disk or its home's files, each with the next step.
    pub problems: Vec<Notice>,
}

/// One computer. Its numbers are its last known ones, and 0 if it was never heard from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Computer {
    /// Its name.
    pub name: String,
    /// Its libp2p peer id.
    pub peer_id: String,
    /// Whose it is.
    pub relation: Relation,
    /// Its role in the keyring; `None` for a member's computer.
    #[serde(default)]
    pub role: Option<Role>,
    /// Whether it is connected and has said what it has free.
    pub online: bool,
    /// How it is reached; `None` for this computer and for one that is offline.
    pub link: Option<Link>,
    /// How long the last ping over that link took.
    pub round_trip_ms: Option<f64>,
    /// The cores that it gives to jobs.
    pub cpus: f64,
    /// Those that are not reserved.
    pub free_cpus: f64,
    /// The memory that it gives to jobs.
    pub memory_bytes: u64,
    /// That which is not reserved, or that which is not in use if that is less.
    pub free_memory_bytes: u64,
    /// That which its jobs hold now, as measured. A member's computer does not say.
    #[serde(default)]
    pub used_memory_bytes: u64,
    /// The disk that it gives to jobs.
    pub disk_bytes: u64,
    /// That which is not reserved.
    pub free_disk_bytes: u64,
    /// The GPUs that it gives to jobs.
    pub gpus: u32,
    /// Those that are not reserved.
    pub free_gpus: u32,
    /// What its jobs run on, such as `linux/amd64`.
    pub platform: Option<String>,
    /// The back ends that work there.
    pub sandboxes: Vec<Backend>,
    /// The limits that the kernel enforces there.
    pub hard_limits: Vec<Limit>,
    /// Why it cannot run jobs: it has no sandbox, say, or is backed off after faults.
    pub problem: Option<String>,
}

/// The route to a computer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// With no computer between.
    Direct,
    /// Through a third computer, which can read none of it.
    Relayed,
}
