//! Lists the workspace, and repairs the bases after an interrupted sync or a crash.

use std::iter;

use protocol::files::TreePath;
use protocol::workspace::merge::wire::{
    BATCH, Generation, Listed, MAX_UNASKED_BYTES, Opened, Reply, Request,
};
use protocol::workspace::merge::{Item, Listing, MAX_ENTRIES, git};

use super::Session;
use super::survey::Survey;
use crate::transfer::Error;
use crate::workspace::hashes;
use crate::workspace::link::out_of_turn;

/// The most text that the paths and links of a workspace may take.
const MAX_LISTING_BYTES: usize = 256 << 20;
/// The longest text that Linux allows in a link.
const MAX_LINK_BYTES: usize = 4096;
/// How many paths are reported as `stayed`, and as `unsent`.
pub const MAX_REPORTED: usize = 100;

/// What a listing says besides the changes to the view.
pub struct Received {
    /// The workspace's, before this sync.
    generation: Generation,
    pub listed: Listed,
    git_changes: Vec<TreePath>,
}

impl Session<'_> {
    /// Has the workspace list the wanted paths, and of the other ignored ones only git's metadata.
    pub(super) fn ask_for_listing(&self, survey: &Survey, has_offer: bool) {
        let (mut new, mut old) = (Vec::new(), Vec::new());
        for path in self.pending.iter() {
            match (self.is_wanted(path), self.saved.view.contains_key(path)) {
                (true, false) if !self.is_excluded(survey, path) => new.push(path.clone()),
                (false, true) if !git::is_metadata(path) => old.push(path.clone()),
                _ => {}
            }
        }
        self.send_paths(&new, Request::Watch);
        self.send_paths(&old, Request::Unwatch);
        self.link.send(&Request::List(has_offer));
    }

    /// Brings the view up to date with the answer to [`Self::ask_for_listing`].
    pub(super) fn receive_listing(
        &mut self,
        survey: &Survey,
        has_offer: bool,
    ) -> Result<Received, Error> {
        let Opened { generation, view } = self.receive_opened()?;
        let known = self.saved.view.digest();
        if view != known {
            self.saved.view.clear();
            self.update_pending();
            self.ask_for_listing(survey, false);
        }
        let received = self.receive_changes(generation)?;
        let may_accept = has_offer
            && view == known
            && self.saved.view.digest() == known
            && generation.continues(self.saved.generation);
        if received.listed.accepts_offer && !may_accept {
            return Err(out_of_turn());
        }
        Ok(received)
    }

    /// Receives all of a report, and returns its listing and the generation that it ends in. `None`
    /// if it does not start from where the last sync ended.
    pub(super) fn receive_report(&mut self) -> Result<Option<(Received, Generation)>, Error> {
        let Opened { generation, view } = self.receive_opened()?;
        if generation != self.saved.generation || view != self.saved.view.digest() {
            return Ok(None);
        }
        let received = self.receive_changes(generation)?;
        if received.listed.accepts_offer {
            return Err(out_of_turn());
        }
        Ok(Some((received, self.receive_enclosed()?)))
    }

    /// Receives the files that follow a listing after a command, and the generation that ends it.
    pub(super) fn receive_enclosed(&mut self) -> Result<Generation, Error> {
        let too_many = || Error::invalid("the workspace sent too much that was not asked for");
        let mut room = MAX_UNASKED_BYTES;
        for _ in 0..=BATCH {
            let path = match self.link.receive::<Reply>()? {
                Reply::File(path) => path,
                Reply::Finished(generation) => return Ok(generation),
                _ => return Err(out_of_turn()),
            };
            let mut bytes = Vec::new();
            let contents = self.link.receive_file(|piece| {
                room = room.checked_sub(piece.len() as u64).ok_or_else(too_many)?;
                bytes.extend_from_slice(piece);
                Ok(())
            })?;
            let is_first = self.enclosed.iter().all(|(other, _)| *other != path);
            if let Some(contents) = contents.filter(|_| is_first)
                && let Some(&Item::File { mode, .. }) = self.saved.view.get(&path)
            {
                self.saved.view.set(&path, Some(contents.with_mode(mode)));
                self.enclosed.push((path, bytes));
            }
        }
        Err(too_many())
    }

    /// Corrects the bases by what the listing has shown, and reports what is left out.
    pub(super) fn take_listing(
        &mut self,
        survey: &Survey,
        received: &Received,
    ) -> Result<(), Error> {
        let (local, saved) = (&self.index.items, &mut *self.saved);
        // The journal then holds the offer, which is still being carried out.
        if !received.listed.accepts_offer {
            let stamp_of =
                |path: &TreePath| survey.tree.metadata(path).ok().map(|it| hashes::stamp(&it));
            saved.merge.recover(local, &saved.view, stamp_of);
            saved.merge.note_ignored(self.index.only_watched().clone(), local);
        }
        let is_wiped = self.is_before_command && saved.view.is_empty();
        if is_wiped || !received.generation.continues(saved.generation) {
            saved.merge.distrust(&saved.view);
            saved.generation = received.generation;
            saved.save(self.gate)?;
            self.synced.moved_refs = false;
        } else {
            self.report_git_changes(survey, received);
        }
        self.update_pending();
        self.report_left_out(&received.listed.ignored);
        Ok(())
    }

    fn report_git_changes(&mut self, survey: &Survey, received: &Received) {
        let index = &*self.index;
        let (refs, others): (Vec<&TreePath>, Vec<&TreePath>) =
            received.git_changes.iter().partition(|path| git::holds_refs(path));
        self.synced.moved_refs |= !refs.is_empty();
        let changes = others.into_iter().filter(|path| {
            let top = iter::successors(Some(TreePath::clone(path)), |at| Some(at.split()?.0))
                .find(|at| !git::is_metadata(at));
            top.is_some_and(|top| {
                index.items.contains_key(&top) || !index.leaves_out(&top, true, &survey.filter)
            })
        });
        self.synced.git_changes = changes.take(MAX_REPORTED).map(TreePath::to_text).collect();
    }

    fn receive_opened(&mut self) -> Result<Opened, Error> {
        let Reply::Opened(opened) = self.link.receive::<Reply>()? else {
            return Err(out_of_turn());
        };
        Ok(opened)
    }

    fn receive_changes(&mut self, generation: Generation) -> Result<Received, Error> {
        let view = &mut self.saved.view;
        let (knows_refs, mut bytes) = (view.has_refs(), view.text_bytes());
        let mut git_changes = None;
        loop {
            let changes = match self.link.receive::<Reply>()? {
                Reply::Changed(changes) if !changes.is_empty() => changes,
                Reply::GitChanged(paths) if git_changes.is_none() => {
                    git_changes = Some(paths);
                    continue;
                }
                Reply::Listed(listed) => {
                    let git_changes = git_changes.unwrap_or_default();
                    return Ok(Received { generation, listed, git_changes });
                }
                _ => return Err(out_of_turn()),
            };
            for (path, item) in changes {
                let link = if let Some(Item::Link(target)) = &item { target.0.len() } else { 0 };
                bytes += path.as_bytes().len() + link;
                if link > MAX_LINK_BYTES || path.is_root() {
                    return Err(Error::invalid("the workspace listed an impossible file"));
                }
                // A path that is listed and then deleted again takes memory too.
                let paths = view.len().max(view.changed().len() / 2);
                if bytes > MAX_LISTING_BYTES || paths > 2 * MAX_ENTRIES {
                    return Err(Error::invalid("the workspace listed too many files"));
                }
                // Git leaves empty folders behind when it is refused.
                let is_folder = item.as_ref().or(view.get(&path)).is_none_or(Item::is_folder);
                self.synced.moved_refs |= knows_refs && !is_folder && git::holds_refs(&path);
                view.set(&path, item);
            }
        }
    }

    fn report_left_out(&mut self, ignored_there: &[TreePath]) {
        let local: &Listing = &self.index.items;
        let view: &Listing = &self.saved.view;
        let ignored = self.index.ignored();
        self.synced.stayed = only_in(ignored_there, &ignored, local);
        self.synced.unsent = only_in(&ignored, ignored_there, view);
        let (listing, place) =
            if self.is_before_command { (local, "") } else { (view, " in the workspace") };
        for path in self.pending.iter().filter(|path| !git::is_metadata(path)) {
            if let Some(Item::Opaque(obstacle)) = listing.get(path) {
                self.skips.add(path.to_text(), format!("{obstacle}{place}"));
            }
        }
    }
}

/// Those of `paths` that the other side neither ignored nor listed, the shallowest first.
fn only_in(paths: &[TreePath], ignored: &[TreePath], listed: &Listing) -> Vec<String> {
    let is_there = |path: &TreePath| {
        listed.contains_key(path) || ignored.iter().any(|other| path.under(other).is_some())
    };
    let mut paths: Vec<_> = paths.iter().filter(|path| !is_there(path)).collect();
    paths.sort_by_key(|path| (path.names().count(), *path));
    paths.into_iter().take(MAX_REPORTED).map(TreePath::to_text).collect()
}
