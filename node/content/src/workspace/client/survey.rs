//! Opens the conversation, and lists this computer's side.

use std::path::Path;

use api::workspaces::Project;
use protocol::codec::{MAX_BODY_BYTES, Message};
use protocol::files::TreePath;
use protocol::workspace::merge::wire::{IgnoreFile, Open, Request, Scope};
use protocol::workspace::merge::{MAX_ENTRIES, MergeState};

use super::Session;
use super::install::restore_set_aside;
use crate::transfer::error::shown;
use crate::transfer::{Error, disk};
use crate::workspace::repository::Repository;
use crate::workspace::scan::{Filter, Scanner, too_many_files};
use crate::workspace::tree::Tree;

/// What the later steps of a sync read from, and do not change.
pub struct Survey {
    pub tree: Tree,
    pub filter: Filter,
    pub repositories: Vec<Repository>,
}

impl Session<'_> {
    pub(super) fn survey(&mut self, project: &Project, state: &Path) -> Result<Survey, Error> {
        let mut tree = self.open_tree(state)?;
        self.index.prepare(&tree, Some(&self.root))?;
        let outer = Repository::around(&self.root).filter(|_| self.index.is_in_work_tree());
        let scope = self.scope(project, outer.as_ref().map(|it| self.outer_rules(it)));
        let filter = Filter::new(&scope)?;
        if !self.options.is_reported {
            self.open(project, &scope)?;
        }

        restore_set_aside(&tree, &self.saved.merge, self.gate)?;
        self.index.reconsider(self.saved.merge.journal.keys());
        self.forget_unfinished_and_excluded(&filter);
        self.collect_saved_changes();
        protect(&mut tree, outer.as_slice());
        let merge = &self.saved.merge;
        let scanner = Scanner {
            tree: &tree,
            local_root: Some(self.root.as_path()),
            scope: &scope,
            filter: &filter,
            is_watched: &|path: &TreePath| merge.remembers(path),
            gate: self.gate,
        };
        self.index.scan(&scanner, &mut self.saved.hashes)?;

        let mut repositories = self.index.repositories();
        protect(&mut tree, &repositories);
        repositories.extend(outer);
        self.inherit_mark(&repositories)?;
        if self.is_before_command {
            let sent = self.repositories_to_send(&repositories);
            self.metadata.refresh(
                &sent,
                &disk::resolve(state),
                &mut self.saved.hashes,
                self.gate,
            )?;
        }
        if self.index.items.len() + self.metadata.items.len() > MAX_ENTRIES {
            return Err(too_many_files());
        }
        // With a journal, this must wait until the bases have been repaired.
        if self.saved.merge.journal.is_empty() {
            self.saved.merge.note_ignored(self.index.only_watched().clone(), &self.index.items);
        }
        self.update_pending();
        Ok(Survey { tree, filter, repositories })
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
        let opened = match self.options.allowed {
            Some(_) => disk::open_folder(&self.root).map(Tree::of),
            None => Tree::open(&self.root),
        };
        let mut tree = opened.map_err(|cause| Error::unreadable(shown(&self.root), cause))?;
        tree.protect(home);
        Ok(tree)
    }

    /// `repository` as it may be sent, if at all.
    fn sendable(&self, repository: &Repository) -> Option<Repository> {
        match &self.options.allowed {
            Some(allowed) => repository.confine(allowed),
            None => Some(repository.clone()),
        }
    }

    /// A command can extract any committed file into the project, so a marked repository marks it.
    fn inherit_mark(&self, repositories: &[Repository]) -> Result<(), Error> {
        let Some(allowed) = &self.options.allowed else { return Ok(()) };
        let mut sent = repositories.iter().filter_map(|it| it.confine(allowed));
        if sent.any(|it| it.holds_mine(allowed)) {
            allowed.mark(&self.root).map_err(|error| Error::Source(error.to_string().into()))?;
        }
        Ok(())
    }

    fn outer_rules(&self, outer: &Repository) -> Vec<IgnoreFile> {
        self.sendable(outer).map(|it| it.outer_rules(&self.root)).unwrap_or_default()
    }

    fn repositories_to_send(&mut self, all: &[Repository]) -> Vec<Repository> {
        let mut sent = Vec::new();
        for repository in all {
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

    fn open(&self, project: &Project, scope: &Scope) -> Result<(), Error> {
        let open = Request::Open(Box::new(Open {
            scope: scope.clone(),
            get: project.get.clone(),
            view: self.saved.view.digest(),
            generation: self.saved.generation,
            is_before_command: self.is_before_command,
            is_busy: self.options.is_busy,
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
        let excluded = journal.keys().filter(|path| filter.excludes_any_of(path, false));
        for path in excluded.cloned().collect::<Vec<_>>() {
            bases.set(&path, None);
            journal.set(&path, None);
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
