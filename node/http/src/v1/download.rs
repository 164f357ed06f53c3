//! Outputs, logs, stored files and receipts as downloads.
//!
//! A job's bytes are never a page. Only a picture gets its own type, for an `img`, in which no
//! script runs. A browser that is sent to the link saves the file, and one that showed it all the
//! same would give it no script and no origin.

use std::future::ready;

use api::{Call, Error, ErrorKind, Update};
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use hints::Reader;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Caller;
use super::shapes::{BYTES, Reply};

const POLICY: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const PICTURES: [&str; 7] = [
    "image/avif",
    "image/bmp",
    "image/gif",
    "image/jpeg",
    "image/png",
    "image/svg+xml",
    "image/webp",
];

pub struct Download {
    /// The file's name, with no folder.
    pub name: String,
    pub size: Option<u64>,
    pub body: Body,
}

impl Reply for Download {
    fn describe(_: &mut SchemaGenerator) -> (StatusCode, Value) {
        let description = "The exact bytes. A later failure breaks the connection before the end.";
        let content = json!({ BYTES: {}, "image/*": {} });
        (StatusCode::OK, json!({ "description": description, "content": content }))
    }

    fn respond(self, _: Reader) -> Response {
        let kind = mime_guess::from_path(&self.name).first_raw();
        let kind = kind.filter(|kind| PICTURES.contains(kind)).unwrap_or(BYTES);
        let name = utf8_percent_encode(&self.name, NON_ALPHANUMERIC);
        let disposition = format!("attachment; filename*=UTF-8''{name}");
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_DISPOSITION, disposition.as_str()),
            (header::CONTENT_SECURITY_POLICY, POLICY),
        ];
        let length = self.size.map(|size| [(header::CONTENT_LENGTH, size)]);
        (length, headers, self.body).into_response()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Log {
    Stdout,
    Stderr,
}

impl Log {
    /// What to call the download of this log of `job`.
    pub fn file_name(self, job: &str) -> String {
        match self {
            Self::Stdout => format!("{job}-stdout.txt"),
            Self::Stderr => format!("{job}-stderr.txt"),
        }
    }
}

/// What `call` sends on `log`, from `offset` on. A failure before the first piece is a refusal, and
/// a later one breaks the download. Dropping the body ends the call.
pub async fn relay<C: Call>(
    caller: &Caller,
    call: C,
    log: Log,
    offset: u64,
) -> Result<Body, Error> {
    let (api, (updates, heard)) = (caller.api.clone(), mpsc::channel(4));
    let calling = Box::pin(async move { api.ask(call, updates).await.map(drop) });
    relay_updates(calling, heard, log, offset).await
}

async fn relay_updates(
    calling: BoxFuture<'static, Result<(), Error>>,
    mut heard: mpsc::Receiver<Update>,
    log: Log,
    mut to_skip: u64,
) -> Result<Body, Error> {
    let calling = AbortOnDropHandle::new(tokio::spawn(calling));
    let pieces = stream::poll_fn(move |cx| heard.poll_recv(cx)).filter_map(move |update| {
        ready(match (update, log) {
            (Update::Stdout(mut piece), Log::Stdout) | (Update::Stderr(mut piece), Log::Stderr) => {
                let skipped = to_skip.min(piece.len() as u64);
                to_skip -= skipped;
                piece.drain(..skipped as usize);
                (!piece.is_empty()).then_some(Ok(piece))
            }
            _ => None,
        })
    });
    let end = stream::once(calling).map(move |ended| {
        match ended.map_err(|error| ErrorKind::Node.because(error)).flatten() {
            // An error of this kind says only that standard output is incomplete.
            Err(error) if log == Log::Stdout || error.code != ErrorKind::Output => Err(error),
            _ => Ok(Vec::<u8>::new()),
        }
    });
    let mut all = pieces.chain(end).boxed();
    let first = all.next().await.transpose()?;
    Ok(Body::from_stream(stream::iter(first.map(Ok)).chain(all)))
}
