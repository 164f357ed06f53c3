//! What one own computer asks of another about its workspaces and its running jobs.
//!
//! Each request has a stream of its own, and gets one [`Reply`].

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exec::Command;
use super::{Kind, Settings};
use crate::hint::Notice;
use crate::ids::JobId;
use crate::messages;
use crate::units::Bytes;

/// A sandbox that can be entered. Entering a stopped workspace starts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Target {
    Workspace(JobId),
    /// An own job, while it runs. A request for one that is still preparing waits for it.
    Job(JobId),
}

/// Names one command's streams, so that they can be taken up again on a new link. It is random.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub [u8; 16]);

/// Names one caller's hold on a workspace, on however many links it is taken. It is random.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder(pub [u8; 16]);

messages! {
    /// The first frame of a stream.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// Answered by [`Reply::Listed`].
        0x0801 => List(()),
        /// Ends the workspace's processes, and keeps its files.
        0x0802 => Stop(JobId),
        /// Also deletes its files.
        0x0803 => Remove(JobId),
        /// Changes its settings. Variables, hosts and the idle time apply at once. Any other
        /// change restarts the workspace, and is refused while that is in use.
        0x0804 => Configure((JobId, Box<Settings>)),
        /// Starts a command, unless this session has been started already. The rest of the stream
        /// belongs to the session.
        0x0805 => Exec((SessionId, Target, Box<Command>)),
        /// Takes a session up again, and never starts a command.
        0x0806 => Resume(SessionId),
        /// The rest of the stream is a connection to this port on the sandbox's loopback.
        0x0807 => Connect((Target, u16)),
        /// The rest of the stream is a conversation with the file server in the sandbox.
        0x0808 => Files(Target),
        /// Keeps a workspace from being idle until the stream ends. The worker ends the stream
        /// when the sandbox stops.
        0x0809 => Hold(Target),
        /// As [`Request::Hold`]. It also keeps a temporary workspace from being deleted, until it
        /// is released, or its stream has ended and it is not taken again in time.
        0x080e => HoldAs((JobId, Holder)),
        /// Ends that hold for good.
        0x080f => Release((JobId, Holder)),
        /// Gets no reply. The rest of the stream is yamux, whose streams each start with a
        /// [`Request::Connect`].
        0x080a => Tunnel(()),
        /// As [`Request::Files`], for the merge before a command. It is refused while another
        /// command runs in the workspace. Once all the merge's changes are made, the worker starts
        /// the command. A second [`Reply`] follows the file server's frames, and says whether it
        /// has; [`Failure::NotFound`] says that it did not try. When the command has ended, the
        /// rest of the stream is the file server's report of what it changed.
        0x080b => MergeAndExec((SessionId, JobId, Box<Command>)),
        /// As [`Request::Resume`], but it waits for the session to start.
        0x080c => Await(SessionId),
    }
}

impl Request {
    /// The workspace that it names, if any.
    pub fn workspace(&self) -> Option<JobId> {
        let target = match self {
            Self::Stop(id) | Self::Remove(id) | Self::Configure((id, _)) => Target::Workspace(*id),
            Self::HoldAs((id, _)) | Self::Release((id, _)) => Target::Workspace(*id),
            Self::MergeAndExec((_, id, _)) => Target::Workspace(*id),
            Self::Exec((_, target, _))
            | Self::Connect((target, _))
            | Self::Files(target)
            | Self::Hold(target) => *target,
            Self::List(()) | Self::Resume(_) | Self::Await(_) | Self::Tunnel(()) => return None,
        };
        match target {
            Target::Workspace(id) => Some(id),
            Target::Job(_) => None,
        }
    }

    /// What to send if this got no reply. A worker that has restarted has forgotten its sessions, so
    /// a second [`Self::Exec`] could run the command twice.
    pub fn into_retry(self) -> Self {
        match self {
            Self::Exec((session, ..)) | Self::MergeAndExec((session, ..)) => Self::Resume(session),
            other => other,
        }
    }
}

messages! {
    /// The answer to a [`Request`].
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Reply {
        0x0811 => Listed(Vec<Summary>),
        /// With whatever the person should know, such as that the workspace was not stopped cleanly.
        0x0812 => Done(Vec<Notice>),
        0x0813 => Failed(Failure),
    }
}

/// Why a [`Request`] was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// There is no such workspace, running job or session.
    NotFound,
    /// It does not fit the target's state. Nothing listens on the port, for example.
    Conflict(Notice),
    /// The sandbox could not be started or entered.
    Fault(Notice),
}

/// One workspace, as its worker lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: JobId,
    pub name: String,
    pub kind: Kind,
    /// As typed.
    pub image: String,
    pub is_running: bool,
    /// How many commands run in it.
    pub commands: u32,
    /// Its files' size when that was last measured.
    pub disk: Bytes,
    /// The time since it was last used.
    pub unused_for: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_never_starts_a_command() {
        let (session, target) = (SessionId([1; 16]), Target::Workspace(JobId([2; 6])));
        let retry = Request::Exec((session, target, Box::default())).into_retry();
        assert_eq!(retry, Request::Resume(session));
        assert_eq!(retry.into_retry(), Request::Resume(session));
        assert_eq!(Request::Hold(target).into_retry(), Request::Hold(target));
    }
}
