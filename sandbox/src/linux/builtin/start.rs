//! The supervisor's part in starting a container, and the channel on which its init answers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use protocol::codec;
use protocol::job::Ending;
use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use super::{Requests, init, network};
use crate::linux::processes::Processes;
use crate::linux::supervisor::{Plan, Started, ready};
use crate::linux::sys::Reaped;
use crate::linux::{handles, sys};
use crate::step::Step;

/// How long a sandbox may take to start. Only a hung file system comes near it.
const PATIENCE: Duration = Duration::from_secs(120);

/// What init tells its supervisor.
#[derive(Serialize, Deserialize)]
pub(super) enum Word {
    /// The walls stand. With it come the job's `/proc` and, if there is one, the seccomp listener.
    Walled,
    Started,
    Failed(Ending),
    /// How the command ended, and what all of the job's processes used. None of them is left.
    Ended(Reaped),
}

impl Word {
    pub fn send(&self, channel: BorrowedFd, handles: &[BorrowedFd]) -> io::Result<()> {
        handles::send(channel, &codec::encode(self), handles)
    }

    /// `None` when init has gone.
    fn receive(channel: BorrowedFd, handles: &mut Vec<OwnedFd>) -> Option<Self> {
        let mut bytes = [0; 8192];
        let length = handles::receive(channel, &mut bytes, handles).ok()?;
        codec::decode(&bytes[..length]).ok()
    }
}

/// Starts the container and its command, unless an order to stop comes on `control` first.
/// Only a job that is given `requests` can be entered.
pub(in crate::linux) fn start(
    plan: &Plan,
    control: BorrowedFd,
    requests: Option<Requests>,
) -> io::Result<Result<Started, Ending>> {
    let (ours, theirs) = handles::channel()?;
    let namespaces =
        UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    let cradle = plan.cgroup.cradle();
    let init = |in_cgroup| init::main(plan, in_cgroup, theirs.as_fd(), requests.as_ref());
    let leader = sys::fork_into(namespaces, cradle.as_ref().map(AsFd::as_fd), init);
    let leader = leader.step("make the job's namespaces")?;
    drop((theirs, requests));

    let started = network::supply(&plan.container, ours.as_fd())
        .map_err(|error| Ending::Fault(error.to_string()))
        .and_then(|()| await_command(leader, ours, control));
    if started.is_err() {
        rustix::process::kill_process(leader, Signal::KILL)?;
        sys::reap(Some(leader))?;
    }
    Ok(started)
}

fn await_command(leader: Pid, channel: OwnedFd, control: BorrowedFd) -> Result<Started, Ending> {
    let mut handles = Vec::new();
    loop {
        // Once init has sent its handles, the command may be running and is owed its grace period.
        let stop = if handles.is_empty() { control } else { channel.as_fd() };
        let word = match ready([channel.as_fd(), stop], PATIENCE).map(|it| !it.is_empty()) {
            [true, _] => Word::receive(channel.as_fd(), &mut handles),
            [_, true] => return Err(Ending::Cancelled),
            _ => None,
        };
        match word {
            Some(Word::Walled) => {}
            Some(Word::Started) if !handles.is_empty() => {
                let processes = Processes(handles.remove(0));
                return Ok(Started { leader, channel, processes, listener: handles.pop() });
            }
            Some(Word::Failed(ending)) => return Err(ending),
            _ => {
                return Err(Ending::Fault("the sandbox stopped before the command started".into()));
            }
        }
    }
}

/// Waits for init to say how the job ended. `None` if it has gone without a word.
pub(in crate::linux) fn last_word(channel: BorrowedFd) -> Option<Reaped> {
    match Word::receive(channel, &mut Vec::new())? {
        Word::Ended(reaped) => Some(reaped),
        _ => None,
    }
}
