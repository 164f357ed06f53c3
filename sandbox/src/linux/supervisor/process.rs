//! The supervisor's own side: from its plan to its report.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use protocol::job::{Backend, Ending};
use rustix::process::Pid;

use super::{Event, Plan, backend_for, watch};
use crate::linux::builtin::Requests;
use crate::linux::disk::DiskWatch;
use crate::linux::processes::Processes;
use crate::linux::{builtin, framing, handles, sys, vm};
use crate::step::Step;
use crate::{FileServer, Report};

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

/// The whole life of a supervisor.
pub(super) fn serve(files: FileServer) -> io::Result<()> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(c"pitchin-watch")?;
    let mut given = Vec::new();
    handles::receive(control.as_fd(), &mut [0], &mut given)?;
    let requests = given.pop().map(|channel| Requests { channel, files });
    let Event::Run(plan) = framing::read(&control)? else { return Err(framing::out_of_turn()) };
    // It is held until the mounts and the cgroup have gone.
    let _lock = match builtin::lock(&plan, control.as_fd()) {
        Ok(lock) => lock,
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {
            return tell(&control, unstarted(Ending::Cancelled));
        }
        Err(error) => return tell(&control, unstarted(Ending::Fault(error.to_string()))),
    };
    let node = control.try_clone()?;
    // If the node has gone, the watch sees that next.
    let on_start = move || drop(framing::write(node, &Event::Started(())));
    let ran = match &plan.machine {
        Some(machine) => {
            vm::supervise(&plan, machine, &control, on_start).map(|report| (report, None))
        }
        None => supervise(&plan, &control, requests, on_start),
    };
    let (report, leaving) = ran.unwrap_or_else(|error| {
        let backend = backend_for(plan.machine.as_ref());
        (Report::unstarted(Ending::Fault(error.to_string()), Some(backend)), None)
    });
    let told = tell(&control, report);
    let reaped = leaving.map(|leader| sys::reap(Some(leader))).transpose();
    // A cgroup that stays is swept when the node next starts.
    told.and(reaped).and(plan.cgroup.remove()).and(builtin::take_back_scratch(&plan))
}

fn tell(control: &UnixStream, report: Report) -> io::Result<()> {
    end_output().and(framing::write(control, &Event::Ended((report, std::process::id()))))
}

/// Lets go of the job's standard output and error, for whose end the node waits.
fn end_output() -> io::Result<()> {
    rustix::stdio::dup2_stdout(rustix::stdio::stdin())?;
    Ok(rustix::stdio::dup2_stderr(rustix::stdio::stdin())?)
}

/// Also gives the job's leader, if that is still on its way out.
fn supervise(
    plan: &Plan,
    control: &UnixStream,
    requests: Option<Requests>,
    on_start: impl FnOnce(),
) -> io::Result<(Report, Option<Pid>)> {
    let input = plan.stdin.as_ref().map(File::open).transpose().step("open the job's input")?;
    // The job gets a pipe, since through /dev/stdin it could reopen a file for writing.
    let (stdin, feed) = io::pipe()?;
    rustix::stdio::dup2_stdin(stdin)?;
    plan.cgroup.create(&plan.limits, plan.lent)?;
    let prepared = match builtin::prepare(plan, control.as_fd()) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {
            return Ok((unstarted(Ending::Cancelled), None));
        }
        prepared => prepared?,
    };
    let mut disk = DiskWatch::begin(plan, plan.limits.disk).step("measure the job's folder")?;
    if plan.container.mode.workspace || prepared.is_resumed {
        disk.count_existing();
    }
    let (mut report, leaving) = run(plan, control, disk, requests, (input, feed), on_start)?;
    if let Err(error) = prepared.take_back(&plan.container).step("take back the job's files")
        && report.ending == Ending::Exited(0)
    {
        report.ending = Ending::Fault(error.to_string());
    }
    Ok((report, leaving))
}

fn unstarted(ending: Ending) -> Report {
    Report::unstarted(ending, Some(Backend::Builtin))
}

/// Runs the job in its prepared folder. Its `input` goes to it through `feed`.
fn run(
    plan: &Plan,
    control: &UnixStream,
    disk: DiskWatch,
    requests: Option<Requests>,
    (input, mut feed): (Option<File>, PipeWriter),
    on_start: impl FnOnce(),
) -> io::Result<(Report, Option<Pid>)> {
    let started = match builtin::start(plan, control.as_fd(), requests)? {
        Ok(started) => started,
        Err(ending) => {
            let ending = plan.cgroup.memory_ending(plan.limits.memory).unwrap_or(ending);
            return Ok((unstarted(ending), None));
        }
    };
    match input {
        // It ends with the process if the job never reads it all.
        Some(mut input) => {
            drop(std::thread::Builder::new().spawn(move || io::copy(&mut input, &mut feed))?)
        }
        None => drop(feed),
    }
    on_start();
    watch::until_end(plan, started, disk, control)
}
