//! How a command in a workspace or a running job ended, in the fields of a job's record.

use protocol::hint;
use protocol::hint::{Action, Notice, Param};
use protocol::job::{Ending, ErrorCode, Status};
use protocol::text::printable;
use schemars::JsonSchema;
use serde::Serialize;

use crate::record::JobError;

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Ended {
    pub status: Status,
    /// The command's own, if it exited.
    pub exit_code: Option<u8>,
    /// Why it did not succeed.
    pub error: Option<JobError>,
}

impl Ended {
    /// The end of a command that ran on `computer`.
    pub fn of(ending: &Ending, computer: &str) -> Self {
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
                return Self { status: Status::Cancelled, ..failed };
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

    /// The end of a command whose stream from `computer` ended before it did.
    pub fn lost(computer: &str) -> Self {
        let cause = format!("the connection to the command on {computer} ended before it did");
        let hint = hint![Action::Status, " shows whether that computer is online"];
        Self::failed(ErrorCode::WorkerLost, Notice::new(cause, hint))
    }

    /// A failure with no exit code.
    pub fn failed(code: ErrorCode, Notice { text, hint }: Notice) -> Self {
        let error = Some(JobError { code, message: text, hint });
        Self { status: Status::Failed, exit_code: None, error }
    }

    fn exited(code: u8) -> Self {
        let exit_code = Some(code);
        if code == 0 {
            return Self { status: Status::Succeeded, exit_code, error: None };
        }
        let cause = format!("the command exited with code {code}");
        Self { exit_code, ..Self::failed(ErrorCode::Exit, cause.into()) }
    }
}
