//! The process that ends a container when the node cannot: an engine would let it run forever.
//!
//! It runs this same binary. Each line on its standard input is the milliseconds until the job's
//! deadline, at which it kills the container. When its input ends, the node has gone, and it
//! removes the container, or stops one that is persistent.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::container::Container;
use super::{client, os};

/// Its first argument. The next two are the engine's address and the container's name.
const ROLE: &str = "--supervise-container";
/// Its last argument, for [`Orphan::Stop`].
const KEEP: &str = "--keep";
/// How many times it asks an engine that does not answer, a second apart.
const TRIES: usize = 60;

/// What becomes of a container whose node has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Orphan {
    Remove,
    Stop,
}

/// The node's handle. When it is dropped, the container is an [`Orphan`].
pub(super) struct Supervisor(Child);

impl Supervisor {
    pub fn start(address: &str, container: &Container, orphan: Orphan) -> io::Result<Self> {
        let mut command = Command::new(os::this_program()?);
        command
            .args([ROLE, address, &container.name])
            .args((orphan == Orphan::Stop).then_some(KEEP));
        os::detach(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()));
        command.spawn().map(Self)
    }

    /// Replaces the deadline.
    pub async fn allow(&mut self, time: Duration) -> io::Result<()> {
        let orders = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        orders.write_all(format!("{}\n", time.as_millis() + 1).as_bytes()).await
    }

    /// For when the container is known to be gone, or stopped if it is persistent.
    pub async fn dismiss(mut self) {
        self.0.kill().await.ok();
    }
}

/// In a supervisor, never returns.
pub(super) fn reexec() {
    let mut arguments = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned());
    if arguments.next().is_none_or(|role| role != ROLE) {
        return;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let done = match (runtime, arguments.next(), arguments.next()) {
        (Ok(runtime), Some(address), Some(name)) => {
            let orphan = if arguments.any(|it| it == KEEP) { Orphan::Stop } else { Orphan::Remove };
            runtime.block_on(supervise(address, name, orphan))
        }
        _ => false,
    };
    std::process::exit(i32::from(!done));
}

async fn supervise(address: String, name: String, orphan: Orphan) -> bool {
    let insist = async |remove: bool| {
        for _ in 0..TRIES {
            if let Ok(api) = client::open(&address, bollard::API_DEFAULT_VERSION) {
                let container = Container { api: &api, name: name.clone() };
                let done = if remove { container.remove().await } else { container.kill().await };
                if done.is_ok() {
                    return true;
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        false
    };
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    let mut left = Duration::MAX;
    loop {
        left = match tokio::time::timeout(left, orders.next_line()).await {
            Ok(Ok(Some(line))) => Duration::from_millis(line.parse().unwrap_or(u64::MAX)),
            Ok(_) => return insist(orphan == Orphan::Remove).await,
            Err(_) => {
                insist(false).await;
                Duration::MAX
            }
        };
    }
}
