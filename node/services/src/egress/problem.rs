//! The responses that the proxy gives in place of a server's.
//!
//! They end up in logs that a person or an assistant reads, so they name no option. The job's
//! notes have the hint.

use std::io;
use std::net::SocketAddr;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use protocol::web::Closed;

/// Why a request was not passed on. Each `String` is its `HOST:PORT`.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("pitchin's proxy takes only CONNECT HOST:PORT, and requests for http:// URLs")]
    Malformed,
    #[error("pitchin blocked {0}, which is not an allowed host")]
    Unlisted(String),
    #[error(
        "pitchin blocked {0}, which resolves to {2} on the worker, and {1} is not an allowed host"
    )]
    Closed(String, SocketAddr, Closed),
    #[error("pitchin's proxy cannot reach {0}: {1}")]
    Unreachable(String, io::Error),
}

impl Problem {
    /// For a refusal, the `HOST:PORT` that the job would have to list.
    pub fn to_allow(&self) -> Option<String> {
        match self {
            Self::Unlisted(target) => Some(target.clone()),
            Self::Closed(_, address, _) => Some(address.to_string()),
            Self::Malformed | Self::Unreachable(..) => None,
        }
    }

    pub fn response(&self) -> Response<Full<Bytes>> {
        let (status, remark) = match self {
            Self::Malformed => (StatusCode::BAD_REQUEST, ""),
            Self::Unlisted(_) | Self::Closed(..) => (StatusCode::FORBIDDEN, ""),
            Self::Unreachable(..) if os::proxy::is_set() => {
                (StatusCode::BAD_GATEWAY, "; it does not use the worker's own proxy")
            }
            Self::Unreachable(..) => (StatusCode::BAD_GATEWAY, ""),
        };
        let text = format!("{self}{remark}");
        let mut response = Response::new(Full::<Bytes>::from(format!("{text}\n")));
        *response.status_mut() = status;
        let plain = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, plain);
        // Some clients show nothing else, above all after a `CONNECT`.
        if let Ok(reason) = ReasonPhrase::try_from(text) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}
