//! Consoles, their events, and handles.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::process::Command;

use parking_lot::Mutex;
use tokio::signal::windows::{CtrlC, ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
use windows_sys::Win32::System::Console::{STD_ERROR_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE};
use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW,
};

use super::sys;

/// A console of its own that nobody sees, so that its children open no windows either.
const DETACHED: u32 = CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP;

/// Calls `main` with the 8 MiB of stack that other systems give it. Windows gives 1 MiB.
pub fn with_full_stack<T: Send + 'static>(main: fn() -> T) -> T {
    match std::thread::Builder::new().stack_size(8 << 20).spawn(main) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(_) => main(),
    }
}

/// Keeps this process's standard streams from all later children that are given others. A node
/// that held the pipe of `pitchin run … | more` would keep the reader waiting forever.
pub fn close_inherited_files_on_exec() {
    for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        sys::withhold(stream);
    }
}

/// Starts a process that is to outlive this one, and its console.
pub fn spawn_detached(command: Command) -> io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::from(command);
    // ssh and some assistants end all that is in their job object. Not all let a process leave it.
    let escaped = command.creation_flags(DETACHED | CREATE_BREAKAWAY_FROM_JOB).spawn();
    escaped.or_else(|_| command.creation_flags(DETACHED).spawn())
}

/// There is nothing left to do after [`spawn_detached`].
pub fn leave_terminal() {}

/// Keeps the console's events from what `command` starts, so that this process decides its end.
pub fn shield_from_terminal(command: &mut tokio::process::Command) {
    command.creation_flags(DETACHED);
}

/// Completes when the console closes, a few seconds before the end of the process. It listens from
/// now on.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    let mut closes = ctrl_close()?;
    Ok(async move { closes.recv().await.unwrap_or_default() })
}

/// Redirects stdout and stderr to the null device. Returns the old stdout, which no child inherits.
pub fn take_output() -> io::Result<File> {
    let output = io::stdout().as_handle().try_clone_to_owned()?;
    sys::replace_outputs(File::options().write(true).open(r"\\.\NUL")?.into())?;
    Ok(output.into())
}

/// Writes all of `bytes`, unbuffered. A console takes only text, so there a byte that is not UTF-8
/// shows as U+FFFD. Files and pipes get every byte as it is.
pub fn write_all(mut stream: impl Write + IsTerminal + AsHandle, bytes: &[u8]) -> io::Result<()> {
    // The start of a character whose rest is yet to come, on stdout and on stderr.
    static STARTED: [Mutex<Vec<u8>>; 2] = [const { Mutex::new(Vec::new()) }; 2];
    if stream.is_terminal() {
        let is_stderr = stream.as_handle().as_raw_handle() == io::stderr().as_raw_handle();
        let text = {
            let mut started = STARTED[usize::from(is_stderr)].lock();
            let mut text = [&started, bytes].concat();
            let last = text.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
            let goes_on = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
            *started = text.split_off(text.len() - if goes_on { last.len() } else { 0 });
            text
        };
        stream.write_all(String::from_utf8_lossy(&text).as_bytes())?;
    } else {
        stream.write_all(bytes)?;
    }
    stream.flush()
}

/// Windows has no limit to raise.
pub fn raise_open_files_limit() {}

/// A stream of Ctrl-C presses, which no longer end the process.
#[derive(Debug)]
pub struct Interrupts(CtrlC);

impl Interrupts {
    /// Starts to listen, on the current runtime.
    pub fn listen() -> io::Result<Self> {
        ctrl_c().map(Self)
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// Completes when the system or the user asks this process to end. It listens from now on.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupts, mut breaks) = (Interrupts::listen()?, ctrl_break()?);
    let (closed, mut shutdown) = (hangup_signal()?, ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            () = interrupts.next() => {}
            () = closed => {}
            _ = breaks.recv() => {}
            _ = shutdown.recv() => {}
        }
    })
}

/// Windows has no cgroups.
pub fn in_delegated_cgroup() -> Option<Command> {
    None
}
