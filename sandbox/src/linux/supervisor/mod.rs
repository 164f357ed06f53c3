//! Each attempt's supervisor: a process outside the sandbox that starts the job, watches it, and
//! cleans up after it. It ends the job at its deadline even if the node is frozen, and at once if
//! the node dies.
//!
//! It is this program again, forked by the [`spawner`]. Its standard input is a socket to the node,
//! on which it reads a [`Plan`] and writes [`Event`]s; the end of that stream means "kill". Its
//! standard output and error are the job's. One byte precedes the plan, and carries init's channel
//! to the node if the job can be entered. This file is the node's side.

mod orders;
mod process;
pub(super) mod spawner;
mod watch;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub(super) use orders::{Order, next_order, report_use};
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
use super::builtin::{Container, Entry, RootSource};
use super::cgroup::Cgroup;
use super::trial::Trial;
use super::vm::Machine;
use super::{Site, framing, handles, users};
use crate::cleanup::Ran;
use crate::image::Root;
use crate::pool::Control;
use crate::process::Purpose;
use crate::step::{Step, blocking};
use crate::{Io, Job, Report};

/// How long a supervisor may take to clean up and exit.
const EXITING: Duration = Duration::from_secs(10);

/// All that a supervisor is told. Paths are `OsString`s, which unlike `PathBuf`s always encode.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub folder: OsString,
    pub stdin: Option<OsString>,
    pub limits: Limits,
    /// The cores that the job is kept to, or none for all.
    pub cores: Vec<usize>,
    pub reserves_memory: bool,
    pub grace: Duration,
    pub get: Vec<String>,
    pub lent: bool,
    pub disk_reserve: Bytes,
    pub cgroup: Cgroup,
    pub container: Container,
    /// The guest in which the container is to be made, if not on this kernel.
    pub machine: Option<Machine>,
}

messages! {
    encoding = fixed;
    /// What passes between a node and a supervisor.
    enum Event {
        1 => Run(Box<Plan>),
        2 => Started(()),
        // With the supervisor's process id.
        3 => Ended((Report, u32)),
        // Send SIGTERM, and SIGKILL after the grace period.
        4 => Stop(()),
        // The memory and the disk that the job uses now.
        5 => Using((Bytes, Bytes)),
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
    control: &Control,
) -> Ran {
    let backend = backend_for(machine.as_ref());
    let unstarted = |ending| Report::unstarted(ending, Some(backend)).into();
    // A trial needs no settings, so a node that runs no job on `host` never copies them.
    let mut copy = None;
    if matches!(root, Root::Host) && !Trial::is(job, site) {
        let etc = site.etc.clone();
        match blocking(move || etc.get().step("copy the host image's /etc")).await {
            Ok(current) => copy = Some(current),
            Err(error) => return unstarted(Ending::Fault(error.to_string())),
        }
    }
    let etc = copy.as_ref().map(|copy| copy.path());
    let container = Container::around(job, root, purpose, site, etc);
    let container = control.stop.run_until_cancelled(container);
    let (mut container, accounts) = match container.await.unwrap_or(Err(Ending::Cancelled)) {
        Ok(planned) => planned,
        Err(ending) => return unstarted(ending),
    };
    if let Some(rootfs) = Trial::rootfs(job, site) {
        container.base = RootSource::Image { rootfs: rootfs.into() };
    }
    let entry = control.can_be_entered().then(|| Entry::new(&container, accounts));
    let entry = match entry.transpose().step("make a channel to the job") {
        Ok(entry) => entry,
        Err(error) => return unstarted(Ending::Fault(error.to_string())),
    };
    // A member's job stays outside the group, so that its low weight counts against all of the
    // owner's programs. A guest does too, since it needs more than its job's memory.
    let cgroup = match control.capacity().filter(|_| !job.lent && machine.is_none()) {
        Some(total) => site.cgroups.child_within(&job.name, total),
        None => site.cgroups.child(&job.name),
    };
    let plan = Plan {
        folder: job.folder.clone().into(),
        stdin: job.stdin.clone().map(Into::into),
        limits: job.limits,
        cores: control.cores(),
        reserves_memory: job.reserved.memory > Bytes::ZERO,
        grace: job.grace,
        get: job.get.clone(),
        lent: job.lent,
        disk_reserve: site.disk_reserve,
        cgroup: cgroup.clone(),
        container,
        machine,
    };
    match attend(&site.spawner, plan, entry, io, control).await {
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
/// `entry` comes with the end of its channel that goes to init.
pub(super) async fn attend(
    spawner: &Spawner,
    plan: Plan,
    entry: Option<(Entry, OwnedFd)>,
    io: Io,
    control: &Control,
) -> io::Result<Ran> {
    let (ours, theirs) = UnixStream::pair()?;
    let (entry, requests) = entry.unzip();
    handles::send(ours.as_fd(), b"!", requests.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(requests);
    ours.set_nonblocking(true)?;
    let socket = tokio::net::UnixStream::from_std(ours)?;
    let ((stdout, output), (stderr, error)) = (io::pipe()?, io::pipe()?);
    let stdio = [theirs.as_fd(), output.as_fd(), error.as_fd()];
    let holds_range_itself = plan.container.borrowed.is_some();
    let within = plan.container.ids().filter(|_| !holds_range_itself);
    spawner
        .spawn(stdio, within.and_then(|_| users::holding_namespace()))
        .step("start the job's supervisor")?;
    drop((theirs, output, error));
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let pumps = async { tokio::join!(pump(stdout, io.stdout), pump(stderr, io.stderr)) };
    let ended = CancellationToken::new();
    let pumps = control.copy_output(pumps, &ended, plan.grace);
    let conversation = async {
        let _ended = ended.clone().drop_guard();
        converse(socket, plan, entry, io.started, control).await
    };
    let (ran, output_is_whole) = tokio::join!(conversation, pumps);
    let mut ran = ran.step("hear from the job's supervisor")?;
    if !output_is_whole && matches!(ran.report.ending, Ending::Exited(_)) {
        ran.report.ending = Ending::Cancelled;
    }
    Ok(ran)
}

async fn converse(
    mut socket: tokio::net::UnixStream,
    plan: Plan,
    entry: Option<Entry>,
    started: oneshot::Sender<()>,
    control: &Control,
) -> io::Result<Ran> {
    let (mut events, mut orders) = socket.split();
    orders.write_all(&Event::Run(Box::new(plan)).to_frame().to_bytes()).await?;
    let listen = async {
        let mut started = Some(started);
        loop {
            match framing::receive(&mut events).await? {
                Event::Started(()) => drop(started.take().map(|started| started.send(()))),
                Event::Using((memory, disk)) => {
                    control.report_memory(memory);
                    control.report_disk(disk);
                }
                Event::Ended((report, pid)) => {
                    control.report_end();
                    return Ok(Ran::before(report, end_of(pid)));
                }
                Event::Run(_) | Event::Stop(()) => return Err(framing::out_of_turn()),
            }
        }
    };
    // If an order cannot be sent the supervisor has gone already, which `listen` will tell.
    let stop = async {
        control.stop.cancelled().await;
        if !control.kill.is_cancelled() {
            let _ = orders.write_all(&Event::Stop(()).to_frame().to_bytes()).await;
        }
        control.kill.cancelled().await;
        let _ = orders.shutdown().await;
        std::future::pending().await
    };
    let open = async {
        if let Some(entry) = entry {
            entry.open(control).await;
        }
        std::future::pending().await
    };
    // The job must be open before anyone hears that it has started.
    tokio::select! { biased; never = open => never, never = stop => never, ran = listen => ran }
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
