//! User namespaces that map many ids. Only a process outside such a namespace may write its maps,
//! so a child makes the namespace, and a handle keeps it when that child has gone.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::step::Step;
use crate::system::sys;

/// A new namespace, whose maps `write_maps` writes for the process that it is given.
pub(super) fn create(write_maps: impl FnOnce(Pid) -> io::Result<()>) -> io::Result<OwnedFd> {
    let (orphaned, _parent_lives) = io::pipe()?;
    let child = sys::fork_idle(UnshareFlags::NEWUSER, orphaned.as_fd());
    let child = child.step("make a user namespace")?;
    let namespace = write_maps(child).and_then(|()| File::open(format!("/proc/{child}/ns/user")));
    rustix::process::kill_process(child, Signal::KILL)?;
    sys::reap(Some(child))?;
    namespace.map(OwnedFd::from)
}

/// A new namespace with this `uid_map` and `gid_map`, which name only ids that this process holds.
pub(crate) fn with_maps([users, groups]: &[String; 2]) -> io::Result<OwnedFd> {
    create(|child| {
        fs::write(format!("/proc/{child}/uid_map"), users)
            .and_then(|()| fs::write(format!("/proc/{child}/gid_map"), groups))
            .step("map the job's users")
    })
}

/// Moves this process, which must have one thread, into `namespace`, with every capability there.
pub(crate) fn join(namespace: BorrowedFd) -> io::Result<()> {
    rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::User))
        .step("enter a user namespace")?;
    // Otherwise its files in /proc, and those of its children, belong to the host's root.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}
