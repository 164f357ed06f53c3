//! Sessions, signals, descriptors and limits.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Calls `main`. The first thread's stack is large enough.
pub fn with_full_stack<T>(main: fn() -> T) -> T {
    main()
}

/// Before `main`, Rust opens `/dev/null` in place of a closed standard output, so that all writes
/// would seem to succeed. This runs earlier and opens it for reading only, so that they fail.
#[expect(unsafe_code, reason = "nothing else runs before Rust's own start-up code")]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
#[used]
static KEEP_CLOSED_STDOUT_FAILING: extern "C" fn() = {
    extern "C" fn fill_closed_descriptors() {
        use std::os::fd::AsRawFd;

        // A new descriptor gets the lowest free number, so standard input may come first.
        let open = || rustix::fs::open("/dev/null", OFlags::RDONLY, Mode::empty());
        while let Some(null) = open().ok().filter(|null| null.as_raw_fd() <= 1) {
            std::mem::forget(null);
        }
    }
    fill_closed_descriptors
};

/// Sets close-on-exec on every inherited descriptor other than the standard streams. A
/// node that held a pipe of `make` or of a test runner would keep them waiting forever.
pub fn close_inherited_files_on_exec() {
    close_fds::set_fds_cloexec(3, &[]);
}

/// Starts a process that is to outlive this one. It calls [`leave_terminal`] itself.
pub fn spawn_detached(command: Command) -> io::Result<tokio::process::Child> {
    tokio::process::Command::from(command).spawn()
}

/// Leaves the terminal's session, so that neither its Ctrl-C nor its end reaches this process.
pub fn leave_terminal() {
    // This fails only for a process that already leads a group.
    let _ = rustix::process::setsid();
}

/// Keeps the terminal's signals from what `command` starts, so that this process decides its end.
pub fn shield_from_terminal(command: &mut tokio::process::Command) {
    command.process_group(0);
}

/// Completes when the terminal closes, which then no longer ends the process.
pub fn hangup_signal() -> io::Result<impl Future<Output = ()>> {
    let mut hang_ups = signal(SignalKind::hangup())?;
    Ok(async move { hang_ups.recv().await.unwrap_or_default() })
}

/// Redirects stdout and stderr to the null device. Returns the old stdout, which no child inherits.
pub fn take_output() -> io::Result<File> {
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    let nothing = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    Ok(output.into())
}

/// Writes all of `bytes`, unbuffered, even to a stream that another process has made non-blocking.
pub fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&stream, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                // Whatever goes wrong here goes wrong again in the next write.
                let _ = rustix::event::poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Raises the limit on open files to its maximum. The usual 1,024 are too few for a busy node.
pub fn raise_open_files_limit() {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    // macOS reports no maximum, and may refuse more than the second number.
    for wanted in [1 << 20, 10_240] {
        let wanted = Some(maximum.unwrap_or(u64::MAX).min(wanted));
        let enough = current.is_none() || current >= wanted;
        let limit = Rlimit { current: wanted, maximum };
        if enough || rustix::process::setrlimit(Resource::Nofile, limit).is_ok() {
            return;
        }
    }
}

/// A stream of Ctrl-C presses, which no longer end the process.
#[derive(Debug)]
pub struct Interrupts(Signal);

impl Interrupts {
    /// Starts to listen, on the current runtime.
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::interrupt()).map(Self)
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}

/// Completes when the system or the user asks this process to end. It listens from now on.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupts, mut terminate) = (Interrupts::listen()?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            () = interrupts.next() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A command that runs the program given as its further arguments in a cgroup that this user may
/// divide, if this user needs one and has a service manager to ask.
pub fn in_delegated_cgroup() -> Option<Command> {
    let user = rustix::process::geteuid();
    // A program that starts us may have cleared the environment.
    let usual = || format!("/run/user/{}", user.as_raw()).into();
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").map_or_else(usual, PathBuf::from);
    (!user.is_root() && Path::exists(&runtime.join("systemd/private"))).then(|| {
        let mut command = Command::new("systemd-run");
        // A scope, unlike a service, keeps our environment and our namespaces.
        command.args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]);
        command.args(["--description=pitchin node", "--"]).env("XDG_RUNTIME_DIR", runtime);
        command
    })
}
