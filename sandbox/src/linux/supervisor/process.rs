//! The supervisor's own side: from each plan to its report.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use protocol::job::{Backend, Ending};
use rustix::process::Pid;

use super::{Event, Plan, backend_for, watch};
use crate::linux::builtin::{Slot, Streams};
use crate::linux::disk::DiskWatch;
use crate::linux::processes::Processes;
use crate::linux::{builtin, framing, handles, sys, vm};
use crate::step::Step;
use crate::{FileServer, Report};

/// How long the thread that feeds a job's input may outlast that job, if its slot is to be kept.
const FEEDER_PATIENCE: Duration = Duration::from_secs(1);

/// A job whose command has started.
pub(in crate::linux) struct Started {
    /// The supervisor's child. When it is killed, all of the job goes with it.
    pub leader: Pid,
    /// On which the leader says how the command ended.
    pub channel: OwnedFd,
    pub processes: Processes,
    /// Where the job asks before it allocates disk space at once, or tries what it may not.
    pub listener: Option<OwnedFd>,
}

/// The whole life of a supervisor. It takes jobs from `node` for as long as its slot is kept.
pub(super) fn serve(node: BorrowedFd, files: FileServer) -> io::Result<()> {
    let mut supervisor = Supervisor { node, files, slot: None, feeder: None };
    let Some(mut job) = Assigned::receive(node)? else { return Ok(()) };
    // It is held until the mounts and the cgroup have gone.
    let _lock = match builtin::lock(&job.plan, job.control.as_fd()) {
        Ok(lock) => lock,
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {
            return job.tell(unstarted(Ending::Cancelled));
        }
        Err(error) => return job.tell(unstarted(Ending::Fault(error.to_string()))),
    };
    let template = job.plan.template();
    while supervisor.serve_job(job).unwrap_or(false)
        && let Ok(Some(next)) = Assigned::receive(node)
    {
        job = next;
    }
    drop(supervisor);
    // What stays is swept when the node next starts.
    builtin::remove_slot(&template)
}

/// A job that the node has given to this supervisor.
struct Assigned {
    plan: Box<Plan>,
    control: UnixStream,
    /// Init's channel to the node, if the job can be entered.
    requests: Option<OwnedFd>,
}

impl Assigned {
    /// Waits for one, and takes its standard output and error as this process's own. `None` when
    /// the node has no more.
    fn receive(node: BorrowedFd) -> io::Result<Option<Self>> {
        let mut given = Vec::new();
        handles::receive(node, &mut [0], &mut given)?;
        let mut given = given.into_iter();
        let (Some(control), Some(output), Some(error)) = (given.next(), given.next(), given.next())
        else {
            return Ok(None);
        };
        rustix::thread::set_name(c"pitchin-watch")?;
        rustix::stdio::dup2_stdout(output)?;
        rustix::stdio::dup2_stderr(error)?;
        let control = UnixStream::from(control);
        let Event::Run(plan) = framing::read(&control)? else { return Err(framing::out_of_turn()) };
        Ok(Some(Self { plan, control, requests: given.next() }))
    }

    /// Lets go of the job's standard output and error, for whose end the node waits, and reports.
    fn tell(&self, report: Report) -> io::Result<()> {
        rustix::stdio::dup2_stdout(rustix::stdio::stdin())?;
        rustix::stdio::dup2_stderr(rustix::stdio::stdin())?;
        framing::write(&self.control, &Event::Ended((report, std::process::id())))
    }
}

struct Supervisor<'a> {
    node: BorrowedFd<'a>,
    files: FileServer,
    /// It is made for the first job, unless that runs in a guest.
    slot: Option<Slot>,
    /// The thread that copies the current job's input to it.
    feeder: Option<JoinHandle<io::Result<u64>>>,
}

