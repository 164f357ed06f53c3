//! Each attempt's supervisor: a process outside the sandbox that starts the job, watches it, and
//! cleans up after it. It ends the job at its deadline even if the node is frozen, and at once if
//! the node dies.
//!
//! It is this program again, forked by the [`spawner`], and serves the jobs of one of the
//! [`slots`] in turn. For each it is given a socket to the node, the job's standard output and error,
//! and init's channel to the node if the job can be entered. On that socket it reads a [`Plan`] and
//! writes [`Event`]s; the end of the stream means "kill". This file is the node's side.

mod orders;
mod plan;
mod process;
pub(super) mod slots;
pub(super) mod spawner;
mod watch;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub(super) use orders::{Order, next_order, report_use};
pub(super) use plan::Plan;
pub(super) use process::Started;
use protocol::codec::Message;
use protocol::job::{Backend, Ending};
use protocol::messages;
use protocol::units::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
pub(super) use watch::ready;

use self::slots::{Shape, Slot, Slots};
use self::spawner::Spawner;
use super::builtin::{Container, Entry, RootSource};
use super::trial::Trial;
use super::vm::Machine;
use super::{STAGE, Site, framing};
use crate::cleanup::Ran;
use crate::image::Root;
use crate::pool::Control;
use crate::process::Purpose;
use crate::step::{Step, blocking};
use crate::{Io, Job, Mode, Report};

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
        // Nothing of the job is left, and the slot is ready for another.
        6 => Free(()),
    }
}

fn backend_for(machine: Option<&Machine>) -> Backend {
    if machine.is_some() { Backend::Vm } else { Backend::Builtin }
}

/// Runs `job` on `root`, in `machine` if there is one, under a supervisor.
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
    let total = control.capacity().filter(|_| !job.lent && machine.is_none());
    let cgroup_called = |name: &str| match total {
        Some(total) => site.cgroups.child_within(name, total),
        None => site.cgroups.child(name),
    };
    let account = job.account.filter(|_| machine.is_none() && fits_a_kept_slot(job, purpose));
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
        cgroup: cgroup_called(&job.name),
        stage: site.state.join(STAGE).into(),
        slot_folder: None,
        can_be_entered: entry.is_some(),
        container,
        machine,
    };
    let shape = account.map(|account| site.slots.shape(account, &plan));
    let find_slot = |plan: &mut Plan, streams: &[BorrowedFd]| {
        let Some(shape) = shape else { return assign_new(&site.spawner, plan, streams) };
        let slot = site.slots.assign(&shape, streams).map(Ok).unwrap_or_else(|| {
            let (name, folder) = site.slots.next_name();
            plan.cgroup = cgroup_called(&name);
            plan.slot_folder = Some(folder.into());
            assign_new(&site.spawner, plan, streams).map(|assigned| assigned.slot)
        })?;
        plan.cgroup = slot.cgroup.clone();
        plan.slot_folder = slot.folder.clone().map(Into::into);
        Ok(Assigned { slot, keeper: Some((site.slots.clone(), shape)) })
    };
    attend(plan, Box::new(find_slot), entry, io, control)
        .await
        .unwrap_or_else(|error| unstarted(Ending::Fault(error.to_string())))
}

/// Whether a slot can be proved clean after `job`, and is of use to another.
fn fits_a_kept_slot(job: &Job, purpose: Purpose) -> bool {
    purpose == Purpose::Job && job.mode == Mode::default() && !job.network && job.gpus.is_empty()
}

/// Runs `plan` as it is, in a slot that is not kept.
pub(super) async fn run_plan(plan: Plan, io: Io, control: &Control) -> io::Result<Ran> {
    let spawner = Spawner::default();
    let find_slot = |plan: &mut Plan, streams: &[BorrowedFd]| assign_new(&spawner, plan, streams);
    attend(plan, Box::new(find_slot), None, io, control).await
}

/// A slot that has been given a job.
struct Assigned {
    slot: Slot,
    /// Where it waits afterwards, and for which jobs.
    keeper: Option<(Arc<Slots>, Shape)>,
}

