//! Exit codes. pitchin's own are those of `timeout`, `docker run` and the shell.

use std::process::ExitCode;

use api::record::JobRecord;
use protocol::job::{ErrorCode, Status};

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
            (_, Some(ErrorCode::Timeout)) => Self::TIMEOUT,
            (_, Some(ErrorCode::OutOfMemory)) => Self::OUT_OF_MEMORY,
            (_, Some(ErrorCode::CommandNotFound)) => Self::NOT_FOUND,
            _ => Self::FAILURE,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}
