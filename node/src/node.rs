//! Starts the services, and connects the front ends to them.

use api::node::{Drain, Stop};
use api::socket::{Answer, Handler, Server};
use api::{Call, ErrorKind, LocalNode, Updates};
use os::blocking;
use services::Node;
use services::site::Site;
use store::home::Home;
use store::settings::Settings;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Serves until it is asked to stop.
pub async fn run(
    home: Home,
    settings: Settings,
    ready: oneshot::Sender<()>,
) -> Result<(), api::Error> {
    let home = &home;
    let to_migrate = home.clone();
    let migrated = blocking::run(move || store::migrate(&to_migrate)).await;
    migrated.map_err(|error| cannot("upgrade its home", home, error))?;
    let shutdown_signal =
        os::shutdown_signal().map_err(|error| cannot("hear signals", home, error))?;
    let node = Node::start(home.clone(), settings).await?;
    let server = Server::bind(home).map_err(|error| cannot("open its socket", home, error))?;
    let stopping = CancellationToken::new();
    let calls = Calls { node: node.clone(), stopping: stopping.clone() };
    start_http(node.site().clone(), LocalNode::new(calls.clone()), home.clone()).await;
    // The socket closes as the winding down starts, so that a new command waits for a new node.
    tokio::spawn(stopping.clone().run_until_cancelled_owned(server.serve(calls)));
    let (pid, release) = (std::process::id(), env!("CARGO_PKG_VERSION"));
    tracing::info!(pid, release, "the node is ready");
    let stop = async move {
        shutdown_signal.await;
        stopping.cancel();
    };
    ready.send(()).ok();
    node.run_until(stop).await
}

/// Opens the HTTP port if it is expected, and serves it in the background whenever it opens.
async fn start_http(site: Site, node: LocalNode, home: Home) {
    let to_open = site.clone();
    if site.is_expected() && blocking::run(move || to_open.open()).await.is_err() {
        tracing::warn!("HTTP is not served; `pitchin mcp url` says why");
    }
    tokio::spawn(async move {
        let (address, listener) = site.opened().await;
        if let Err(error) = http::serve(node, home, address, listener).await {
            tracing::error!(%error, "HTTP is no longer served");
        }
    });
}

#[derive(Clone)]
struct Calls {
    node: Node,
    stopping: CancellationToken,
}

impl Handler for Calls {
    async fn handle(
        &self,
        name: &str,
        json: &[u8],
        updates: Updates,
    ) -> Result<Vec<u8>, api::Error> {
        let answer = self.node.dispatch(name, json, updates).await;
        if [Stop::NAME, Drain::NAME].contains(&name) && answer.is_ok() {
            self.stopping.cancel();
        }
        answer
    }

    async fn handle_connection(
        &self,
        name: &str,
        json: &[u8],
        updates: Updates,
    ) -> Result<Answer, api::Error> {
        match self.node.open_stream(name, json, &updates).await? {
            Some(answer) => Ok(answer),
            None => self.handle(name, json, updates).await.map(Answer::from),
        }
    }
}

fn cannot(step: &str, home: &Home, error: std::io::Error) -> api::Error {
    ErrorKind::Node.because(format!("the node in {} cannot {step}: {error}", home.path().display()))
}
