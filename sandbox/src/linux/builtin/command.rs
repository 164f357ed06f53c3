//! Starting the command: its working folder and its cores.

use std::fs;
use std::path::{Path, PathBuf};

use protocol::job::Ending;
use rustix::process::Pid;
use rustix::thread::CpuSet;

use super::paths;
use crate::command::WORK;
use crate::process::Process;
use crate::program;

/// Makes the working folder if it is missing, for the owner of `/work`. Call it after the root has
/// changed, when no link can lead out. If it fails, so does the start, and that says why.
/// One in the mounts at the `writable` places is left to [`make_workdir_as_the_job`].
pub(super) fn make_workdir(process: &Process, writable: &[PathBuf]) {
    let workdir = Path::new(&process.command.otherwise.workdir);
    if let Ok(work) = rustix::fs::stat(WORK) {
        paths::make(workdir, true, Some((work.st_uid, work.st_gid)), writable).ok();
    }
}

/// The same before there is a job, for the user who will own `/work`: `borrowed`, or else this one.
/// One in `/work` is left to [`make_workdir_as_the_job`].
pub(super) fn make_workdir_ahead(process: &Process, borrowed: Option<(u32, u32)>) {
    let workdir = Path::new(&process.command.otherwise.workdir);
    if !workdir.starts_with(WORK) {
        paths::make(workdir, true, borrowed, &[]).ok();
    }
}

/// Makes the working folder if it is still missing. Call it when init has only the job's rights.
pub(super) fn make_workdir_as_the_job(process: &Process) {
    fs::create_dir_all(&process.command.otherwise.workdir).ok();
}

/// Keeps `init`, and all that it starts, on `cores`. None stands for all.
pub(super) fn keep_to(init: Pid, cores: &[usize]) {
    let mut set = CpuSet::new();
    for core in cores {
        set.set(*core);
    }
    if !cores.is_empty() {
        // The cores may have gone offline since. The cap holds without them.
        rustix::thread::sched_setaffinity(Some(init), &set).ok();
    }
}

/// Starts the command as a child of this process, with the same standard streams.
pub(super) fn spawn(Process { command, env, .. }: &Process) -> Result<Pid, Ending> {
    program::spawn_alone(command, program::choose(command), env)
}
