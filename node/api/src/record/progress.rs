//! What an unfinished job or batch is doing, or why it waits.

use protocol::hint::Notice;
use protocol::wire::Step;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is going on now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// What is being done.
    // The HTTP API gives only the variant's name, since a record has its contents elsewhere.
    #[schemars(with = "String", extend("enum" = [
        "waiting", "image", "setup", "inputs", "running", "outputs", "checking", "items"
    ]))]
    pub activity: Activity,
    /// The name of the worker, once there is one.
    pub computer: Option<String>,
    /// Bytes so far, where the activity moves bytes.
    pub done_bytes: u64,
    /// Bytes in all, or 0 where that is not known.
    pub total_bytes: u64,
}

/// The step that a [`Progress`] is about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// The job is queued or held up, for these reasons.
    Waiting(Vec<Waiting>),
    /// The image is being pulled, sent, imported or unpacked.
    Image,
    /// The image's set-up step runs.
    Setup,
    /// Inputs are on their way to the worker.
    Inputs,
    /// The command runs.
    Running,
    /// Outputs are on their way back.
    Outputs,
    /// A member's result is being confirmed on another computer, or paid for.
    Checking,
    /// A batch's items run.
    Items(Tally),
}

/// How far a batch has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many items have ended.
    pub ended: u64,
    /// How many there are.
    pub total: u64,
    /// How many of those that have ended did not succeed.
    pub failed: u64,
    /// How many a computer has now.
    pub running: u64,
    /// At the pace so far.
    pub seconds_left: Option<u64>,
    /// While none runs: each computer's reason.
    pub waiting: Vec<Waiting>,
}

impl From<Step> for Activity {
    fn from(step: Step) -> Self {
        match step {
            Step::Image => Self::Image,
            Step::Setup => Self::Setup,
            Step::Inputs => Self::Inputs,
        }
    }
}

/// Why one computer does not run a job now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The computer's name.
    pub name: String,
    /// For programs: such as `busy`, `offline` or `never_fits`.
    pub reason: String,
    /// For people, with numbers. It does not repeat the name.
    pub message: Notice,
}

impl Waiting {
    /// The computer `name` does not run the job, for this `reason`.
    pub fn new(name: impl Into<String>, reason: &str, message: impl Into<Notice>) -> Self {
        Self { name: name.into(), reason: reason.into(), message: message.into() }
    }
}
