//! Passes one plain request on to its server, and streams the response back.

use std::io;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::MAX_HEAD_BYTES;

/// From the start of a request to the head of its response.
const AWAIT_RESPONSE: Duration = Duration::from_mins(10);

/// The headers that apply to one connection, besides those that `Connection` names.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub async fn forward(
    mut request: Request<Incoming>,
    server: TcpStream,
) -> io::Result<Response<Incoming>> {
    rewrite(&mut request).ok_or(io::ErrorKind::InvalidInput)?;
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_header_size(MAX_HEAD_BYTES);
    let handshake = builder.handshake::<_, Incoming>(TokioIo::new(server));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // It ends with the response's body, or as soon as nobody waits for that.
    tokio::spawn(connection);
    let response = timeout(AWAIT_RESPONSE, sender.send_request(request)).await?;
    let mut response = response.map_err(io::Error::other)?;
    remove_hop_by_hop(response.headers_mut());
    // An older server must not end the client's connection.
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}

/// Turns a request to a proxy into one to its server.
fn rewrite(request: &mut Request<Incoming>) -> Option<()> {
    let uri = std::mem::take(request.uri_mut());
    let target = match uri.query() {
        Some(query) => format!("{}?{query}", uri.path()),
        None => uri.path().into(),
    };
    *request.uri_mut() = target.parse::<Uri>().ok()?;
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    // Another `Host` could name an unlisted site that shares the server.
    let host = uri.authority()?.as_str().rsplit('@').next()?;
    headers.insert(HOST, HeaderValue::from_str(host).ok()?);
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    Some(())
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let lists = headers.get_all(CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<_> = lists.flat_map(|list| list.split(',')).map(str::to_owned).collect();
    for name in named.iter().map(|name| name.trim()).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
