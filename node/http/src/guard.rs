//! What a request must pass. Any page in the person's browser, and any user of this computer, can
//! send one.

use std::net::IpAddr;
use std::time::Duration;

use api::ErrorKind;
use axum::Json;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use hints::Reader;
use serde_json::json;

use super::Web;
use super::refusal::Refusal;

/// How long the rest of a refused body is read, since a client that is cut off sees no answer.
const DRAINING: Duration = Duration::from_secs(2);

/// Refuses a name that an attacker's DNS could point here, and a page from any other origin.
pub async fn is_local(request: Request, next: Next) -> Response {
    let host = text(&request, header::HOST).unwrap_or_default();
    let mut response = match judge(host, text(&request, header::ORIGIN)) {
        Ok(()) => next.run(request).await,
        Err(why) if request.uri().path().starts_with("/v1/") => {
            Refusal::from(ErrorKind::NotAllowed.because(why)).respond(Reader::Program)
        }
        Err(why) => (StatusCode::FORBIDDEN, format!("{why}\n")).into_response(),
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub async fn has_mcp_token(State(web): State<Web>, request: Request, next: Next) -> Response {
    if bears(&request, &web.address.token) {
        return next.run(request).await;
    }
    let why = "send `Authorization: Bearer TOKEN`; `pitchin mcp url` gives the token\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], why).into_response()
}

pub async fn has_api_token(State(web): State<Web>, request: Request, next: Next) -> Response {
    if bears(&request, &web.address.api_token) {
        return next.run(request).await;
    }
    drain(request).await;
    let why = "send `Authorization: Bearer TOKEN`; `pitchin api url` gives the token";
    let refusal = Refusal::new(StatusCode::UNAUTHORIZED, ErrorKind::NotAllowed.because(why));
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal.respond(Reader::Program)).into_response()
}

fn bears(request: &Request, secret: &str) -> bool {
    let stated = text(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    stated.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && is_same(token.trim(), secret)
    })
}

/// Says what to do about a body that is too large. One of no stated length is cut off further in.
pub async fn is_small(request: Request, next: Next) -> Response {
    if stated_length(&request).is_none_or(|length| length <= mcp::MAX_MESSAGE_BYTES as u64) {
        return next.run(request).await;
    }
    drain(request).await;
    let refusal = json!({ "jsonrpc": "2.0", "id": null, "error": mcp::too_large() });
    (StatusCode::PAYLOAD_TOO_LARGE, Json(refusal)).into_response()
}

/// Reads and drops what is left of the body, unless the client waits to be asked for it.
pub async fn drain(request: Request) {
    if !request.headers().contains_key(header::EXPECT) {
        let pieces = request.into_body().into_data_stream();
        let rest = pieces.take_while(|piece| std::future::ready(piece.is_ok())).count();
        tokio::time::timeout(DRAINING, rest).await.ok();
    }
}

pub fn stated_length(request: &Request) -> Option<u64> {
    text(request, header::CONTENT_LENGTH)?.parse().ok()
}

/// Compares secrets in a time that tells nothing of them.
pub fn is_same(stated: &str, secret: &str) -> bool {
    blake3::hash(stated.as_bytes()) == blake3::hash(secret.as_bytes())
}

/// A header that is not text counts as there, and empty.
pub fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum NotLocal {
    #[error("pitchin answers only to 127.0.0.1, [::1] and localhost")]
    Host,
    #[error("pitchin does not answer pages from another origin")]
    Origin,
}

/// Any port will do for the host, so that the site can be reached through a tunnel.
fn judge(host: &str, origin: Option<&str>) -> Result<(), NotLocal> {
    let is_loopback = |authority: Authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    };
    if host.contains('@') || !host.parse().is_ok_and(is_loopback) {
        Err(NotLocal::Host)
    } else if origin.is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        Err(NotLocal::Origin)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_its_own_pages_pass() {
        for host in ["127.0.0.1:7", "localhost:8", "LOCALHOST", "[::1]:9"] {
            assert_eq!(judge(host, None).and(judge(host, Some(&format!("http://{host}")))), Ok(()));
        }
        for host in ["", "a.test", "localhost.a.test", "127.0.0.1.a.test", "a@localhost", "0.0.0.0"]
        {
            assert!(judge(host, None).is_err(), "{host}");
        }
        for origin in ["", "null", "http://a.test", "http://localhost:9", "https://localhost:8"] {
            assert!(judge("localhost:8", Some(origin)).is_err(), "{origin}");
        }
    }
}
