//! How a transfer fails, sorted by what the caller should do next.

use std::fmt::Display;
use std::io;
use std::path::Path;

use protocol::codec::DecodeError;
use protocol::files::ListingError;
use protocol::hint::{Advice, Hint, Notice};
use protocol::text::printable;

/// Why files did not arrive. The text is safe to show, but may name a job's files: never log it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The stream broke or stalled, or a file has to be read afresh. Call again later.
    #[error("the transfer was cut off: {0}")]
    Link(io::Error),
    /// The sender's files have changed, or cannot be read or sent. Calling again will not help.
    #[error("{}", .0.text)]
    Source(Notice),
    /// There is no room, or no way to write. It is worth calling again later.
    #[error("{0}")]
    Destination(String),
    /// A name is taken in the folder that results are copied to.
    #[error("{}", .0.text)]
    Exists(Notice),
    /// The peer broke the rules.
    #[error("the transfer was refused: {0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn unreadable(what: impl Display, cause: impl Display) -> Self {
        Self::Source(format!("cannot read {what}: {cause}").into())
    }

    pub(crate) fn changed(what: impl Display) -> Self {
        Self::Source(
            format!("{what} changed after it was listed; try again when nothing writes to it")
                .into(),
        )
    }

    pub(crate) fn unwritable(what: impl Display, cause: impl Display) -> Self {
        Self::Destination(format!("cannot write {what}: {cause}"))
    }

    pub(crate) fn invalid(what: &str) -> Self {
        Self::Invalid(what.into())
    }
}

impl Advice for Error {
    fn hint(&self) -> Option<Hint> {
        if let Self::Source(notice) | Self::Exists(notice) = self {
            notice.hint.clone()
        } else {
            None
        }
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Invalid(sanitize(&error.to_string()))
    }
}

impl From<ListingError> for Error {
    fn from(error: ListingError) -> Self {
        match error {
            ListingError::Collision(_) => Self::Destination(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// `path`, safe to show.
pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// A reason that goes to or comes from a peer: safe to show, and short enough for any frame.
pub(crate) fn sanitize(reason: &str) -> String {
    printable(&reason[..reason.floor_char_boundary(2000)])
}
