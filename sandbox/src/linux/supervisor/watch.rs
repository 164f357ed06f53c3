//! Watches a running job until it ends or must be ended, and gives the verdict.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::job::{Ending, Limit, Usage};
use protocol::units::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::{Plan, Started};
use crate::linux::disk::{DiskWatch, Over};
use crate::linux::processes::Processes;
use crate::linux::{builtin, sys};
use crate::step::Step;

/// How often memory is read: for the record, and where only the supervisor can cap it.
const SAMPLE: Duration = Duration::from_millis(250);
const GUARD: Duration = Duration::from_millis(50);

/// How long a job may go on after one of its processes was killed for memory. Its verdict is
/// settled, and a pool that waits for a dead worker would otherwise hang until the deadline.
const AFTER_OUT_OF_MEMORY: Duration = Duration::from_secs(10);

/// Waits for the job's end. When `control` closes, the job is cancelled. A leader that has said its
/// last word is given back unreaped, since its exit takes the job's mounts down, and that is slow.
pub(super) fn until_end(
    plan: &Plan,
    Started { leader, channel, processes, allocations }: Started,
    mut disk: DiskWatch,
    control: BorrowedFd,
) -> io::Result<(Ending, Usage, Option<Pid>)> {
    let began = Instant::now();
    let handle = rustix::process::pidfd_open(leader, PidfdFlags::empty()).step("watch the job")?;
    // It fails only if the job has ended already.
    let kill = || rustix::process::pidfd_send_signal(&handle, Signal::KILL).unwrap_or(());
    let processes = Arc::new(processes);
    disk.follow(processes.clone());
    let (ended, announce_end) = io::pipe()?;
    std::thread::scope(|scope| {
        // A walk of the job's folder can take seconds, which the deadline must not wait for.
        let watchdog = std::thread::Builder::new().spawn_scoped(scope, || {
            watch_disk(disk, &ended, allocations).inspect_err(|Over| kill())
        })?;
        let mut usage = Usage::default();
        let stopped = wait(plan, &processes, began, [channel.as_fd(), control], &mut usage);
        usage.run_time = began.elapsed();
        if stopped.is_some() && plan.cgroup.cpu_time().is_none() {
            usage.cpu_time = processes.cpu_time();
        }
        let said = stopped.is_none().then(|| builtin::last_word(channel.as_fd())).flatten();
        let leaving = said.is_some().then_some(leader);
        kill();
        let reaped = said.map_or_else(|| sys::reap(Some(leader)).map(|(_, it)| it), Ok);
        drop(announce_end);
        let reaped = reaped?;
        let overflowed = watchdog.join().is_ok_and(|verdict| verdict.is_err());

        usage.cpu_time = plan.cgroup.cpu_time().unwrap_or(usage.cpu_time.max(reaped.cpu_time));
        let ceiling = plan.cgroup.peak_memory().unwrap_or(Bytes(u64::MAX));
        usage.peak_memory = usage.peak_memory.max(reaped.largest).min(ceiling);
        let ending = match stopped {
            Some(Ending::Cancelled) => Ending::Cancelled,
            _ if overflowed => Ending::DiskLimit,
            _ if plan.cgroup.ran_out_of_memory() => Ending::OutOfMemory,
            Some(ending) => ending,
            None if reaped.signalled => Ending::Fault("the sandbox was killed from outside".into()),
            None => Ending::Exited(reaped.code),
        };
        Ok((ending, usage, leaving))
    })
}

/// Returns when the job has ended, or with the reason to end it.
fn wait(
    plan: &Plan,
    processes: &Processes,
    began: Instant,
    [leader, control]: [BorrowedFd; 2],
    usage: &mut Usage,
) -> Option<Ending> {
    let guarded = !plan.cgroup.enforces(Limit::Memory);
    let mut deadline = plan.limits.timeout;
    loop {
        let left = deadline.saturating_sub(began.elapsed());
        match ready([leader, control], left.min(if guarded { GUARD } else { SAMPLE })) {
            [leader, _] if !leader.is_empty() => return None,
            [_, control] if !control.is_empty() => return Some(Ending::Cancelled),
            _ if began.elapsed() >= deadline => return Some(Ending::Timeout),
            _ => {}
        }
        let mut memory = processes.memory_at_most();
        if guarded && memory > plan.limits.memory {
            memory = processes.memory();
        }
        usage.peak_memory = usage.peak_memory.max(memory);
        if guarded && memory > plan.limits.memory {
            return Some(Ending::OutOfMemory);
        }
        if plan.cgroup.ran_out_of_memory() {
            deadline = deadline.min(began.elapsed() + AFTER_OUT_OF_MEMORY);
        }
    }
}

/// Runs `disk` until `ended` closes, and answers the job's requests to allocate.
fn watch_disk(
    mut disk: DiskWatch,
    ended: &PipeReader,
    mut allocations: Option<OwnedFd>,
) -> Result<(), Over> {
    loop {
        let pause = disk.check()?;
        let listener = allocations.as_ref().map_or(ended.as_fd(), AsFd::as_fd);
        match ready([ended.as_fd(), listener], pause) {
            [ended, _] if !ended.is_empty() => return disk.measure(),
            [_, asked] if asked.contains(PollFlags::IN) => {
                let mut verdict = Ok(());
                // It fails only if the caller was killed or interrupted meanwhile.
                let _ = sys::answer_filter(listener, |call| {
                    let [file, _, _, length, ..] = call.data.args;
                    let file = format!("/proc/{}/fd/{}", call.pid, file as u32);
                    verdict = disk.admit(Path::new(&file), length);
                    verdict.is_ok()
                });
                verdict?;
            }
            [_, closed] if !closed.is_empty() => allocations = None,
            _ => {}
        }
    }
}

/// Waits up to `patience` for any of `sources` to be readable or closed.
pub(in crate::linux) fn ready<const N: usize>(
    sources: [BorrowedFd; N],
    patience: Duration,
) -> [PollFlags; N] {
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let timeout = Timespec::try_from(patience).ok();
    while rustix::event::poll(&mut sources, timeout.as_ref()) == Err(Errno::INTR) {}
    sources.map(|source| source.revents())
}
