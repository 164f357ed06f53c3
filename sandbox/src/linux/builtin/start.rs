//! The supervisor's part in starting a container, and the channel on which it talks to init.
//!
//! A start has two halves. First init builds the root and gives up its privileges, for which it
//! needs nothing of a job but the template of its plan. Then it is given the command.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use protocol::job::Ending;
use protocol::{codec, messages};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use serde::{Deserialize, Serialize};

use super::attached::DetachedMount;
use super::command;
use super::init::{self, Inherited};
use super::mounts::PLAIN;
use super::seccomp::Filter;
use crate::FileServer;
use crate::command::WORK;
use crate::linux::processes::Processes;
use crate::linux::supervisor::{Plan, Started, ready};
use crate::linux::sys::Reaped;
use crate::linux::{framing, handles, sys};
use crate::process::Process;
use crate::step::Step;

/// How long a sandbox may take to start. Only a hung file system comes near it.
const PATIENCE: Duration = Duration::from_secs(120);

/// What init tells its supervisor.
#[derive(Serialize, Deserialize)]
pub(super) enum Word {
    /// With it comes the user namespace that init has made.
    Users,
    /// The walls stand. With it come the job's `/proc`, its mount namespace and, if there is one,
    /// the seccomp listener.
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

messages! {
    encoding = fixed;
    /// What init is told. It comes in a file, since a command can be longer than any packet.
    enum Assignment {
        1 => Run(Process),
    }
}

/// What a job is given besides the supervisor's standard output and error.
pub(in crate::linux) struct Streams {
    pub stdin: OwnedFd,
    /// The channel on which the node asks for agents, if the job can be entered.
    pub requests: Option<OwnedFd>,
}

/// Init's part: waits for its job, and takes that job's standard streams as its own. It gives the
/// process to start, and the channel for agents.
pub(super) fn await_job(channel: BorrowedFd) -> io::Result<(Process, Option<OwnedFd>)> {
    let mut given = Vec::new();
    handles::receive(channel, &mut [0], &mut given)?;
    let requests = (given.len() > 4).then(|| given.pop()).flatten();
    let [assignment, stdin, stdout, stderr]: [OwnedFd; 4] =
        given.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    let Assignment::Run(process) = framing::read(File::from(assignment))?;
    Ok((process, requests))
}

/// What all of a slot's inits are given.
pub(super) struct Shared {
    /// The jobs' user namespace, once the first init has made it.
    pub users: Option<OwnedFd>,
    pub filter: Filter,
    pub files: FileServer,
}

/// An init whose walls stand, and that has no job yet. Dropping it kills it.
pub(super) struct Init {
    child: Child,
    channel: OwnedFd,
    processes: Processes,
    mounts: OwnedFd,
    listener: Option<OwnedFd>,
}

/// A child that is killed and reaped unless it is released.
struct Child(Pid);

impl Child {
    fn release(self) -> Pid {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Neither can fail for a child that has not been reaped.
        rustix::process::kill_process(self.0, Signal::KILL).ok();
        sys::reap(Some(self.0)).ok();
    }
}

impl Init {
    /// Starts one in the current folder, and waits for its walls unless `stop` is readable first.
    /// One that `is_ahead` of its job leaves `/work` empty.
    pub fn start(
        plan: &Plan,
        is_ahead: bool,
        shared: &mut Shared,
        stop: BorrowedFd,
    ) -> io::Result<Result<Self, Ending>> {
        let Shared { users, filter, files } = shared;
        let (channel, theirs) = handles::channel()?;
        let namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
        let cradle = plan.cgroup.cradle();
        let main = |in_cgroup| {
            let (channel, users) = (theirs.as_fd(), users.as_ref().map(AsFd::as_fd));
            init::main(
                plan,
                &Inherited { channel, users, in_cgroup, is_ahead, filter, files: *files },
            )
        };
        let child = sys::fork_into(namespaces, cradle.as_ref().map(AsFd::as_fd), main);
        let child = Child(child.step("make the job's namespaces")?);
        drop(theirs);
        loop {
            let mut handles = Vec::new();
            let word = match ready([channel.as_fd(), stop], PATIENCE).map(|it| !it.is_empty()) {
                [true, _] => Word::receive(channel.as_fd(), &mut handles),
                [_, true] => return Ok(Err(Ending::Cancelled)),
                _ => None,
            };
            let mut handles = handles.into_iter();
            match (word, handles.next(), handles.next()) {
                (Some(Word::Users), made, _) => *users = made,
                (Some(Word::Walled), Some(processes), Some(mounts)) => {
                    let (processes, listener) = (Processes(processes), handles.next());
                    return Ok(Ok(Self { child, channel, processes, mounts, listener }));
                }
                (word, ..) => return Ok(Err(failure(word))),
            }
        }
    }

    /// An init that waits says nothing, so its channel is readable only once it has gone.
    pub fn is_alive(&self) -> bool {
        ready([self.channel.as_fd()], Duration::ZERO)[0].is_empty()
    }

    /// Mounts the current folder's `work` for an init that was started ahead, and can mount nothing
    /// any more. This process returns to the mount namespace `own`.
    pub fn mount_work(&self, own: BorrowedFd) -> io::Result<()> {
        let enter =
            |it| rustix::thread::move_into_link_name_space(it, Some(LinkNameSpaceType::Mount));
        let work = DetachedMount::new(Path::new("work"), Path::new(WORK), PLAIN)?;
        let here = File::open(".")?;
        // The last job's threads have been joined, but may share this one's root for a moment more.
        sys::unshare(UnshareFlags::FS)?;
        enter(self.mounts.as_fd())?;
        let attached = work.attach_as_is();
        enter(own)?;
        rustix::process::fchdir(here)?;
        attached
    }

    /// Has it start the command of `plan`.
    pub fn run(self, plan: &Plan, streams: Streams) -> io::Result<Result<Started, Ending>> {
        let Self { child, channel, processes, mounts, listener } = self;
        drop(mounts);
        command::keep_to(child.0, &plan.cores);
        let mut assignment = File::from(rustix::fs::memfd_create("job", MemfdFlags::CLOEXEC)?);
        framing::write(&assignment, &Assignment::Run(plan.container.process.clone()))?;
        assignment.rewind()?;
        let (stdout, stderr) = (rustix::stdio::stdout(), rustix::stdio::stderr());
        let mut given = vec![assignment.as_fd(), streams.stdin.as_fd(), stdout, stderr];
        given.extend(streams.requests.as_ref().map(AsFd::as_fd));
        // If init has gone, its channel says so next.
        handles::send(channel.as_fd(), b"!", &given).ok();
        drop((assignment, streams));
        // From here on the command may be running and is owed its grace period, so no order to stop
        // is heeded until it has started.
        let has_word = !ready([channel.as_fd()], PATIENCE)[0].is_empty();
        Ok(match has_word.then(|| Word::receive(channel.as_fd(), &mut Vec::new())).flatten() {
            Some(Word::Started) => {
                Ok(Started { leader: child.release(), channel, processes, listener })
            }
            word => Err(failure(word)),
        })
    }
}

/// The ending of a job whose init has said `word` in place of going on.
fn failure(word: Option<Word>) -> Ending {
    match word {
        Some(Word::Failed(ending)) => ending,
        _ => Ending::Fault("the sandbox stopped before the command started".into()),
    }
}

/// Waits for init to say how the job ended. `None` if it has gone without a word.
pub(in crate::linux) fn last_word(channel: BorrowedFd) -> Option<Reaped> {
    match Word::receive(channel, &mut Vec::new())? {
        Word::Ended(reaped) => Some(reaped),
        _ => None,
    }
}
