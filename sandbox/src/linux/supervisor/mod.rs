//! Each attempt's supervisor: a process outside the sandbox that starts the job, watches it, and
//! cleans up after it. It ends the job at its deadline even if the node is frozen, and at once if
//! the node dies.
//!
//! It is this program again, forked by the [`spawner`]. Its standard input is a socket to the node,
//! on which it reads a [`Plan`] and writes [`Event`]s; the end of that stream means "stop". Its
//! standard output and error are the job's. This file is the node's side.

mod process;
pub(super) mod spawner;
mod watch;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub(super) use process::Started;
use protocol::codec::Message;
use protocol::job::{Backend, Ending, Limits};
use protocol::messages;
use protocol::units::Bytes;
use rustix::process::{Pid, PidfdFlags};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
pub(super) use watch::ready;

use self::spawner::Spawner;
use super::builtin::Container;
use super::cgroup::Cgroup;
use super::vm::Machine;
use super::{Site, framing};
use crate::image::Root;
use crate::process::Purpose;
use crate::remains::Ran;
use crate::step::{Step, blocking};
use crate::{Io, Job, Report};

/// How long a cancelled job's last output may wait for a sink that is not taking it.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long a supervisor may take to clean up and exit.
const EXITING: Duration = Duration::from_secs(10);

/// All that a supervisor is told. Paths are `OsString`s, which unlike `PathBuf`s always encode.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub folder: OsString,
    pub stdin: Option<OsString>,
    pub limits: Limits,
    pub lent: bool,
    pub disk_reserve: Bytes,
    pub cgroup: Cgroup,
    pub container: Container,
    /// The guest in which the container is to be made, if not on this kernel.
    pub machine: Option<Machine>,
}

messages! {
    /// What passes between a node and a supervisor.
    enum Event {
        1 => Run(Box<Plan>),
        2 => Started(()),
        // With the supervisor's process id.
        3 => Ended((Report, u32)),
    }
}

fn backend_for(machine: Option<&Machine>) -> Backend {
    if machine.is_some() { Backend::Vm } else { Backend::Builtin }
}

/// Runs `job` on `root`, in `machine` if there is one, under a supervisor of its own.
pub(super) async fn run(
    site: &Site,
    job: &Job,
    (root, purpose): (&Root, Purpose),
    machine: Option<Machine>,
    io: Io,
    cancel: &CancellationToken,
) -> Ran {
    let backend = backend_for(machine.as_ref());
    let unstarted = |ending| Report::unstarted(ending, Some(backend)).into();
    let container = cancel.run_until_cancelled(Container::around(job, root, purpose, site));
    let container = match container.await.unwrap_or(Err(Ending::Cancelled)) {
        Ok(container) => container,
        Err(ending) => return unstarted(ending),
    };
    let cgroup = site.cgroups.child(&job.name);
    let plan = Plan {
        folder: job.folder.clone().into(),
        stdin: job.stdin.clone().map(Into::into),
        limits: job.limits,
        lent: job.lent,
        disk_reserve: site.disk_reserve,
        cgroup: cgroup.clone(),
        container,
        machine,
    };
    match attend(&site.spawner, plan, io, cancel).await {
        Ok(ran) => ran,
        Err(error) => {
            if let Err(error) = blocking(move || cgroup.remove()).await {
                tracing::warn!(attempt = job.name, kind = ?error.kind(), "could not remove a cgroup");
            }
            unstarted(Ending::Fault(error.to_string()))
        }
    }
}

/// Starts a supervisor for `plan`, and relays between it and the caller until it has reported.
pub(super) async fn attend(
    spawner: &Spawner,
    plan: Plan,
    io: Io,
    cancel: &CancellationToken,
) -> io::Result<Ran> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let control = tokio::net::UnixStream::from_std(ours)?;
    let ((stdout, output), (stderr, error)) = (io::pipe()?, io::pipe()?);
    let stdio = [theirs.as_fd(), output.as_fd(), error.as_fd()];
    spawner.spawn(stdio).step("start the job's supervisor")?;
    drop((theirs, output, error));
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let pumps = async { tokio::join!(pump(stdout, io.stdout), pump(stderr, io.stderr)) };
    let pumps = async {
        let impatience = async {
            cancel.cancelled().await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! { _ = pumps => {}, () = impatience => {} }
    };
    let (ran, ()) = tokio::join!(converse(control, plan, io.started, cancel), pumps);
    ran.step("hear from the job's supervisor")
}

async fn converse(
    mut control: tokio::net::UnixStream,
    plan: Plan,
    started: oneshot::Sender<()>,
    cancel: &CancellationToken,
) -> io::Result<Ran> {
    let (mut events, mut orders) = control.split();
    orders.write_all(&Event::Run(Box::new(plan)).to_frame().to_bytes()).await?;
    let listen = async {
        let mut started = Some(started);
        loop {
            match framing::receive(&mut events).await? {
                Event::Started(()) => drop(started.take().map(|started| started.send(()))),
                Event::Ended((report, pid)) => return Ok(Ran::before(report, end_of(pid))),
                Event::Run(_) => return Err(framing::out_of_turn()),
            }
        }
    };
    tokio::pin!(listen);
    tokio::select! {
        ran = &mut listen => ran,
        () = cancel.cancelled() => {
            // If this fails the supervisor has gone already, which `listen` will tell.
            let _ = orders.shutdown().await;
            listen.await
        }
    }
}

/// Waits for a supervisor that has said its last word. It is not this process's child, so by now
/// its id could be another's, and the wait is bounded.
fn end_of(supervisor: u32) -> impl Future<Output = ()> {
    let pid = Pid::from_raw(supervisor.cast_signed());
    let handle = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    async {
        if let Some(handle) = handle {
            blocking(move || Ok(ready([handle.as_fd()], EXITING))).await.ok();
        }
    }
}

/// Copies `pipe` to `sink`. When the sink fails, the rest is read and dropped.
async fn pump(pipe: pipe::Receiver, mut sink: impl AsyncWrite + Unpin) {
    let mut pipe = tokio::io::BufReader::with_capacity(64 << 10, pipe);
    if tokio::io::copy_buf(&mut pipe, &mut sink).await.is_err() {
        let _ = tokio::io::copy_buf(&mut pipe, &mut tokio::io::sink()).await;
    }
}
