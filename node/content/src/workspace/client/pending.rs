//! The paths that a sync may have to act on or report, which are usually very few.
//!
//! A path joins them when its entry changes in any table, and leaves once it is found to need
//! nothing. So a step that visits only them does what one that visits every path would.

use protocol::files::TreePath;
use protocol::workspace::merge::{Action, Item, git};

use super::Session;
use super::survey::Survey;
use crate::workspace::scan::with_folders;

impl Session<'_> {
    /// Adds the paths whose saved entries have changed, and has the next scan look at them.
    pub(super) fn collect_saved_changes(&mut self) {
        let changed = self.saved.take_changed();
        self.index.reconsider(changed.iter().filter(|path| !git::is_metadata(path)));
        // A base also makes the folders around it wanted.
        self.pending.extend(with_folders(&changed));
    }

    pub(super) fn update_pending(&mut self) {
        self.collect_saved_changes();
        let mut pending = std::mem::take(self.pending);
        pending.extend(self.index.items.take_changed());
        pending.extend(self.metadata.items.take_changed());
        pending.retain(|path| !self.needs_nothing(path));
        *self.pending = pending;
    }

    /// Whether the workspace is to list `path` even if it ignores it.
    pub(super) fn is_wanted(&self, path: &TreePath) -> bool {
        self.index.items.contains_key(path)
            || self.metadata.items.contains_key(path)
            || self.saved.merge.remembers(path)
    }

    /// What must be done, by path. It records the changes that need no action.
    pub(super) fn plan(&mut self, survey: &Survey) -> Vec<(TreePath, Action)> {
        let paths: Vec<_> =
            self.pending.iter().filter(|path| !self.is_excluded(survey, path)).collect();
        self.saved.merge.plan(&paths, &self.index.items, &self.saved.view)
    }

    /// Whether the view has exactly those paths with a base that are not excluded. Otherwise it was
    /// listed under other options, and nothing may be planned before the workspace is asked again.
    pub(super) fn does_view_fit(&self, survey: &Survey) -> bool {
        let mut based = self.pending.iter().filter(|it| self.saved.merge.bases.contains_key(*it));
        based.all(|path| self.saved.view.contains_key(path) != self.is_excluded_here(survey, path))
    }

    /// An excluded path must not read as a deletion. It keeps its base for a later sync.
    pub(super) fn is_excluded(&self, survey: &Survey, path: &TreePath) -> bool {
        !self.saved.view.contains_key(path) && self.is_excluded_here(survey, path)
    }

    fn is_excluded_here(&self, survey: &Survey, path: &TreePath) -> bool {
        self.saved.merge.bases.get(path).is_some_and(|base| {
            !self.index.items.contains_key(path)
                && survey.filter.excludes_any_of(path, base.remote().is_none_or(Item::is_folder))
        })
    }

    fn needs_nothing(&self, path: &TreePath) -> bool {
        let (local, view) = (&self.index.items, &self.saved.view);
        if git::is_metadata(path) {
            return self.metadata.items.get(path) == view.get(path);
        }
        let is_opaque = |item: Option<&Item>| matches!(item, Some(Item::Opaque(_)));
        self.saved.merge.is_in_sync(path, local, view)
            && self.is_wanted(path) == view.contains_key(path)
            && !is_opaque(local.get(path))
            && !is_opaque(view.get(path))
    }
}
