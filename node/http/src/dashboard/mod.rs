//! The dashboard: the files of its page, and the part of the HTTP API that the page uses.
//!
//! All of it lies under `/dashboard/KEY/`, so the page's relative links carry the key. It holds no
//! rule, and reaches only the routes that the API marks for it.

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use serde::Deserialize;

use super::{Web, guard, v1};

/// The page may load only its own files, and the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "base.css",
    "views.css",
    "actions.js",
    "api.js",
    "batch.js",
    "chart.js",
    "computers.js",
    "credits.js",
    "dom.js",
    "format.js",
    "here.js",
    "job.js",
    "jobs.js",
    "main.js",
    "outputs.js",
    "overview.js",
    "parts.js",
    "workspaces.js",
];

pub fn routes(web: &Web) -> Router<Web> {
    Router::new()
        .route("/dashboard/{key}", get(add_slash))
        .route("/dashboard/{key}/", get(async || file("index.html")))
        .route("/dashboard/{key}/{name}", get(async |Path(Name { name })| file(&name)))
        .merge(v1::routes("/dashboard/{key}/api", v1::Rights::Dashboard))
        .route_layer(from_fn_with_state(web.clone(), has_key))
        .route("/", get(async || locked()))
        .route("/dashboard", get(async || locked()))
        .route("/dashboard/", get(async || locked()))
}

#[derive(Deserialize)]
struct Key {
    key: String,
}

#[derive(Deserialize)]
struct Name {
    name: String,
}

async fn has_key(
    State(web): State<Web>,
    Path(Key { key }): Path<Key>,
    request: Request,
    next: Next,
) -> Response {
    if !guard::is_same(&key, &web.address.dashboard_key) {
        return locked();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn locked() -> Response {
    let why = "this link is incomplete or out of date; `pitchin dashboard` gives the right one\n";
    (StatusCode::FORBIDDEN, why).into_response()
}

async fn add_slash(Path(Key { key }): Path<Key>) -> Redirect {
    Redirect::temporary(&format!("/dashboard/{key}/"))
}

fn file(name: &str) -> Response {
    let Some((_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = mime_guess::from_path(name).first_or_octet_stream();
    ([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *text).into_response()
}
