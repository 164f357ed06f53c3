//! Names the cause of a failure that only the sandbox can know, at the end of the job's log.

use std::io::Write;

use protocol::job::{Ending, UserChange};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Users, seccomp};
use crate::linux::supervisor::Plan;
use crate::syscalls::{FOREIGN_PROGRAM, KILLED_BY_FILTER};

/// The supervisor calls this, since its standard error is the job's. `tried_other_user` says
/// whether the filter saw the job ask for a user or a group that it lacks.
pub(in crate::linux) fn explain(plan: &Plan, ending: &Ending, tried_other_user: bool) {
    let (container, command) = (&plan.container, &plan.container.process.command);
    let names_a_changer =
        || UserChange::of(&command.argv(&command.otherwise)) == UserChange::Likely;
    let cause = match (ending, &container.users) {
        (Ending::Exited(KILLED_BY_FILTER), _) if !seccomp::allows_32_bit(plan.lent) => {
            FOREIGN_PROGRAM.into()
        }
        (Ending::Exited(1..), Users::NoRange(why)) if tried_other_user || names_a_changer() => {
            let fact =
                "a job on this computer has only one user, so a program that changes user fails";
            // The remedy is for the computer's owner.
            if plan.lent { fact.into() } else { format!("{fact}: {why}") }
        }
        _ => return,
    };
    // The job's end must not wait for a node that reads no more of its log.
    let mut log = [PollFd::from_borrowed_fd(rustix::stdio::stderr(), PollFlags::OUT)];
    if rustix::event::poll(&mut log, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })) == Ok(1) {
        std::io::stderr().write_all(format!("pitchin: {cause}\n").as_bytes()).ok();
    }
}
