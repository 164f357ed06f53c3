//! Copies files and folders to and from a sandbox, through its file server.

pub mod checkpoint;
mod server;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::path::{Path, PathBuf};

use api::ErrorKind;
use api::workspaces::{Copied, CopyFiles, Direction};
use os::{blocking, frames, tree};
use protocol::eviction::Usage;
use protocol::files::Skipped;
use protocol::hint;
use protocol::text::printable;
use protocol::workspace::copy::{Reply, Request, Shape, Upload, name_of};

pub use self::server::serve;
use super::Opener;
use crate::transfer::{self, ByteCounter, Error, Listed, Placement, Trust};

const MANIFEST: &str = "manifest";
/// Linux's limit on a path.
const MAX_REMOTE_BYTES: usize = 4096;

/// Copies as `cp -R` does. `scratch` is an empty folder in the home.
pub async fn copy(
    open: &Opener,
    scratch: &Path,
    request: &CopyFiles,
    counter: &ByteCounter,
) -> Result<Copied, api::Error> {
    if request.remote.len() > MAX_REMOTE_BYTES {
        let why = format!("a path in a sandbox has at most {MAX_REMOTE_BYTES} bytes");
        return Err(ErrorKind::Usage.because(why));
    }
    let local = PathBuf::from(&request.local);
    let remote = if request.remote.is_empty() { "." } else { request.remote.as_str() };
    match request.direction {
        Direction::Upload => upload(open, scratch, local, remote, counter).await,
        Direction::Download => download(open, remote, local, None, counter).await,
    }
}

async fn upload(
    open: &Opener,
    scratch: &Path,
    from: PathBuf,
    to: &str,
    counter: &ByteCounter,
) -> Result<Copied, api::Error> {
    let name = name_of(&tree::portable(from.as_os_str()));
    let folder = scratch.to_owned();
    let listing =
        blocking::run(move || list(&from, home_around(&folder).as_deref(), &folder.join(MANIFEST)));
    let Listed { shape, skipped, .. } = listing.await.map_err(failed)?;

    let mut stream = open().await?;
    let request = Request::Upload(Upload { to: to.into(), name, shape });
    frames::send(&mut stream, &request).await.map_err(Error::Link).map_err(failed)?;
    transfer::send(stream, &scratch.join(MANIFEST), counter).await.map_err(failed)?;
    Ok(copied(shape, skipped))
}

fn copied(shape: Shape, skipped: impl IntoIterator<Item = Skipped>) -> Copied {
    let skipped = skipped.into_iter().map(|it| api::record::Skipped::from(&it)).collect();
    Copied { count: shape.count(), bytes: shape.size.0, skipped }
}

/// Copies out of a sandbox, unless that would bring more than `limit`.
pub async fn download(
    open: &Opener,
    from: &str,
    to: PathBuf,
    limit: Option<Usage>,
    counter: &ByteCounter,
) -> Result<Copied, api::Error> {
    let mut stream = open().await?;
    let cut = |cause| failed(Error::Link(cause));
    frames::send(&mut stream, &Request::Download(from.into())).await.map_err(cut)?;
    let (shape, skipped) = match frames::receive::<Reply>(&mut stream).await.map_err(cut)? {
        Reply::Sending(sending) => sending,
        Reply::Failed(why) => return Err(ErrorKind::Input.because(transfer::sanitize(&why))),
    };
    if let Some(Usage { size, entries }) = limit
        && (shape.size > size || shape.entries > entries as u64)
    {
        let why = format!("they are over the limit of {entries} files and {size}");
        return Err(ErrorKind::Output.because(why));
    }
    let placement =
        Placement { to, name: name_of(from.as_bytes()), shape, trust: Trust::Untrusted };
    let shape = transfer::place(stream, placement, counter).await.map_err(failed)?;
    let safe = |it: Skipped| Skipped { path: printable(&it.path), reason: printable(&it.reason) };
    Ok(copied(shape, skipped.into_iter().map(safe)))
}

/// Lists a path as it was typed, following the links in it. Blocks.
fn list(source: &Path, private: Option<&Path>, manifest: &Path) -> Result<Listed, Error> {
    let unreadable = |cause: std::io::Error| {
        let source = printable(&source.to_string_lossy());
        Error::Source(format!("cannot read {source}: {cause}").into())
    };
    transfer::list_whole(&source.canonicalize().map_err(unreadable)?, private, Some(manifest))
}

/// The home that holds `scratch`, resolved. It is never sent as part of another folder. Blocks.
fn home_around(scratch: &Path) -> Option<PathBuf> {
    scratch.ancestors().find(|folder| folder.join("keyring").is_dir())?.canonicalize().ok()
}

fn failed(error: Error) -> api::Error {
    match error {
        Error::Link(_) => ErrorKind::Node.because(error).with_hint(hint!["copy it again"]),
        Error::Source(_) | Error::Invalid(_) => ErrorKind::Input.caused_by(error),
        Error::Destination(_) | Error::Exists(_) => ErrorKind::Output.caused_by(error),
    }
}
