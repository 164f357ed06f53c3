//! Resolves a sandbox's mounts. Also asks an own computer which files in one of its mounts match a
//! pattern, and answers that question.

use std::io;

use content::attached::mounts;
use os::frames::Stream;
use os::{blocking, frames};
use protocol::codec::cbor::OrDefault;
use protocol::ids::ComputerId;
use protocol::job::{Attachment, Ending, MountError};
use protocol::wire::{Matches, Search};
use sandbox::Attached;
use tokio::io::AsyncWriteExt;

use super::{Daemon, Dependencies};

/// Paths in one frame. Each has at most a few thousand bytes.
const PAGE: usize = 200;

/// The folders that `wanted` stand for in the current settings. Blocks.
pub(super) fn attach(
    deps: &Dependencies,
    wanted: Vec<Attachment>,
) -> Result<Vec<Attached>, Ending> {
    let settings = deps.settings.read().clone();
    let resolve = |mount: Attachment| {
        // The owner may have changed the setting since the job was admitted.
        let source = if mount.writable && !settings.writable_mounts.contains(&mount.name) {
            Err(MountError::NotWritable)
        } else {
            mounts::resolve(&mount.name, &settings, &deps.home)
        };
        let source =
            source.map_err(|why| Ending::Fault(format!("mounts.{}: {why}", mount.name)))?;
        Ok(Attached {
            source: source.into(),
            path: mount.path,
            writable: mount.writable,
            owners: None,
        })
    };
    wanted.into_iter().map(resolve).collect()
}

impl Daemon {
    /// The paths in the mount `name` of `computer` that match `pattern`, or its reason for none.
    pub async fn search_mount(
        &self,
        computer: ComputerId,
        name: String,
        pattern: String,
    ) -> io::Result<Result<Vec<String>, MountError>> {
        let mut stream =
            self.context.transport.open(computer, Search::Mount((name, pattern))).await?;
        let mut paths = Vec::new();
        while paths.len() <= protocol::batch::MAX_ITEMS {
            match frames::receive(&mut stream).await? {
                Matches::Some(page) => paths.extend(page),
                Matches::End(()) => return Ok(Ok(paths)),
                Matches::Failed(OrDefault(why)) => return Ok(Err(why)),
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    pub(super) async fn serve_search(
        &self,
        name: String,
        pattern: String,
        mut stream: Stream,
    ) -> io::Result<()> {
        let (home, settings) =
            (self.context.deps.home.clone(), self.context.deps.settings.read().clone());
        let searching = blocking::run(move || {
            mounts::matches(&mounts::resolve(&name, &settings, &home)?, &pattern)
        });
        let last = match searching.await {
            Ok(paths) => {
                for page in paths.chunks(PAGE) {
                    frames::send(&mut stream, &Matches::Some(page.into())).await?;
                }
                Matches::End(())
            }
            Err(why) => Matches::Failed(OrDefault(why)),
        };
        frames::send(&mut stream, &last).await?;
        stream.shutdown().await
    }
}
