//! The HTTP proxy through which a job with `--allow-host` reaches its listed hosts.
//!
//! It takes `CONNECT`, whose bytes it passes on unread, and plain requests with an absolute URI.
//! Each request is judged by its own host, and gets a connection of its own.

mod dial;
mod forward;
mod problem;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::job::AllowedHost;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, watch};

use self::dial::{Route, Target};
use self::problem::Problem;

/// The most that the head of a request or a response may take.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long a client may take to send the head of its next request.
const AWAIT_REQUEST: Duration = Duration::from_mins(2);
const TUNNEL_BUFFER_BYTES: usize = 64 << 10;

/// A server's body, or the proxy's own text.
type Body = Either<Incoming, Full<Bytes>>;

/// Serves one connection to the proxy. `refused` gets the `HOST:PORT` of each refusal, which is what
/// the job would have to list. The connection is closed once `hosts` no longer allows its server.
pub async fn serve(
    stream: Stream,
    mut hosts: watch::Receiver<Vec<AllowedHost>>,
    refused: impl Fn(String) + Send,
) {
    let (refusals, heard) = mpsc::channel(1);
    let proxy = Arc::new(Proxy {
        hosts: hosts.clone(),
        refusals,
        route: Mutex::new(None),
        tunnel: Mutex::new(None),
    });
    let revoked = async { hosts.wait_for(|hosts| proxy.is_revoked(hosts)).await.is_ok() };
    tokio::select! {
        biased;
        true = revoked => {}
        () = carry(stream, Arc::clone(&proxy), heard, refused) => {}
    }
}

async fn carry(
    stream: Stream,
    proxy: Arc<Proxy>,
    mut heard: mpsc::Receiver<String>,
    refused: impl Fn(String) + Send,
) {
    let mut requests = answer_requests(stream, Arc::clone(&proxy));
    loop {
        tokio::select! {
            Some(target) = heard.recv() => refused(target),
            () = &mut requests => break,
        }
    }
    if let Ok(target) = heard.try_recv() {
        refused(target);
    }
    let tunnel = proxy.tunnel.lock().take();
    if let Some((client, mut server)) = tunnel
        && let Ok(client) = client.await
    {
        let (mut client, size) = (TokioIo::new(client), TUNNEL_BUFFER_BYTES);
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await.ok();
    }
}

/// Ends when the client leaves, or its connection becomes a tunnel.
fn answer_requests(stream: Stream, proxy: Arc<Proxy>) -> BoxFuture<'static, ()> {
    let service = service_fn(move |request: Request<Incoming>| {
        Arc::clone(&proxy).answer(request).map(Ok::<_, Infallible>).boxed()
    });
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(AWAIT_REQUEST)
        .max_header_size(MAX_HEAD_BYTES)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .map(drop)
        .boxed()
}

/// The state of one client's connection.
struct Proxy {
    hosts: watch::Receiver<Vec<AllowedHost>>,
    refusals: mpsc::Sender<String>,
    /// That of the latest request that was passed on.
    route: Mutex<Option<Route>>,
    /// Both ends of an accepted `CONNECT`.
    tunnel: Mutex<Option<(OnUpgrade, TcpStream)>>,
}

impl Proxy {
    fn is_revoked(&self, hosts: &[AllowedHost]) -> bool {
        self.route.lock().as_ref().is_some_and(|route| !route.is_allowed(hosts))
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let problem = match self.pass_on(request).await {
            Ok(response) => return response,
            Err(problem) => problem,
        };
        if let Some(target) = problem.to_allow() {
            self.refusals.send(target).await.ok();
        }
        problem.response().map(Either::Right)
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response<Body>, Problem> {
        let target = Target::of(request.method(), request.uri()).ok_or(Problem::Malformed)?;
        let hosts = self.hosts.borrow().clone();
        let (server, route) = dial::dial(&hosts, &target).await?;
        // The list may have changed meanwhile.
        if !route.is_allowed(&self.hosts.borrow()) {
            return Err(Problem::Unlisted(target.to_string()));
        }
        *self.route.lock() = Some(route);
        if request.method() == Method::CONNECT {
            *self.tunnel.lock() = Some((hyper::upgrade::on(request), server));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        match forward::forward(request, server).await {
            Ok(response) => Ok(response.map(Either::Left)),
            Err(cause) => Err(Problem::Unreachable(target.to_string(), cause)),
        }
    }
}
