//! The workspace's end of a sync. It runs inside the sandbox, and decides nothing.

mod memory;
mod named;
mod repositories;
mod session;

use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use os::frames::{self, Stream};
use protocol::codec::{MAX_BODY_BYTES, Message};
use protocol::workspace::merge::names::MEMORY_FILE;
use protocol::workspace::merge::wire::{Mark, Request};
use tokio_util::sync::CancellationToken;

use super::copy;
use super::link::{INBOX, Link};
use crate::transfer::error::sanitize;
use crate::transfer::wire::run_on_thread;
use crate::transfer::{ByteCounter, Error, disk};

/// The folders that may hold the memory file, if they are writable and outside the project.
const MEMORY_FOLDERS: [&str; 2] = ["/work", "/var/tmp"];

/// The file server of one sandbox.
pub struct Server {
    site: Site,
    /// Stops the latest sync, whose stream may be dead without having ended.
    latest: parking_lot::Mutex<CancellationToken>,
    running: tokio::sync::Mutex<()>,
}

/// Where a server works.
#[derive(Clone)]
pub struct Site {
    pub root: PathBuf,
    pub memory_file: PathBuf,
    /// Differs after the computer has restarted, when unwritten data may have been lost.
    pub boot: String,
}

impl Server {
    pub fn new(site: Site) -> Self {
        Self { site, latest: parking_lot::Mutex::default(), running: tokio::sync::Mutex::new(()) }
    }

    /// The server for the working folder.
    pub fn in_sandbox() -> Self {
        let root = env::current_dir().unwrap_or_else(|_| ".".into());
        let is_usable = |folder: &&Path| {
            let opened = disk::open_folder(folder);
            !folder.starts_with(&root)
                && opened.and_then(|dir| disk::check_writable(&dir, Path::new("."))).is_ok()
        };
        let folder = MEMORY_FOLDERS.into_iter().map(Path::new).find(is_usable);
        let memory_file = folder.unwrap_or(root.as_path()).join(MEMORY_FILE);
        // Where the kernel does not say, any restart of this process has to count as one.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| u128::from_le_bytes(os::random::bytes()).to_string());
        Self::new(Site { root, memory_file, boot })
    }

    pub async fn answer(&self, mut stream: Stream) {
        let Ok(Some(first)) = frames::read(&mut stream, MAX_BODY_BYTES).await else { return };
        let Ok(Some(Request::Open(open))) = Request::from_frame(&first) else {
            return copy::serve(first, stream).await;
        };
        let replaced = CancellationToken::new();
        let earlier = mem::replace(&mut *self.latest.lock(), replaced.clone());
        earlier.cancel();
        let _running = self.running.lock().await;

        let site = self.site.clone();
        let sync = run_on_thread(stream, INBOX, move |wire, gate| {
            let mut link = Link::new(wire, gate, ByteCounter::default());
            let result = session::run(&mut link, gate, &site, &open);
            if let Err(error) = &result
                && !matches!(error, Error::Link(_))
            {
                link.send(&Mark::Failed(sanitize(&error.to_string())));
            }
            result
        });
        // The other end reports a failure.
        let _ = replaced.run_until_cancelled(sync).await;
    }
}
