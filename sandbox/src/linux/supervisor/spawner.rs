//! The process from which supervisors are forked. Starting this program afresh would cost more
//! than the rest of a short job, and the node itself has threads, so it cannot fork.
//!
//! It is given only descriptors, so it never holds anything of a job. It ends with the node.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use crate::FileServer;
use crate::linux::users::namespace;
use crate::linux::{handles, sys};

/// The only argument of the spawner, and so of each supervisor.
pub(in crate::linux) const NAME: &str = "pitchin-supervisor";

/// The node's handle. The process is started on first use, and again if it has been killed.
#[derive(Default)]
pub(in crate::linux) struct Spawner(Mutex<Option<OwnedFd>>);

impl Spawner {
    /// Has a supervisor started that listens on `node`. If none can be, that is closed. It first
    /// joins the user namespace `within`, if there is one.
    pub fn spawn(&self, node: BorrowedFd, within: Option<BorrowedFd>) -> io::Result<()> {
        let given = Vec::from_iter([node].into_iter().chain(within));
        let ask = |channel: &OwnedFd| handles::send(channel.as_fd(), b"?", &given);
        let mut channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match channel.as_ref().map(ask) {
            Some(Ok(())) => Ok(()),
            _ => ask(channel.insert(start()?)),
        }
    }
}

fn start() -> io::Result<OwnedFd> {
    let (ours, theirs) = handles::channel()?;
    // This path leads to the running program even after an upgrade has replaced its file.
    tokio::process::Command::new("/proc/self/exe")
        .arg0(NAME)
        .env_clear()
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    Ok(ours)
}

/// The whole life of the spawner.
pub(in crate::linux) fn main(files: FileServer) -> ! {
    rustix::thread::set_name(c"pitchin-spawner").ok();
    sys::wait_for_children(false);
    loop {
        let mut given = Vec::new();
        let Ok(1..) = handles::receive(rustix::stdio::stdin(), &mut [0], &mut given) else {
            std::process::exit(0)
        };
        let _ = sys::fork(|| supervise(given, files).map_or(1, |()| 0));
    }
}

fn supervise(given: Vec<OwnedFd>, files: FileServer) -> io::Result<()> {
    let mut given = given.into_iter();
    let node = given.next().ok_or(io::ErrorKind::InvalidInput)?;
    given.try_for_each(|within| namespace::join(within.as_fd()))?;
    // Its standard input was the spawner's channel, and its standard output is the null device.
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    sys::wait_for_children(true);
    super::process::serve(node.as_fd(), files)
}
