//! Carries a job's checkpoint folder: out of its sandbox, to its submitter, and to the next worker.
//!
//! [`protocol::workspace::checkpoint`] has the rules.

mod kept;
mod settle;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use api::ErrorKind;
use os::frames::Stream;
use os::{blocking, frames};
use protocol::ids::Blake3;
use protocol::units::Bytes;
use protocol::workspace::checkpoint::{Reply, Request, Snapshot};
use protocol::workspace::copy::Root;
use tokio::time::timeout;

pub use self::kept::KeptCheckpoint;
pub(super) use self::settle::serve;
use super::MANIFEST;
use super::server::conclude;
use crate::transfer::{self, ByteCounter, Error, Expect, Origin};
use crate::workspace::Opener;

/// How long a file server may take to reply.
const AWAIT_REPLY: Duration = Duration::from_mins(10);

/// Describes the resolved `folder`, and writes its manifest if there is a `scratch` folder for
/// that. Blocks.
pub fn describe(folder: &Path, scratch: Option<&Path>) -> Reply {
    if folder.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Reply::Nothing(());
    }
    let manifest = scratch.map(|scratch| scratch.join(MANIFEST));
    let listed = match transfer::list_whole(folder, None, manifest.as_deref()) {
        Ok(listed) => listed,
        Err(error) => return Reply::Failed(error.to_string()),
    };
    match listed.denied {
        Some(path) => Reply::Failed(format!("the job's own user may not read {path}")),
        None if listed.shape.root == Root::File => Reply::Failed("it is not a folder".into()),
        // A job that empties the folder before it saves must not lose its last checkpoint.
        None if listed.shape.entries == 0 => Reply::Nothing(()),
        None => Reply::Sending(Snapshot {
            stamp: listed.stamp,
            entries: listed.shape.entries,
            size: listed.shape.size,
            skipped: listed.skipped.into_iter().next(),
        }),
    }
}

/// Copies the `folder` of a job that has ended to `into`, and returns once that is on disk. It
/// writes a manifest in `scratch`.
pub async fn duplicate(
    folder: &Path,
    into: &Path,
    scratch: &Path,
    reserve: Bytes,
) -> Result<(), Error> {
    let (folder, listed_in) = (folder.to_owned(), scratch.to_owned());
    let Snapshot { entries, size, .. } =
        match blocking::run(move || describe(&folder, Some(&listed_in))).await {
            Reply::Sending(snapshot) => snapshot,
            Reply::Nothing(()) => return Ok(()),
            Reply::Busy(why) | Reply::Failed(why) => return Err(Error::Source(why.into())),
        };
    let (origin, counter) = (Origin::Local(scratch.join(MANIFEST)), ByteCounter::default());
    transfer::receive_update(origin, into, None, Expect { entries, size, reserve }, &counter)
        .await?;
    let into = into.to_owned();
    blocking::run(move || transfer::sync_received(&into, entries)).await.map_err(unwritable)
}

/// Sends `reply`, and the files that it announces, whose manifest is in `scratch`. Returns their
/// size if they have arrived.
pub async fn answer(mut stream: Stream, reply: Reply, scratch: &Path) -> Option<Bytes> {
    let Reply::Sending(Snapshot { size, .. }) = reply else {
        conclude(stream, reply).await;
        return None;
    };
    frames::send(&mut stream, &reply).await.ok()?;
    transfer::send(stream, &scratch.join(MANIFEST), &ByteCounter::default()).await.ok()?;
    Some(size)
}

/// Copies `folder` out of a running sandbox and into `scratch`, unless it has the stamp `known`.
/// Returns what to [`answer`]. `reserve` must stay free on the disk. Any failure of `open` but
/// [`ErrorKind::NotAllowed`] counts as [`Error::Link`].
pub async fn copy_out(
    open: &Opener,
    folder: &str,
    known: Option<Blake3>,
    scratch: &Path,
    reserve: Bytes,
) -> Result<Reply, Error> {
    let (snapshot, stream) = match ask(open, Request::Snapshot((folder.into(), known))).await? {
        (Reply::Sending(snapshot), stream) => (snapshot, stream),
        (other, _) => return Ok(other),
    };
    let Snapshot { stamp, entries, size, skipped } = snapshot;
    // The copy must leave room for the job's next checkpoint.
    let expect = Expect { entries, size, reserve: reserve + size };
    let (files, counter) = (scratch.join("files"), ByteCounter::default());
    match transfer::receive(Origin::Peer(stream), &files, expect, &counter).await {
        Ok(()) => {}
        Err(Error::Source(_)) => return Ok(Reply::Busy(settle::CHANGING.into())),
        Err(error @ Error::Link(_)) => return Err(error),
        Err(error) => return Ok(Reply::Failed(format!("its worker cannot copy it: {error}"))),
    }
    match ask(open, Request::Confirm((folder.into(), stamp))).await?.0 {
        Reply::Nothing(()) => {}
        _ => return Ok(Reply::Busy(settle::CHANGING.into())),
    }
    let scratch = scratch.to_owned();
    let copy = blocking::run(move || describe(&os::direct::resolve(&files), Some(&scratch)));
    Ok(match copy.await {
        Reply::Sending(copy) => Reply::Sending(Snapshot { stamp, skipped, ..copy }),
        other => other,
    })
}

async fn ask(open: &Opener, request: Request) -> Result<(Reply, Stream), Error> {
    let mut stream = open().await.map_err(|error| match error.code {
        ErrorKind::NotAllowed => Error::Source(error.into()),
        _ => Error::Link(io::Error::other(error)),
    })?;
    frames::send(&mut stream, &request).await.map_err(Error::Link)?;
    let reply = timeout(AWAIT_REPLY, frames::receive::<Reply>(&mut stream)).await;
    let reply = reply.unwrap_or_else(|late| Err(late.into())).map_err(Error::Link)?;
    Ok((reply, stream))
}

/// Replaces the contents of `folder` with the checkpoint that `stream` offers, if it offers one.
/// No link leads to `folder`, and nothing runs there.
pub async fn restore(
    mut stream: Stream,
    folder: &Path,
    reserve: Bytes,
    counter: &ByteCounter,
) -> Result<(), Error> {
    let reply = frames::receive::<Reply>(&mut stream).await.map_err(Error::Link)?;
    let Snapshot { entries, size, .. } = match reply {
        Reply::Sending(snapshot) => snapshot,
        Reply::Nothing(()) => return Ok(()),
        Reply::Busy(why) | Reply::Failed(why) => {
            return Err(Error::Source(transfer::sanitize(&why).into()));
        }
    };
    let old = folder.to_owned();
    let cleared = blocking::run(move || match fs::remove_dir_all(old) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    });
    cleared.await.map_err(unwritable)?;
    let expect = Expect { entries, size, reserve };
    transfer::receive(Origin::Peer(stream), folder, expect, counter).await
}

fn unwritable(cause: io::Error) -> Error {
    Error::Destination(format!("cannot write the checkpoint: {cause}"))
}
