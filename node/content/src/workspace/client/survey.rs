//! Lists both sides, and repairs the bases after an interrupted sync or a crash.

use std::collections::BTreeSet;
use std::iter;
use std::path::Path;

use api::workspaces::Project;
use protocol::codec::{MAX_BODY_BYTES, Message};
use protocol::files::TreePath;
use protocol::workspace::merge::wire::{IgnoreFile, Open, Reply, Request, Scope};
use protocol::workspace::merge::{Item, Listing, MAX_ENTRIES, MergeState, Obstacle, digest, git};

use super::Session;
use super::install::restore_set_aside;
use crate::transfer::error::shown;
use crate::transfer::{Error, disk};
use crate::workspace::hashes;
use crate::workspace::link::out_of_turn;
use crate::workspace::repository::{GitMetadata, Repository};
use crate::workspace::scan::{
    Filter, IgnoreRules, Scan, Scanner, Withheld, list_with_git, too_many_files, with_folders,
};
use crate::workspace::tree::Tree;

/// The most text that the paths and links of a workspace may take.
const MAX_LISTING_BYTES: usize = 256 << 20;
/// The longest text that Linux allows in a link.
const MAX_LINK_BYTES: usize = 4096;
/// How many paths are reported as `stayed`, and as `unsent`.
pub const MAX_REPORTED: usize = 100;

/// What the later steps of a sync read from, and do not change.
pub struct Survey {
    pub tree: Tree,
    pub filter: Filter,
    /// This computer's, as they were before anything was pulled.
    pub rules: IgnoreRules,
    pub withheld: Withheld,
    /// Empty after a command, when nothing is sent.
    pub metadata: GitMetadata,
    pub repositories: Vec<Repository>,
    /// As in [`Scan::forced`].
    pub forced: BTreeSet<TreePath>,
}

