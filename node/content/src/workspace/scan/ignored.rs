//! Says what is left out, also of paths that a scan has not met. These calls block.

use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::workspace::merge::inside;
use protocol::workspace::merge::wire::MAX_IGNORED;

use super::judge::{Child, Context, children};
use super::walk::Walk;
use super::{Filter, Index};
use crate::workspace::tree::read_text;

/// The files whose only purpose may be to keep a folder in git.
const PLACEHOLDERS: [&str; 3] = [".gitignore", ".gitkeep", ".keep"];

/// These answer for the last scan, whatever has been [amended](Index::amend) since.
impl Index {
    /// The topmost paths that were left out as ignored, up to [`MAX_IGNORED`].
    pub fn ignored(&self) -> Vec<TreePath> {
        let ignored = &self.notes.ignored;
        // Nothing in an ignored folder is listed, so the nearest one decides.
        let is_topmost = |path: &&TreePath| {
            path.split().is_some_and(|(folder, _)| !ignored.contains_key(&folder))
        };
        ignored.keys().filter(is_topmost).take(MAX_IGNORED).cloned().collect()
    }

    /// Whether a rule of any kind has left out something under `folder` that is in a work tree.
    pub fn withholds_under(&self, folder: &TreePath) -> bool {
        let notes = &self.notes;
        let left_out = [&notes.ignored, &notes.excluded, &notes.only_watched];
        left_out.into_iter().flat_map(|paths| inside(paths, folder)).any(|(path, ())| {
            let around = path.split().and_then(|(around, _)| notes.folders.get(&around));
            around.is_some_and(|around| around.context.rules.is_some())
        })
    }

    pub fn excludes_under(&self, folder: &TreePath) -> bool {
        inside(&self.notes.excluded, folder).next().is_some()
    }

    /// Whether something new at `path` would be ignored, and is neither included nor named.
    pub fn leaves_out(&self, path: &TreePath, is_folder: bool, filter: &Filter) -> bool {
        if is_folder && filter.reaches_into(path) {
            return false;
        }
        // From `path` up to the nearest folder that was entered.
        let (mut unseen, mut at) = (Vec::new(), path.clone());
        let around = loop {
            let Some((folder, _)) = at.split() else { return false };
            let is_folder = is_folder || at != *path;
            unseen.push((at, is_folder));
            match self.notes.folders.get(&folder) {
                Some(entered) => break &entered.context,
                None => at = folder,
            }
        };
        let is_chosen = |(at, is_folder): &(TreePath, bool)| {
            filter.names(at) || filter.includes(at, *is_folder)
        };
        let is_ignored = |(at, is_folder): &(TreePath, bool)| {
            around.rules.as_ref().is_some_and(|rules| rules.ignore(at, *is_folder))
        };
        !(around.flags.is_forced || unseen.iter().any(is_chosen))
            && (around.flags.is_ignored || unseen.iter().any(is_ignored))
    }
}

impl Walk<'_> {
    /// Whether `folder` is one, and all files under it are ignored or are placeholders. Naming it
    /// can then only mean those files, which is not so for sources with a cache among them.
    pub(super) fn holds_only_ignored(
        &self,
        parent: &Dir,
        folder: &Child,
        around: &Context,
    ) -> bool {
        let Some(rules) = around.rules.clone().filter(|_| folder.is_folder) else { return false };
        let Ok(dir) = self.scanner.tree.enter(parent, &folder.name) else { return false };
        let Ok(children) = children(&dir, &folder.path) else { return false };
        let rules = rules.with(&folder.path, &read_text(&dir, ".gitignore"));
        let context = Context { rules: Some(rules.clone()), ..around.clone() };
        children.iter().all(|child| {
            child.name != ".git"
                && (PLACEHOLDERS.iter().any(|name| child.name == *name)
                    || rules.ignore(&child.path, child.is_folder)
                    || self.holds_only_ignored(&dir, child, &context))
        })
    }
}
