//! A node's life as a process: one for each home, started on demand, and stopped on request.
//!
//! The node holds `node.lock` until its process ends, and opens its socket only when it is ready.
//! A command that finds no socket takes `start.lock` and starts a node; the others wait for it.

mod background;
mod lock;
mod log;
mod serve;
mod service;

use std::time::Duration;

use api::ErrorKind;
use api::node::{GetWorkload, Stop};
use api::socket::Client;
use os::service::Service;
use protocol::hint;
use store::home::Home;
use tokio::time::{sleep, timeout};

pub use self::background::{Stage, run_stage};
pub use self::serve::{RunNode, serve};
pub use self::service::{program, start_service};

/// How long a node may take to start or to stop.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How long a node may take to say how long its jobs need to stop.
const WORKLOAD_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Connects to the node of `home`, and starts it first if necessary.
pub async fn connect(home: &Home) -> Result<Client, api::Error> {
    let reach = async {
        loop {
            if let Ok(client) = Client::connect(home).await {
                return Ok(client);
            }
            match lock::try_start_lock(home)? {
                Some(_start_lock) if lock::holder(home)?.is_none() => match start(home).await {
                    // One in the foreground may have got there first.
                    Err(error) if error.code != ErrorKind::Conflict => return Err(error),
                    _ => {}
                },
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    };
    timeout(TIMEOUT, reach).await.unwrap_or_else(|_| Err(stuck(home, "does not answer")))
}

/// Starts the node through its service, if that works. Otherwise starts it directly, which also
/// reports why it fails.
async fn start(home: &Home) -> Result<(), api::Error> {
    match Service::installed(home.path()) {
        Some(service) if start_service(&service, home).await.is_ok() => Ok(()),
        _ => background::start(home).await,
    }
}

/// The process that is the node of `home`, whether or not it is ready.
pub fn running(home: &Home) -> Result<Option<u32>, api::Error> {
    lock::holder(home)
}

/// Ends whichever node `home` has now.
pub async fn stop_any(home: &Home) -> Result<(), api::Error> {
    let Some(pid) = running(home)? else { return Ok(()) };
    stop(home, pid).await.map(drop)
}

/// Ends the node of `home` that is the process `pid`. Once that is gone, this returns how many
/// attempts it handed back. It never starts a node.
pub async fn stop(home: &Home, pid: u32) -> Result<usize, api::Error> {
    let workload =
        async { Client::connect(home).await.ok()?.call(GetWorkload, |_| Ok(())).await.ok() };
    let grace = timeout(WORKLOAD_TIMEOUT, workload).await.ok().flatten().unwrap_or_default().grace;
    let end = async {
        let mut handed_back = 0;
        // Another command may start the next node at once, and that one is not ours to stop.
        while lock::holder(home)? == Some(pid) {
            if let Ok(client) = Client::connect(home).await {
                // The lock tells whether it worked; the node may be gone before its reply.
                let running = client.call(Stop, |_| Ok(())).await.unwrap_or(0);
                // A repeated call counts again the attempts that have not ended yet.
                handed_back = handed_back.max(running);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(handed_back)
    };
    timeout(TIMEOUT + grace, end).await.unwrap_or_else(|_| Err(stuck(home, "does not stop")))
}

fn stuck(home: &Home, how: &str) -> api::Error {
    let log = home.log();
    let advice = match lock::holder(home) {
        Ok(Some(pid)) => format!(", or end its process, {pid}"),
        _ => String::new(),
    };
    ErrorKind::Node
        .because(format!("the node {how}"))
        .with_hint(hint![format!("see {}{advice}", log.display())])
}
