//! MCP on this process's standard input and output.
//!
//! `rmcp` drops a line that is too long, and answers only if the request's id came first. Some
//! clients put it last, and would wait for ever. So such a line is read here, for its id alone.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::Arc;

use api::socket::Client;
use api::{Error, ErrorKind};
use futures::future::BoxFuture;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServiceExt};
use serde::Deserialize;
use tokio::io::{DuplexStream, Stdout};
use tokio::sync::mpsc;
use tokio_util::io::SyncIoBridge;

use super::caller::Node;
use super::wording::Wording;
use super::{MAX_MESSAGE_BYTES, Server, too_large};

/// Serves one client until it closes its end. The node is started when a tool first needs it.
pub async fn serve_stdio(
    home: &Path,
    connect: impl Fn() -> BoxFuture<'static, Result<Client, Error>> + Send + Sync + 'static,
) -> Result<(), Error> {
    let server = Server { node: Node::Remote(Arc::new(connect)), wording: Wording::new(home) };
    serve_boxed(server).await
}

/// Boxed and not generic, so that the server is compiled in this crate and not in the caller's.
fn serve_boxed(server: Server) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(serve(server))
}

async fn serve(server: Server) -> Result<(), Error> {
    let (lines, from_client) = tokio::io::duplex(64 << 10);
    let (refuse, refused) = mpsc::channel(1);
    let lines = SyncIoBridge::new(lines);
    std::thread::spawn(move || {
        sift(io::stdin().lock(), lines, |id| drop(refuse.blocking_send(id)))
    });
    let inner = AsyncRwTransport::new(from_client, tokio::io::stdout());
    let inner = inner.with_max_line_length(MAX_MESSAGE_BYTES);
    match server.serve(Stdio { inner, refused }).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|e| ErrorKind::Node.because(e)),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(ErrorKind::Usage.because(format_args!("that is no MCP client: {error}"))),
    }
}

struct Stdio {
    inner: AsyncRwTransport<RoleServer, DuplexStream, Stdout>,
    /// The id of each request that was too long.
    refused: mpsc::Receiver<Option<RequestId>>,
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let id = tokio::select! {
                biased;
                Some(id) = self.refused.recv() => id,
                message = self.inner.receive() => return message,
            };
            // This future may be dropped at any moment, and the answer must not go with it.
            tokio::spawn(self.inner.send(ServerJsonRpcMessage::error(too_large(), id)));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// Passes on the lines that are short enough, and has each other refused. Blocks.
fn sift(
    mut input: impl BufRead,
    mut output: impl Write,
    refuse: impl Fn(Option<RequestId>),
) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Request {
        id: RequestId,
    }
    loop {
        let mut line = Vec::new();
        match input.by_ref().take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line)? {
            0 => return Ok(()),
            MAX_MESSAGE_BYTES if !line.ends_with(b"\n") => {
                let mut rest = RestOfLine(Some(&mut input));
                let whole = io::BufReader::new(line.as_slice().chain(&mut rest));
                let request = serde_json::from_reader::<_, Request>(whole);
                io::copy(&mut rest, &mut io::sink())?;
                refuse(request.ok().map(|request| request.id));
            }
            _ => output.write_all(&line)?,
        }
    }
}

/// Ends after the next newline.
struct RestOfLine<R>(Option<R>);

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(input) = &mut self.0 else { return Ok(0) };
        let mut piece = Vec::new();
        let length = input.take(buffer.len() as u64).read_until(b'\n', &mut piece)?;
        buffer[..length].copy_from_slice(&piece);
        self.0.take_if(|_| piece.ends_with(b"\n"));
        Ok(length)
    }
}
