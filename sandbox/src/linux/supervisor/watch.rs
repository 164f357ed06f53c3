//! Watches a running job until it ends or must be ended, and gives the verdict.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use protocol::job::{Backend, Ending, Limit, Usage};
use protocol::units::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::{Order, Plan, Started, next_order, report_use};
use crate::Report;
use crate::linux::builtin::{Container, Question, Refusal};
use crate::linux::disk::{DiskWatch, Over};
use crate::linux::processes::Processes;
use crate::linux::sys::Answer;
use crate::linux::{builtin, sys};
use crate::step::Step;

/// How often memory is read: for the record, and where only the supervisor can cap it.
const SAMPLE: Duration = Duration::from_millis(250);
const GUARD: Duration = Duration::from_millis(50);
/// The longest time between two reports to the node of what the job uses.
const SLOWEST_REPORT: Duration = Duration::from_secs(2);

/// How long a job may go on after one of its processes was killed for memory. Its verdict is
/// settled, and a pool that waits for a dead worker would otherwise hang until the deadline.
const AFTER_OUT_OF_MEMORY: Duration = Duration::from_secs(10);

/// Waits for the job's end. The node cancels it through `control`. A leader that has said its
/// last word is given back unreaped, since its exit takes the job's mounts down, and that is slow.
pub(super) fn until_end(
    plan: &Plan,
    Started { leader, channel, processes, listener }: Started,
    mut disk: DiskWatch,
    control: &UnixStream,
) -> io::Result<(Report, Option<Pid>)> {
    let began = Instant::now();
    let handle = rustix::process::pidfd_open(leader, PidfdFlags::empty()).step("watch the job")?;
    // It fails only if the job has ended already.
    let send = |signal| rustix::process::pidfd_send_signal(&handle, signal).unwrap_or(());
    let kill = || send(Signal::KILL);
    let disk_in_use = AtomicU64::new(disk.in_use().0);
    let processes = Arc::new(processes);
    disk.follow(processes.clone());
    // Most jobs of a batch end before the watchdog's first look, and so need no thread for it.
    let first_look = disk.pause().min(GUARD / 2).min(plan.limits.timeout);
    let asks = listener.as_ref().unwrap_or(&channel).as_fd();
    let is_over = !ready([channel.as_fd(), control.as_fd(), asks], first_look)[0].is_empty();
    let (ended, announce_end) = io::pipe()?;
    let watch = || {
        watch_disk(disk, &disk_in_use, &ended, listener, &plan.container).inspect_err(|Over| kill())
    };
    std::thread::scope(|scope| {
        // A walk of the job's folder can take seconds, which the deadline must not wait for.
        let watchdog: Box<dyn FnOnce() -> Result<BTreeSet<Refusal>, Over>> = if is_over {
            Box::new(watch)
        } else {
            let thread = std::thread::Builder::new().spawn_scoped(scope, watch)?;
            Box::new(|| thread.join().unwrap_or_else(|_| Ok(BTreeSet::new())))
        };
        let mut usage = Usage::default();
        let job = Watched { plan, processes: &processes, began, disk_in_use: &disk_in_use };
        let (stopped, has_ended) =
            job.wait(channel.as_fd(), control, || send(Signal::TERM), &mut usage);
        usage.run_time = began.elapsed();
        if !has_ended && plan.cgroup.cpu_time().is_none() {
            usage.cpu_time = processes.cpu_time();
        }
        let said = has_ended.then(|| builtin::last_word(channel.as_fd())).flatten();
        let leaving = said.is_some().then_some(leader);
        kill();
        let reaped = said.map_or_else(|| sys::reap(Some(leader)).map(|(_, it)| it), Ok);
        drop(announce_end);
        let reaped = reaped?;
        let watched = watchdog();

        usage.cpu_time = plan.cgroup.cpu_time().unwrap_or(usage.cpu_time.max(reaped.cpu_time));
        let ceiling = plan.cgroup.peak_memory().unwrap_or(Bytes(u64::MAX));
        usage.peak_memory = usage.peak_memory.max(reaped.largest).min(ceiling);
        // A workspace outlives a process that is killed for memory, unless that is its init.
        let is_fatal = !plan.container.mode.workspace || (stopped.is_none() && reaped.signalled);
        let memory_ending = plan.cgroup.memory_ending(plan.limits.memory).filter(|_| is_fatal);
        let exit_after_stop = (stopped.is_some() && has_ended).then_some(reaped.code);
        let ending = match stopped {
            Some(Ending::Cancelled) => Ending::Cancelled,
            _ if watched.is_err() => Ending::DiskLimit,
            _ if let Some(ending) = memory_ending => ending,
            Some(ending) => ending,
            None if reaped.signalled => Ending::Fault("the sandbox was killed from outside".into()),
            None => Ending::Exited(reaped.code),
        };
        builtin::explain(plan, &ending, watched.unwrap_or_default());
        let unenforced = builtin::unenforced(&plan.cgroup);
        let bare = Report::unstarted(ending, Some(Backend::Builtin));
        Ok((Report { usage, unenforced, exit_after_stop, ..bare }, leaving))
    })
}

