//! A request that was not carried out, and the status that says why.

use api::{Error, ErrorKind};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hints::Reader;
use serde_json::json;

/// Its body has the shape that `--json` gives an error.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }

    /// A request that does not match the OpenAPI document.
    pub fn malformed(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, api::schema::refusal(why))
    }

    /// For a call whose subject is known to exist, so that 404 would mislead.
    pub fn about_existing(error: Error) -> Self {
        Self::conflict_if(ErrorKind::NotFound, error)
    }

    /// For a call that a worker carries out, whose failure is no fault of this server.
    pub fn by_worker(error: Error) -> Self {
        Self::conflict_if(ErrorKind::Node, error)
    }

    fn conflict_if(kind: ErrorKind, error: Error) -> Self {
        if error.code == kind { Self::new(StatusCode::CONFLICT, error) } else { error.into() }
    }

    pub fn respond(self, reader: Reader) -> Response {
        (self.status, Json(json!({ "error": reader.json(&self.error) }))).into_response()
    }
}

/// The request was well formed, or it would not have reached the node. So none of these is 400.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::NotAllowed => StatusCode::FORBIDDEN,
            ErrorKind::Node => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}
