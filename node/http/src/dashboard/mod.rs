//! The dashboard: the files of its page, the calls that the page makes, and a job's own bytes.
//!
//! All of it lies under `/dashboard/KEY/`, so the page's relative links carry the key. It holds no
//! rule, and reaches only the calls that are routed here.

mod bytes;
mod calls;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hints::Reader;
use serde::Deserialize;
use serde_json::json;

use super::{Web, guard, status_of};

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
    "job.js",
    "jobs.js",
    "main.js",
    "outputs.js",
    "overview.js",
    "parts.js",
    "workspaces.js",
];

pub fn routes(web: &Web) -> Router<Web> {
    let api = Router::new()
        .route("/status", get(calls::status))
        .route("/lending", get(calls::lending))
        .route("/lending/{change}", post(calls::change_lending))
        .route("/credits", get(calls::credits))
        .route("/credits/history", get(calls::history))
        .route("/receipts", get(calls::receipts))
        .route("/receipts/export", get(bytes::receipts))
        .route("/handed", get(calls::handed))
        .route("/jobs", get(calls::jobs))
        .route("/jobs/{job}", get(calls::job))
        .route("/jobs/{job}/cancel", post(calls::cancel))
        .route("/jobs/{job}/retry", post(calls::retry))
        .route("/jobs/{job}/logs/{log}", get(bytes::log))
        .route("/jobs/{job}/outputs", get(calls::outputs))
        .route("/jobs/{job}/outputs/{index}", get(bytes::output));
    Router::new()
        .route("/dashboard/{key}", get(add_slash))
        .route("/dashboard/{key}/", get(async || file("index.html")))
        .route("/dashboard/{key}/{name}", get(async |Path(Name { name })| file(&name)))
        .nest("/dashboard/{key}/api", api)
        .route_layer(from_fn_with_state(web.clone(), has_key))
        .route("/", get(async || locked()))
        .route("/dashboard", get(async || locked()))
        .route("/dashboard/", get(async || locked()))
}

/// A call that was not carried out, in the shape that `--json` gives it.
struct Refusal(api::Error);

impl From<api::Error> for Refusal {
    fn from(error: api::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = Reader::Dashboard.json(&json!({ "error": self.0 }));
        (status_of(&self.0), Json(body)).into_response()
    }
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
