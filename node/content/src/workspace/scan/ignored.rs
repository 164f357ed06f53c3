//! Judges the paths that a scan did not meet by the ignore rules that it did.

use std::collections::BTreeMap;

use protocol::files::TreePath;

use super::{Context, Filter};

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