/// A job whose command is running.
struct Watched<'a> {
    plan: &'a Plan,
    processes: &'a Processes,
    began: Instant,
    disk_in_use: &'a AtomicU64,
}

impl Watched<'_> {
    /// Returns when the job has ended or must be killed: with the reason if it was stopped, and
    /// whether it has ended. `terminate` sends it SIGTERM.
    fn wait(
        &self,
        leader: BorrowedFd,
        control: &UnixStream,
        terminate: impl Fn(),
        usage: &mut Usage,
    ) -> (Option<Ending>, bool) {
        let Self { plan, processes, began, .. } = *self;
        let guarded = !plan.cgroup.enforces(Limit::Memory);
        let is_workspace = plan.container.mode.workspace;
        let mut stopped = None;
        let mut kill_at = Duration::MAX;
        let mut report_at = Duration::ZERO;
        loop {
            let next = if stopped.is_some() { kill_at } else { kill_at.min(plan.limits.timeout) };
            let left = next.saturating_sub(began.elapsed());
            let pause = left.min(if guarded { GUARD } else { SAMPLE });
            let reason = match ready([leader, control.as_fd()], pause).map(|it| !it.is_empty()) {
                [true, _] => return (stopped, true),
                [_, true] => match next_order(control) {
                    Order::Stop => Some(Ending::Cancelled),
                    Order::Kill => return (stopped.or(Some(Ending::Cancelled)), false),
                },
                _ => (began.elapsed() >= plan.limits.timeout).then_some(Ending::Timeout),
            };
            if stopped.is_none() && reason.is_some() {
                terminate();
                stopped = reason;
                kill_at = kill_at.min(began.elapsed() + plan.grace);
            }
            if began.elapsed() >= kill_at {
                return (stopped.or(Some(Ending::OutOfMemory)), false);
            }

            let mut memory = processes.memory_at_most();
            if guarded && memory > plan.limits.memory {
                memory = processes.memory();
            }
            usage.peak_memory = usage.peak_memory.max(memory);
            if guarded && memory > plan.limits.memory {
                if !is_workspace {
                    return (stopped.or(Some(Ending::OutOfMemory)), false);
                }
                processes.kill_largest();
            }
            match plan.cgroup.memory_ending(plan.limits.memory).filter(|_| !is_workspace) {
                Some(Ending::Evicted) => return (stopped.or(Some(Ending::Evicted)), false),
                Some(_) => kill_at = kill_at.min(began.elapsed() + AFTER_OUT_OF_MEMORY),
                None => {}
            }
            if began.elapsed() >= report_at {
                let measuring = Instant::now();
                let memory = plan.cgroup.memory_in_use().unwrap_or_else(|| processes.memory());
                report_use(control, memory, Bytes(self.disk_in_use.load(Ordering::Relaxed)));
                // Without a cgroup this reads every page table, so it gets a twentieth of the time.
                report_at = began.elapsed() + (measuring.elapsed() * 20).min(SLOWEST_REPORT);
            }
        }
    }
}

/// Runs `disk` until `ended` closes, and answers what the job's seccomp filter asks. Returns what
/// the job was refused.
fn watch_disk(
    mut disk: DiskWatch,
    in_use: &AtomicU64,
    ended: &PipeReader,
    mut questions: Option<OwnedFd>,
    container: &Container,
) -> Result<BTreeSet<Refusal>, Over> {
    let mut refusals = BTreeSet::new();
    loop {
        let pause = disk.check()?;
        in_use.store(disk.in_use().0, Ordering::Relaxed);
        let listener = questions.as_ref().map_or(ended.as_fd(), AsFd::as_fd);
        match ready([ended.as_fd(), listener], pause) {
            [ended, _] if !ended.is_empty() => return disk.finish().map(|()| refusals),
            [_, asked] if asked.contains(PollFlags::IN) => {
                let mut verdict = Ok(());
                // It fails only if the caller was killed or interrupted meanwhile.
                let _ = sys::answer_filter(listener, |call| {
                    if let Question::Refused(refusal, answer) =
                        Question::about(&call.data, container)
                    {
                        refusals.insert(refusal);
                        return answer;
                    }
                    let [file, _, _, length, ..] = call.data.args;
                    let file = format!("/proc/{}/fd/{}", call.pid, file as u32);
                    verdict = disk.admit(Path::new(&file), length);
                    if verdict.is_ok() { Answer::GoOn } else { Answer::Fail(Errno::NOSPC) }
                });
                verdict?;
            }
            [_, closed] if !closed.is_empty() => questions = None,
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
