//! Starting a node that outlives the command, its terminal and its working folder.
//!
//! The child's output is a pipe on which it writes one line, [`StartResult`] as JSON. Anything else
//! there is the error message of a program that failed before it could become a node.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use api::ErrorKind;
use store::home::Home;

type StartResult = Result<(), api::Error>;

const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MANAGER_TIMEOUT: Duration = Duration::from_secs(5);

/// How far a process is on its way to being the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// A command has just started it.
    Spawned,
    /// The service manager has given it a cgroup.
    Delegated,
}

/// Starts a node, and returns when it is ready.
pub(super) async fn start(home: &Home) -> StartResult {
    let spawn = || {
        os::close_inherited_files_on_exec();
        let (from_child, to_parent) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["node", "spawned", "--home"]).arg(home.path());
        command.current_dir(home.path().ancestors().last().unwrap_or(home.path()));
        command.stdin(Stdio::null()).stdout(to_parent.try_clone()?).stderr(to_parent);
        // Tokio reaps the child, should it end before this process does.
        io::Result::Ok((os::spawn_detached(command)?, from_child))
    };
    let (mut child, from_child) = spawn().map_err(cannot_start)?;
    let output = tokio::task::spawn_blocking(move || {
        let mut output = Vec::new();
        from_child.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).map(|_| output)
    });
    let output = output.await.map_err(cannot_start)?.map_err(cannot_start)?;
    let output = String::from_utf8_lossy(&output);
    if let Some(result) = output.lines().find_map(|line| serde_json::from_str(line).ok()) {
        return result;
    }
    let status = child.wait().await.map_err(cannot_start)?;
    Err(cannot_start(match output.trim() {
        "" => format!("it ended with {status}; see {}", home.log().display()),
        message => message.into(),
    }))
}

/// What the started process does, to the end of its life.
pub fn run_stage(run_node: super::RunNode, stage: Stage, home: &Home) -> StartResult {
    if stage == Stage::Spawned {
        os::leave_terminal();
        if let Some(command) = os::in_delegated_cgroup().filter(|_| delegation_works()) {
            return keep(command, home).map_err(cannot_start);
        }
    }
    let mut parent = Some(os::take_output().map_err(cannot_start)?);
    let mut tell = |result: &StartResult| {
        // The command may have been interrupted, which is no reason for the node to stop.
        if let (Some(mut parent), Ok(line)) = (parent.take(), serde_json::to_string(result)) {
            let _ = writeln!(parent, "\n{line}");
        }
    };
    let ended = super::serve(run_node, home, || Ok(()), async || tell(&Ok(())));
    if ended.is_err() {
        tell(&ended);
    }
    ended
}

/// A service manager's socket can be there while the manager is dead, frozen or unwilling.
fn delegation_works() -> bool {
    let Some(mut trial) = os::in_delegated_cgroup() else { return false };
    let Ok(mut trial) = trial.arg("true").stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    else {
        return false;
    };
    let started = Instant::now();
    while started.elapsed() < MANAGER_TIMEOUT {
        if let Ok(Some(status)) = trial.try_wait() {
            return status.success();
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = trial.kill().and_then(|()| trial.wait());
    false
}

/// Runs the node through `command`, and stays behind in the login session while it lives: systemd
/// stops a user's manager, and the node with it, once that user's sessions hold no process.
fn keep(mut command: Command, home: &Home) -> io::Result<()> {
    command.arg(std::env::current_exe()?).args(["node", "delegated", "--home"]).arg(home.path());
    let mut node = command.spawn()?;
    drop(os::take_output()?);
    node.wait().map(drop)
}

fn cannot_start(cause: impl std::fmt::Display) -> api::Error {
    ErrorKind::Node.because(format!("cannot start the node: {cause}"))
}
