//! Connections on the sandbox's loopback interface: to its ports, and from it to the proxy.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::Stream;
use crate::step::Step;
use crate::tunnel::Opener;

/// Each connection has two of these, in the sandbox's memory.
const BUFFER_BYTES: usize = 32 << 10;
/// The wait after a failure to accept, which comes from a lack of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// `None` if nothing listens on `port`.
pub(super) async fn connect(port: u16) -> io::Result<Option<TcpStream>> {
    match TcpStream::connect((IpAddr::V4(Ipv4Addr::LOCALHOST), port)).await {
        // The second try can fail in many ways on a computer without IPv6.
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Ok(TcpStream::connect((IpAddr::V6(Ipv6Addr::LOCALHOST), port)).await.ok())
        }
        connected => connected.map(Some).step(format_args!("connect to port {port}")),
    }
}

pub(super) async fn listen(port: u16) -> io::Result<TcpListener> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    bound.step(format_args!("listen on port {port} for the proxy"))
}

/// Passes each connection to the `node`, for as long as that keeps its `request` open.
pub(super) async fn proxy(
    listener: TcpListener,
    mut request: Stream,
    node: Opener,
) -> io::Result<()> {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = request.read_u8() => return Ok(()),
        };
        match accepted {
            Ok((socket, _)) => {
                let node = node.clone();
                tokio::spawn(async move { relay(socket, node.open().await?).await });
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// Copies in both directions. Each ends by itself, so an answer still arrives from a server that
/// has stopped reading.
pub(super) async fn relay(mut socket: TcpStream, stream: Stream) -> io::Result<()> {
    socket.set_nodelay(true).ok();
    let (from_socket, to_socket) = socket.split();
    let (from_stream, to_stream) = tokio::io::split(stream);
    let (inward, outward) =
        tokio::join!(pass(from_stream, to_socket), pass(from_socket, to_stream));
    inward.and(outward)
}

async fn pass(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut from = BufReader::with_capacity(BUFFER_BYTES, from);
    let copied = tokio::io::copy_buf(&mut from, &mut to).await;
    copied.and(to.shutdown().await)
}
