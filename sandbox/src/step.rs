//! Errors that say which step of a sandbox's set-up failed. They never quote a job's text.

use std::fmt::Display;
use std::io;

use tokio::task::JoinHandle;

/// Adds the name of a step to a system error, and keeps its kind.
pub(crate) trait Step<T> {
    /// `what` completes "could not ...".
    fn step(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, what: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("could not {what}: {error}"))
        })
    }
}

/// Runs `work` off the event loop.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(Box::new(work)).await?
}

/// Takes a box, so that tokio's task code is compiled once for each `T` and not for each closure.
pub(crate) fn spawn_blocking<T: Send + 'static>(
    work: Box<dyn FnOnce() -> T + Send>,
) -> JoinHandle<T> {
    tokio::task::spawn_blocking(work)
}
