//! How an attached command ended, in the exit codes and the JSON fields of `run`.

use std::io;

use api::ending::Ended;
use api::record::JobError;
use protocol::job::{Ending, ErrorCode, Status};
use protocol::workspace::exec::Signal;
use serde::Serialize;

use crate::{Context, Exit};

/// Why a command is no longer attached.
#[derive(Debug)]
pub enum End {
    Ended(Ending),
    /// Its output could not be written, so it was stopped.
    Unwritten(io::Error, Ending),
    /// The person stopped waiting for it, with this signal.
    GaveUp(Signal),
    /// Its stream ended before it did.
    Lost,
}

/// What is reported about an [`End`].
#[derive(Debug, Serialize)]
pub struct Verdict {
    #[serde(skip)]
    pub exit: Exit,
    pub status: Status,
    /// The command's own, if it exited.
    pub exit_code: Option<u8>,
    pub error: Option<JobError>,
}

impl Verdict {
    /// The verdict on a command that ran on `computer`.
    pub fn of(end: &End, computer: &str) -> Self {
        match end {
            End::Ended(ending) => Ended::of(ending, computer).into(),
            End::Unwritten(cause, _) if cause.kind() != io::ErrorKind::BrokenPipe => {
                let cause = format!("cannot write the output: {cause}");
                Ended::failed(ErrorCode::Output, cause.into()).into()
            }
            // It had finished before the reader left.
            End::Unwritten(_, ending @ Ending::Exited(0)) => Ended::of(ending, computer).into(),
            End::Unwritten(..) => Self::cancelled(Exit::CLOSED_PIPE),
            End::GaveUp(signal) => Self::cancelled(Exit::signalled(*signal)),
            End::Lost => Ended::lost(computer).into(),
        }
    }

    /// The verdict on a command that was given up, and makes this process exit with `exit`.
    pub fn cancelled(exit: Exit) -> Self {
        Self { exit, status: Status::Cancelled, exit_code: None, error: None }
    }

    /// Says on stderr why the command failed, unless that was its own exit code.
    pub fn explain(&self, cx: &Context) {
        match &self.error {
            _ if cx.json => {}
            Some(error) if error.code != ErrorCode::Exit => {
                cx.explain(&error.message, error.hint.as_ref());
            }
            _ => {}
        }
    }
}

impl From<Ended> for Verdict {
    fn from(Ended { status, exit_code, error }: Ended) -> Self {
        let exit = match (status, exit_code) {
            (Status::Cancelled, _) => Exit::CANCELLED,
            (_, Some(code)) => Exit(code),
            _ => error.as_ref().map_or(Exit::FAILURE, |error| Exit::failed(error.code)),
        };
        Self { exit, status, exit_code, error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_end_has_the_exit_code_that_run_would_give() {
        let unwritten =
            |kind: io::ErrorKind, code| End::Unwritten(kind.into(), Ending::Exited(code));
        for (end, expected) in [
            (End::Ended(Ending::Exited(0)), 0),
            (End::Ended(Ending::Exited(3)), 3),
            (End::Ended(Ending::Timeout), 124),
            (End::Ended(Ending::DiskLimit), 125),
            (End::Ended(Ending::CommandNotFound("no cc".into())), 127),
            (End::Ended(Ending::Cancelled), 130),
            (End::Ended(Ending::OutOfMemory), 137),
            (unwritten(io::ErrorKind::BrokenPipe, 143), 141),
            (unwritten(io::ErrorKind::BrokenPipe, 0), 0),
            (unwritten(io::ErrorKind::StorageFull, 0), 125),
            (End::GaveUp(Signal::Terminate), 143),
            (End::Lost, 125),
        ] {
            assert_eq!(Verdict::of(&end, "desk").exit, Exit(expected), "{end:?}");
        }
    }
}
