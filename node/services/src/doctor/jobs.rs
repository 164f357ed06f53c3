//! Whether the jobs that computers are given really run.

use api::doctor::State::{Failed, Ok, Warning};
use api::doctor::{Check, Subject};
use protocol::text::counted;

/// `problem` is what a trial of the work folder found.
pub fn work_folder(problem: Option<String>) -> Check {
    match problem {
        Some(problem) => Subject::Jobs.is(Failed, problem),
        None => Subject::Jobs.is(Ok, "a job's folder can be made and written to"),
    }
}

/// This computer's last `count` attempts for its keyring ended in faults.
pub fn own_faults((count, latest_cause): (u64, String)) -> Check {
    let attempts = counted(count, "attempt");
    let found =
        format!("this computer failed {attempts} in a row, most recently with: {latest_cause}");
    Subject::Jobs.is(Warning, found)
}

/// Another own computer is backed off because of `failure`.
pub fn backed_off(name: &str, failure: &str) -> Check {
    Subject::Jobs
        .is(Warning, format!("{name} is backed off: {failure}; run `pitchin doctor` there"))
}
