//! How an attached command ended, in the exit codes and the JSON fields of `run`.

use std::io;

use api::record::JobError;
use protocol::hint;
use protocol::hint::{Action, Notice, Param};
use protocol::job::{Ending, ErrorCode, Status};
use protocol::text::printable;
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
            End::Ended(ending) => Self::of_ending(ending, computer),
            End::Unwritten(cause, _) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Self::failed(ErrorCode::Output, format!("cannot write the output: {cause}").into())
            }
            // It had finished before the reader left.
            End::Unwritten(_, ending @ Ending::Exited(0)) => Self::of_ending(ending, computer),
            End::Unwritten(..) => Self::cancelled(Exit::CLOSED_PIPE),
            End::GaveUp(signal) => Self::cancelled(Exit::signalled(*signal)),
            End::Lost => Self::failed(
                ErrorCode::WorkerLost,
                Notice::new(
                    format!("the connection to the command on {computer} ended before it did"),
                    hint![Action::Status, " shows whether that computer is online"],
                ),
            ),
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

    fn of_ending(ending: &Ending, computer: &str) -> Self {
        let advised = |text: String, option: Param| {
            Notice::new(text, hint!["give its sandbox more with ", option])
        };
        let reported = |why: &str| Notice::from(format!("on {computer}: {}", printable(why)));
        let cause = match ending {
            &Ending::Exited(code) => return Self::exited(code),
            Ending::Cancelled | Ending::CancelledByOwner => {
                let cause =
                    format!("the command was ended because its sandbox on {computer} stopped");
                let failed = Self::failed(ending.error_code(), cause.into());
                return Self { error: failed.error, ..Self::cancelled(Exit::CANCELLED) };
            }
            Ending::Timeout => Notice::new(
                "the command was stopped at its time limit",
                hint!["give it more with ", Param::Timeout],
            ),
            Ending::OutOfMemory => {
                advised(format!("the command ran out of memory on {computer}"), Param::Memory)
            }
            Ending::Evicted => Notice::new(
                format!("the jobs on {computer} together ran out of memory"),
                hint!["reserve some with ", Param::Memory],
            ),
            Ending::DiskLimit => {
                advised(format!("the command reached its disk limit on {computer}"), Param::Disk)
            }
            Ending::DiskFull => Notice::new(
                format!("the disk of {computer} filled up"),
                hint!["free some space there"],
            ),
            Ending::CommandNotFound(why) => reported(why),
            Ending::Image(why) => reported(why),
            Ending::Input(why) => reported(why),
            Ending::Output(why) => reported(why),
            Ending::Fault(why) => reported(why),
            Ending::Interrupted => format!("{computer} was shut down while the command ran").into(),
        };
        Self::failed(ending.error_code(), cause)
    }

    fn exited(code: u8) -> Self {
        let (exit, exit_code) = (Exit(code), Some(code));
        if code == 0 {
            return Self { exit, status: Status::Succeeded, exit_code, error: None };
        }
        let cause = format!("the command exited with code {code}");
        Self { exit, exit_code, ..Self::failed(ErrorCode::Exit, cause.into()) }
    }

    fn failed(code: ErrorCode, Notice { text, hint }: Notice) -> Self {
        Self {
            exit: Exit::failed(code),
            status: Status::Failed,
            exit_code: None,
            error: Some(JobError { code, message: text, hint }),
        }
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
