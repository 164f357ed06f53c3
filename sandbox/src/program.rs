//! Finds and starts a program from inside a sandbox, for init and for agents.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{self, Read};

use futures::FutureExt;
use protocol::job::Ending;
use rustix::process::Pid;

use crate::command::{
    CANNOT_ENTER, Command, Entry, Files, Format, HEAD_BYTES, SHELL, Start, is_executable,
};
use crate::system::sys::{self, Strings};
use crate::system::{signals, vfork};

/// Sets what else a child is to have, such as its standard streams. It may be called twice.
type Prepare<'a> = dyn Fn(&mut std::process::Command) -> io::Result<()> + 'a;

/// Starts a program with its arguments and its environment.
type Launch<'a> = dyn Fn(CString, Strings, Strings) -> io::Result<Pid> + 'a;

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

fn at_once<T>(looking: impl Future<Output = T>) -> T {
    looking.now_or_never().expect("looking at the files inside never waits")
}

/// The start of `command` that suits the files as they are now.
pub(crate) fn choose(command: &Command) -> &Start {
    at_once(command.choose(&Inside))
}

/// Starts `command` as a child of this process, in the way of `start` and with only `env`.
pub(crate) fn spawn(
    command: &Command,
    start: &Start,
    env: &BTreeMap<String, String>,
    prepare: &Prepare<'_>,
) -> Result<Pid, Ending> {
    find_and_launch(command, start, env, &|program, argv, env| {
        let mut command = std::process::Command::new(&start.words[0]);
        command.current_dir(&start.workdir);
        prepare(&mut command)?;
        sys::before_exec(&mut command, move || Err(replace_process(&program, &argv, &env)));
        command.spawn().map(|child| Pid::from_child(&child))
    })
}

/// The same, but quicker, for a process with one thread whose child needs nothing prepared.
pub(crate) fn spawn_alone(
    command: &Command,
    start: &Start,
    env: &BTreeMap<String, String>,
) -> Result<Pid, Ending> {
    find_and_launch(command, start, env, &|program, argv, env| {
        let workdir = CString::new(start.workdir.as_str())?;
        vfork::spawn(&|| match rustix::process::chdir(workdir.as_c_str()) {
            Ok(()) => replace_process(&program, &argv, &env),
            Err(error) => error.into(),
        })
    })
}

fn find_and_launch(
    command: &Command,
    start: &Start,
    env: &BTreeMap<String, String>,
    launch: &Launch<'_>,
) -> Result<Pid, Ending> {
    let execute = |path: &str, argv: &[String]| {
        let env = Strings::new(env.iter().map(|(name, value)| format!("{name}={value}")))?;
        launch(CString::new(path)?, Strings::new(argv.iter().cloned())?, env)
    };
    // Looking up `.` needs the same right as entering the folder.
    fs::metadata(format!("{}/.", start.workdir)).map_err(|_| start.failure(CANNOT_ENTER))?;
    let path = at_once(start.locate(env.get("PATH").map_or("", String::as_str), &Inside))?;
    let format = Format::of(&at_once(Inside.head(&path)));
    let obstacle = || at_once(start.obstacle(&format, &Inside));
    // Through `env`, such a script would start and then fail obscurely.
    if format.has_crlf_in_name()
        && let Some(ending) = obstacle()
    {
        return Err(ending);
    }
    let mut argv = command.argv(start);
    let started = match execute(&as_typed(start, &path), &argv) {
        // As in a shell, a script needs no `#!` line.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && format == Format::Text => {
            argv.splice(..1, [SHELL.into(), as_typed(start, &path)]);
            execute(SHELL, &argv)
        }
        started => started,
    };
    started.map_err(|error| obstacle().unwrap_or_else(|| start.not_started(&error)))
}

/// A script gets this path as its `$0`.
fn as_typed(start: &Start, path: &str) -> String {
    let typed = &start.words[0];
    if typed.contains('/') { typed.clone() } else { path.into() }
}

/// Returns only if it fails. The C library's `execvp` would hand whatever the kernel refuses to a
/// shell, even a program for another processor. So this calls `execve` itself.
fn replace_process(program: &CStr, argv: &Strings, env: &Strings) -> io::Error {
    match sys::reset_signals().and_then(|()| signals::unblock_all()) {
        Ok(()) => sys::execve(program, argv, env),
        Err(error) => error,
    }
}
