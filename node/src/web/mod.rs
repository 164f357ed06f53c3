//! HTTP on loopback: MCP at `/mcp`, batches' results under `/results`, and the dashboard.
//!
//! Every request passes [`guard::is_local`]. Each route then asks for its own secret.

mod dashboard;
mod guard;
mod metrics;
mod results;

use std::io;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;

use crate::api::{self, Api, Call, ErrorKind};
use crate::site::Address;
use crate::{blocking, mcp};

/// What a route may use.
#[derive(Clone)]
struct Web {
    api: Api,
    address: Address,
}

impl Web {
    /// Makes a call whose updates nobody hears.
    async fn ask<C: Call>(&self, call: C) -> Result<C::Reply, api::Error> {
        let (unheard, _) = tokio::sync::mpsc::channel(1);
        self.api.ask(call, unheard).await
    }
}

fn status_of(error: &api::Error) -> StatusCode {
    match error.code {
        ErrorKind::Usage => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Node => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::CONFLICT,
    }
}

/// Opens the site if it is expected, and serves it in the background whenever it opens.
pub async fn start(api: &Api) {
    let site = api.site().clone();
    if site.is_expected() && blocking::run(move || site.open()).await.is_err() {
        tracing::warn!("HTTP is not served; `pitchin mcp url` says why");
    }
    let api = api.clone();
    tokio::spawn(async move {
        if let Err(error) = serve(api).await {
            tracing::error!(%error, "HTTP is no longer served");
        }
    });
}

async fn serve(api: Api) -> io::Result<()> {
    let (address, listener) = api.site().opened().await;
    let web = Web { api: api.clone(), address };
    let routes = Router::new()
        .route_service("/mcp", mcp::http_service(api))
        .route("/metrics", get(metrics::show))
        .route_layer(from_fn(guard::is_small))
        .route_layer(from_fn_with_state(web.clone(), guard::has_token))
        .route("/results/{key}/{*name}", get(results::show))
        .merge(dashboard::routes(&web))
        .layer(from_fn(guard::is_local))
        .with_state(web);
    let listener = tokio::net::TcpListener::from_std(listener)?;
    // Else an answer's last piece would wait for the acknowledgement of its first.
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes).await
}
