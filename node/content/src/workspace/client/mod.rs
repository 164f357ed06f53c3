//! The person's end of a sync: it lists both sides, pulls, and then pushes.
//!
//! Every change is in the journal on disk before it is made, so a sync may be killed at any step.
//! Nothing that the workspace sends is trusted.

mod git_guard;
mod install;
mod pull;
mod push;
mod rule_guard;
mod saved;
mod survey;

use std::mem;
use std::path::{Path, PathBuf};

use api::ErrorKind;
use api::record::Skipped;
use api::workspaces::{Phase, SyncProject, Synced};
use protocol::files::{Skips, TreePath};
use protocol::hint;
use protocol::workspace::merge::Listing;
use protocol::workspace::merge::wire::{BATCH, Request};

use self::saved::Saved;
use super::Opener;
use super::link::{INBOX, Link};
use crate::allowed::Allowed;
use crate::transfer::gate::Gate;
use crate::transfer::wire::run_on_thread;
use crate::transfer::{ByteCounter, Error, disk};

/// Merges a project folder with its copy in the workspace that `open` leads to.
///
/// `state` is a folder in the home that belongs to this workspace. Only one sync of a project
/// folder may run at a time. `is_busy` says that another command is running in the workspace, so
/// that its unfinished changes are not fetched before this one. After a failure, calling it again
/// is always safe.
///
/// With `allowed`, the project's root is a path that has passed its check, and nothing
/// from outside those folders is sent: no repository's metadata, and none of the person's git
/// settings.
pub async fn sync(
    allowed: Option<Allowed>,
    open: &Opener,
    state: &Path,
    request: &SyncProject,
    is_busy: bool,
    counter: &ByteCounter,
) -> Result<Synced, api::Error> {
    let stream = open().await?;
    let (state, request, counter) = (state.to_owned(), request.clone(), counter.clone());
    let synced = run_on_thread(stream, INBOX, move |wire, gate| {
        let root = Path::new(&request.project.root);
        let session = Session {
            link: Link::new(wire, gate, counter),
            gate,
            root: if allowed.is_some() { root.into() } else { disk::resolve(root) },
            allowed,
            is_before_command: request.phase == Phase::BeforeCommand,
            is_busy,
            saved: Saved::load(&state)?,
            local: Listing::new(),
            synced: Synced::default(),
            skips: Skips::default(),
        };
        session.run(&request, &state)
    });
    synced.await.map_err(explain)
}

/// One sync. Its calls block.
struct Session<'a> {
    link: Link<'a>,
    gate: &'a Gate,
    root: PathBuf,
    /// The only folders that may be read, if an assistant asks for the sync.
    allowed: Option<Allowed>,
    is_before_command: bool,
    is_busy: bool,
    saved: Saved,
    /// This computer's files as they were scanned, with the changes that have been pulled since.
    local: Listing,
    synced: Synced,
    skips: Skips,
}

impl Session<'_> {
    fn run(mut self, request: &SyncProject, state: &Path) -> Result<Synced, Error> {
        let survey = self.survey(&request.project, state)?;
        if !(self.is_before_command && self.is_busy) {
            self.pull(&survey)?;
        }
        let pushed = if self.is_before_command { self.push(&survey)? } else { Vec::new() };
        self.finish(pushed)?;

        let conflicts = mem::take(&mut self.saved.conflicts);
        self.saved.save(self.gate)?;
        let skipped = self.skips.finish().into_iter();
        let skipped = skipped.map(|it| Skipped::from(&it)).collect();
        Ok(Synced { conflicts, skipped, ..self.synced })
    }

    /// Sends `paths` in as many messages as they need.
    fn send_paths(&self, paths: &[TreePath], request: fn(Vec<TreePath>) -> Request) {
        for batch in paths.chunks(BATCH) {
            self.link.send(&request(batch.to_vec()));
        }
    }

    fn skip(&mut self, path: &TreePath, reason: impl Into<String>) {
        self.skips.add(path.to_text(), reason);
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
