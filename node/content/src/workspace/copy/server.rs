//! The file server's side of a copy. It runs inside the sandbox.

use std::path::Path;
use std::time::Duration;

use os::frames::Stream;
use os::{blocking, frames};
use protocol::codec::{Frame, Message};
use protocol::files::STAGING_PREFIX;
use protocol::workspace::checkpoint;
use protocol::workspace::copy::{Reply, Request, Upload};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::{MANIFEST, list};
use crate::transfer::{self, ByteCounter, Error, Listed, Placement, Trust};

/// Where a manifest may go. An image need not have any one of them, and the working folder may be
/// a project that is mirrored.
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// How long the peer has to read a last reply.
const LINGER: Duration = Duration::from_secs(10);

/// Answers a stream that began with `first`. An unknown request closes it.
pub async fn serve(first: Frame, stream: Stream) {
    if let Ok(Some(request)) = checkpoint::Request::from_frame(&first) {
        return super::checkpoint::serve(request, stream).await;
    }
    match Request::from_frame(&first) {
        Ok(Some(Request::Upload(Upload { to, name, shape }))) => {
            let placement = Placement { to: to.into(), name, shape, trust: Trust::Own };
            // The transfer tells its sender what went wrong.
            transfer::place(stream, placement, &ByteCounter::default()).await.ok();
        }
        Ok(Some(Request::Download(source))) => send(source, stream).await,
        Ok(None) | Err(_) => {}
    }
}

async fn send(source: String, mut stream: Stream) {
    let listing = blocking::run(move || -> Result<_, Error> {
        let scratch = scratch()?;
        let listed = list(Path::new(&source), None, &scratch.path().join(MANIFEST))?;
        Ok((scratch, listed))
    });
    match listing.await {
        Ok((scratch, Listed { shape, skipped, .. })) => {
            if frames::send(&mut stream, &Reply::Sending((shape, skipped))).await.is_ok() {
                let manifest = scratch.path().join(MANIFEST);
                transfer::send(stream, &manifest, &ByteCounter::default()).await.ok();
            }
        }
        Err(error) => conclude(stream, Reply::Failed(error.to_string())).await,
    }
}

/// A folder for a manifest, which no listing includes. Blocks.
pub(super) fn scratch() -> Result<TempDir, Error> {
    let make = |parent| tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(parent).ok();
    TEMPORARY_FOLDERS.into_iter().find_map(make).ok_or_else(|| {
        let folders = TEMPORARY_FOLDERS.join(", ");
        Error::Destination(format!("the sandbox can write its list of files in none of {folders}"))
    })
}

/// Sends a reply that nothing follows. Dropping the stream at once could reset it, and lose that.
pub(super) async fn conclude(mut stream: Stream, reply: impl Message) {
    if frames::send(&mut stream, &reply).await.is_ok() && stream.shutdown().await.is_ok() {
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
    }
}
