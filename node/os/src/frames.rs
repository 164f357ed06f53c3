//! [`protocol::codec`]'s frames on any byte stream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use protocol::codec::{DecodeError, Frame, MAX_BODY_BYTES, Message};
pub use sandbox::{Duplex, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

/// The next frame, or `None` if the stream ends before one starts. Not cancel-safe.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin + ?Sized),
    limit: usize,
) -> io::Result<Option<Frame>> {
    let mut header = [0; Frame::HEADER_BYTES];
    let started = stream.read(&mut header).await?;
    if started == 0 {
        return Ok(None);
    }
    stream.read_exact(&mut header[started..]).await?;
    let (kind, length) = Frame::parse_header(header, limit).map_err(invalid)?;
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(Some(Frame { kind, body }))
}

/// Writes `frame`, without flushing.
pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin + ?Sized),
    frame: &Frame,
) -> io::Result<()> {
    // One write makes one packet of a small frame; a large one is not worth copying.
    if frame.body.len() <= 16 << 10 {
        return stream.write_all(&frame.to_bytes()).await;
    }
    stream.write_all(&frame.header()).await?;
    stream.write_all(&frame.body).await
}

/// The next message of the family `M`, skipping other kinds. The stream's end is an error.
pub async fn receive<M: Message>(stream: &mut (impl AsyncRead + Unpin + ?Sized)) -> io::Result<M> {
    loop {
        let frame = read(stream, MAX_BODY_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        if let Some(message) = M::from_frame(&frame).map_err(invalid)? {
            return Ok(message);
        }
    }
}

/// Writes `message` and flushes.
pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin + ?Sized),
    message: &impl Message,
) -> io::Result<()> {
    write(stream, &message.to_frame()).await?;
    stream.flush().await
}

fn invalid(error: DecodeError) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

/// `stream`, which keeps `held`, such as its place in a quota, for as long as it lives.
pub fn holding(stream: impl Duplex + 'static, held: impl Send + Unpin + 'static) -> Stream {
    Box::new(Holding { stream, _held: held })
}

struct Holding<S, T> {
    stream: S,
    _held: T,
}

impl<S: Duplex, T: Unpin> AsyncRead for Holding<S, T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: Duplex, T: Unpin> AsyncWrite for Holding<S, T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
