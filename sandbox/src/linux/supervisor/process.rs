//! The supervisor's own side: from its plan to its report.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use protocol::job::{Backend, Ending};
use rustix::process::Pid;

use super::{Event, Plan, watch};
use crate::Report;
use crate::linux::builtin;
use crate::linux::disk::DiskWatch;
use crate::linux::processes::Processes;
use crate::step::Step;

/// A job whose command has started.
pub(in crate::linux) struct Started {
    /// The supervisor's child. When it is killed, all of the job goes with it.
    pub leader: Pid,
    pub processes: Processes,
    /// Where the job asks before it allocates disk space at once.
    pub allocations: Option<OwnedFd>,
}

/// The whole life of a supervisor.
pub(in crate::linux) fn main() -> ! {
    std::process::exit(serve().map_or(1, |()| 0))
}

fn serve() -> io::Result<()> {
    let mut control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(c"pitchin-watch")?;
    let Some(Event::Run(plan)) = Event::read(&mut control)? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let report = supervise(&plan, &mut control).unwrap_or_else(|error| {
        Report::unstarted(Ending::Fault(error.to_string()), Some(Backend::Builtin))
    });
    // A cgroup that stays is swept when the node next starts, and is no reason to lose a result.
    let _ = plan.cgroup.remove();
    Event::Ended(report).write(&mut control)
}

fn supervise(plan: &Plan, control: &mut UnixStream) -> io::Result<Report> {
    let input = plan.stdin.as_ref().map(File::open).transpose().step("open the job's input")?;
    // The job gets a pipe, since through /dev/stdin it could reopen a file for writing.
    let (stdin, mut feed) = io::pipe()?;
    rustix::stdio::dup2_stdin(stdin)?;
    plan.cgroup.create(&plan.limits)?;
    builtin::prepare(plan)?;
    let disk = DiskWatch::begin(Path::new(&plan.folder), plan.limits.disk, plan.disk_reserve);
    let disk = disk.step("measure the job's folder")?;
    let started = match builtin::start(plan, control.as_fd())? {
        Ok(started) => started,
        Err(_) if plan.cgroup.ran_out_of_memory() => {
            return Ok(Report::unstarted(Ending::OutOfMemory, Some(Backend::Builtin)));
        }
        Err(ending) => return Ok(Report::unstarted(ending, Some(Backend::Builtin))),
    };
    match input {
        // It ends with the process if the job never reads it all.
        Some(mut input) => {
            drop(std::thread::Builder::new().spawn(move || io::copy(&mut input, &mut feed))?)
        }
        None => drop(feed),
    }
    // If the node has gone, the watch sees that next.
    let _ = Event::Started(()).write(control);
    let (ending, usage) = watch::until_end(plan, started, disk, control.as_fd())?;
    Ok(Report {
        ending,
        backend: Some(Backend::Builtin),
        usage,
        unenforced: builtin::unenforced(&plan.cgroup),
    })
}
