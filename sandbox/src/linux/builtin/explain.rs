//! Names the cause of a failure that only the sandbox can know, at the end of the job's log.

use std::collections::BTreeSet;
use std::io::Write;

use protocol::job::{Ending, UserChange};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Users, seccomp};
use crate::linux::supervisor::Plan;
use crate::syscalls::{FOREIGN_PROGRAM, KILLED_BY_FILTER, ONE_USER};

/// What the filter has seen a job ask for in vain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::linux) enum Refusal {
    RawSocket,
    DeviceNode,
    /// To give a file to a user or a group that it lacks.
    OtherOwner,
    /// To become such a user or group.
    OtherUser,
}

/// The supervisor calls this, since its standard error is the job's.
pub(in crate::linux) fn explain(plan: &Plan, ending: &Ending, mut refusals: BTreeSet<Refusal>) {
    let command = &plan.container.process.command;
    match ending {
        Ending::Exited(KILLED_BY_FILTER) if !seccomp::allows_32_bit(plan.lent) => {
            say(FOREIGN_PROGRAM);
        }
        // A server whose workers cannot start may wait for ever.
        Ending::Exited(1..) | Ending::Timeout => {
            if UserChange::of(&command.argv(&command.otherwise)) == UserChange::Likely {
                refusals.insert(Refusal::OtherUser);
            }
            // One line serves for both.
            if refusals.contains(&Refusal::OtherUser) {
                refusals.remove(&Refusal::OtherOwner);
            }
            for cause in refusals.into_iter().filter_map(|refusal| cause(plan, refusal)) {
                say(&cause);
            }
        }
        _ => {}
    }
}

fn cause(plan: &Plan, refusal: Refusal) -> Option<String> {
    Some(match (refusal, &plan.container.users) {
        (Refusal::RawSocket, _) => "the job asked for a raw socket, which the sandbox refuses; \
            use TCP, UDP or an ICMP datagram socket"
            .into(),
        (Refusal::DeviceNode, _) => "the job tried to make a device node, which the sandbox \
            refuses; use those in /dev, or fakeroot to put one in an archive"
            .into(),
        (Refusal::OtherUser, _) if plan.container.has_writable_mount() => {
            format!("{ONE_USER}; start it as the user that it needs")
        }
        (Refusal::OtherOwner | Refusal::OtherUser, Users::NoRange(why)) => {
            let effect = match refusal {
                Refusal::OtherOwner => "no file can get another owner",
                _ => "a program that changes user fails",
            };
            let fact = format!("a job on this computer has only one user, so {effect}");
            // The remedy is for the computer's owner.
            if plan.lent { fact } else { format!("{fact}: {why}") }
        }
        (Refusal::OtherOwner | Refusal::OtherUser, _) => return None,
    })
}

fn say(cause: &str) {
    // The job's end must not wait for a node that reads no more of its log.
    let mut log = [PollFd::from_borrowed_fd(rustix::stdio::stderr(), PollFlags::OUT)];
    if rustix::event::poll(&mut log, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })) == Ok(1) {
        std::io::stderr().write_all(format!("pitchin: {cause}\n").as_bytes()).ok();
    }
}
