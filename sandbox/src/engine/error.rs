//! Why an engine cannot be found, or failed a request.

use std::error::Error as _;
use std::io;

use protocol::text::printable;

/// Its text may quote a job's, so it goes to the job's submitter and never to a log.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// Nothing listens at any address.
    #[error(
        "neither Docker nor Podman is running; start one (for Podman, `systemctl --user enable \
         --now podman.socket`)"
    )]
    Absent,
    /// The address is not a socket or a pipe of this computer.
    #[error(
        "{0} is not an engine on this computer; set `sandbox.engine` to a unix:// or npipe:// \
         address, and pair the other computer instead"
    )]
    Remote(String),
    /// The socket is there, but not for this user.
    #[error("this user may not open {0}; join the `docker` group, or use a rootless engine")]
    Forbidden(String),
    /// It answers, but cannot isolate a job as promised.
    #[error("{0}")]
    Rejection(String),
    /// It answers, but runs no job.
    #[error(
        "a trial job failed in Docker or Podman: {0}; check that it can run a container, and replace \
         a confined one, such as a snap, with your distribution's package"
    )]
    Trial(String),
    /// It refused a request, or did not answer.
    #[error("the container engine could not {step}: {cause}")]
    Request {
        /// What was asked, as a verb phrase.
        step: &'static str,
        /// The HTTP status, if it answered.
        status: Option<u16>,
        /// The engine's message.
        cause: String,
    },
    /// This computer's own files or processes failed.
    #[error("could not {step}: {source}")]
    Io {
        /// What was tried, as a verb phrase.
        step: &'static str,
        /// Why it failed.
        source: io::Error,
    },
}

impl EngineError {
    /// The HTTP status with which the engine refused, if it did.
    pub(super) fn status(&self) -> Option<u16> {
        if let Self::Request { status, .. } = self { *status } else { None }
    }
}

/// Names the step at which a call failed.
pub(super) trait Step<T> {
    fn step(self, step: &'static str) -> Result<T, EngineError>;
}

impl<T> Step<T> for io::Result<T> {
    fn step(self, step: &'static str) -> Result<T, EngineError> {
        self.map_err(|source| EngineError::Io { step, source })
    }
}

impl<T> Step<T> for Result<T, bollard::errors::Error> {
    fn step(self, step: &'static str) -> Result<T, EngineError> {
        use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
        self.map_err(|error| {
            let (status, cause) = match error {
                DockerResponseServerError { status_code, message } => (Some(status_code), message),
                DockerStreamError { error } => (None, error),
                other => (None, root_cause(&other).map_or(other.to_string(), io::Error::to_string)),
            };
            EngineError::Request { step, status, cause: printable(cause.trim()) }
        })
    }
}

/// The system's own error, under the layers of the HTTP client.
pub(super) fn root_cause(error: &bollard::errors::Error) -> Option<&io::Error> {
    std::iter::successors(error.source(), |&error| error.source())
        .find_map(|error| error.downcast_ref())
}
