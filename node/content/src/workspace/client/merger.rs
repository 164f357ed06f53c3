//! Starts each sync, and keeps what the next one of the same project can use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use api::ErrorKind;
use api::workspaces::{SyncProject, Synced};
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::hint;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Known, Options, Session};
use crate::allowed::Allowed;
use crate::transfer::wire::run_on_thread;
use crate::transfer::{ByteCounter, Error};
use crate::workspace::link::{INBOX, Link};
use crate::workspace::{KEEP_INDEX, Opener};

/// The most projects that are kept in memory, and the most paths in all but the latest of them.
const MAX_PROJECTS: usize = 4;
const MAX_OLDER_PATHS: usize = 50_000;

/// Merges project folders with their copies in workspaces.
///
/// In its calls, `open` leads to the workspace, and `state` is a folder in the home that belongs to
/// it. Only one sync of a project folder may run at a time. After a failure, calling again is
/// always safe.
#[derive(Clone, Default)]
pub struct Merger {
    /// The latest first.
    kept: Arc<Mutex<Vec<Kept>>>,
}

struct Kept {
    state: PathBuf,
    known: Box<Known>,
    _expiry: AbortOnDropHandle<()>,
}

impl Merger {
    /// `is_busy` says that another command is running in the workspace, so that its unfinished
    /// changes are not fetched before this one.
    ///
    /// With `allowed`, the project's root is a path that has passed its check, and nothing from
    /// outside those folders is sent: no repository's metadata, and none of the person's git
    /// settings.
    pub async fn sync(
        &self,
        allowed: Option<Allowed>,
        open: &Opener,
        state: &Path,
        request: &SyncProject,
        is_busy: bool,
        counter: &ByteCounter,
    ) -> Result<Synced, api::Error> {
        let options = Options { allowed, is_busy, is_reported: false };
        let synced = self.converse(open().await?, state, request, options, counter).await?;
        // Only a report can fall short.
        Ok(synced.unwrap_or_default())
    }

    /// The sync after a command, from the answer to a [report request]. It only reads `report`. If
    /// that is cut short, outdated or lacks a file, an ordinary sync follows.
    ///
    /// [report request]: protocol::workspace::merge::wire::report_request
    pub async fn sync_reported(
        &self,
        report: Stream,
        open: &Opener,
        state: &Path,
        request: &SyncProject,
        counter: &ByteCounter,
    ) -> Result<Synced, api::Error> {
        let report: Stream = Box::new(tokio::io::join(report, tokio::io::sink()));
        let options = Options { allowed: None, is_busy: false, is_reported: true };
        match self.converse(report, state, request, options, counter).await? {
            Some(synced) => Ok(synced),
            None => self.sync(None, open, state, request, false, counter).await,
        }
    }

    async fn converse(
        &self,
        stream: Stream,
        state: &Path,
        request: &SyncProject,
        options: Options,
        counter: &ByteCounter,
    ) -> Result<Option<Synced>, api::Error> {
        let kept = self.take(state);
        let (folder, request, counter) = (state.to_owned(), request.clone(), counter.clone());
        let conversation = run_on_thread(stream, INBOX, move |wire, gate| {
            let mut known = match kept.filter(|known| known.saved.is_current()) {
                Some(known) => known,
                None => Box::new(Known::load(&folder)?),
            };
            let session =
                Session::new(Link::new(wire, gate, counter), gate, &mut known, &request, options);
            let synced = session.run(&request.project, &folder)?;
            Ok((synced, known))
        });
        // After a failure, only what is on disk counts.
        let (synced, known) = conversation.await.map_err(explain)?;
        self.keep(state, known);
        Ok(synced)
    }

    fn take(&self, state: &Path) -> Option<Box<Known>> {
        let mut all = self.kept.lock();
        let position = all.iter().position(|kept| kept.state == state)?;
        Some(all.remove(position).known)
    }

    fn keep(&self, state: &Path, known: Box<Known>) {
        let (kept, key) = (Arc::downgrade(&self.kept), state.to_owned());
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(KEEP_INDEX).await;
            let expired = kept.upgrade().and_then(|kept| Self { kept }.take(&key));
            spawn_blocking(move || drop(expired));
        }));
        let mut all = self.kept.lock();
        let mut paths = 0;
        let fitting = all.iter().take(MAX_PROJECTS - 1).take_while(|older| {
            paths += older.known.saved.view.len();
            paths <= MAX_OLDER_PATHS
        });
        let fitting = fitting.count();
        let evicted = all.split_off(fitting);
        all.insert(0, Kept { state: state.into(), known, _expiry: expiry });
        if !evicted.is_empty() {
            spawn_blocking(move || drop(evicted));
        }
    }
}

fn explain(error: Error) -> api::Error {
    match error {
        Error::Link(_) => ErrorKind::Node
            .because(error)
            .with_hint(hint!["run the command again; no changes were lost"]),
        Error::Invalid(_) => ErrorKind::Node.because(error),
        Error::Source(_) => ErrorKind::Input.caused_by(error),
        Error::Destination(_) | Error::Exists(_) => ErrorKind::Output.caused_by(error),
    }
}
