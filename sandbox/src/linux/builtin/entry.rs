//! The node's side of the channel on which it asks a job's init for agents.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use futures::FutureExt;

use super::agents::Request;
use super::{Container, Users};
use crate::Stream;
use crate::access::{Entrance, Identity, SpawnAgent};
use crate::linux::{handles, sys};
use crate::pool::Control;
use crate::user_database::UserDatabase;

/// The way into a job that has yet to start.
pub(in crate::linux) struct Entry {
    channel: Arc<OwnedFd>,
    entrance: Entrance,
    has_proxy: bool,
}

impl Entry {
    /// Also gives init's end of the channel.
    pub fn new(container: &Container, accounts: UserDatabase) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = handles::channel()?;
        let channel = Arc::new(ours);
        let (init, job) = (channel.clone(), container.clone());
        let spawn: SpawnAgent =
            Box::new(move |user| std::future::ready(ask_for_agent(&init, &job, user)).boxed());
        let entrance = Entrance { process: container.process.clone(), accounts, spawn };
        Ok((Self { channel, entrance, has_proxy: container.has_proxy }, theirs))
    }

    /// Lets the job be entered. Without a proxy this never waits, and init answers requests once
    /// it has started. With one, init holds the command back for this.
    pub async fn open(self, control: &Control) {
        let Self { channel, entrance, has_proxy } = self;
        let opened = async {
            if has_proxy {
                let init = sys::register(channel.try_clone()?)?;
                init.readable().await?.retain_ready();
            }
            control.open(entrance).await
        };
        let outcome = opened.await.map_err(|error| error.to_string());
        if has_proxy {
            // If init has gone, its supervisor says why.
            Request::Start(outcome).send(channel.as_fd(), &[]).ok();
        }
    }
}

fn ask_for_agent(init: &OwnedFd, container: &Container, user: Identity) -> io::Result<Stream> {
    if let Some(cause) = obstacle(container, &user) {
        let Identity { uid, gid, .. } = user;
        let cause = format!("a command cannot run there as user {uid}:{gid}: {cause}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    let (ours, theirs) = UnixStream::pair()?;
    Request::Agent(user).send(init.as_fd(), &[theirs.as_fd()])?;
    ours.set_nonblocking(true)?;
    Ok(Box::new(tokio::net::UnixStream::from_std(ours)?))
}

/// Why init cannot become `user`, if it cannot.
fn obstacle(container: &Container, user: &Identity) -> Option<String> {
    Some(match &container.users {
        _ if container.starts_as(user) => return None,
        _ if container.has_writable_mount() => {
            "a sandbox with a writable mount has only one user".into()
        }
        Users::NoOtherNeeded => {
            "a sandbox on the `host` image has only one user, unless it starts as root".into()
        }
        Users::NoRange(why) => format!("a sandbox on that computer has only one user: {why}"),
        Users::Range(ids) if ids.users.has(user.uid) && ids.groups.has(user.gid) => return None,
        Users::Range(ids) => format!("the sandbox's ids are all below {}", ids.users.count),
    })
}