impl Session<'_> {
    pub(super) fn survey(&mut self, project: &Project, state: &Path) -> Result<Survey, Error> {
        let mut tree = self.open_tree(state)?;
        let git_files = list_with_git(&self.root)?;
        let outer = git_files.as_ref().and_then(|_| Repository::around(&self.root));
        let scope = self.scope(project, outer.as_ref().map(|it| self.outer_rules(it)));
        let filter = Filter::new(&scope)?;
        self.open(&scope)?;

        restore_set_aside(&tree, &self.saved.merge, self.gate)?;
        self.forget_unfinished_and_excluded(&filter);
        protect(&mut tree, outer.as_slice());
        let merge = &self.saved.merge;
        let remembered = with_folders(merge.bases.keys().chain(merge.journal.keys()));
        let scanner = Scanner {
            tree: &tree,
            local_root: Some(self.root.as_path()),
            filter: &filter,
            watched: &remembered,
            hashes: &mut self.saved.hashes,
            gate: self.gate,
        };
        let Scan {
            items: local,
            only_watched,
            forced,
            ignored,
            mut repositories,
            rules,
            withheld,
            ..
        } = scanner.scan(&scope, git_files)?;
        protect(&mut tree, &repositories);
        repositories.extend(outer);
        self.inherit_mark(&repositories)?;
        let sent = &self.repositories_to_send(&repositories);
        let metadata =
            GitMetadata::of(sent, &disk::resolve(state), &mut self.saved.hashes, self.gate)?;
        self.saved.hashes.0.retain(|path, _| {
            local.contains_key(path)
                || metadata.items.contains_key(path)
                || (sent.is_empty() && git::is_metadata(path))
        });
        if local.len() + metadata.items.len() > MAX_ENTRIES {
            return Err(too_many_files());
        }

        let Reply::Opened(opened) = self.link.receive::<Reply>()? else {
            return Err(out_of_turn());
        };
        if !opened.has_view {
            self.saved.view.clear();
        }
        self.watch(remembered.iter().chain(local.keys()).chain(metadata.items.keys()).collect());
        let (ignored_there, mut git_changes) = self.list()?;

        let stamp_of = |path: &TreePath| tree.metadata(path).ok().map(|it| hashes::stamp(&it));
        self.saved.merge.recover(&local, &self.saved.view, stamp_of);
        self.saved.merge.note_ignored(only_watched, &local);
        let is_wiped = self.is_before_command && self.saved.view.is_empty();
        if is_wiped || !opened.generation.continues(self.saved.generation) {
            self.saved.merge.distrust(&self.saved.view);
            self.saved.generation = opened.generation;
            self.saved.save(self.gate)?;
            self.synced.moved_refs = false;
            git_changes.clear();
        }
        git_changes.retain(|path| {
            let top = iter::successors(Some(path.clone()), |at| Some(at.split()?.0))
                .find(|at| !git::is_metadata(at));
            top.is_some_and(|top| local.contains_key(&top) || !rules.leave_out(&top, true, &filter))
        });
        self.synced.git_changes =
            git_changes.iter().take(MAX_REPORTED).map(TreePath::to_text).collect();
        self.report(&local, &ignored, &ignored_there);
        self.local = local;
        self.hide_excluded(&filter);
        Ok(Survey { tree, filter, rules, withheld, metadata, repositories, forced })
    }

    fn open_tree(&self, state: &Path) -> Result<Tree, Error> {
        let state = disk::resolve(state);
        let home = state.ancestors().find(|above| above.join("keyring").is_dir());
        let home = home.unwrap_or(state.as_path());
        if home == self.root.as_path() {
            let text =
                format!("{} cannot be a project, since it holds pitchin's keys", shown(home));
            return Err(Error::Source(text.into()));
        }
        let opened = match self.allowed {
            Some(_) => disk::open_folder(&self.root).map(Tree::of),
            None => Tree::open(&self.root),
        };
        let mut tree = opened.map_err(|cause| Error::unreadable(shown(&self.root), cause))?;
        tree.protect(home);
        Ok(tree)
    }

    /// `repository` as it may be sent, if at all.
    fn sendable(&self, repository: &Repository) -> Option<Repository> {
        match &self.allowed {
            Some(allowed) => repository.confine(allowed),
            None => Some(repository.clone()),
        }
    }

    /// A command can extract any committed file into the project, so a marked repository marks it.
    fn inherit_mark(&self, repositories: &[Repository]) -> Result<(), Error> {
        let Some(allowed) = &self.allowed else { return Ok(()) };
        let mut sent = repositories.iter().filter_map(|it| it.confine(allowed));
        if sent.any(|it| it.holds_mine(allowed)) {
            allowed.mark(&self.root).map_err(|error| Error::Source(error.to_string().into()))?;
        }
        Ok(())
    }

    fn outer_rules(&self, outer: &Repository) -> Vec<IgnoreFile> {
        self.sendable(outer).map(|it| it.outer_rules(&self.root)).unwrap_or_default()
    }

    /// None are sent after a command.
    fn repositories_to_send(&mut self, all: &[Repository]) -> Vec<Repository> {
        let mut sent = Vec::new();
        for repository in if self.is_before_command { all } else { &[] } {
            match self.sendable(repository) {
                Some(sendable) => sent.push(sendable),
                None => self.skips.add(
                    repository.dot_git(),
                    "the repository is not wholly in an allowed folder, so git cannot be used",
                ),
            }
        }
        sent
    }

    fn scope(&self, project: &Project, ignores: Option<Vec<IgnoreFile>>) -> Scope {
        let mut include = project.include.clone();
        if !self.is_before_command {
            include.extend_from_slice(&project.get);
        }
        let named = project.named.iter().filter_map(|it| TreePath::typed(&disk::portable(it)).ok());
        Scope { ignores, include, exclude: project.exclude.clone(), named: named.collect() }
    }

    fn open(&self, scope: &Scope) -> Result<(), Error> {
        let open = Request::Open(Box::new(Open {
            scope: scope.clone(),
            view: digest(&self.saved.view),
            is_before_command: self.is_before_command,
            is_busy: self.is_busy,
        }));
        if open.to_frame().body.len() > MAX_BODY_BYTES {
            let text = "the named paths, patterns and ignore rules take over 2 MiB together";
            return Err(Error::Source(text.into()));
        }
        self.link.send(&open);
        Ok(())
    }

    /// Neither side lists an excluded path, so an interrupted change to it cannot be judged.
    fn forget_unfinished_and_excluded(&mut self, filter: &Filter) {
        let MergeState { bases, journal, .. } = &mut self.saved.merge;
        let is_excluded = |path: &TreePath| filter.excludes_any_of(path, false);
        bases.retain(|path, _| !(journal.contains_key(path) && is_excluded(path)));
        journal.retain(|path, _| !is_excluded(path));
    }

    /// An excluded path must not read as a deletion. It keeps its base for a later sync.
    fn hide_excluded(&mut self, filter: &Filter) {
        for (path, base) in &self.saved.merge.bases {
            if !self.local.contains_key(path)
                && !self.saved.view.contains_key(path)
                && filter.excludes_any_of(path, base.remote().is_none_or(Item::is_folder))
            {
                self.local.insert(path.clone(), Item::Opaque(Obstacle::Excluded));
            }
        }
    }

    /// Has the workspace list these paths, and of the other ignored ones only git's metadata.
    fn watch(&mut self, paths: BTreeSet<&TreePath>) {
        let view = &self.saved.view;
        let new = paths.iter().copied().filter(|path| !view.contains_key(*path));
        let old = view.keys().filter(|path| !paths.contains(*path) && !git::is_metadata(path));
        let (new, old): (Vec<_>, Vec<_>) = (new.cloned().collect(), old.cloned().collect());
        self.send_paths(&new, Request::Watch);
        self.send_paths(&old, Request::Unwatch);
        for path in &old {
            self.saved.view.remove(path);
        }
    }

    /// Brings the view up to date. Returns the topmost paths that the workspace ignored, and those
    /// of [`Reply::GitChanged`].
    fn list(&mut self) -> Result<(Vec<TreePath>, Vec<TreePath>), Error> {
        let mut git_changes = None;
        self.link.send(&Request::List(()));
        let view = &mut self.saved.view;
        let knows_refs = view.keys().any(git::holds_refs);
        let mut bytes: usize = view.iter().map(|(path, item)| weight(path, Some(item))).sum();
        loop {
            let changes = match self.link.receive::<Reply>()? {
                Reply::Changed(changes) if !changes.is_empty() => changes,
                Reply::GitChanged(paths) if git_changes.is_none() => {
                    git_changes = Some(paths);
                    continue;
                }
                Reply::Listed(ignored) => return Ok((ignored, git_changes.unwrap_or_default())),
                _ => return Err(out_of_turn()),
            };
            for (path, item) in changes {
                bytes += weight(&path, item.as_ref());
                let is_odd = matches!(&item, Some(Item::Link(to)) if to.0.len() > MAX_LINK_BYTES);
                if is_odd || path.is_root() {
                    return Err(Error::invalid("the workspace listed an impossible file"));
                }
                if bytes > MAX_LISTING_BYTES || view.len() > 2 * MAX_ENTRIES {
                    return Err(Error::invalid("the workspace listed too many files"));
                }
                // Git leaves empty folders behind when it is refused.
                let is_folder = item.as_ref().or(view.get(&path)).is_none_or(Item::is_folder);
                self.synced.moved_refs |= knows_refs && !is_folder && git::holds_refs(&path);
                match item {
                    Some(item) => view.insert(path, item),
                    None => view.remove(&path),
                };
            }
        }
    }

    /// Reports what is left out on one side or the other.
    fn report(&mut self, local: &Listing, ignored: &[TreePath], ignored_there: &[TreePath]) {
        let view = &self.saved.view;
        self.synced.stayed = only_in(ignored_there, ignored, local);
        self.synced.unsent = only_in(ignored, ignored_there, view);
        let (listing, place) =
            if self.is_before_command { (local, "") } else { (view, " in the workspace") };
        for (path, item) in listing.iter().filter(|(path, _)| !git::is_metadata(path)) {
            if let Item::Opaque(obstacle) = item {
                self.skips.add(path.to_text(), format!("{obstacle}{place}"));
            }
        }
    }
}

/// A `.git` file or link can put a repository's own folder anywhere, under any name.
fn protect(tree: &mut Tree, repositories: &[Repository]) {
    for repository in repositories {
        tree.protect(&repository.own);
        tree.protect(&repository.common);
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

fn weight(path: &TreePath, item: Option<&Item>) -> usize {
    let link = if let Some(Item::Link(target)) = item { target.0.len() } else { 0 };
    path.as_bytes().len() + link
}
