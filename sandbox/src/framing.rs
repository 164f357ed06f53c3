//! Messages on a stream between two of the sandbox's own processes. Both ends are the same build,
//! so no format here is frozen, and a kind that is not known is an error.

use std::io::{self, Read, Write};

use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) fn write(mut stream: impl Write, message: &impl Message) -> io::Result<()> {
    stream.write_all(&message.to_frame().to_bytes())
}

pub(crate) fn read<M: Message>(mut stream: impl Read) -> io::Result<M> {
    let mut header = [0; Frame::HEADER_BYTES];
    stream.read_exact(&mut header)?;
    let mut frame = announced(header)?;
    stream.read_exact(&mut frame.body)?;
    understand(&frame)
}

pub(crate) async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> io::Result<()> {
    let bytes = message.to_frame().to_bytes();
    stream.write_all(&bytes).await
}

pub(crate) async fn receive<M: Message>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<M> {
    understand(&receive_frame(stream).await?)
}

/// For frames that may come from another build.
pub(crate) async fn receive_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let mut header = [0; Frame::HEADER_BYTES];
    stream.read_exact(&mut header).await?;
    let mut frame = announced(header)?;
    stream.read_exact(&mut frame.body).await?;
    Ok(frame)
}

/// The error for a message that has no place where it came.
pub(crate) fn out_of_turn() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message came out of turn")
}

fn announced(header: [u8; Frame::HEADER_BYTES]) -> io::Result<Frame> {
    let (kind, length) = Frame::parse_header(header, MAX_BODY_BYTES).map_err(io::Error::other)?;
    Ok(Frame { kind, body: vec![0; length] })
}

fn understand<M: Message>(frame: &Frame) -> io::Result<M> {
    M::from_frame(frame).map_err(io::Error::other)?.ok_or_else(out_of_turn)
}
