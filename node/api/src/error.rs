//! Why a call was not carried out. A job that ran and failed is a reply, not one of these.

use protocol::hint;
use protocol::hint::{Action, Advice, Hint, Notice};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a request was not carried out. `--json` and the HTTP API give it under `error`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// For programs.
    pub code: ErrorKind,
    /// What failed and why, in words that suit every front end.
    pub message: String,
    /// What to do about it.
    // `Display` leaves this out, so pass it on with `with_hint`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<Hint>,
}

/// The kinds of error that a program can tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// The disk that holds the home is full, so the same call may work later. Only the node tells
    /// this apart: callers get it as [`Self::Node`].
    #[serde(rename(serialize = "node"))]
    #[schemars(skip)]
    DiskFull,
}

impl Error {
    /// The node and its caller do not understand each other, as after an upgrade.
    pub fn mismatch(cause: impl std::fmt::Display) -> Self {
        let release = env!("CARGO_PKG_VERSION");
        ErrorKind::Node
            .because(format_args!(
                "the running node (pitchin {release}) does not understand this request: {cause}"
            ))
            .with_hint(hint!["stop it with ", Action::Down, ", and try again"])
    }

    /// The same error with this hint.
    #[must_use]
    pub fn with_hint(self, hint: impl Into<Option<Hint>>) -> Self {
        Self { hint: hint.into(), ..self }
    }
}

impl ErrorKind {
    /// This kind, unless `cause` is a full disk.
    pub fn unless_disk_full(self, cause: &std::io::Error) -> Self {
        if os::disk::is_disk_full(cause) { Self::DiskFull } else { self }
    }

    /// An error of this kind.
    pub fn because(self, message: impl ToString) -> Error {
        Error { code: self, message: message.to_string(), hint: None }
    }

    /// An error of this kind, with the message and the hint of `cause`.
    pub fn caused_by(self, cause: impl Advice) -> Error {
        self.with(Notice::of(&cause))
    }

    /// An error of this kind, with the text and the hint of `notice`.
    pub fn with(self, notice: Notice) -> Error {
        self.because(notice.text).with_hint(notice.hint)
    }
}

impl From<Error> for Notice {
    fn from(error: Error) -> Self {
        Self::new(error.message, error.hint)
    }
}
