//! Being the node, in the foreground or the background alike.

use tokio_util::sync::CancellationToken;

use super::{lock, log};
use crate::api::node::{Drain, Stop};
use crate::api::{self, Api, Call, ErrorKind, Updates};
use crate::home::Home;
use crate::settings::Settings;
use crate::socket::{Handler, Server};
use crate::{os, web};

/// Makes this process the node of `home`, and blocks until it has wound down. The process should
/// then end, which frees the home for the next. `on_claimed` may still change the settings.
pub fn serve(
    home: &Home,
    on_claimed: impl FnOnce() -> Result<(), api::Error>,
    on_ready: impl AsyncFnOnce(),
) -> Result<(), api::Error> {
    os::memory::reuse_large_blocks();
    lock::claim(home)?;
    on_claimed()?;
    let settings = Settings::load(home)?;
    log::start(home).map_err(|error| cannot("open its log", home, error))?;
    os::raise_open_files_limit();
    let runtime = tokio::runtime::Runtime::new().map_err(|error| cannot("start", home, error))?;
    let ended = runtime.block_on(live(home, settings, on_ready));
    tracing::info!(failed = ended.is_err(), "the node has stopped");
    // A copy that hangs on some dead mount must not keep the node from ending.
    runtime.shutdown_background();
    ended
}

async fn live(
    home: &Home,
    settings: Settings,
    on_ready: impl AsyncFnOnce(),
) -> Result<(), api::Error> {
    let asked_to_end = os::asked_to_end().map_err(|error| cannot("hear signals", home, error))?;
    let api = Api::start(home.clone(), settings).await?;
    web::start(&api).await;
    let server = Server::bind(home).map_err(|error| cannot("open its socket", home, error))?;
    let stopping = CancellationToken::new();
    let door = Door { api: api.clone(), stopping: stopping.clone() };
    // The socket closes as the winding down starts, so that a new command waits for a new node.
    tokio::spawn(stopping.clone().run_until_cancelled_owned(server.serve(door)));
    let (pid, release) = (std::process::id(), env!("CARGO_PKG_VERSION"));
    tracing::info!(pid, release, "the node is ready");
    let stop = async move {
        asked_to_end.await;
        stopping.cancel();
    };
    let announce = async {
        on_ready().await;
        std::future::pending().await
    };
    tokio::select! {
        ended = api.run_until(stop) => ended,
        never = announce => never,
    }
}

#[derive(Clone)]
struct Door {
    api: Api,
    stopping: CancellationToken,
}

impl Handler for Door {
    async fn handle(
        &self,
        name: &str,
        json: &[u8],
        updates: Updates,
    ) -> Result<Vec<u8>, api::Error> {
        let answer = self.api.dispatch(name, json, updates).await;
        if [Stop::NAME, Drain::NAME].contains(&name) && answer.is_ok() {
            self.stopping.cancel();
        }
        answer
    }
}

fn cannot(step: &str, home: &Home, error: std::io::Error) -> api::Error {
    ErrorKind::Node.because(format!("the node in {} cannot {step}: {error}", home.path().display()))
}
