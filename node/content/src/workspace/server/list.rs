//! Tells the other end how the workspace's files differ from the view. These calls block.

use std::collections::{BTreeMap, BTreeSet};

use protocol::files::TreePath;
use protocol::workspace::merge::wire::{BATCH, MAX_UNASKED_BYTES, Reply, Scope};
use protocol::workspace::merge::{Item, Listing, Stamp, git, within};

use super::memory::{Memory, Stored};
use super::named::{Stamps, add_stamps};
use super::repositories;
use super::session::Session;
use crate::transfer::Error;
use crate::workspace::hashes;
use crate::workspace::scan::{Filter, Scanner, with_folders};
use crate::workspace::tree::Tree;

/// How many named paths of earlier commands are remembered.
const MAX_NAMED: usize = 10_000;

pub type Changes = Vec<(TreePath, Option<Item>)>;

/// What the other end has asked to be watched besides the view, and not to be in spite of it.
#[derive(Default)]
pub struct Asked {
    /// With the folders around them.
    watched: BTreeSet<TreePath>,
    unwatched: BTreeSet<TreePath>,
}

impl Asked {
    pub fn watch(&mut self, paths: &[TreePath]) {
        self.watched.extend(with_folders(paths));
    }

    pub fn unwatch(&mut self, paths: Vec<TreePath>) {
        self.unwatched.extend(paths);
    }

    fn is_watched(&self, view: &Listing, path: &TreePath) -> bool {
        self.watched.contains(path)
            || within(view, path).any(|(path, _)| !self.unwatched.contains(path))
    }
}

impl Session<'_, '_> {
    /// Brings the view up to date, and sends all of the listing but its end.
    pub(super) fn list(&mut self) -> Result<Changes, Error> {
        let scope = Scope { named: self.named_outputs(), ..self.open.scope.clone() };
        let filter = Filter::new(&scope)?;
        let mut paths = self.memory.take_view_changes();
        let Memory { stored, index, last_asked, .. } = &mut *self.memory;
        let (Stored { view, hashes, .. }, asked) = (stored, &self.asked);
        index.reconsider(paths.iter().chain(last_asked.iter()));
        *last_asked = asked.watched.iter().chain(&asked.unwatched).cloned().collect();
        index.reconsider(last_asked.iter());
        let is_watched = |path: &TreePath| asked.is_watched(view, path);
        let scanner = Scanner {
            tree: self.tree,
            local_root: None,
            scope: &scope,
            filter: &filter,
            is_watched: &is_watched,
            gate: self.gate,
        };
        let scanned = index.prepare(self.tree, None).and_then(|()| index.scan(&scanner, hashes));
        if let Err(error) = scanned {
            self.memory.return_view_changes(paths);
            return Err(error);
        }

        paths.extend(index.items.take_changed());
        let differences = paths.into_iter().filter(|path| index.items.get(path) != view.get(path));
        let changes: Changes =
            differences.map(|path| (path.clone(), index.items.get(&path).cloned())).collect();
        for batch in changes.chunks(BATCH) {
            self.link.send(&Reply::Changed(batch.to_vec()));
        }
        // Git leaves empty folders behind when it is refused.
        let moves_ref = |(path, item): &&(TreePath, Option<Item>)| {
            git::holds_refs(path) && !item.as_ref().or(view.get(path)).is_none_or(Item::is_folder)
        };
        let moved_ref = changes.iter().find(moves_ref).filter(|_| view.has_refs());
        for (path, item) in &changes {
            view.set(path, item.clone());
        }
        self.send_git_changes(moved_ref.map(|(path, _)| path));
        Ok(changes)
    }

    /// `moved_ref` is one that the listing has shown to have moved.
    fn send_git_changes(&mut self, moved_ref: Option<&TreePath>) {
        let Memory { stored, index, git_indexes, reported, .. } = &mut *self.memory;
        let now = git_indexes.read(self.tree, &stored.view, &Vec::from_iter(index.dot_gits()));
        let mut changed: Vec<_> = repositories::changes(&stored.repositories, &now).collect();
        stored.repositories.replace(&TreePath::ROOT, now);
        if self.is_report {
            let told = moved_ref.into_iter().chain(&changed);
            reported.extend(told.map(|path| (stored.generation.count, path.clone())));
            reported.truncate(BATCH);
        } else {
            let missed = reported.iter().filter(|(count, _)| *count >= self.open.generation.count);
            changed.extend(missed.map(|(_, path)| path.clone()));
        }
        changed.truncate(BATCH);
        if !changed.is_empty() {
            self.link.send(&Reply::GitChanged(changed));
        }
    }

    /// The named paths to list even if they are ignored. A build product that a command only reads,
    /// as in `du target`, is not among them: it was there before, and the person does not have it.
    /// Of such a folder, only the files that the command wrote are.
    fn named_outputs(&self) -> Vec<TreePath> {
        if self.open.is_before_command {
            return Vec::new();
        }
        let Stored { view, named, in_named, .. } = &self.memory.stored;
        let is_output = |path: &&TreePath| {
            self.asked.is_watched(view, path)
                || named.get(*path).copied().flatten() != stamp_of(self.tree, path)
        };
        let (outputs, others): (Vec<&TreePath>, Vec<&TreePath>) =
            self.open.scope.named.iter().partition(is_output);
        let mut now = Stamps::new();
        for path in others {
            add_stamps(self.tree, path, self.gate, &mut now);
        }
        now.retain(|path, stamp| in_named.get(path) != Some(&*stamp));
        outputs.into_iter().cloned().chain(now.into_keys()).collect()
    }

    /// Remembers how this sync leaves things, so that the next can tell what the command did.
    pub(super) fn note_start_of_command(&mut self) {
        let Memory { stored, git_indexes, reported, .. } = &mut *self.memory;
        reported.clear();
        let Stored { view, named, in_named, repositories, .. } = stored;
        let (mut tops, mut stamps) = (BTreeMap::new(), Stamps::new());
        // A path that was named before may be the output of a command that is still running.
        if self.open.is_busy && named.len() <= MAX_NAMED {
            tops = BTreeMap::clone(named);
            stamps = Stamps::clone(in_named);
        }
        for path in &self.open.scope.named {
            tops.entry(path.clone()).or_insert_with(|| {
                if !view.contains_key(path) {
                    add_stamps(self.tree, path, self.gate, &mut stamps);
                }
                stamp_of(self.tree, path)
            });
        }
        named.replace(&TreePath::ROOT, tops);
        in_named.replace(&TreePath::ROOT, stamps);

        let dot_gits: BTreeSet<_> = view.dot_gits().iter().chain(repositories.keys()).collect();
        let now = git_indexes.read(self.tree, view, &Vec::from_iter(dot_gits));
        repositories.replace(&TreePath::ROOT, now);
    }
}

/// All folders have the same stamp here.
fn stamp_of(tree: &Tree, path: &TreePath) -> Option<Stamp> {
    let metadata = tree.metadata(path).ok()?;
    Some(if metadata.is_dir() { Stamp::default() } else { hashes::stamp(&metadata) })
}

/// The changed files of the project, if they are few and small enough to be sent unasked.
pub fn small_files(changes: Changes) -> Vec<TreePath> {
    let files = changes.into_iter().filter_map(|(path, item)| match item? {
        Item::File { size, .. } if !git::is_metadata(&path) => Some((path, size)),
        _ => None,
    });
    let (paths, sizes): (Vec<_>, Vec<u64>) = files.unzip();
    let total = sizes.into_iter().fold(0, u64::saturating_add);
    if paths.len() <= BATCH && total <= MAX_UNASKED_BYTES { paths } else { Vec::new() }
}
