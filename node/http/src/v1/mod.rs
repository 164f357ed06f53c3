//! The HTTP API. One table of [`Route`]s dispatches the requests and gives the OpenAPI document.
//!
//! It is served twice: in full under `/v1` to a caller with the API token, and in part under the
//! dashboard's key. It holds no rule; each route is one or two calls to the node.

mod command;
mod download;
mod frames;
mod openapi;
mod route;
mod routes;
mod shapes;
mod spool;
mod validate;

use std::collections::BTreeMap;

use api::{Call, Error, ErrorKind, LocalNode, StreamCall};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::Response;
use axum::routing::any;
use hints::Reader;
use os::frames::Stream;
use store::home::Home;

use self::route::Route;
use self::routes::ROUTES;
use crate::refusal::Refusal;
use crate::{Web, guard};

/// Whose rights a request has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Person,
    /// Only the routes that are marked for it, and none of their options that a body would hold.
    Dashboard,
}

/// What a route's handler works with.
#[derive(Clone)]
struct Caller {
    api: LocalNode,
    home: Home,
    rights: Rights,
}

impl Caller {
    fn reader(&self) -> Reader {
        match self.rights {
            Rights::Person => Reader::Program,
            Rights::Dashboard => Reader::Dashboard,
        }
    }

    /// Makes a call whose updates nobody hears.
    async fn ask<C: Call>(&self, call: C) -> Result<C::Reply, Error> {
        let (unheard, _) = tokio::sync::mpsc::channel(1);
        self.api.ask(call, unheard).await
    }

    async fn open<C: StreamCall>(&self, call: C) -> Result<(C::Reply, Stream), Error> {
        let (unheard, _) = tokio::sync::mpsc::channel(1);
        self.api.open(call, unheard).await
    }
}

/// The routes that `rights` reach, under `prefix`. The caller adds the check of their secret.
pub fn routes(prefix: &str, rights: Rights) -> Router<Web> {
    let mut by_path: BTreeMap<&str, Vec<&'static Route>> = BTreeMap::new();
    for route in ROUTES.iter().filter(|route| rights == Rights::Person || route.is_for_dashboard) {
        by_path.entry(route.path).or_default().push(route);
    }
    by_path.insert("/{*unknown}", Vec::new());
    let mut router = Router::new();
    for (path, routes) in by_path {
        let handler = move |State(web): State<Web>, request: Request| {
            let caller = Caller { api: web.api, home: web.home, rights };
            dispatch(routes.clone(), caller, request)
        };
        router = router.route(&format!("{prefix}{path}"), any(handler));
    }
    router
}

/// Answers with the one of `routes`, which share a path, that has the request's method.
async fn dispatch(routes: Vec<&'static Route>, caller: Caller, mut request: Request) -> Response {
    let reader = caller.reader();
    let found = routes.iter().copied().find(|route| route.method == *request.method());
    let response = match found {
        Some(route) => match route.answer(caller, &mut request).await {
            Ok(response) => response,
            Err(refusal) => refusal.respond(reader),
        },
        None => no_route(&routes, reader),
    };
    guard::drain(request).await;
    response
}

fn no_route(others: &[&Route], reader: Reader) -> Response {
    if others.is_empty() {
        let error = ErrorKind::NotFound.because("no such route; /v1/openapi.json lists them");
        return Refusal::from(error).respond(reader);
    }
    let methods = others.iter().map(|route| route.method.as_str()).collect::<Vec<_>>().join(", ");
    let error = ErrorKind::Usage.because(format_args!("this path takes only {methods}"));
    let mut response = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, error).respond(reader);
    if let Ok(methods) = HeaderValue::from_str(&methods) {
        response.headers_mut().insert(header::ALLOW, methods);
    }
    response
}
