//! HTTP on loopback: the API under `/v1`, MCP at `/mcp`, batches' results under `/results`, and
//! the dashboard.
//!
//! Every request passes [`guard::is_local`]. Each route then asks for its own secret.

mod dashboard;
mod guard;
mod metrics;
mod refusal;
mod results;
mod v1;

use std::io;

use api::site::Address;
use api::{Call, LocalNode};
use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use futures::future::BoxFuture;
use store::home::Home;

/// What a route may use.
#[derive(Clone)]
struct Web {
    api: LocalNode,
    home: Home,
    address: Address,
}

impl Web {
    /// Makes a call whose updates nobody hears.
    async fn ask<C: Call>(&self, call: C) -> Result<C::Reply, api::Error> {
        let (unheard, _) = tokio::sync::mpsc::channel(1);
        self.api.ask(call, unheard).await
    }
}

/// Serves the node `api`, whose home is `home`, on `listener`, which is bound to `address`.
///
/// The future is boxed, so that it is compiled in this crate and not in the caller's.
pub fn serve(
    api: LocalNode,
    home: Home,
    address: Address,
    listener: std::net::TcpListener,
) -> BoxFuture<'static, io::Result<()>> {
    let web = Web { api: api.clone(), home: home.clone(), address };
    let public = v1::routes("/v1", v1::Rights::Person)
        .route_layer(from_fn_with_state(web.clone(), guard::has_api_token));
    let routes = Router::new()
        .route_service("/mcp", mcp::http_service(api, home.path()))
        .route("/metrics", get(metrics::show))
        .route_layer(from_fn(guard::is_small))
        .route_layer(from_fn_with_state(web.clone(), guard::has_mcp_token))
        .route("/results/{key}/{*name}", get(results::show))
        .merge(public)
        .merge(dashboard::routes(&web))
        .layer(from_fn(guard::is_local))
        .with_state(web);
    Box::pin(async move {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        // Else an answer's last piece would wait for the acknowledgement of its first.
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        axum::serve(listener, routes).await
    })
}
