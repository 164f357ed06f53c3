//! The person's end of a sync: it lists both sides, pulls, and then pushes.
//!
//! Every change is in the journal on disk before it is made, so a sync may be killed at any step.
//! Nothing that the workspace sends is trusted. Each step visits only the [`pending`] paths.

mod download;
mod git_guard;
mod install;
mod listing;
mod merger;
mod pending;
mod pull;
mod push;
mod rule_guard;
mod saved;
mod survey;

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};

use api::record::Skipped;
use api::workspaces::{Phase, Project, SyncProject, Synced};
use protocol::files::{Skips, TreePath};
use protocol::workspace::merge::wire::{BATCH, Request};

pub use self::merger::Merger;
use self::saved::Saved;
use self::survey::Survey;
use super::link::Link;
use super::repository::GitMetadata;
use super::scan::Index;
use crate::allowed::Allowed;
use crate::transfer::gate::Gate;
use crate::transfer::{Error, disk};

/// What one sync of a project leaves in memory for the next.
struct Known {
    saved: Saved,
    index: Index,
    metadata: GitMetadata,
    pending: BTreeSet<TreePath>,
}

struct Options {
    /// The only folders that may be read, if an assistant asks for the sync.
    allowed: Option<Allowed>,
    is_busy: bool,
    /// The workspace lists its changes unasked, and can be asked nothing.
    is_reported: bool,
}

/// One sync. Its calls block.
struct Session<'a> {
    link: Link<'a>,
    gate: &'a Gate,
    root: PathBuf,
    options: Options,
    is_before_command: bool,
    saved: &'a mut Saved,
    /// This computer's files as they were scanned, with the changes that have been pulled since.
    index: &'a mut Index,
    /// As of the last sync before a command.
    metadata: &'a mut GitMetadata,
    pending: &'a mut BTreeSet<TreePath>,
    /// The files that came with the listing, the oldest first.
    enclosed: Vec<(TreePath, Vec<u8>)>,
    synced: Synced,
    skips: Skips,
}

impl Known {
    fn load(state: &Path) -> Result<Self, Error> {
        let (index, metadata) = (Index::default(), GitMetadata::default());
        Ok(Self { saved: Saved::load(state)?, index, metadata, pending: BTreeSet::new() })
    }
}

impl<'a> Session<'a> {
    fn new(
        link: Link<'a>,
        gate: &'a Gate,
        known: &'a mut Known,
        request: &SyncProject,
        options: Options,
    ) -> Self {
        let (root, Known { saved, index, metadata, pending }) =
            (Path::new(&request.project.root), known);
        Self {
            link,
            gate,
            root: if options.allowed.is_some() { root.into() } else { disk::resolve(root) },
            options,
            is_before_command: request.phase == Phase::BeforeCommand,
            saved,
            index,
            metadata,
            pending,
            enclosed: Vec::new(),
            synced: Synced::default(),
            skips: Skips::default(),
        }
    }

    /// `None` if a report was not enough. No file has then been changed.
    fn run(mut self, project: &Project, state: &Path) -> Result<Option<Synced>, Error> {
        let survey = self.survey(project, state)?;
        if self.is_before_command {
            self.before_command(&survey)?;
        } else if !self.options.is_reported {
            self.after_command(&survey)?;
        } else if !self.take_report(&survey)? {
            return Ok(None);
        }
        let conflicts = mem::take(&mut self.saved.conflicts);
        self.saved.save(self.gate)?;
        let skipped = self.skips.finish().into_iter();
        let skipped = skipped.map(|it| Skipped::from(&it)).collect();
        Ok(Some(Synced { conflicts, skipped, ..self.synced }))
    }

    fn before_command(&mut self, survey: &Survey) -> Result<(), Error> {
        let has_offer = self.can_offer(survey);
        self.ask_for_listing(survey, has_offer);
        let offered = if has_offer { self.push(survey)? } else { Vec::new() };
        let listing = self.receive_listing(survey, has_offer)?;
        if has_offer && !listing.listed.accepts_offer {
            // None of it was done.
            self.saved.merge.journal.clear();
        }
        self.take_listing(survey, &listing)?;
        if !self.options.is_busy {
            // After an accepted offer, this only reports what stays in the workspace.
            self.pull(survey)?;
        }
        let sent = if listing.listed.accepts_offer { offered } else { self.push(survey)? };
        self.finish(sent)
    }

    fn after_command(&mut self, survey: &Survey) -> Result<(), Error> {
        self.ask_for_listing(survey, false);
        let listing = self.receive_listing(survey, false)?;
        let generation = self.receive_enclosed()?;
        self.take_listing(survey, &listing)?;
        self.saved.generation = generation;
        self.pull(survey)
    }

    /// Returns false, with no file changed, unless the report says all that an answer would have.
    fn take_report(&mut self, survey: &Survey) -> Result<bool, Error> {
        let is_simple = self.saved.merge.journal.is_empty() && self.does_view_fit(survey);
        let (listing, generation) = match self.receive_report() {
            Ok(Some(report)) if is_simple => report,
            Ok(_) | Err(Error::Link(_)) => return Ok(false),
            Err(error) => return Err(error),
        };
        self.take_listing(survey, &listing)?;
        let has_all = self.has_all_contents(survey);
        if has_all {
            // Until this is recorded, the workspace repeats what the report said of git.
            self.saved.generation = generation;
            self.pull(survey)?;
        }
        Ok(has_all)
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
