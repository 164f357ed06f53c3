//! A command's process group: its start, its signals and its end.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::Duration;

use protocol::job::Ending;
use rustix::process::{Pid, Signal};
use tokio::signal::unix::SignalKind;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::program;
use crate::system::sys;
use crate::tunnel::Exec;

/// How often a group without its leader is looked for.
const LOOK: Duration = Duration::from_millis(50);

/// The command, which leads a session of its own, and what it starts.
#[derive(Clone, Copy)]
pub(super) struct Group(Pid);

impl Group {
    /// Starts the command with these standard streams, or with none.
    pub fn start(exec: &Exec, stdio: Option<[OwnedFd; 3]>) -> Result<Self, Ending> {
        let start = program::choose(&exec.command);
        let mut env = exec.env.clone();
        env.insert("PWD".into(), start.workdir.clone());
        let has_terminal = exec.terminal.is_some() && stdio.is_some();
        let stream = |index: usize| match &stdio {
            Some(stdio) => stdio[index].try_clone().map(Stdio::from),
            None => Ok(Stdio::null()),
        };
        let prepare = |command: &mut Command| -> io::Result<()> {
            command.stdin(stream(0)?).stdout(stream(1)?).stderr(stream(2)?);
            sys::before_exec(command, move || {
                rustix::process::setsid()?;
                if has_terminal {
                    rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
                }
                Ok(())
            });
            Ok(())
        };
        program::spawn(&exec.command, start, &env, &prepare).map(Self)
    }

    pub fn signal(self, signal: Signal) {
        // It fails only if all of the group has ended, or is another user's.
        rustix::process::kill_process_group(self.0, signal).ok();
    }

    /// Waits for the command's end, and brings that about at its timeout or once it is `hung_up`.
    pub async fn wait(self, exec: &Exec, hung_up: &CancellationToken) -> Ending {
        let mut exit = pin!(async {
            self.exit_code().await.map_or_else(|it| Ending::Fault(it.to_string()), Ending::Exited)
        });
        let is_late = tokio::select! {
            ending = &mut exit => return ending,
            () = sleep(exec.timeout.unwrap_or(Duration::MAX)) => true,
            () = hung_up.cancelled() => false,
        };
        let began = Instant::now();
        self.signal(if is_late { Signal::TERM } else { Signal::HUP });
        self.signal(Signal::CONT);
        let in_time = timeout(exec.grace, &mut exit).await.ok();
        let ending = match in_time {
            Some(ending) => ending,
            None => {
                self.signal(Signal::KILL);
                exit.await
            }
        };
        if !is_late {
            return ending;
        }
        // A shell dies of SIGTERM at once, while its children may ignore it.
        tokio::spawn(self.kill_after(exec.grace.saturating_sub(began.elapsed())));
        Ending::Timeout
    }

    async fn exit_code(self) -> io::Result<u8> {
        let mut exits = tokio::signal::unix::signal(SignalKind::child())?;
        loop {
            if let Some((_, reaped)) = sys::try_reap(Some(self.0))? {
                return Ok(reaped.code);
            }
            exits.recv().await;
        }
    }

    /// It watches the group meanwhile, since an empty group's id can be given to another.
    async fn kill_after(self, grace: Duration) {
        let emptied = async {
            while rustix::process::test_kill_process_group(self.0).is_ok() {
                sleep(LOOK).await;
            }
        };
        if timeout(grace, emptied).await.is_err() {
            self.signal(Signal::KILL);
        }
    }
}
