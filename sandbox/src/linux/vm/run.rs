//! The supervisor of a job in a guest. The guest holds the job to its limits; this holds the guest
//! to them in turn, and keeps it out of the reserve of the host's disk.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::thread::Builder;
use std::time::Instant;

use protocol::job::{Backend, Ending};
use protocol::units::Bytes;

use super::Machine;
use super::qemu::{Ports, Qemu};
use super::share::Share;
use super::talk::{self, GRACE, Progress, Stage, Word};
use crate::Report;
use crate::linux::builtin::RootSource;
use crate::linux::disk::{DiskWatch, Over};
use crate::linux::supervisor::{Order, Plan, next_order, ready, report_use};
use crate::linux::{framing, sys};
use crate::step::Step;

/// Why the host stopped waiting for a guest.
enum Halt {
    /// The conversation is over, well or not.
    Finished,
    Late,
    DiskFull,
    /// The node wants it killed at once, or has died.
    Abandoned,
}

/// Runs `plan` in a guest. `on_start` is called when the command has started.
pub(in crate::linux) fn supervise(
    plan: &Plan,
    machine: &Machine,
    control: &UnixStream,
    on_start: impl FnOnce() + Send + 'static,
) -> io::Result<Report> {
    let mut disk = DiskWatch::begin(plan, Bytes(u64::MAX), None)?;
    let mut inner = plan.clone();
    inner.limits.disk = plan.limits.disk.min(disk.spare());
    let stdin = plan.stdin.as_ref().map(std::fs::metadata).transpose()?.map_or(0, |it| it.len());
    let content = disk.inputs() + Bytes(stdin) + inner.limits.disk;
    // All of it can be on the guest's disk, and once more among the results.
    disk.set_limit(content + content + content + Bytes::mib(256));

    let share = Share::of(&plan.container.base).step("open the image")?;
    let (mut qemu, Ports { job, files }) = Qemu::start(plan, machine, content)?;
    // An image's files have many owners, and are all the job's to read.
    let has_owners =
        plan.container.ids().is_some() && matches!(plan.container.base, RootSource::Image { .. });
    let borrowed = plan.container.borrowed.filter(|_| !has_owners);
    Builder::new().spawn(move || {
        // Only this thread changes its user: a guest can read no more than a container could.
        borrowed.map(|user| sys::become_user(user, None)).transpose()?;
        share.serve(&files)
    })?;
    let progress = Arc::new(Progress::new(machine.boot_time));
    let (finished, announce) = io::pipe()?;
    let talker = {
        let (port, progress) = (job.try_clone()?, progress.clone());
        Builder::new().spawn(move || {
            let _announce = announce;
            talk::converse(&port, &inner, &progress, on_start)
        })?
    };

    let mut cancelled = false;
    let guest = Guest { plan, qemu: &qemu, progress: &progress, port: &job };
    let halt = guest.watch(&mut disk, finished.as_fd(), control, &mut cancelled);
    let printed = qemu.stop().map(|line| format!(" ({line})")).unwrap_or_default();
    // With the guest gone it ends at once, unless it is stuck on a node that reads no logs.
    let over =
        !matches!(halt, Halt::Abandoned) && !ready([finished.as_fd()], GRACE / 12)[0].is_empty();
    let talked =
        over.then(|| talker.join().ok()).flatten().unwrap_or(Err(io::ErrorKind::TimedOut.into()));

    let stage = progress.lock().0.clone();
    let ending = match (halt, &stage, talked) {
        (Halt::DiskFull, ..) => Ending::DiskLimit,
        (_, Stage::Ended(report), Ok(())) => report.ending.clone(),
        _ if cancelled => Ending::Cancelled,
        _ if plan.cgroup.ran_out_of_memory() => Ending::OutOfMemory,
        (Halt::Late, Stage::Running(_), _) => Ending::Timeout,
        (_, Stage::Booting, _) => Ending::Fault(format!("the guest did not boot{printed}")),
        (Halt::Finished, _, Err(error)) => {
            Ending::Fault(format!("the guest failed: {error}{printed}"))
        }
        _ => Ending::Fault(format!("the guest stopped answering{printed}")),
    };
    // A guest that was cut off has sent no folder of results. If it did, this changes nothing.
    let _ = std::fs::create_dir(Path::new(&plan.folder).join("work/out"));
    let usage = stage.usage();
    let skipped = if let Stage::Ended(report) = stage { report.skipped } else { Vec::new() };
    Ok(Report {
        exit_after_stop: None,
        ending,
        backend: Some(Backend::Vm),
        usage,
        unenforced: Vec::new(),
        skipped,
    })
}

/// A guest that has been started.
struct Guest<'a> {
    plan: &'a Plan,
    qemu: &'a Qemu,
    progress: &'a Progress,
    port: &'a UnixStream,
}

impl Guest<'_> {
    /// Waits until `finished` closes, or the guest must be cut off.
    fn watch(
        &self,
        disk: &mut DiskWatch,
        finished: BorrowedFd,
        control: &UnixStream,
        cancelled: &mut bool,
    ) -> Halt {
        loop {
            let pause = match disk.check() {
                Ok(pause) => pause,
                Err(Over) => return Halt::DiskFull,
            };
            // Files can be on the host twice, in its folder and on the guest's disk.
            let most_disk = disk.inputs() + self.plan.limits.disk;
            report_use(control, self.qemu.memory_in_use(), disk.in_use().min(most_disk));
            let [ended, asked] = ready([finished, control.as_fd()], pause);
            let order = (!asked.is_empty()).then(|| next_order(control));
            *cancelled |= order.is_some();
            let (stage, due) = &mut *self.progress.lock();
            if order == Some(Order::Kill) {
                return Halt::Abandoned;
            } else if !ended.is_empty() {
                return Halt::Finished;
            } else if Instant::now() > *due {
                return Halt::Late;
            } else if order == Some(Order::Stop) {
                match stage {
                    Stage::Booting | Stage::Loading => return Halt::Late,
                    Stage::Running(_) => {
                        *due = Instant::now() + self.plan.grace + GRACE / 2;
                        // A guest that does not take it runs out of time.
                        let _ = (self.port.set_write_timeout(Some(GRACE / 60)))
                            .and_then(|()| framing::write(self.port, &Word::Stop(())));
                    }
                    Stage::Ended(_) => {}
                }
            }
        }
    }
}
