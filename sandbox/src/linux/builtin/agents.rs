//! Init's side of entering a job: it forks an agent whenever the node asks, and dismisses them all
//! at a stop. Init has one thread and is behind every wall, so a fork needs no further isolation.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use protocol::codec;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::{Container, users};
use crate::access::Identity;
use crate::linux::processes::Processes;
use crate::linux::sys::{self, Reaped};
use crate::linux::{handles, signals};
use crate::{FileServer, agent};

/// How often a stopping init looks whether only agents are left. Their children are not its own.
const LOOK: Duration = Duration::from_millis(10);

/// What the node tells init.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Start an agent as this user. With it comes the agent's socket.
    Agent(Identity),
    /// Start the command, since the proxy listens; or fail, for this reason.
    Start(Result<(), String>),
}

impl Request {
    pub fn send(&self, channel: BorrowedFd, handles: &[BorrowedFd]) -> io::Result<()> {
        handles::send(channel, &codec::encode(self), handles)
    }

    /// `None` when the node has gone.
    fn receive(channel: BorrowedFd, handles: &mut Vec<OwnedFd>) -> Option<Self> {
        let mut bytes = [0; 16 << 10];
        let length = handles::receive(channel, &mut bytes, handles).ok()?;
        codec::decode(&bytes[..length]).ok()
    }
}

/// What the init of a job that can be entered is given.
pub(super) struct Requests {
    pub channel: OwnedFd,
    pub files: FileServer,
}

/// The agents of one job.
pub(super) struct Agents<'a> {
    container: &'a Container,
    requests: &'a Requests,
    is_listening: bool,
    running: Vec<Pid>,
    /// Each agent watches this, and leaves when its writer is closed.
    dismissal: PipeReader,
    state: State,
}

enum State {
    Serving { _dismiss: PipeWriter },
    DismissedAt(Instant),
}

impl<'a> Agents<'a> {
    pub fn new(container: &'a Container, requests: &'a Requests) -> io::Result<Self> {
        signals::defer()?;
        let (dismissal, _dismiss) = io::pipe()?;
        let state = State::Serving { _dismiss };
        Ok(Self { container, requests, is_listening: true, running: Vec::new(), dismissal, state })
    }

    /// Tells the node that an agent can be started now, and waits until the proxy listens.
    pub fn await_proxy(&mut self) -> io::Result<()> {
        handles::send(self.requests.channel.as_fd(), b"!", &[])?;
        while self.is_listening {
            if let Some(outcome) = self.answer() {
                return outcome.map_err(io::Error::other);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Waits for any child to end, and answers the node meanwhile. It fails when no child is left,
    /// but in an idle sandbox only after SIGTERM.
    pub fn reap(&mut self) -> io::Result<(Pid, Reaped)> {
        loop {
            let is_stopping = sys::is_terminating();
            match sys::try_reap(None) {
                Ok(Some((pid, reaped))) => {
                    self.running.retain(|agent| *agent != pid);
                    return Ok((pid, reaped));
                }
                Err(error) if is_stopping || !self.container.mode.idle => return Err(error),
                Ok(None) | Err(_) => {}
            }
            let winds_down = is_stopping && !self.running.is_empty();
            if winds_down {
                self.wind_down();
            }
            let channel = self.is_listening.then_some(self.requests.channel.as_fd());
            if signals::wait(channel, winds_down.then_some(LOOK)) {
                self.answer();
            }
        }
    }

    /// Dismisses the agents once no other process is left.
    fn wind_down(&mut self) {
        match self.state {
            State::Serving { .. } if self.are_alone() => {
                self.state = State::DismissedAt(Instant::now());
                self.is_listening = false;
            }
            // An agent that has been suspended cannot keep to its own deadline.
            State::DismissedAt(then) if then.elapsed() >= agent::LAST_OUTPUT => {
                rustix::process::kill_process_group(Pid::INIT, Signal::KILL).ok();
            }
            _ => {}
        }
    }

    fn are_alone(&self) -> bool {
        let is_ours = |pid: Pid| pid == Pid::INIT || self.running.contains(&pid);
        File::open("/proc").is_ok_and(|all| Processes(all.into()).ids().all(is_ours))
    }

    /// Takes one request. If that is to start the command, it is returned.
    fn answer(&mut self) -> Option<Result<(), String>> {
        let mut sockets = Vec::new();
        match Request::receive(self.requests.channel.as_fd(), &mut sockets) {
            Some(Request::Start(outcome)) => return Some(outcome),
            Some(Request::Agent(user)) => {
                let socket = sockets.pop()?;
                // If this fails, the node sees the socket close.
                let agent = sys::fork(|| u8::from(self.become_agent(&user, socket).is_err()));
                self.running.extend(agent.ok());
            }
            None => self.is_listening = false,
        }
        None
    }

    /// The whole life of init's copy.
    fn become_agent(&self, user: &Identity, socket: OwnedFd) -> io::Result<()> {
        rustix::stdio::dup2_stdin(&socket)?;
        rustix::stdio::dup2_stdout(&socket)?;
        // It must not write to the job's log, so it gets a descriptor that takes no writes.
        rustix::stdio::dup2_stderr(&self.dismissal)?;
        drop(socket);
        let dismissal = self.dismissal.try_clone()?;
        sys::close_all_but([dismissal.as_fd()])?;
        users::become_agents_user(self.container, user)?;
        // It leaves the command's process group, which is also init's.
        rustix::process::setsid()?;
        agent::serve(self.requests.files, Some(dismissal))
    }
}
