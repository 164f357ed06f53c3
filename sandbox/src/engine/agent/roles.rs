//! What this program does when it is started inside a container.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::program::FOLDER;
use super::{READY, Role};
use crate::FileServer;

/// Tells process 1 that the other processes have been sent SIGTERM already.
const STOPPING: Signal = Signal::VTALARM;
/// Process 1 is not told when a process that the engine started has ended, so it polls.
const POLL: Duration = Duration::from_millis(20);
/// As the argument of a call on a process group, this is every process but the caller and process 1.
const ALL_OTHERS: Pid = Pid::INIT;

/// In one of the roles, never returns.
pub(crate) fn reexec(files: FileServer) {
    let Some(marker) = std::env::args_os().nth(1) else { return };
    let roles = [Role::Agent, Role::Init, Role::Terminate, Role::Hold];
    let Some(role) = roles.into_iter().find(|role| marker == role.marker()) else { return };
    // Outside a container, a mistyped command must not signal all of a person's processes.
    if !Path::new(FOLDER).is_dir() {
        return;
    }
    // A core file could reach the host's crash handler, with the job's memory in it.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
    let done = match role {
        Role::Agent => match say_ready() {
            Ok(()) => crate::agent::serve_stdio(files),
            failed => failed,
        },
        Role::Init => tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .and_then(|runtime| runtime.block_on(init())),
        Role::Terminate => terminate(),
        Role::Hold => hold(),
    };
    if let Err(error) = &done {
        eprintln!("pitchin: {error}");
    }
    std::process::exit(i32::from(done.is_err()));
}

fn say_ready() -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(&[READY])?;
    stdout.flush()
}

/// Reaps orphans until the container is stopped, and then waits for all other processes to end.
async fn init() -> io::Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let mut stopping = signal(SignalKind::from_raw(STOPPING.as_raw()))?;
    say_ready()?;
    loop {
        tokio::select! {
            _ = child_ended.recv() => reap(),
            _ = stopping.recv() => break,
            _ = terminated.recv() => {
                terminate_others();
                break;
            }
        }
    }
    // The test also succeeds for processes of other users.
    while rustix::process::test_kill_process_group(ALL_OTHERS).is_ok() {
        tokio::time::sleep(POLL).await;
        reap();
    }
    Ok(())
}

fn reap() {
    while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
}

/// Process 1 has the job's user, and reaches only that user's processes. This can run as root.
fn terminate() -> io::Result<()> {
    rustix::process::kill_process(Pid::INIT, STOPPING)?;
    terminate_others();
    say_ready()
}

fn terminate_others() {
    for signal in [Signal::TERM, Signal::CONT] {
        // It fails only if there is no other process.
        rustix::process::kill_process_group(ALL_OTHERS, signal).ok();
    }
}

/// Returns only if the command cannot start.
fn hold() -> io::Result<()> {
    // This read has no buffer, so the rest of the input is left for the command.
    if rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut [0_u8; 1]))? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut words = std::env::args_os().skip(2);
    let program = words.next().ok_or(io::ErrorKind::InvalidInput)?;
    Err(std::process::Command::new(program).args(words).exec())
}
