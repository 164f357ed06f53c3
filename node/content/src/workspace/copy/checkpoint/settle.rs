//! Waits, inside the sandbox, until a checkpoint folder is at rest, and then sends it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use os::frames::Stream;
use os::{blocking, direct};
use protocol::ids::Blake3;
use protocol::workspace::checkpoint::{Reply, Request, Settling, Step};

use super::{answer, describe};
use crate::workspace::copy::server::{conclude, scratch};
use crate::workspace::writers::open_for_writing;

pub(super) const CHANGING: &str = "its files kept changing";

/// The least time between two looks.
const POLL: Duration = Duration::from_millis(250);
/// A large folder is looked at for no more than a fifth of the time.
const PAUSE_FACTOR: u32 = 4;

pub async fn serve(request: Request, stream: Stream) {
    match request {
        Request::Snapshot((folder, known)) => match settle(folder.as_ref(), known).await {
            Ok(stamp) => send(folder.into(), stamp, stream).await,
            Err(reply) => conclude(stream, reply).await,
        },
        Request::Confirm((folder, expected)) => {
            let reply = match look(folder.as_ref()).await {
                Ok(Look { stamp, writer: None }) if stamp == expected => Reply::Nothing(()),
                _ => Reply::Busy(CHANGING.into()),
            };
            conclude(stream, reply).await;
        }
    }
}

/// The stamp with which `folder` came to rest, or else the reply.
async fn settle(folder: &Path, known: Option<Blake3>) -> Result<Blake3, Reply> {
    let (asked, mut settling) = (Instant::now(), Settling::default());
    loop {
        let began = Instant::now();
        let Look { stamp, writer } = look(folder).await?;
        if known == Some(stamp) {
            return Err(Reply::Nothing(()));
        }
        match settling.see(asked.elapsed(), stamp, writer.is_some()) {
            Step::LookAgain => tokio::time::sleep(POLL.max(began.elapsed() * PAUSE_FACTOR)).await,
            Step::Take => return Ok(stamp),
            Step::GiveUp => {
                let why = writer.map(|file| format!("{} was open for writing", file.display()));
                return Err(Reply::Busy(why.unwrap_or_else(|| CHANGING.into())));
            }
        }
    }
}

async fn send(folder: PathBuf, stamp: Blake3, stream: Stream) {
    let listing = blocking::run(move || {
        scratch()
            .map(|scratch| (describe(&direct::resolve(&folder), Some(scratch.path())), scratch))
    });
    match listing.await {
        Ok((Reply::Sending(snapshot), _)) if snapshot.stamp != stamp => {
            conclude(stream, Reply::Busy(CHANGING.into())).await;
        }
        Ok((reply, scratch)) => _ = answer(stream, reply, scratch.path()).await,
        Err(error) => conclude(stream, Reply::Failed(error.to_string())).await,
    }
}

struct Look {
    stamp: Blake3,
    /// A file in the folder that a process may write to.
    writer: Option<PathBuf>,
}

async fn look(folder: &Path) -> Result<Look, Reply> {
    let folder = folder.to_owned();
    blocking::run(move || {
        let folder = direct::resolve(&folder);
        let stamp = match describe(&folder, None) {
            Reply::Sending(snapshot) => snapshot.stamp,
            other => return Err(other),
        };
        match open_for_writing(&folder) {
            Ok(writer) => Ok(Look { stamp, writer }),
            Err(cause) => Err(Reply::Failed(format!("cannot list the job's processes: {cause}"))),
        }
    })
    .await
}
