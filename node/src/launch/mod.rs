//! A node's life as a process: one for each home, started on demand, and stopped on request.
//!
//! The node holds `node.lock` until its process ends, and opens its socket only when it is ready.
//! A command that finds no socket takes `start.lock` and starts a node; the others wait for it.

mod background;
mod lock;
mod log;
mod serve;

use std::time::Duration;

use tokio::time::{sleep, timeout};

pub use self::background::{Stage, run_stage};
pub use self::serve::serve;
use crate::api::node::Stop;
use crate::api::{self, ErrorKind};
use crate::home::Home;
use crate::socket::Client;

/// How long a node may take to start or to stop.
const PATIENCE: Duration = Duration::from_secs(120);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Connects to the node of `home`, and starts it first if need be.
pub async fn connect(home: &Home) -> Result<Client, api::Error> {
    let reach = async {
        loop {
            if let Ok(client) = Client::connect(home).await {
                return Ok(client);
            }
            match lock::turn_to_start(home)? {
                Some(_turn) if lock::holder(home)?.is_none() => match background::start(home).await
                {
                    // One in the foreground may have got there first.
                    Err(error) if error.code != ErrorKind::Conflict => return Err(error),
                    _ => {}
                },
                _ => sleep(LOOK_AGAIN).await,
            }
        }
    };
    timeout(PATIENCE, reach).await.unwrap_or_else(|_| Err(stuck(home, "does not answer")))
}

/// Ends the node of `home`, and returns its process id once it is gone. This never starts one.
pub async fn stop(home: &Home) -> Result<Option<u32>, api::Error> {
    let Some(pid) = lock::holder(home)? else {
        return Ok(None);
    };
    let end = async {
        // Another command may start the next node at once, and that one is not ours to stop.
        while lock::holder(home)? == Some(pid) {
            if let Ok(client) = Client::connect(home).await {
                // The lock tells whether it worked; the node may be gone before its reply.
                let _ = client.call(Stop, |_| Ok(())).await;
            }
            sleep(LOOK_AGAIN).await;
        }
        Ok(Some(pid))
    };
    timeout(PATIENCE, end).await.unwrap_or_else(|_| Err(stuck(home, "does not stop")))
}

fn stuck(home: &Home, how: &str) -> api::Error {
    let log = home.log();
    let advice = match lock::holder(home) {
        Ok(Some(pid)) => format!(", or end its process, {pid}"),
        _ => String::new(),
    };
    ErrorKind::Node.because(format!("the node {how}; see {}{advice}", log.display()))
}
