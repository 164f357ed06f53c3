//! Connects the engine's async streams to blocking code that reads and writes archives.

use std::io::{self, BufReader, BufWriter, Read, Write};

use bollard::errors::Error;
use futures::{Stream, TryStreamExt};
use tokio::io::DuplexStream;
use tokio_util::bytes::Bytes;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

const BUFFER_BYTES: usize = 256 << 10;

/// The bytes that `write` writes, and its result, which is ready once they have been read or
/// dropped. A reader that left early is not the writer's error.
pub(super) fn produce(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> (ReaderStream<DuplexStream>, impl Future<Output = io::Result<()>>) {
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    let task = tokio::task::spawn_blocking(move || match write(&mut writer).and(writer.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    });
    (ReaderStream::with_capacity(reader, BUFFER_BYTES), async { task.await? })
}

/// Passes `stream` to the blocking function `read`, and returns its result.
pub(super) async fn consume<T: Send + 'static>(
    stream: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
    read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(stream.map_err(io::Error::other))));
    tokio::task::spawn_blocking(|| read(&mut BufReader::with_capacity(BUFFER_BYTES, reader)))
        .await?
}
