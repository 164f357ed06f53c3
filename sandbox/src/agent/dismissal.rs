//! When an agent leaves a sandbox that is stopping. It stays for as long as any other process does,
//! which may have output to send, or need the proxy to save its work.

use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::time::Duration;

use rustix::process::Pid;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::NAME;
use super::streams::Descriptor;
use crate::system::processes::Processes;

/// How often the other processes are looked for. Most are not the agent's children.
const LOOK: Duration = Duration::from_millis(10);

pub(super) enum Dismissal {
    /// The built-in sandbox's init closes this pipe when only agents are left.
    ByInit(Descriptor),
    /// An engine's process 1 waits for every process, so the agent must decide for itself.
    AfterSigterm(Signal),
}

impl Dismissal {
    pub fn watch(pipe: Option<PipeReader>) -> io::Result<Self> {
        match pipe {
            Some(pipe) => Descriptor::new(pipe).map(Self::ByInit),
            None => signal(SignalKind::terminate()).map(Self::AfterSigterm),
        }
    }

    pub async fn wait(self) {
        match self {
            Self::ByInit(pipe) => {
                pipe.read(&mut [0]).await.ok();
            }
            Self::AfterSigterm(mut sigterm) => {
                sigterm.recv().await;
                // Later ones do not count, since process 1 may start some while it waits.
                let mut others = processes();
                while !others.is_empty() {
                    tokio::time::sleep(LOOK).await;
                    others.retain(|pid| is_other(*pid));
                }
            }
        }
    }
}

fn processes() -> Vec<Pid> {
    let all = File::open("/proc").map(|all| Processes(all.into()));
    all.iter().flat_map(Processes::ids).collect()
}

/// Whether `pid` exists, and is neither process 1 nor an agent.
fn is_other(pid: Pid) -> bool {
    let name = fs::read(format!("/proc/{pid}/comm"));
    pid != Pid::INIT && name.is_ok_and(|name| name.trim_ascii_end() != NAME.to_bytes())
}