/// Gives a job's streams to a slot, and completes the job's plan with what that slot has.
type FindSlot<'a> = Box<dyn FnOnce(&mut Plan, &[BorrowedFd]) -> io::Result<Assigned> + Send + 'a>;

fn assign_new(spawner: &Spawner, plan: &Plan, streams: &[BorrowedFd]) -> io::Result<Assigned> {
    let slot = Slot::spawn(spawner, plan)?;
    slot.assign(streams)?;
    Ok(Assigned { slot, keeper: None })
}

/// Gives `plan` to a supervisor, and relays between that and the caller until it has reported.
/// `entry` comes with the end of its channel that goes to init.
async fn attend(
    mut plan: Plan,
    find_slot: FindSlot<'_>,
    entry: Option<(Entry, OwnedFd)>,
    io: Io,
    control: &Control,
) -> io::Result<Ran> {
    let (ours, theirs) = UnixStream::pair()?;
    let (entry, requests) = entry.unzip();
    ours.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(ours)?;
    let ((stdout, output), (stderr, error)) = (io::pipe()?, io::pipe()?);
    let stdout = pipe::Receiver::from_owned_fd(stdout.into())?;
    let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
    let mut streams = vec![theirs.as_fd(), output.as_fd(), error.as_fd()];
    streams.extend(requests.as_ref().map(AsFd::as_fd));
    let mut assigned = find_slot(&mut plan, &streams)?;
    drop((theirs, output, error, requests));
    let pumps = async { tokio::join!(pump(stdout, io.stdout), pump(stderr, io.stderr)) };
    let ended = CancellationToken::new();
    let pumps = control.copy_output(pumps, &ended, plan.grace);
    let conversation = async {
        let _ended = ended.clone().drop_guard();
        converse(&mut socket, plan, entry, io.started, control).await
    };
    let (heard, output_is_whole) = tokio::join!(conversation, pumps);
    let (mut report, supervisor) = match heard.step("hear from the job's supervisor") {
        Ok(heard) => heard,
        Err(error) => {
            drop(socket);
            assigned.slot.abandon().await;
            return Err(error);
        }
    };
    if !output_is_whole && matches!(report.ending, Ending::Exited(_)) {
        report.ending = Ending::Cancelled;
    }
    assigned.slot.set_process(supervisor);
    // The slot is wanted again long before the caller asks for the clean-up.
    let released = tokio::spawn(release(assigned, socket));
    Ok(Ran::before(report, async { released.await.unwrap_or(()) }))
}

/// Returns when nothing of the job that was run over `socket` is left in its slot.
async fn release(Assigned { slot, keeper }: Assigned, mut socket: tokio::net::UnixStream) {
    if let Some((slots, shape)) = keeper
        && let Ok(Ok(Event::Free(()))) =
            tokio::time::timeout(slots::CLEANING_UP, framing::receive(&mut socket)).await
    {
        return slots.keep(shape, slot).await;
    }
    slot.end().await;
}

/// Gives the job's report, and its supervisor's process id.
async fn converse(
    socket: &mut tokio::net::UnixStream,
    plan: Plan,
    entry: Option<Entry>,
    started: oneshot::Sender<()>,
    control: &Control,
) -> io::Result<(Report, u32)> {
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
                Event::Ended(ended) => {
                    control.report_end();
                    return Ok(ended);
                }
                Event::Run(_) | Event::Stop(()) | Event::Free(()) => {
                    return Err(framing::out_of_turn());
                }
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

/// Copies `pipe` to `sink`. When the sink fails, the rest is read and dropped.
async fn pump(pipe: pipe::Receiver, mut sink: impl AsyncWrite + Unpin) {
    let mut pipe = tokio::io::BufReader::with_capacity(64 << 10, pipe);
    if tokio::io::copy_buf(&mut pipe, &mut sink).await.is_err() {
        let _ = tokio::io::copy_buf(&mut pipe, &mut tokio::io::sink()).await;
    }
}
