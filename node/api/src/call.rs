//! The shape that all calls share: a request, any number of updates, then one reply.

use protocol::wire::Step;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::record::Waiting;

/// A request that a node answers.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    /// Names the call on the local socket.
    const NAME: &'static str;
    /// The answer.
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Gives each request its name and its reply: `Show = "job.show" => JobRecord;`.
#[macro_export]
macro_rules! calls {
    ($($request:ty = $name:literal => $reply:ty;)+) => {
        $(impl $crate::Call for $request {
            const NAME: &'static str = $name;
            type Reply = $reply;
        })+
    };
}

/// Where a call sends its updates. A slow caller slows only its own call.
pub type Updates = mpsc::Sender<Update>;

/// News from a call that has not yet replied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Update {
    /// The job's exact bytes.
    Stdout(Vec<u8>),
    /// The job's exact bytes.
    Stderr(Vec<u8>),
    /// Replaces the last progress.
    Progress(Progress),
    /// Worth a line on a terminal.
    Note(String),
    /// Worth a line on stderr, even where that is no terminal: output was lost or repeated.
    Warning(String),
}

/// What is going on now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// What is being done.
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
