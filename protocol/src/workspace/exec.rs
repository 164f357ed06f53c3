//! One command in a running sandbox, and its live streams.
//!
//! The same frames pass all the way from a front end to the sandbox, and back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::job::Ending;
use crate::messages;

/// The most bytes in one frame of input or output.
pub const PIECE_BYTES: usize = 64 << 10;

/// The most standard input that a caller may have sent beyond what [`Output::Took`] has counted.
/// Every hop can hold this much, so a signal never waits behind input that nobody reads.
pub const INPUT_WINDOW_BYTES: usize = 1 << 20;

/// What to run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    /// Added to the sandbox's environment.
    pub env: BTreeMap<String, String>,
    /// `USER[:GROUP]`. Unstated: the user that the sandbox started as.
    pub user: Option<String>,
    /// Absolute, or relative to the sandbox's working folder, which is the default.
    pub workdir: Option<String>,
    /// Gives it a terminal of this size, as all three of its streams.
    pub terminal: Option<WindowSize>,
    /// After this time it gets SIGTERM, and SIGKILL after the sandbox's grace period.
    pub timeout: Option<Duration>,
    /// Whether it runs on with no streams. Once it has started, it is reported as having exited
    /// with 0.
    pub detach: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// The program and its arguments. The image's entry point does not apply.
    Words(Vec<String>),
    /// `bash` if the image has it, otherwise `sh`.
    #[default]
    Shell,
    /// The job's own command, as it would have started with no terminal.
    Job,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// A signal for the command's process group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    Hangup,
    Interrupt,
    Quit,
    Terminate,
    Kill,
    User1,
    User2,
}

messages! {
    /// To a command. If the stream ends before the command does, the command gets SIGHUP, and
    /// SIGKILL after the sandbox's grace period.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Input {
        0x0821 => Stdin(ByteBuf),
        0x0822 => CloseStdin(()),
        0x0823 => Resize(WindowSize),
        0x0824 => Signal(Signal),
    }
}

messages! {
    /// From a command.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Output {
        /// With a terminal, all output comes as this.
        0x0831 => Stdout(ByteBuf),
        0x0832 => Stderr(ByteBuf),
        /// This many more bytes of standard input have been passed on or discarded.
        0x0833 => Took(u64),
        /// The last frame. Processes that the command left in the background run on.
        0x0834 => Ended(Ending),
        /// From the caller's node: whether the link to the command's computer is up, each time
        /// that this changes.
        0x0835 => Linked(bool),
        /// From the worker: a note that the sandbox's proxy has refused a host.
        0x0836 => Refusal(String),
    }
}
