//! Exit codes. pitchin's own are those of `timeout`, `docker run` and the shell.

use std::process::ExitCode;

use api::record::JobRecord;
use protocol::job::{ErrorCode, Status};
use protocol::workspace::exec::Signal;

/// How a command ends: with a code after its own output, or with an error to show.
pub type Outcome = Result<Exit, api::Error>;

/// What the process exits with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    /// Not every item of a batch succeeded, or not every check of `doctor` passed.
    pub const SOME_FAILED: Self = Self(1);
    pub const USAGE: Self = Self(2);
    pub const TIMEOUT: Self = Self(124);
    /// pitchin could not do what was asked.
    pub const FAILURE: Self = Self(125);
    pub const NOT_FOUND: Self = Self(127);
    pub const CANCELLED: Self = Self(130);
    pub const OUT_OF_MEMORY: Self = Self(137);
    pub const CLOSED_PIPE: Self = Self(141);

    /// The exit code for a job that has ended.
    pub fn of(job: &JobRecord) -> Self {
        match (job.status, job.error.as_ref().map(|error| error.code)) {
            (Status::Succeeded, _) => Self::SUCCESS,
            (Status::Cancelled, _) => Self::CANCELLED,
            (_, Some(ErrorCode::Exit)) => job.exit_code.map_or(Self::FAILURE, Self),
            (_, code) => code.map_or(Self::FAILURE, Self::failed),
        }
    }

    /// The exit code for a failure other than the command's own exit code.
    pub fn failed(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Timeout => Self::TIMEOUT,
            ErrorCode::OutOfMemory => Self::OUT_OF_MEMORY,
            ErrorCode::CommandNotFound => Self::NOT_FOUND,
            _ => Self::FAILURE,
        }
    }

    /// What a shell on Linux reports for a program that `signal` has ended.
    pub fn signalled(signal: Signal) -> Self {
        let number = match signal {
            Signal::Hangup => 1,
            Signal::Interrupt => 2,
            Signal::Quit => 3,
            Signal::Kill => 9,
            Signal::User1 => 10,
            Signal::User2 => 12,
            Signal::Terminate => 15,
        };
        Self(128 + number)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}