impl Supervisor<'_> {
    /// Runs `job`, reports, and cleans up after it. It says whether the slot is ready for another.
    fn serve_job(&mut self, mut job: Assigned) -> io::Result<bool> {
        let ran = match &job.plan.machine {
            Some(machine) => job.control.try_clone().and_then(|node| {
                let on_start = move || announce_start(&node);
                Ok((vm::supervise(&job.plan, machine, &job.control, on_start)?, None))
            }),
            None => self.supervise(&job.plan, &job.control, job.requests.take()),
        };
        let (report, leaving) = ran.unwrap_or_else(|error| {
            let backend = backend_for(job.plan.machine.as_ref());
            (Report::unstarted(Ending::Fault(error.to_string()), Some(backend)), None)
        });
        // After a fault, nothing is known about the slot. A job that was stopped before it started
        // can have left mounts in it.
        let is_sound = !matches!(report.ending, Ending::Fault(_) | Ending::Cancelled);
        let told = job.tell(report);
        let reaped = leaving.map(|leader| sys::reap(Some(leader))).transpose();
        let taken_back = builtin::take_back_scratch(&job.plan);
        told.and(reaped).and(taken_back)?;
        let is_kept = job.plan.is_kept() && is_sound && self.join_feeder();
        let Some(slot) = self.slot.as_mut().filter(|_| is_kept) else { return Ok(false) };
        slot.renew(self.node)?;
        rustix::thread::set_name(c"pitchin-slot")?;
        framing::write(&job.control, &Event::Free(())).map(|()| true)
    }

    /// Says whether this process has one thread again, as it must to start another init. The feeder
    /// ends as soon as its pipe has no reader, but a job can have passed that pipe on.
    fn join_feeder(&mut self) -> bool {
        let Some(feeder) = self.feeder.take() else { return true };
        let began = Instant::now();
        while !feeder.is_finished() && began.elapsed() < FEEDER_PATIENCE {
            std::thread::sleep(Duration::from_millis(1));
        }
        feeder.is_finished() && feeder.join().is_ok()
    }

    /// Also gives the job's leader, if that is still on its way out.
    fn supervise(
        &mut self,
        plan: &Plan,
        control: &UnixStream,
        requests: Option<OwnedFd>,
    ) -> io::Result<(Report, Option<Pid>)> {
        let input = plan.stdin.as_ref().map(File::open).transpose().step("open the job's input")?;
        // The job gets a pipe, since through /dev/stdin it could reopen a file for writing.
        let (stdin, mut feed) = io::pipe()?;
        if let Some((uid, gid)) = plan.container.borrowed {
            // Opening /dev/stdout checks the pipe's owner.
            for pipe in [stdin.as_fd(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
                std::os::unix::fs::fchown(pipe, Some(uid), Some(gid))
                    .step("give the job its pipes")?;
            }
        }
        let slot = match &mut self.slot {
            Some(slot) => slot,
            none => none.insert(Slot::open(plan, self.files)?),
        };
        let has_scratch = slot.give_scratch(plan)?;
        let prepared = match builtin::prepare(plan, has_scratch, control.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                return Ok((unstarted(Ending::Cancelled), None));
            }
            prepared => prepared?,
        };
        let mut disk = DiskWatch::begin(plan, plan.limits.disk, slot.root())
            .step("measure the job's folder")?;
        if plan.container.mode.workspace || prepared.is_resumed {
            disk.count_existing();
        }
        let streams = Streams { stdin: stdin.into(), requests };
        let started = slot.start(plan, control.as_fd(), streams);
        let started = started.unwrap_or_else(|error| Err(Ending::Fault(error.to_string())));
        let (mut report, leaving) = match started {
            Ok(started) => {
                // Without an input, this closes the pipe.
                let copy = input.map(move |mut input| move || io::copy(&mut input, &mut feed));
                self.feeder =
                    copy.map(|copy| std::thread::Builder::new().spawn(copy)).transpose()?;
                announce_start(control);
                watch::until_end(plan, started, disk, control)?
            }
            Err(ending) => {
                (unstarted(plan.cgroup.memory_ending(plan.limits.memory).unwrap_or(ending)), None)
            }
        };
        slot.reclaim_scratch(plan);
        if let Err(error) = prepared.take_back(&plan.container).step("take back the job's files") {
            // A mount can be left in the slot, so it is not kept.
            self.slot = None;
            if report.ending == Ending::Exited(0) {
                report.ending = Ending::Fault(error.to_string());
            }
        }
        Ok((report, leaving))
    }
}

fn announce_start(control: &UnixStream) {
    // If the node has gone, the watch sees that next.
    framing::write(control, &Event::Started(())).ok();
}

fn unstarted(ending: Ending) -> Report {
    Report::unstarted(ending, Some(Backend::Builtin))
}
