//! Init's part in starting the command: chooses among its starts, and finds and runs the program.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use futures::FutureExt;
use protocol::job::Ending;
use rustix::process::Pid;
use rustix::thread::CpuSet;

use super::paths;
use crate::command::{CANNOT_ENTER, Entry, Files, Format, HEAD_BYTES, Start, WORK, is_executable};
use crate::linux::sys;
use crate::process::Process;

const SHELL: &str = "/bin/sh";

/// The job's files, seen from inside it.
struct Inside;

impl Files for Inside {
    async fn entry(&self, path: &str) -> Entry {
        match fs::metadata(path) {
            Ok(found) if found.is_file() => Entry::File { executable: is_executable(&found) },
            Ok(found) if found.is_dir() => Entry::Folder,
            Ok(_) => Entry::Special,
            Err(_) => Entry::Missing,
        }
    }

    async fn head(&self, path: &str) -> Vec<u8> {
        let mut head = Vec::new();
        File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).ok();
        head
    }
}

/// Makes the working folder if it is missing, for the owner of `/work`. Call it after the root has
/// changed, when no link can lead out. If it fails, so does the start, and that says why.
/// One in the mounts at the `writable` places is left to [`make_workdir_as_the_job`].
pub(super) fn make_workdir(process: &Process, writable: &[PathBuf]) {
    let workdir = Path::new(&process.command.otherwise.workdir);
    if let Ok(work) = rustix::fs::stat(WORK) {
        paths::make(workdir, true, Some((work.st_uid, work.st_gid)), writable).ok();
    }
}

/// Makes the working folder if it is still missing. Call it when init has only the job's rights.
pub(super) fn make_workdir_as_the_job(process: &Process) {
    fs::create_dir_all(&process.command.otherwise.workdir).ok();
}

/// Keeps this process, and all that it starts, on `cores`. None stands for all.
pub(super) fn keep_to(cores: &[usize]) {
    let mut set = CpuSet::new();
    for core in cores {
        set.set(*core);
    }
    if !cores.is_empty() {
        // The cores may have gone offline since. The cap holds without them.
        rustix::thread::sched_setaffinity(None, &set).ok();
    }
}

/// Starts the command as a child of this process, which must have no other thread.
pub(super) fn spawn(process: &Process) -> Result<Pid, Ending> {
    try_spawn(process).now_or_never().expect("looking at the files inside never waits")
}

async fn try_spawn(process: &Process) -> Result<Pid, Ending> {
    let start = process.command.choose(&Inside).await;
    std::env::set_current_dir(&start.workdir).map_err(|_| start.failure(CANNOT_ENTER))?;
    let path = start.locate(process.search_path(), &Inside).await?;
    let format = Format::of(&Inside.head(&path).await);
    // Through `env`, such a script would start and then fail obscurely.
    if format.has_crlf_in_name()
        && let Some(ending) = start.obstacle(&format, &Inside).await
    {
        return Err(ending);
    }
    let mut argv = process.command.argv(start);
    let started = match execute(&as_typed(start, &path), &argv, process) {
        // As in a shell, a script needs no `#!` line.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && format == Format::Text => {
            argv.splice(..1, [SHELL.into(), as_typed(start, &path)]);
            execute(SHELL, &argv, process)
        }
        started => started,
    };
    match started {
        Ok(child) => Ok(child),
        Err(error) => {
            let obstacle = start.obstacle(&format, &Inside).await;
            Err(obstacle.unwrap_or_else(|| start.not_started(&error)))
        }
    }
}

/// A script gets this path as its `$0`.
fn as_typed(start: &Start, path: &str) -> String {
    let typed = &start.words[0];
    if typed.contains('/') { typed.clone() } else { path.into() }
}

/// The C library's `execvp` would hand whatever the kernel refuses to a shell, even a program for
/// another processor. So this calls `execve` itself.
fn execute(path: &str, argv: &[String], process: &Process) -> io::Result<Pid> {
    let argv =
        argv.iter().map(|word| CString::new(word.as_str())).collect::<Result<Vec<_>, _>>()?;
    let env = process.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let (program, env) = (CString::new(path)?, env.collect::<Result<Vec<_>, _>>()?);
    let mut command = std::process::Command::new(path);
    sys::before_exec(&mut command, sys::reset_signals);
    sys::before_exec(&mut command, move || Err(sys::execve(&program, &argv, &env)));
    command.spawn().map(|child| Pid::from_child(&child))
}
