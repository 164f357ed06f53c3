//! The workspace's end of a sync. It runs inside the sandbox, and decides nothing.

mod list;
mod memory;
mod named;
mod repositories;
mod session;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, mem};

use os::frames::{self, Stream};
use protocol::codec::{MAX_BODY_BYTES, Message};
use protocol::workspace::merge::names::MEMORY_FILE;
use protocol::workspace::merge::wire::{Mark, Request};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::memory::Memory;
use super::link::{INBOX, Link};
use super::{KEEP_INDEX, copy};
use crate::transfer::error::sanitize;
use crate::transfer::wire::run_on_thread;
use crate::transfer::{ByteCounter, Error, disk};

/// The folders that may hold the memory file, if they are writable and outside the project.
const MEMORY_FOLDERS: [&str; 2] = ["/work", "/var/tmp"];

/// How long a report waits for another sync to end.
const AWAIT_TURN: Duration = Duration::from_secs(1);

/// The file server of one sandbox.
pub struct Server {
    site: Site,
    /// Stops the latest sync, whose stream may be dead without having ended.
    latest: parking_lot::Mutex<CancellationToken>,
    running: tokio::sync::Mutex<()>,
    /// A sync's thread locks it, which may outlive its future for a moment.
    memory: Arc<parking_lot::Mutex<Option<Memory>>>,
    /// Drops the memory once no sync has started for a while.
    expiry: parking_lot::Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Where a server works.
#[derive(Clone, PartialEq, Eq)]
pub struct Site {
    pub root: PathBuf,
    pub memory_file: PathBuf,
    /// Differs after the computer has restarted, when unwritten data may have been lost.
    pub boot: String,
}

impl Server {
    pub fn new(site: Site) -> Self {
        Self {
            site,
            latest: parking_lot::Mutex::default(),
            running: tokio::sync::Mutex::new(()),
            memory: Arc::default(),
            expiry: parking_lot::Mutex::default(),
        }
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
        let (open, is_report) = match Request::from_frame(&first) {
            Ok(Some(Request::Open(open))) => (open, false),
            Ok(Some(Request::Report(open))) if !open.is_before_command => (open, true),
            _ => return copy::serve(first, stream).await,
        };
        let (replaced, _running) = if is_report {
            // It must not stop another command's sync. Without it, the other end asks.
            let Ok(running) = timeout(AWAIT_TURN, self.running.lock()).await else { return };
            let replaced = self.latest.lock().clone();
            (replaced, running)
        } else {
            let replaced = CancellationToken::new();
            let earlier = mem::replace(&mut *self.latest.lock(), replaced.clone());
            earlier.cancel();
            (replaced, self.running.lock().await)
        };
        self.renew_expiry();

        let (site, kept) = (self.site.clone(), Arc::clone(&self.memory));
        let sync = run_on_thread(stream, INBOX, move |wire, gate| {
            let mut link = Link::new(wire, gate, ByteCounter::default());
            let mut kept = kept.lock();
            let memory = kept.take().filter(|memory| memory.is_current(&site));
            let mut memory = memory.unwrap_or_else(|| Memory::load(&site));
            let result = session::run(&mut link, gate, &site, &mut memory, &open, is_report);
            *kept = Some(memory);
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

    fn renew_expiry(&self) {
        let kept = Arc::clone(&self.memory);
        let expire = async move {
            sleep(KEEP_INDEX).await;
            os::blocking::run(move || {
                *kept.lock() = None;
                os::memory::release_free_pages();
            })
            .await;
        };
        *self.expiry.lock() = Some(AbortOnDropHandle::new(tokio::spawn(expire)));
    }
}
