//! Applies the ignore rules to paths that a scan has not met. These calls block.

use std::collections::BTreeMap;

use cap_std::fs::Dir;
use protocol::files::TreePath;

use super::{Child, Context, Filter, Scanner, children};
use crate::workspace::tree::read_text;

/// The files whose only purpose may be to keep a folder in git.
const PLACEHOLDERS: [&str; 3] = [".gitignore", ".gitkeep", ".keep"];

/// What holds in each folder that a scan has entered.
#[derive(Default)]
pub struct IgnoreRules(pub(super) BTreeMap<TreePath, Context>);

impl IgnoreRules {
    /// Whether something new at `path` would be ignored, and is neither included nor named.
    pub fn leave_out(&self, path: &TreePath, is_folder: bool, filter: &Filter) -> bool {
        if is_folder && filter.reaches_into(path) {
            return false;
        }
        // From `path` up to the nearest folder that was entered.
        let (mut unseen, mut at) = (Vec::new(), path.clone());
        let around = loop {
            let Some((folder, _)) = at.split() else { return false };
            let is_folder = is_folder || at != *path;
            unseen.push((at, is_folder));
            match self.0.get(&folder) {
                Some(context) => break context,
                None => at = folder,
            }
        };
        let is_chosen = |(at, is_folder): &(TreePath, bool)| {
            filter.names(at) || filter.includes(at, *is_folder)
        };
        let is_ignored = |(at, is_folder): &(TreePath, bool)| {
            around.rules.as_ref().is_some_and(|rules| rules.ignore(at, *is_folder))
        };
        !(around.is_forced || unseen.iter().any(is_chosen))
            && (around.is_ignored || unseen.iter().any(is_ignored))
    }
}

impl Scanner<'_> {
    /// Whether `folder` is one, and all files under it are ignored or are placeholders. Naming it
    /// can then only mean those files, which is not so for sources with a cache among them.
    pub(super) fn holds_only_ignored(
        &self,
        parent: &Dir,
        folder: &Child,
        around: &Context,
    ) -> bool {
        let Some(rules) = around.rules.clone().filter(|_| folder.is_folder) else { return false };
        let Ok(dir) = self.tree.enter(parent, &folder.name) else { return false };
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
