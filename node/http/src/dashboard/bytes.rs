//! Outputs, logs and receipts as downloads.
//!
//! A job's bytes are never a page. Only a picture gets its own type, for an `img`, in which no
//! script runs. A browser that is sent to the link saves the file, and one that showed it all the
//! same would give it no script and no origin.

use std::future::ready;

use api::jobs::{Follow, ListOutputs, ReadOutput};
use api::{Call, ErrorKind, Update, credits};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use protocol::ids::JobId;
use serde::Deserialize;

use super::Refusal;
use crate::Web;

const POLICY: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const BYTES: &str = "application/octet-stream";
const PICTURES: [&str; 7] = [
    "image/avif",
    "image/bmp",
    "image/gif",
    "image/jpeg",
    "image/png",
    "image/svg+xml",
    "image/webp",
];

#[derive(Deserialize)]
pub struct WhichOutput {
    job: JobId,
    index: usize,
}

#[derive(Deserialize)]
pub struct WhichLog {
    job: JobId,
    log: Log,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Log {
    Stdout,
    Stderr,
}

pub async fn output(
    State(web): State<Web>,
    Path(WhichOutput { job, index }): Path<WhichOutput>,
) -> Result<Response, Refusal> {
    let listed = web.ask(ListOutputs { job, offset: index }).await?;
    let body = relay(&web, ReadOutput { job, index }, Log::Stdout).await?;
    let (path, size) = listed.first().map_or(("", 0), |output| (&output.path, output.size));
    let kind = mime_guess::from_path(path).first_raw().filter(|kind| PICTURES.contains(kind));
    let name = path.rsplit('/').next().unwrap_or_default();
    Ok(([(header::CONTENT_LENGTH, size)], download(name, kind.unwrap_or(BYTES), body))
        .into_response())
}

pub async fn log(
    State(web): State<Web>,
    Path(WhichLog { job, log }): Path<WhichLog>,
) -> Result<Response, Refusal> {
    let call = Follow { job: job.to_string(), logs: true, to_the_end: false };
    let name = match log {
        Log::Stdout => format!("{job}-stdout.txt"),
        Log::Stderr => format!("{job}-stderr.txt"),
    };
    Ok(download(&name, BYTES, relay(&web, call, log).await?))
}

pub async fn receipts(State(web): State<Web>) -> Result<Response, Refusal> {
    Ok(download("receipts.jsonl", BYTES, relay(&web, credits::Export, Log::Stdout).await?))
}

fn download(name: &str, kind: &str, body: Body) -> Response {
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_DISPOSITION, &format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    (headers, body).into_response()
}

/// What a call sends on `log`. A failure before the first piece is a refusal, and a later one
/// breaks the download.
async fn relay<C: Call>(web: &Web, call: C, log: Log) -> Result<Body, api::Error> {
    let (api, (updates, mut heard)) = (web.api.clone(), tokio::sync::mpsc::channel(4));
    let calling = tokio::spawn(async move { api.ask(call, updates).await.map(drop) });
    let pieces = stream::poll_fn(move |cx| heard.poll_recv(cx)).filter_map(move |update| {
        ready(match (update, log) {
            (Update::Stdout(piece), Log::Stdout) | (Update::Stderr(piece), Log::Stderr) => {
                Some(Ok(piece))
            }
            _ => None,
        })
    });
    let end = stream::once(calling).map(|ended| {
        ended.map_err(|error| ErrorKind::Node.because(error)).flatten().map(|()| Vec::new())
    });
    let mut all = pieces.chain(end).boxed();
    let first = all.next().await.transpose()?;
    Ok(Body::from_stream(stream::iter(first.map(Ok)).chain(all)))
}
