//! Files that are left in the home's spool folder for the node to take.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use api::{Error, ErrorKind};
use axum::http::StatusCode;
use futures::StreamExt;
use protocol::units::Bytes;
use store::home::Home;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::shapes::Upload;
use crate::refusal::Refusal;

const MAX_STDIN: Bytes = Bytes::gib(1);
const BUFFER_BYTES: usize = 256 << 10;

/// A copy of the file at `path`, to be a job's standard input in every attempt. Blocks.
pub fn copy_stdin(home: &Home, path: &str) -> Result<TempPath, Error> {
    let source = api::v1::absolute("stdin_path", path)?;
    let copy = || -> io::Result<TempPath> {
        // Opening a named pipe would wait for its writer.
        if !std::fs::metadata(&source)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let (mut file, spooled) = create(&home.spool())?;
        if io::copy(&mut File::open(&source)?.take(MAX_STDIN.0 + 1), &mut file)? > MAX_STDIN.0 {
            return Err(io::Error::other(format!("it is over {MAX_STDIN}")));
        }
        Ok(spooled)
    };
    copy().map_err(|error| {
        let kind = ErrorKind::Input.unless_disk_full(&error);
        kind.because(format_args!("cannot copy `stdin_path`: {error}"))
    })
}

/// Saves the body of `upload`, unless it is larger than `room`.
pub async fn receive(home: &Home, upload: Upload, room: Bytes) -> Result<TempPath, Refusal> {
    let check = |size: u64| {
        if size <= room.0 {
            return Ok(());
        }
        let error = ErrorKind::Input.because(format_args!("the store has room for only {room}"));
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error))
    };
    check(upload.stated_length.unwrap_or(0))?;
    let folder = home.spool();
    let (file, spooled) = os::blocking::run(move || create(&folder)).await.map_err(cannot_save)?;
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, tokio::fs::File::from_std(file));
    let (mut pieces, mut size) = (upload.body.into_data_stream(), 0);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(Refusal::malformed)?;
        size += piece.len() as u64;
        check(size)?;
        file.write_all(&piece).await.map_err(cannot_save)?;
    }
    file.flush().await.map_err(cannot_save)?;
    Ok(spooled)
}

/// It has a file's usual mode, which a job that gets it will see.
fn create(folder: &Path) -> io::Result<(File, TempPath)> {
    let open = |path: &Path| File::create_new(path);
    tempfile::Builder::new().make_in(folder, open).map(NamedTempFile::into_parts)
}

fn cannot_save(error: io::Error) -> Error {
    let kind = ErrorKind::Node.unless_disk_full(&error);
    kind.because(format_args!("cannot save the file in pitchin's home: {error}"))
}
