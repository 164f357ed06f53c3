//! The shape that all calls share: a request, any number of updates, then one reply.

use protocol::hint::Notice;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::record::Progress;

/// A request that a node answers.
pub trait Call: Serialize + DeserializeOwned + Send + 'static {
    /// Names the call on the local socket.
    const NAME: &'static str;
    /// The answer.
    type Reply: Serialize + DeserializeOwned + Send;

    /// The request as JSON.
    fn request_json(&self) -> serde_json::Result<Vec<u8>>;

    /// Reads the reply from JSON.
    fn read_reply(json: &[u8]) -> serde_json::Result<Self::Reply>;
}

/// A call after whose reply the connection stays open, as a two-way byte stream.
pub trait StreamCall: Call {}

/// Gives each request its name and its reply: `Show = "job.show" => JobRecord;`.
#[macro_export]
macro_rules! calls {
    ($($request:ty = $name:literal => $reply:ty;)+) => {
        $(impl $crate::Call for $request {
            const NAME: &'static str = $name;
            type Reply = $reply;

            // These are not generic, so they are compiled once and not in each front end.
            fn request_json(&self) -> serde_json::Result<Vec<u8>> {
                serde_json::to_vec(self)
            }

            fn read_reply(json: &[u8]) -> serde_json::Result<Self::Reply> {
                serde_json::from_slice(json)
            }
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
    Warning(Notice),
}
