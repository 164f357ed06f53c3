//! The first frame in each direction on a stream that the node opens. An agent is the same build as
//! its node, so no format here is frozen.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::messages;
use protocol::workspace::exec::WindowSize;
use serde::{Deserialize, Serialize};

use crate::command::Command;

messages! {
    pub(crate) enum Request {
        /// The frames of [`protocol::workspace::exec`] follow.
        0x0881 => Exec(Box<Exec>),
        /// The stream then leads to this port of the loopback interface.
        0x0882 => Connect(u16),
        /// The stream then leads to the file server, which works in this folder.
        0x0883 => Files(String),
        /// The agent listens on this port while the stream is open, and opens a stream to the node
        /// for each connection.
        0x0884 => Proxy(u16),
        0x0885 => CpuTime(()),
        0x0886 => Accounts(()),
    }
}

messages! {
    pub(crate) enum Reply {
        0x0888 => Done(()),
        0x0889 => Failed(String),
        0x088a => NothingListens(()),
        0x088b => CpuTime(Duration),
        /// The text of `/etc/passwd` and of `/etc/group`.
        0x088c => Accounts((String, String)),
    }
}

/// A command, with all that it takes from its sandbox filled in.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Exec {
    pub command: Command,
    /// Its whole environment, but for `PWD`.
    pub env: BTreeMap<String, String>,
    pub terminal: Option<WindowSize>,
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub detach: bool,
}
