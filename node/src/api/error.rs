//! Why a call was not carried out. A job that ran and failed is a reply, not one of these.

use serde::{Deserialize, Serialize};

/// What `--json` prints under `error`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// For programs.
    pub code: ErrorKind,
    /// For people: the cause, then the next step.
    pub message: String,
}

/// The kinds of [`Error`] that a program can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request is wrong in itself.
    Usage,
    /// It names a job, computer or image that does not exist.
    NotFound,
    /// It does not fit the state that things are in, such as removing a running job.
    Conflict,
    /// The inputs cannot be read or sent.
    Input,
    /// The outputs cannot be saved there.
    Output,
    /// It names a path outside the allowed folders, or an address that is closed to web tasks.
    NotAllowed,
    /// The image cannot be had or used.
    Image,
    /// A web task cannot get or read a URL.
    Web,
    /// A setting is unknown, or has a bad value.
    Settings,
    /// Pairing or recovery did not succeed.
    Keyring,
    /// A community does not allow it, or cannot be reached.
    Community,
    /// The node cannot be started or reached, or cannot use its home.
    Node,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl ToString) -> Error {
        Error { code: self, message: message.to_string() }
    }
}
