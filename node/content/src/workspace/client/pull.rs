//! Brings the workspace's changes here. All contents are on disk before the first file is changed,
//! so a rename cannot end after its deletion for lack of a link.

use std::cell::LazyCell;
use std::io;
use std::path::PathBuf;

use api::workspaces::Conflict;
use protocol::files::TreePath;
use protocol::workspace::merge::{Action, Intent, Item, names};

use super::Session;
use super::download::Drafts;
use super::git_guard::{changes_hooks, is_in_bare_repository};
use super::install::{Incoming, Installed, Installer};
use super::listing::MAX_REPORTED;
use super::rule_guard::could_expose;
use super::survey::Survey;
use crate::transfer::{Error, disk};
use crate::workspace::hashes;
use crate::workspace::repository::Repository;
use crate::workspace::tree::{Draft, Tree};

/// One remote change.
struct Pull {
    path: TreePath,
    is_conflict: bool,
    needs_contents: bool,
    /// It is treated as a conflict because it could have a withheld file sent.
    is_held: bool,
}

impl Session<'_> {
    pub(super) fn pull(&mut self, survey: &Survey) -> Result<(), Error> {
        let mut pulls = self.plan_pulls(survey);
        let wanted = pulls.iter().filter(|pull| pull.needs_contents).map(|pull| pull.path.clone());
        let drafts = self.download(&survey.tree, wanted.collect())?;
        pulls.retain(|pull| !pull.needs_contents || drafts.contains_key(&pull.path));
        if pulls.is_empty() {
            return Ok(());
        }
        self.hold_looser_rules(survey, &mut pulls, &drafts);
        let unwritable = |cause: io::Error| Error::unwritable("the returned files", cause);
        let paths: Vec<_> = drafts.values().map(|draft| &draft.path).collect();
        survey.tree.flush(&paths, self.gate).map_err(unwritable)?;

        for Pull { path, .. } in pulls.iter().filter(|pull| !pull.is_conflict) {
            let (from, to) =
                (self.index.items.get(path).cloned(), self.saved.view.get(path).cloned());
            let stamp = from.as_ref().filter(|from| !from.is_folder()).map(|_| {
                survey.tree.metadata(path).map(|it| hashes::stamp(&it)).unwrap_or_default()
            });
            self.saved.merge.journal.set(path, Some(Intent::Pull { from, to, stamp }));
        }
        self.saved.save(self.gate)?;

        // Deletions go first and from the inside out, which frees the names that the rest may need.
        let (deleted, rest): (Vec<&Pull>, Vec<&Pull>) =
            pulls.iter().partition(|pull| !self.saved.view.contains_key(&pull.path));
        for pull in deleted.into_iter().rev().chain(rest) {
            self.gate.step().map_err(Error::Link)?;
            // This depends on the changes before it, so it cannot be planned.
            if let Some(remote) = self.saved.view.get(&pull.path).cloned()
                && is_in_bare_repository(&self.root, &pull.path)
            {
                self.saved.merge.journal.set(&pull.path, None);
                if pull.is_conflict {
                    self.saved.merge.supersede(&pull.path, Some(remote));
                }
                self.skip(&pull.path, "git would take it for a part of a bare repository");
            } else if let Err(cause) = self.apply(survey, pull, drafts.get(&pull.path)) {
                self.skip_unwritable(&pull.path, &cause);
            }
        }
        let paths: Vec<_> = pulls.iter().map(|pull| &pull.path).collect();
        survey.tree.flush(&paths, self.gate).map_err(unwritable)
    }

    /// Whether [`Self::pull`] would have to ask for nothing.
    pub(super) fn has_all_contents(&mut self, survey: &Survey) -> bool {
        self.plan(survey).iter().all(|(path, action)| {
            matches!(action, Action::Push(_))
                || !self.needs_contents(path)
                || self.is_enclosed(path)
                || self.is_never_pulled(survey, path)
        })
    }

    /// Whether the remote change to `path` stays there, for a reason that its path or text shows.
    pub(super) fn is_never_pulled(&self, survey: &Survey, path: &TreePath) -> bool {
        let root = disk::portable(self.root.as_os_str());
        self.stays(survey, path)
            || names::objection(path, self.saved.view.get(path), &root).is_some()
    }

    /// Whether `path` is new, and ignored here. The workspace may lack an ignore file, or may not
    /// heed it.
    fn stays(&self, survey: &Survey, path: &TreePath) -> bool {
        let is_folder = self.saved.view.get(path).is_some_and(Item::is_folder);
        !self.index.items.contains_key(path)
            && !self.saved.merge.bases.contains_key(path)
            && self.index.leaves_out(path, is_folder, &survey.filter)
    }

    fn needs_contents(&self, path: &TreePath) -> bool {
        self.saved.view.get(path).is_some_and(|remote| {
            matches!(remote, Item::File { .. })
                && !self.index.items.get(path).is_some_and(|local| local.has_same_content(remote))
        })
    }

    fn plan_pulls(&mut self, survey: &Survey) -> Vec<Pull> {
        let (mut pulls, mut ignored) = (Vec::new(), Vec::<TreePath>::new());
        let hook_folders = LazyCell::new(|| {
            let folders = survey.repositories.iter().filter_map(Repository::hook_folder);
            folders.collect::<Vec<_>>()
        });
        for (path, action) in self.plan(survey) {
            let remote = self.saved.view.get(&path).cloned();
            let is_folder = remote.as_ref().is_some_and(Item::is_folder);
            if matches!(action, Action::Push(_)) || survey.filter.excludes_any_of(&path, is_folder)
            {
                continue;
            }
            if self.stays(survey, &path) {
                let is_topmost = ignored.iter().all(|folder| path.under(folder).is_none());
                if is_topmost && self.synced.stayed.len() < MAX_REPORTED {
                    self.synced.stayed.push(path.to_text());
                    ignored.push(path);
                }
                continue;
            }
            let is_conflict = action == Action::Conflict;
            if let Some(reason) =
                self.objection(&survey.tree, hook_folders.as_slice(), &path, remote.as_ref())
            {
                // Once for each command is enough.
                if is_conflict || !self.is_before_command {
                    self.skip(&path, reason);
                }
                if is_conflict {
                    self.saved.merge.supersede(&path, remote);
                }
                continue;
            }
            let needs_contents = self.needs_contents(&path);
            pulls.push(Pull { path, is_conflict, needs_contents, is_held: false });
        }
        pulls
    }

    fn hold_looser_rules(&self, survey: &Survey, pulls: &mut [Pull], drafts: &Drafts<'_>) {
        for pull in pulls.iter_mut().filter(|pull| !pull.is_conflict) {
            let (path, draft) = (&pull.path, drafts.get(&pull.path));
            let is_same_file =
                draft.is_none() && matches!(self.saved.view.get(path), Some(Item::File { .. }));
            pull.is_held = !is_same_file && could_expose(survey, self.index, path, draft);
            pull.is_conflict = pull.is_held;
        }
    }

    fn objection(
        &self,
        tree: &Tree,
        hook_folders: &[PathBuf],
        path: &TreePath,
        item: Option<&Item>,
    ) -> Option<String> {
        let root = disk::portable(self.root.as_os_str());
        if let Some(reason) = names::objection(path, item, &root) {
            return Some(reason.into());
        }
        if let Err(unspellable) = disk::native(path.as_bytes()) {
            return Some(unspellable.to_string());
        }
        if changes_hooks(&self.root, hook_folders, path, item) {
            return Some("git would run it as a hook".into());
        }
        // The link may still lead out through one of the person's own links.
        let Item::Link(target) = item? else { return None };
        let destination = names::destination(target, path, &root)?;
        let followed = tree.root().metadata(disk::native(destination.as_bytes()).ok()?);
        let escapes = followed.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        escapes.then(|| names::LEAVES_PROJECT.into())
    }

    pub(super) fn skip_unwritable(&mut self, path: &TreePath, cause: &io::Error) {
        self.synced.has_failed_writes = true;
        self.skip(path, format!("it cannot be written here: {cause}"));
    }

    /// After an error the path stays in the journal, and the next sync finds out how far it got.
    fn apply(&mut self, survey: &Survey, pull: &Pull, draft: Option<&Draft<'_>>) -> io::Result<()> {
        let (path, saved) = (&pull.path, &mut *self.saved);
        let (local, remote) = (self.index.items.get(path), saved.view.get(path).cloned());
        let incoming = remote.as_ref().map(|item| Incoming { item, draft });
        let mut installer =
            Installer { tree: &survey.tree, hashes: &mut saved.hashes, gate: self.gate };
        if !pull.is_conflict {
            match installer.install(path, local, incoming)? {
                Installed::Done(now) => {
                    self.synced.returned += 1;
                    saved.merge.agree(path, now.clone(), remote);
                    self.index.amend(path, now);
                    return Ok(());
                }
                // The person has other files in the folder, so it stays.
                Installed::Changed if remote.is_none() && local.is_some_and(Item::is_folder) => {
                    saved.merge.supersede(path, None);
                    return Ok(());
                }
                // Only its permissions were to change, so there are no contents to save yet.
                Installed::Changed
                    if draft.is_none() && matches!(remote, Some(Item::File { .. })) =>
                {
                    saved.merge.journal.set(path, None);
                    return Ok(());
                }
                Installed::Changed => {}
            }
        }
        let saved_as = incoming.map(|it| installer.save_beside(path, it)).transpose()?;
        let saved_as = saved_as.as_ref().map(TreePath::to_text);
        saved.merge.supersede(path, remote);
        if pull.is_held {
            let change = match saved_as {
                Some(copy) => format!("the workspace's version, saved as {copy},"),
                None => "deleting it".into(),
            };
            self.skip(path, format!("{change} could have ignored or excluded files sent"));
        } else {
            saved.conflicts.push(Conflict { path: path.to_text(), saved_as });
        }
        Ok(())
    }
}
